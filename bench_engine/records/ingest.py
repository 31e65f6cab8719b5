"""Store a run that was made elsewhere as an attempt of a cell."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock

from bench_core.attempts.attempt import Attempt, timestamp
from bench_core.attempts.verdict import LAST_LINES, Ending, judge_preparation, judge_training
from bench_core.cell import DECLARED_KEYS, Cell
from bench_core.errors import BadInput
from bench_core.hashing import short_hash
from bench_core.logs.files import is_log, log_files, opened, require_recognised, unpacked
from bench_core.logs.model import Log
from bench_core.mfu.cpu_peak import project_cpu_peak
from bench_core.nights import FutureNights, parse_night
from bench_core.profiles.files import is_profile, profile_files
from bench_core.profiles.kept import KeptProfiles
from bench_engine.records.ledger import Ledger
from bench_engine.records.profiles import summarise_files
from resources.storage import keys
from resources.storage.store import Found


def ingest(
    ledger: Ledger, cell: Cell, paths: Sequence[Path], night: str, dagster_run_id: str | None
) -> tuple[Attempt, bool]:
    """Record log files as one attempt of the cell. Return the attempt, and whether it is new.

    The same content twice is one run, whatever its name or its night. Profiles among the files are passed over.
    """
    project = ledger.project
    with tempfile.TemporaryDirectory() as scratch:
        files = log_files(paths)
        traces = list(filter(is_profile, files))
        copies = _copy([each for each in files if each not in traces], Path(scratch))  # standard input is read once
        if traces and not copies:
            raise BadInput(f"{traces[0]} is a profile. Give its run's log too, or read it with `bench profile`.")
        draft = Attempt.of(cell, cell.measured_stage, night)  # nothing is claimed for files that are no log
        log, secrets = ledger.attempts.read_ahead(draft, copies.values())
        require_recognised(log, paths, draft.step_pattern)
        with FileLock(project.state / "ingest.lock"):
            alike = list(_with_this_content(ledger, cell, sorted(copies)))
            if known := _the_same_run(ledger, alike + _made_with_traces_as_logs(ledger, cell, copies, traces), draft):
                return known, False
            attempt = _claim(ledger, cell, _suffix(cell.key, sorted(copies)), len(alike), night)
            attempt.dagster_run_id = dagster_run_id
            _close(ledger, cell, attempt, list(copies.values()), log)
            ledger.attempts.remember_log(attempt, log, secrets)
            ledger.record(attempt)
    return attempt, True


def ingest_profile(ledger: Ledger, attempt: Attempt, paths: Sequence[Path]) -> tuple[list[str], bool]:
    """Keep the summary of an ingested run's profile. Give its problems, and whether what is kept has changed.

    It replaces an earlier one, unless it has a problem and that has a profile.
    """
    if attempt.stage != "train" or not attempt.gives_rows:
        return ["Its profile is not kept, since only a training that succeeded has one."], False
    try:
        files = [Found.on_disk(each.absolute()) for each in profile_files(paths)]
        kept = summarise_files(ledger.services, attempt, files)
    except BadInput as error:
        kept = KeptProfiles(problems=[f"Its profile cannot be read: {error}"])
    except OSError as error:
        kept = KeptProfiles(problems=[f"Its profile cannot be read: {error.filename}: {error.strerror}."])
    before = ledger.attempts.profiles(attempt)
    if kept == before or (before and before.profiles and kept.problems):
        return kept.problems, False
    ledger.attempts.keep_profiles(attempt, kept)
    return kept.problems, True


def _made_with_traces_as_logs(ledger: Ledger, cell: Cell, logs: Iterable[str], traces: Sequence[Path]) -> list[Attempt]:
    """Find the run of these files from a release that took a JSON trace for one of its logs."""
    texts = [each for each in traces if ".json" in each.name]
    if not texts or not ledger.attempts.run_ids(cell.key):
        return []
    contents = set(logs)
    for path in texts:
        content = hashlib.sha256()
        with suppress(BadInput), opened(path) as file:
            for chunk in unpacked(file, str(path)):
                content.update(chunk)
        contents.add(content.hexdigest())
    return list(_with_this_content(ledger, cell, sorted(contents)))


def _suffix(key: str, contents: list[str]) -> str:
    return short_hash([key, contents])[:12]


def _with_this_content(ledger: Ledger, cell: Cell, contents: list[str]) -> Iterator[Attempt]:
    """Find the attempts, of any environment, that were made from the same logs for this cell or its former keys."""
    for key in (cell.key, *ledger.project.former_keys(cell.key)):
        suffix = _suffix(key, contents)
        run_ids = (run_id for run_id in ledger.attempts.run_ids(key) if run_id.endswith(suffix))
        yield from filter(None, (ledger.attempts.get(key, run_id) for run_id in run_ids))


def _the_same_run(ledger: Ledger, alike: list[Attempt], draft: Attempt) -> Attempt | None:
    """Pick the attempt that this ingest repeats. One that does not count gives way to another night or other facts."""
    ours = [each for each in alike if each.belongs_to(ledger.environment)]
    if not ours:
        return None
    excluded = ledger.corrections().exclusions
    future = FutureNights(ledger.project.cells)
    counting = (a for a in ours if a.run_id not in excluded and not future.includes(a.cell, a.night, a.created_at))
    repeated = (each for each in ours if each.night == draft.night and not other_facts(each, draft.recipe))
    return next(counting, None) or next(repeated, None)


def other_facts(stored: Attempt, recipe: Mapping[str, Any]) -> list[str]:
    """Name what a cell's recipe declares differently now than when a run was stored."""
    return [name for name in DECLARED_KEYS if stored.recipe.get(name) != recipe.get(name)]


