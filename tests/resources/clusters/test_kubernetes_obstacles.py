"""An init container that restarts. The failing states are those that a 1.34 kubelet gave for a sidecar."""

import pytest

from resources.clusters.kubernetes.obstacles import _container_obstacle

FAILED, DONE, RUNNING = {"terminated": {"exitCode": 1}}, {"terminated": {"exitCode": 0}}, {"running": {}}


def obstacle(state, last_state, restarts=2, ready=False):
    status = {"name": "helper", "state": state, "lastState": last_state, "restartCount": restarts, "ready": ready}
    return _container_obstacle(status)


@pytest.mark.parametrize(("state", "last_state"), [(FAILED, FAILED), (FAILED, {}), (RUNNING, FAILED)])
def test_a_crash_loop_is_seen_in_each_of_its_states(state, last_state):
    found = obstacle(state, last_state)
    assert (found.failure, "helper keeps exiting with status 1" in found.message) == ("crashed", True)


def test_one_restart_is_no_crash_loop():
    assert obstacle(FAILED, FAILED, restarts=1) is None


@pytest.mark.parametrize("state", [RUNNING, DONE], ids=["a sidecar", "one that runs to its end"])
def test_a_container_that_came_right_holds_nothing_up(state):
    assert obstacle(state, FAILED, ready=True) is None
