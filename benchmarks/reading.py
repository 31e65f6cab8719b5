"""How fast logs are read, each figure beside its baseline. It needs 3 GB in the temp folder."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from bench_core.logs.files import read_logs
from benchmarks.table import Line, print_table
from benchmarks.trainer_logs import TRAINERS, Trainer, reports

BENCH = Path(sys.executable).with_name("bench")
HOSTS, REPEATS, GIGABYTE = 64, 3, 10**9
EVENT_STEPS = 10_000
ONE_HOST_STEPS = 100_000
MANY_HOST_STEPS = 40_000
EVENT_TAGS = ("perf/step_time_seconds", "learning/loss", *(f"learning/other_{n}" for n in range(10)))

_STEP = (
    "metric_logger.py:318] completed step: {step}, seconds: 5.{host:03}, TFLOP/s/device: 134.924, "
    "Tokens/s/device: 8672.758, total_weights: 196608, loss: 7.357, lm_loss: 7.357, perplexity: 1567.767"
)
_CHATTER = (
    "compiler_base.cc:7540] (HLO module jit_train_step): stage {step} of the pipeline took 10.6394605ms on core 3"
)


def cpu_s() -> float:
    """The CPU time of this process and of its children so far. Other work on the machine moves it less than a clock."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def best_of(action: Callable[[], object]) -> float:
    def once() -> float:
        start = cpu_s()
        action()
        return cpu_s() - start

    return min(once() for _ in range(REPEATS))


def run(*command: str | Path) -> tuple[float, bytes]:
    """The least CPU time, and the output. The output is read, since grep stops early when it goes to /dev/null."""
    outputs = []
    seconds = best_of(lambda: outputs.append(subprocess.check_output(command, cwd=tempfile.gettempdir())))
    return seconds, outputs[-1]


def peak_memory_mb(*command: str | Path) -> float:
    """Through a small parent, since a child starts with its parent's high-water mark."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return (
        int(subprocess.check_output([sys.executable, "-c", script, *command], cwd=tempfile.gettempdir())) * 1024 / 1e6
    )


def write_log(path: Path, size: int, chatter_lines: int) -> int:
    """As `kubectl logs --prefix --timestamps` gives it, with every host printing every step. Returns the steps."""
    stamp = "2026-01-05T10:00:00.178812704Z I0105 10:00:00.178501 140303512976256"
    lines = [
        f"[pod/mixtral-slice-job-0-{host}-x9lfp/main] {stamp} {line.format(step='@', host=host)}\n"
        for host in range(HOSTS)
        for line in (_STEP, *[_CHATTER] * chatter_lines)
    ]
    block, steps = "".join(lines).encode(), 0
    with path.open("wb") as file:
        while file.tell() < size:
            file.write(block.replace(b"@", b"%d" % steps))
            steps += 1
        os.fsync(file.fileno())
    return steps


def read_log(path: Path, size: int, chatter_lines: int) -> float:
    steps = write_log(path, size, chatter_lines)
    seconds, output = run(BENCH, "mfu", path, "--json")
    assert json.loads(output)[0]["steps"] == steps
    return seconds


def measure_text(folder: Path) -> Iterator[Line]:
    log = folder / "log"
    start_s, dagster_s = read_log(log, 100_000, 0), run(sys.executable, "-c", "import dagster")[0]
    yield "Start-up, against `import dagster`", *_ratio(start_s, dagster_s, 0.5)
    for name, chatter_lines in (("one line in four a step", 3), ("every line a step", 0)):
        quarter_s = read_log(log, GIGABYTE // 4, chatter_lines) - start_s
        whole_s = read_log(log, GIGABYTE, chatter_lines)
        yield f"1 GB, {name}, against `grep -c`", *_ratio(whole_s, run("grep", "-c", "completed step", log)[0], 20)
        yield "The same, against four times 250 MB", *_ratio(whole_s - start_s, 4 * quarter_s, 1.2)
        memory_mb = peak_memory_mb(BENCH, "mfu", log)
        yield "The same, peak memory", f"{memory_mb:.0f} MB", "200 MB", memory_mb <= 200
    log.unlink()


def write_hosts(folder: Path, trainer: Trainer, hosts: int, steps: int) -> tuple[Path, Path]:
    """Write the same lines as two logs: with the hosts interleaved, and with one host after another."""
    interleaved, in_turn = folder / "interleaved", folder / "in_turn"
    with ExitStack() as stack:
        together = stack.enter_context(interleaved.open("wb"))
        apart = [stack.enter_context(tempfile.TemporaryFile(dir=folder)) for _ in range(hosts)]
        for host, report in reports(hosts, steps):
            lines = trainer.lines(host, report).encode()
            together.write(lines)
            apart[host].write(lines)
        joined = stack.enter_context(in_turn.open("wb"))
        for file in apart:
            file.seek(0)
            joined.write(file.read())
    return interleaved, in_turn


def against_grep(log: Path, trainer: Trainer, steps: int) -> tuple[str, str, bool]:
    seconds, output = run(BENCH, "mfu", log, "--json")
    (row,) = json.loads(output)
    assert row["steps"] == steps
    assert row["failure"] is None
    return _ratio(seconds, run("grep", "-c", trainer.marker, log)[0], 25)


def measure_trainers(folder: Path) -> Iterator[Line]:
    for name, trainer in TRAINERS.items():
        interleaved, in_turn = write_hosts(folder, trainer, HOSTS, MANY_HOST_STEPS)
        yield f"{name}, {HOSTS} hosts, against `grep -c`", *against_grep(interleaved, trainer, MANY_HOST_STEPS)
        yield "The same, one host after another", *against_grep(in_turn, trainer, MANY_HOST_STEPS)
        alone, _ = write_hosts(folder, trainer, 1, ONE_HOST_STEPS)
        yield "The same, one host", *against_grep(alone, trainer, ONE_HOST_STEPS)


def measure_events(folder: Path) -> Iterator[Line]:
    path = folder / "events.out.tfevents.1"
    with path.open("wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=1.7e9, file_version="brain.Event:2").SerializeToString())
        for step in range(EVENT_STEPS):
            for tag in EVENT_TAGS:
                event = Event(wall_time=1.7e9 + step, step=step)
                event.summary.value.add(tag=tag, simple_value=1.5)
                writer.write(event.SerializeToString())

    def ours() -> None:
        assert len(read_logs([path]).trainings[0].steps) == EVENT_STEPS

    def theirs() -> None:
        assert len(EventAccumulator(str(path), {"scalars": 0}).Reload().Scalars(EVENT_TAGS[0])) == EVENT_STEPS

    name = f"{EVENT_STEPS * len(EVENT_TAGS):,} events, against `EventAccumulator`"
    yield name, *_ratio(best_of(ours), best_of(theirs), 0.5)


def _ratio(ours_s: float, baseline_s: float, goal: float) -> tuple[str, str, bool]:
    return f"{ours_s:.2f} s / {baseline_s:.2g} s = {ours_s / baseline_s:.2f}", f"{goal:g}", ours_s / baseline_s <= goal


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        return print_table(
            chain(measure_text(Path(folder)), measure_trainers(Path(folder)), measure_events(Path(folder)))
        )


if __name__ == "__main__":
    sys.exit(main())
