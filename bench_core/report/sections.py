"""The report's comparisons of entries. A figure names the entry that it comes from by its index."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

from bench_core.config.suite_file import axis_name
from bench_core.incidents.comparison import change_pct, is_beyond_noise
from bench_core.incidents.series import BASELINE, why_maybe_other_work, why_other_work
from bench_core.logs.fields import number
from bench_core.mfu.best import MAY_NOT_BE_BEST, best_of
from bench_core.report.entry import Entry, rounded

_POINT = "named point"  # as an axis. No variable has a space
_CONTEMPORARY = timedelta(days=7)  # of two images' latest runs


def matrix(entries: Sequence[Entry]) -> dict[str, Any]:
    """Lay out the table with a row for each model and hardware, and a column for each image."""
    rows: dict[tuple[str, ...], dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        cell = entry.cell
        rows[cell.model, cell.hardware, _title(cell.benchmark.variant, training=entry.training)][cell.image].append(
            entry
        )
    return {
        "images": list(dict.fromkeys(image for row in rows.values() for image in row)),
        "rows": [
            {"name": name, "groups": {image: _group(members) for image, members in row.items()}}
            for name, row in sorted(rows.items(), key=lambda item: _with_whole_numbers(item[0]))
        ],
    }


def image_pairs(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    """Compare the images of each benchmark: first the gaps that may be real, then the unknown, and then the noise.

    Each is held against `stable`, or else against the first that its benchmark names.
    """
    alike: dict[tuple[str, ...], dict[str, Entry]] = defaultdict(dict)
    for entry in entries:
        model, hardware, image, *variant = entry.cell.key.split("/")
        alike[model, hardware, *variant, entry.training][image] = entry
    pairs = []
    for by_image in alike.values():
        declared = next(iter(by_image.values())).cell.benchmark.images
        base = by_image[next(name for name in ("stable", *declared) if name in by_image)]
        for other in by_image.values():
            if other is not base and (base.series or other.series):
                pairs.append({"base": base.index, "other": other.index} | _gap(base, other))
    return sorted(pairs, key=lambda pair: (pair["significant"] is False, -abs(pair["change"] or 0)))


def _gap(base: Entry, other: Entry) -> dict[str, Any]:
    """Give the figure and the verdict of `bench compare`, unless the cells' states forbid them."""
    if doubt := _why_incomparable(base, other):
        return {"change": None, "significant": None, "doubt": doubt}
    sides = []
    doubt = None
    for entry in (base, other):
        assert entry.estimate
        sides.append(entry.estimate)
        if sides[-1].usual:
            doubt = f"Not confirmed: {entry.cell.image} is by {sides[-1].basis}."
        elif entry.is_in("suspect"):
            doubt = doubt or f"{entry.cell.image} has a slowdown that is not confirmed."
        elif entry.is_in("switching"):
            doubt = doubt or f"{entry.cell.image} switches between two levels."
    assert base.result
    assert other.result
    doubt = why_maybe_other_work(base.result, other.result, BASELINE) or doubt
    significant = None if doubt else is_beyond_noise(*sides)
    if not doubt and not significant:
        doubt = "Too few nights to tell." if significant is None else "Could be noise."
    return {"change": rounded(change_pct(*sides)[0] / 100), "significant": significant, "doubt": doubt}


def _why_incomparable(base: Entry, other: Entry) -> str | None:
    for entry in (other, base):
        if not entry.is_sound:
            return f"{entry.cell.image} has no figure that stands today."
    assert base.result
    assert other.result
    one, two = base.result, other.result
    if reason := why_other_work(one, two, BASELINE):
        return reason
    if abs(date.fromisoformat(one["night"]) - date.fromisoformat(two["night"])) > _CONTEMPORARY:
        return "Their latest runs are over a week apart."
    return None


def sweeps(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    """Lay out a chart for each sweep that has a figure, with the best point of each image.

    It runs along the axis with the most values, with a curve for each image and each combination of the other axes.
    """
    members: dict[tuple[Any, ...], list[Entry]] = defaultdict(list)
    for entry in entries:
        if (cell := entry.cell).sweep or cell.point_name:
            members[cell.model, cell.hardware, entry.training, cell.suite_name, cell.index].append(entry)
    return [_sweep(each) for each in members.values() if any(entry.series for entry in each)]


def _sweep(members: list[Entry]) -> dict[str, Any]:
    first = members[0].cell
    benchmark = first.benchmark
    sweep = benchmark.sweep | ({_POINT: list(benchmark.points)} if benchmark.points else {})
    axis = max(sweep, key=lambda name: len(sweep[name]))
    is_numeric = all(number(value) is not None for value in sweep[axis])
    order = sorted(sweep[axis], key=float) if is_numeric else list(sweep[axis])
    curves: dict[str, list[tuple[str, int]]] = defaultdict(list)
    by_image = defaultdict(list)
    for entry in members:
        cell = entry.cell
        values = {k: v for k, v in (cell.sweep | {_POINT: cell.point_name or ""}).items() if k in sweep}
        name = " ".join([cell.image, *(f"{axis_name(k)}={value}" for k, value in values.items() if k != axis)])
        curves[name].append((values[axis], entry.index))
        by_image[cell.image].append(entry)
    return {
        "title": _title(first.model, first.hardware, benchmark.variant, training=members[0].training),
        "axis": axis_name(axis),
        "values": order,
        "curves": [[name, sorted(points, key=lambda point: order.index(point[0]))] for name, points in curves.items()],
        "groups": {image: _group(own) for image, own in by_image.items()},
    }


def _group(members: Sequence[Entry]) -> dict[str, Any]:
    """Name some entries, and the best of those that are sound, as `bench results --best` chooses it."""
    sound = {entry.cell.key: entry for entry in members if entry.is_sound}
    best = best_of([entry.result for entry in sound.values() if entry.result]) if sound else None
    return {
        "members": [entry.index for entry in members],
        "best": best and sound[best["cell"]].index,
        "doubt": MAY_NOT_BE_BEST if best and len(sound) > 1 and MAY_NOT_BE_BEST in best["warnings"] else None,
    }


def _with_whole_numbers(name: Sequence[str]) -> list[str]:
    """Make h100-8 sort before h100-16."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(12), part) for part in name]


def _title(*parts: str | None, training: str) -> str:
    """Join the parts that are set, and the training's name unless it is `main`."""
    if training != "main":
        parts = (*parts, training)
    return " · ".join(filter(None, parts))