def _claim(ledger: Ledger, cell: Cell, suffix: str, number: int, night: str) -> Attempt:
    """Start the attempt. Of two machines that ingest one log at once, the first chooses the night for both."""
    claim = keys.ingest_claim(suffix, ledger.environment, number)
    with suppress(BadInput):  # a claim that is damaged
        night = parse_night(
            ledger.attempts.store.write_once(claim, night.encode()).decode(errors="replace")
        ).isoformat()
    attempt = Attempt.of(cell, cell.measured_stage, night, run_id=f"{night[2:].replace('-', '')}-{number}-{suffix}")
    attempt.environment = ledger.environment
    return attempt


def _close(ledger: Ledger, cell: Cell, attempt: Attempt, copies: list[Path], log: Log) -> None:
    """Store an attempt's logs, and close it as they show."""
    attempts = ledger.attempts
    attempt.logs = [f"logs/{copy.name}" for copy in copies]
    for name, copy in zip(attempt.logs, copies, strict=True):
        with copy.open("rb") as file:
            attempts.store.write(attempts.key(attempt, name), unpacked(file, name))
    if attempt.stage == "train":
        attempt.close(judge_training(Ending(), log, attempt.declared), timestamp())
    else:
        attempt.close(judge_preparation(Ending(), log, attempts.tail(attempt, LAST_LINES)), timestamp())
    if ledger.services.clusters.measures_cpu(cell):
        attempt.cpu_peak = asdict(project_cpu_peak(ledger.project.state))
        attempt.warnings.append("It was ingested, so its MFU holds only if it ran on the machine whose peak is used.")


def _copy(paths: Sequence[Path], folder: Path) -> dict[str, Path]:
    """Unpacked copies of the files that are logs, by the hash of their content."""
    copies: dict[str, Path] = {}
    for index, path in enumerate(paths):
        copy = folder / f"{index}-{path.name.removesuffix('.gz')[:200]}"
        content = hashlib.sha256()
        with opened(path) as file, copy.open("wb") as out:
            for chunk in unpacked(file, str(path)):
                if not out.tell() and not is_log(chunk):
                    break
                content.update(chunk)
                out.write(chunk)
        if copy.stat().st_size:
            copies.setdefault(content.hexdigest(), copy)
    return copies
