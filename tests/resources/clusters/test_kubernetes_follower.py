"""The follower of a Job, on objects that the test makes up."""

import errno
import time
from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.workload import Workload
from bench_core.config.project_file import KubernetesSettings
from resources.clusters.kubernetes import follower
from tests.projects import CELL, NIGHT, benchmark, wait_for


def stamp(seconds_from_now):
    return datetime.fromtimestamp(datetime.now(UTC).timestamp() + seconds_from_now, UTC).isoformat()


@pytest.fixture
def follow(sandbox, monkeypatch):
    sandbox.suite(benchmark({"command": "true", "timeout": "10m"}))
    project = sandbox.services.project
    workload = Workload.of(Attempt.of(project.cells[CELL], "train", NIGHT), project.catalogue)

    def follow(state, on_look=lambda: None):
        metadata = {"name": "p", "uid": "u", "creationTimestamp": stamp(0)}
        phase = "Running" if "running" in state else "Succeeded"
        status = {"phase": phase, "containerStatuses": [{"name": "main", "state": state}]}
        pod = {"metadata": metadata, "spec": {"containers": [{"name": "main"}]}, "status": status}

        def watch(api, selector, on_change):
            on_change(pod)
            return SimpleNamespace(trouble=None, pods=[pod], close=lambda: None)

        def read():
            on_look()
            return {"metadata": metadata, "spec": {}}

        monkeypatch.setattr(follower, "PodWatch", watch)
        settings = KubernetesSettings(kind="kubernetes", kubeconfig="absent", context="test")
        return closing(follower.KubernetesFollower(None, settings, workload, sandbox.root / "log", None, read))

    monkeypatch.setattr(follower.PodLogs, "_fetch", lambda *arguments: None)
    return follow


def ended_after(seconds):
    return {"terminated": {"exitCode": 0, "startedAt": stamp(0), "finishedAt": stamp(seconds)}}


@pytest.mark.parametrize(("seconds", "run_s"), [(60, pytest.approx(60, abs=30)), (-2, 0), (-3600, None), (86400, None)])
def test_times_that_cannot_be_right_give_no_run_time(follow, seconds, run_s):
    with follow(ended_after(seconds)) as watcher:
        wait_for(lambda: watcher.state().ending)
        assert watcher.state().run_s == run_s


def test_setting_our_clock_forward_passes_no_deadline(follow, monkeypatch):
    real = time.time
    running = {"running": {"startedAt": stamp(0)}}
    with follow(running, on_look=lambda: monkeypatch.setattr(time, "time", lambda: real() + 3600)) as watcher:
        wait_for(lambda: watcher.state().started_at)
        assert watcher.state().ending is None


def test_a_log_that_could_not_be_saved_is_never_judged(follow, monkeypatch):
    def fetch(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(follower.PodLogs, "_fetch", fetch)
    with follow(ended_after(1)) as watcher, pytest.raises(OSError, match="No space"):
        wait_for(lambda: watcher.state().ending)
