"""Workloads that are in flight while a test looks at them, and other projects beside the test's own."""

import json
import subprocess

from tests.projects import CELL, NIGHT, Sandbox, is_running, kill, steps, wait_for

HELD = f"echo $$ >> pids; {steps(2)}; until [ -e go ]; do sleep 0.05; done; {steps(3, start=2)}"
CONVERT = 'echo w > "$BENCH_CHECKPOINT/w"'


def in_flight(box):
    """Starts `bench run` on a suite whose command is `HELD`. Gives the launch, and the command's process id."""
    launch = box.start("run", CELL, "--night", NIGHT)
    (pid,) = wait_for(lambda: box.lines("pids"))
    return launch, pid


def orphan(box):
    """Leaves a workload running whose launch was killed, and gives its process id."""
    launch, pid = in_flight(box)
    kill(launch)
    return pid


def finish(box):
    """Lets the held workloads end, and waits until their shepherds have reported."""
    box.write("go", "")
    wait_for(lambda: not any(map(is_running, box.lines("pids"))))
    reports = list(box.root.glob(".bench/clusters/*/workloads/*/report.json"))
    wait_for(lambda: all("exit_code" in report.read_text() for report in reports))
    cluster = box.services.cluster("here")
    wait_for(lambda: all(map(cluster.has_ended, cluster.workload_names())))


def records(box):
    return sorted(box.services.artifacts.store.root.glob("attempts/*/*/attempt.json"))


def stored(box, name):
    """One field of each stored attempt, oldest first."""
    return [json.loads(path.read_text()).get(name) for path in records(box)]


def as_the_last_release_left_it(box):
    """Takes the origin and the environment out of the records, and the run id out of the pointers' names."""
    for path in records(box):
        record = json.loads(path.read_text())
        path.write_text(json.dumps({k: v for k, v in record.items() if k not in ("origin", "environment")}))
    for pointer in box.services.artifacts.store.root.glob("open/*-*"):
        pointer.rename(pointer.with_name(f"{pointer.name.partition('-')[0]}.json"))


class Neighbours:
    """Makes further projects, and at the end lets every held workload go."""

    def __init__(self, sandbox):
        self._boxes = [sandbox]
        self._folder = sandbox.root.parent

    def new(self, name):
        self._boxes.append(Sandbox(self._folder / name))
        return self._boxes[-1]

    def copy(self, box, name="copy"):
        copy = self.new(name)
        subprocess.run(["cp", "-a", f"{box.root}/.", copy.root], check=True)
        copy.write("pids", "")
        return copy

    def move(self, box, name="moved"):
        box.close()
        box.root = box.root.rename(self._folder / name)

    def close(self):
        for box in self._boxes:
            box.write("go", "")
            box.close()
