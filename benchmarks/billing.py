"""What BigQuery would bill in a month at 1,000 cells and 365 nights, from the statements that the real jobs send."""

import io
import json
import random
import sqlite3
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dagster as dg

from bench_core.cell import Cell
from bench_core.logs.files import read_stream
from bench_core.logs.reader import LogReader
from bench_engine.launch.request import LaunchRequest
from bench_engine.records.ledger import Ledger
from bench_engine.records.restore import vouch_for
from benchmarks.fleet import write_fleet
from benchmarks.meter import MIB, Meter, Sizes
from benchmarks.table import print_table
from jobs.build import build_definitions
from jobs.materialize import materialize_cell
from resources.services import Services
from resources.storage.attempts import Attempts
from resources.warehouse.bigquery.statements import Statement

CELLS = 1_000
NIGHTS = 365
DAYS = 30
GOAL_TIB = 10
TIB = 2**40

_STEPS = 100
_MAXTEXT_LOG = Path(__file__).parent.parent / "tests/fixtures/maxtext_decode_and_three_trainings.log.gz"
_MODELS = ("mixtral-8x7b", "mixtral-8x22b", "llama2-7b", "llama2-70b", "llama3.1-8b")
_HARDWARE = [f"{chip}-{count}" for chip in ("v6e", "h100", "h200", "v5p") for count in (16, 32, 64, 128, 256)]
_BENCHMARKS = [
    {"model": model, "hardware": hardware, "sweep": {"M_PER_DEVICE_BATCH_SIZE": [1, 2, 4, 8, 16]}}
    for hardware in _HARDWARE
    for model in _MODELS
]
_FORTNIGHT = 14
_RERUNS = 0.05  # confirmations, for each scheduled launch
# A person starts the first two, and the last ends a launch.
_NOT_RECURRING = {"benchmark_bisect", "benchmark_experiment", "recompute", "supervise_orphan"}


@dataclass(frozen=True)
class Charge:
    """One kind of recurring work: the statements that it sends, what they bill, and how often in a month."""

    work: str
    statements: list[Statement]
    bytes_billed: int
    times: float


def estimate(root: Path, benchmarks_with_history: int = len(_BENCHMARKS)) -> list[Charge]:
    """Run each kind of work in a new project at `root`, and price it for a full warehouse.

    To be quick, only some of the benchmarks may be given a history. The prices are still for all.
    """
    today = datetime.now(UTC).date()
    fleet = write_fleet(root, _BENCHMARKS[:benchmarks_with_history], NIGHTS - 1, _story, today - timedelta(1))
    keys = list(fleet.project.cells)
    _move_to_bigquery(root)
    with _metered(root) as meter, dg.instance_for_test({"telemetry": {"enabled": False}}) as instance:
        vouch_for(Ledger(Services.load(root)))

        def sent_by(work: Callable[[], object]) -> list[Statement]:
            meter.sent = []
            with redirect_stdout(io.StringIO()):
                work()
            return meter.sent

        def launch(key: str, step_time_s: float) -> list[Statement]:
            return sent_by(partial(_launch, root, instance, key, today, step_time_s))

        first_launch = launch(keys[0], 1000)
        of_a_cell = meter.bytes_of_a_cell(keys[0], today)
        night_bytes = {table: {name: CELLS * size for name, size in own.items()} for table, own in of_a_cell.items()}
        sizes = Sizes(night_bytes, today, NIGHTS)

        def charge(work: str, statements: list[Statement], times: float, last_is_full: bool = True) -> Charge:
            return Charge(work, statements, sum(sizes.billed(each, last_is_full) for each in statements), times)

        launches = CELLS * DAYS * (1 + _RERUNS)
        charges = [
            charge("A cell's launch, the first in a fortnight", first_launch, launches / _FORTNIGHT, False),
            charge("Any other launch", launch(keys[0], 1000), launches - launches / _FORTNIGHT, False),
        ]
        definitions = build_definitions(Services.load(root))
        assert len(Services.load(root).project.cells) == CELLS
        starts: dict[str, float] = {}
        for sensor in definitions.sensors or ():
            ticks = DAYS * 86400 / (sensor.minimum_interval_seconds or 30)
            context = dg.build_sensor_context(instance, definitions=definitions)
            charges.append(charge(f"A tick of `{sensor.name}`", sent_by(partial(sensor.evaluate_tick, context)), ticks))
            if sensor.name != "report_after_backfill":  # which starts its job once for a person's failed backfill
                starts |= dict.fromkeys((target.job_name for target in sensor.targets), ticks)
        names = {job.name for job in definitions.jobs or ()} - {"benchmark"} - _NOT_RECURRING
        with _every_run_has_a_log(root, keys[0]):
            for number, name in enumerate(sorted(names), start=1):
                run = partial(_run_job, root, instance, name)
                charges.append(charge(f"The job `{name}`, the first of a day", sent_by(run), DAYS))
                launch(keys[number], 10_000 * number)  # so that a slow run has come since
                charges.append(charge(f"The job `{name}`, after that", sent_by(run), starts[name] - DAYS))
    return charges


