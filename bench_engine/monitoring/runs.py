"""Read what is stored about particular runs, without searching the nights between them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from itertools import chain
from typing import NamedTuple

from bench_core.errors import BadInput
from bench_core.incidents.differences import RunFacts
from bench_core.rows import ConfigRow, RowT, RunRow
from bench_engine.records.derive import derive, logged_config_keys
from bench_engine.records.memo import remembered
from resources.services import Services
from resources.warehouse.schema import ATTEMPTS, CONFIG, EXPERIMENT_RESULTS, RESULTS, Table


class _LoggedConfig(NamedTuple):
    """The config that a run's log states today."""

    rows: list[ConfigRow]
    is_whole: bool | None  # None if the attempt's record does not say how many keys it had


def rows_of(services: Services, table: Table[RowT], runs: Sequence[RunRow], columns: Sequence[str] = ()) -> list[RowT]:
    """Read a table's rows for these runs. Each query names their cells, and only nights that have one of them."""
    rows: list[RowT] = []
    for group in _in_consecutive_nights(runs):
        rows += services.warehouse.rows(
            table,
            nights=(group[0]["night"], group[-1]["night"]),
            columns=columns,
            cell=sorted({run["cell"] for run in group}),
            run_id=sorted({run["run_id"] for run in group}),
        )
    return rows


def nodes_of(services: Services, groups: Sequence[Sequence[RunRow]]) -> dict[str, list[str]]:
    """Give the nodes of the runs in some groups, by run id. Each group's are remembered."""

    def read(asked: list[Sequence[RunRow]]) -> list[dict[str, list[str]]]:
        rows = rows_of(services, ATTEMPTS, [run for runs in asked for run in runs], ("run_id", "nodes"))
        nodes = {row["run_id"]: row["nodes"] for row in rows}
        return [{run["run_id"]: nodes.get(run["run_id"]) or [] for run in runs} for runs in asked]

    answers = remembered(services, "nodes", groups, read)
    return {run_id: nodes for each in answers for run_id, nodes in (each or {}).items()}


def facts_of(services: Services, compared: Sequence[Sequence[RunRow]]) -> dict[tuple[str, str], RunFacts]:
    """Gather what `differences` compares for each group of runs, by run id and training."""
    config: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for entry in _config_rows(services, compared):
        config[entry["run_id"], entry["training"]][entry["name"]] = entry["value"]
    found = {}
    runs = [run for group in compared for run in group]
    results = rows_of(services, RESULTS, [run for run in runs if "experiment" not in run])
    for row in (*results, *rows_of(services, EXPERIMENT_RESULTS, [run for run in runs if "experiment" in run])):
        key = (row["run_id"], row["training"])
        attempt = None
        with suppress(BadInput):  # a damaged record costs only its part of the differences
            attempt = services.attempts.get(row["cell"], row["run_id"])
        cell = services.project.cells.get(row["cell"])
        commit_entry = cell.benchmark.source.version if cell and cell.benchmark.source else None
        recipe, nodes = (attempt.recipe, attempt.nodes) if attempt else ({}, [])
        found[key] = RunFacts(row, config[key], recipe, nodes, commit_entry)
    return found


def _config_rows(services: Services, compared: Sequence[Sequence[RunRow]]) -> list[ConfigRow]:
    """Give the runs' config. `config` is by far the largest table, so where queries are billed the logs come first."""
    runs = {run["run_id"]: run for group in compared for run in group}
    if not services.warehouses.bills_queries:
        unstored = (_logged_config(services, run).rows for run in runs.values() if "experiment" in run)
        return [*rows_of(services, CONFIG, list(runs.values())), *chain.from_iterable(unstored)]
    logged = {run_id: _logged_config(services, run) for run_id, run in runs.items()}
    in_doubt = {run_id for group in compared for run_id in _in_doubt({r["run_id"]: logged[r["run_id"]] for r in group})}
    trusted = [row for run_id, config in logged.items() if run_id not in in_doubt for row in config.rows]
    return trusted + rows_of(services, CONFIG, [runs[run_id] for run_id in sorted(in_doubt)])


def _logged_config(services: Services, run: RunRow) -> _LoggedConfig:
    with suppress(BadInput):
        if attempt := services.attempts.get(run["cell"], run["run_id"]):
            rows = derive(attempt, services.attempts, services.project).config
            if attempt.logged_config_keys is None:
                return _LoggedConfig(rows, is_whole=None)
            return _LoggedConfig(rows, logged_config_keys(services.attempts.log(attempt)) >= attempt.logged_config_keys)
    return _LoggedConfig([], is_whole=False)


def _in_doubt(compared: Mapping[str, _LoggedConfig]) -> Iterator[str]:
    """Name the runs whose logs may have lost config. Where a record does not tell, any key that a run lacks may be."""
    names = {run_id: {(row["training"], row["name"]) for row in config.rows} for run_id, config in compared.items()}
    all_names = set().union(*names.values())
    for run_id, config in compared.items():
        is_whole = config.is_whole
        if is_whole is None:
            is_whole = bool(config.rows) and names[run_id] == all_names
        if not is_whole:
            yield run_id


def _in_consecutive_nights(runs: Sequence[RunRow]) -> list[list[RunRow]]:
    groups: list[list[RunRow]] = []
    previous = date.min
    for run in sorted(runs, key=lambda run: run["night"]):
        night = date.fromisoformat(run["night"])
        if not groups or (night - previous).days > 1:
            groups.append([])
        groups[-1].append(run)
        previous = night
    return groups
