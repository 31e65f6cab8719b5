"""The report's comparisons and totals. A figure names the summary that it comes from by its position."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta
from typing import Any

from bench_core.cell import Cell
from bench_core.config.suite_file import axis_name
from bench_core.logs.fields import number
from bench_core.report.cells import rounded
from bench_core.rows import AttemptRow

NIGHTS = 30

Summaries = Sequence[Mapping[str, Any]]


def matrix(summaries: Summaries, cells: Mapping[str, Cell]) -> dict[str, Any]:
    """A row for each model and hardware, and a column for each image. A sweep shows its best point."""
    rows: dict[tuple[str, ...], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, each in enumerate(summaries):
        cell = cells[each["cell"]]
        rest = " · ".join(filter(None, (cell.benchmark.variant, each["training"] * (each["training"] != "main"))))
        rows[cell.model, cell.hardware, rest][cell.image].append(index)
    return {
        "images": list(dict.fromkeys(image for row in rows.values() for image in row)),
        "rows": [
            {"name": name, "entries": {image: [_best(summaries, among), len(among)] for image, among in row.items()}}
            for name, row in sorted(rows.items())
        ],
    }


def image_pairs(summaries: Summaries, cells: Mapping[str, Cell]) -> list[dict[str, Any]]:
    """Each image against `stable`, or else against the first that its benchmark names, if they did the same work."""
    alike: dict[tuple[str, ...], dict[str, int]] = defaultdict(dict)
    for index, each in enumerate(summaries):
        model, hardware, image, *variant = each["cell"].split("/")
        alike[model, hardware, *variant, each["training"]][image] = index
    pairs = []
    for by_image in alike.values():
        declared = cells[summaries[next(iter(by_image.values()))]["cell"]].benchmark.images
        base = by_image[next(name for name in ("stable", *declared) if name in by_image)]
        work = summaries[base]["work"]
        for other in (index for index in by_image.values() if index != base):
            if any(work.get(name, value) != value for name, value in summaries[other]["work"].items()):
                continue
            change = summaries[other]["usualStep"] / summaries[base]["usualStep"] - 1
            pairs.append({"base": base, "other": other, "change": rounded(change)})
    return sorted(pairs, key=lambda pair: -abs(pair["change"] or 0))


def sweeps(summaries: Summaries, cells: Mapping[str, Cell]) -> list[dict[str, Any]]:
    """Along the axis with the most values, with a curve for each image and each combination of the other axes."""
    members: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for index, each in enumerate(summaries):
        if (cell := cells[each["cell"]]).sweep:
            members[
                cell.model, cell.hardware, cell.benchmark.variant, each["training"], cell.suite_name, cell.index
            ].append(index)
    found = []
    for (model, hardware, variant, training, *_), among in members.items():
        sweep = cells[summaries[among[0]]["cell"]].benchmark.sweep
        axis = max(sweep, key=lambda name: len(sweep[name]))
        curves: dict[str, list[tuple[str, int]]] = defaultdict(list)
        is_numeric = all(number(value) is not None for value in sweep[axis])
        for index in among:
            cell = cells[summaries[index]["cell"]]
            name = " ".join([cell.image, *(f"{axis_name(k)}={value}" for k, value in cell.sweep.items() if k != axis)])
            curves[name].append((cell.sweep[axis], index))
        for points in curves.values():
            points.sort(key=lambda point: float(point[0]) if is_numeric else sweep[axis].index(point[0]))
        title = " · ".join(filter(None, (model, hardware, variant, training * (training != "main"))))
        found.append(
            {"title": title, "axis": axis_name(axis), "curves": list(curves.items()), "best": _best(summaries, among)}
        )
    return found


def spending(attempts: Iterable[AttemptRow], last_night: str) -> dict[str, Any]:
    """The chip-hours of the latest nights. Those of attempts that failed or were cancelled are lost."""
    nights = [str(date.fromisoformat(last_night) - timedelta(days)) for days in reversed(range(NIGHTS))]
    used, lost, causes = (defaultdict[str, float](float) for _ in range(3))
    counts = Counter[str]()
    for row in (row for row in attempts if row["night"] >= nights[0]):
        hours, is_lost = row["chip_hours"] or 0, row["status"] in ("failed", "cancelled")
        (lost if is_lost else used)[row["night"]] += hours
        if is_lost:
            causes[row["failure"] or row["status"]] += hours
            counts[row["failure"] or row["status"]] += 1
    return {
        "nights": nights,
        "used": [rounded(used[night]) for night in nights],
        "lost": [rounded(lost[night]) for night in nights],
        "causes": [[name, counts[name], rounded(hours)] for name, hours in sorted(causes.items(), key=lambda c: -c[1])],
    }


def _best(summaries: Summaries, among: list[int]) -> int:
    """By MFU, or without one, by the tokens that a chip trains on in a second."""

    def merit(index: int) -> tuple[float, float]:
        each, work = summaries[index], summaries[index]["work"]
        tokens = work.get("global_batch", 1) * work.get("seq_len", 1) / work.get("chips", 1)
        return each["usualMfu"] or 0, tokens / each["usualStep"]

    return max(among, key=merit)
