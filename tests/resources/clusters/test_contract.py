"""What every kind of cluster must do. `make test`, `make test-k8s` and `make test-slurm` each run it on theirs."""

import pytest

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.verdict import Ending
from bench_core.attempts.workload import Workload
from tests.kubernetes.cluster import KEY, Namespace, on_cpu
from tests.projects import NIGHT, wait_for


@pytest.fixture(
    params=[
        "local",
        pytest.param("local", marks=pytest.mark.kubernetes),
        pytest.param("k8s", marks=pytest.mark.kubernetes),
        pytest.param("direct", marks=pytest.mark.slurm),
        pytest.param("ssh", marks=pytest.mark.slurm),
    ]
)
def place(request, sandbox):
    if request.param == "local":
        sandbox.configure(images={"test": "local"})
        yield Place(sandbox, "here")
    elif request.param in ("direct", "ssh"):
        request.getfixturevalue("make_site")(request.param).configure(project={"images": {"test": "local"}})
        yield Place(sandbox, "dgx")
    else:
        namespace = Namespace(sandbox)
        yield Place(sandbox, "k8s")
        namespace.close()


class Place:
    def __init__(self, sandbox, name):
        self.sandbox, self._name = sandbox, name
        self.log = sandbox.write("log", "")

    def connect(self):
        """As another process would."""
        return self.sandbox.services.cluster(self._name)

    def submit(self, command, env=None, **stage):
        self.sandbox.suite(on_cpu({"command": command, **stage}))
        project, cluster = self.sandbox.services.project, self.connect()
        attempt = Attempt.of(project.cells[KEY], "train", NIGHT)
        attempt.image_ref = project.image_ref(project.cells[KEY], NIGHT)
        workload = Workload.of(attempt, project.catalogue)
        assert cluster.try_slot(workload.name)
        cluster.submit(workload, workload.variables("/tmp") | (env or {}), self.log)
        return workload

    def see_through(self, workload, until=lambda follower: follower.state()):
        cluster = self.connect()
        lease = cluster.try_lease("test")
        with cluster.follow(workload, self.log, lease) as follower:
            state = wait_for(lambda: (state := until(follower)) and state.ending and state)
        cluster.remove(workload.name)
        lease.release()
        assert (cluster.has_ended(workload.name), cluster.workload_names()) == (True, set())
        return state


def test_another_process_gets_the_output_and_the_exit_status(place):
    state = place.see_through(place.submit("echo out; echo err >&2; sleep 2; exit 7"))
    assert (state.ending.exit_code, state.ending.failure, state.run_s >= 1) == (7, None, True)
    printed = [line for line in place.log.read_text().splitlines() if not line.startswith("job: srun: ")]
    assert sorted(line.split()[-1] for line in printed) == ["err", "out"]


def test_commands_and_values_arrive_unchanged(place):
    value = "a b\"; touch x; $(BENCH_RUN_NAME) $$ $$(id) $$$ `id`\n'é$"
    workload = place.submit("""printf %s "$V" > seen; echo '$(V) $$' > literal""", {"V": value})
    assert place.see_through(workload).ending.exit_code == 0
    assert ((place.sandbox.root / "seen").read_text(), place.sandbox.lines("literal")) == (value, ["$(V) $$"])


def test_a_failure_in_a_pipeline_fails_the_command(place):
    assert place.see_through(place.submit("false | cat; true")).ending.exit_code == 1


def test_the_deadline(place):
    assert place.see_through(place.submit("sleep 600", timeout="2s")).ending.failure == "time_limit"


def test_a_workload_holds_its_slot_until_it_is_stopped(place):
    workload = place.submit("echo begun; sleep 600")
    assert (place.connect().try_slot("other"), place.connect().has_ended(workload.name)) == (False, False)
    assert place.connect().workload_names() == {workload.name}
    stalled = Ending(failure="stalled")

    def stop_once_begun(follower):
        return follower.stop(stalled) if "begun" in place.log.read_text() else follower.state()

    assert place.see_through(workload, stop_once_begun).ending == stalled
    cluster = place.connect()
    assert cluster.try_slot("other")
    cluster.remove("other")


def test_a_workload_that_is_not_there_is_lost(place):
    workload = place.submit("sleep 600")
    place.connect().remove(workload.name)
    assert place.see_through(workload).ending.failure == "lost"


def test_a_lease_has_one_holder(place):
    lease = place.connect().try_lease("work")
    assert (lease.is_certain(), place.connect().try_lease("work")) == (True, None)
    lease.release()
    again = place.connect().try_lease("work")
    assert again.is_certain()
    again.release()


def test_an_onlooker_sees_who_holds_a_lease_and_takes_none(place):
    assert place.connect().is_leased("work") is False
    lease = place.connect().try_lease("work")
    assert (place.connect().is_leased("work"), lease.is_certain()) == (True, True)
    lease.release()
    assert place.connect().is_leased("work") is False


def test_an_onlooker_sees_a_workload_and_its_output_with_nobody_following(place):
    workload = place.submit("echo one; until [ -e go ]; do sleep 0.1; done; echo two")
    cluster = place.connect()

    def words(is_enough=lambda: True):
        return [line.split()[-1] for line in b"".join(cluster.output(workload.name, place.log, is_enough)).splitlines()]

    assert wait_for(words) == [b"one"]
    assert cluster.glance(workload.name).phase == "running"
    assert words(lambda: place.sandbox.write("go", "") and cluster.glance(workload.name).phase == "ended") == [
        b"one",
        b"two",
    ]
    assert place.see_through(workload).ending.exit_code == 0
    assert (cluster.glance(workload.name).phase, words()) == ("absent", [b"one", b"two"])