def month_tib(charges: list[Charge]) -> float:
    """Add up a month's charges."""
    return sum(each.bytes_billed * each.times for each in charges) / TIB


def _story(cell: Cell, ago: int) -> float | str:
    """One cell in five has a slowdown of three weeks, at any time of the year. One run in a hundred fails."""
    own = random.Random(cell.key)
    onset = own.randrange(NIGHTS - 20)
    is_slow = own.random() < 0.2 and onset - 21 < ago <= onset
    tonight = random.Random(f"{cell.key} {ago}")
    if ago > 1 and tonight.random() < 0.01:
        return "preempted"
    return (1.06 if is_slow else 1) * tonight.gauss(1, 0.005)


def _move_to_bigquery(root: Path) -> None:
    """Make the project one in prod, whose cells compile and then train. No incident is its notifier's."""
    settings = json.loads((root / "bench.yaml").read_text())
    settings["environment"] = "prod"
    settings["images"] = dict.fromkeys(settings["images"], "local")
    settings["warehouse"] = {"kind": "bigquery", "project": "p", "dataset": "d", "endpoint": "http://127.0.0.1:1"}
    settings["notifiers"] = {"chat": {"kind": "slack", "url": "http://127.0.0.1:1", "owners": ["nobody"]}}
    (root / "bench.yaml").write_text(json.dumps(settings))
    suite = json.loads((root / "suites/nightly.yaml").read_text())
    stages = {"steps": _STEPS, "compile": {"command": "true"}, "train": {"command": "cat training.log"}}
    suite["benchmarks"] = [suite["benchmarks"][0] | each | stages for each in _BENCHMARKS]
    (root / "suites/nightly.yaml").write_text(json.dumps(suite | {"schedule": "0 1 * * *"}))


@contextmanager
def _metered(root: Path) -> Iterator[Meter]:
    module = "resources.warehouse.bigquery.warehouse"
    with closing(sqlite3.connect(root / ".bench/warehouse.sqlite")) as db:
        meter = Meter(db)
        with patch(f"{module}.connect", return_value=meter), patch(f"{module}.migrate"):
            yield meter


@contextmanager
def _every_run_has_a_log(root: Path, key: str) -> Iterator[None]:
    """The made-up history is only rows, so one real attempt stands for the record and the log of all its runs."""
    get = Attempts.get
    sample = next(each for each in Services.load(root).attempts.newest_first(key) if each.gives_rows)
    with patch.object(Attempts, "get", lambda attempts, cell, run_id: get(attempts, cell, run_id) or sample):
        yield


def _launch(root: Path, instance: dg.DagsterInstance, key: str, night: date, step_time_s: float) -> None:
    """Run a cell whose training prints the config of a real MaxText run, under names that say nothing of the model."""
    reader = LogReader()
    with _MAXTEXT_LOG.open("rb") as file:
        read_stream(file, _MAXTEXT_LOG.name, reader)
    config: dict[str, Any] = {f"_{name}": value for name, value in reader.log().trainings[0].stated_config.items()}
    services = Services.load(root)
    cell = services.project.cells[key]
    chips = services.project.catalogue.hardware(cell.hardware).chips or 1
    config["global_batch"] = int(next(iter(cell.sweep.values()))) * chips
    steps = [{"step": number, "step_time_s": step_time_s, "loss": 2.5} for number in range(_STEPS)]
    (root / "training.log").write_text("".join(json.dumps(line) + "\n" for line in [{"config": config}, *steps]))
    failure = materialize_cell(services, instance, LaunchRequest(cell=cell, night=str(night)), str(uuid.uuid4()))
    assert failure is None, failure


def _run_job(root: Path, instance: dg.DagsterInstance, name: str) -> None:
    quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
    build_definitions(Services.load(root)).resolve_job_def(name).execute_in_process(quiet, instance)


def main() -> int:
    """Run the benchmark, and return its exit status."""
    with tempfile.TemporaryDirectory() as folder:
        charges = estimate(Path(folder))
    print("| Work | Statements | MiB billed | Times in a month | TiB |\n|---|---|---|---|---|")
    for each in (each for each in charges if each.statements):
        figures = f"{each.bytes_billed / MIB:,.0f} | {each.times:,.0f} | {month_tib([each]):.2f}"
        print(f"| {each.work} | {len(each.statements)} | {figures} |")
    total = month_tib(charges)
    print(f"\nThese send nothing: {'; '.join(each.work for each in charges if not each.statements)}.\n")
    return print_table([("A month of recurring statements", f"{total:.1f} TiB", f"{GOAL_TIB} TiB", total < GOAL_TIB)])


if __name__ == "__main__":
    sys.exit(main())
