"""SVG charts of one run's step times and of its profile. Dagster shows them as images, since it runs no script."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from itertools import islice

from bench_core.profiles.model import PARTS, Profile
from bench_core.profiles.sentences import PART_NAMES, duration, short_name
from bench_core.rows import StepRow

_MOST_POINTS = 150
_CEILING = 3  # times the slowest steady step, so that a compilation does not flatten the rest
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 720, 70, 700, 14, 250
_LEGEND_TOP, _LEGEND_COLUMNS, _LINE = 308, 3, 18
_LEGEND_CHARS = 32
_COLOURS = ("#0072b2", "#009e73", "#cc79a7", "#56b4e9", "#e69f00")
_LEFT_OUT = {"left out": "#8c8c8c", "left out, off the scale": "#d55e00"}
_PART_COLOURS = dict(zip(PARTS, ("#0072b2", "#e69f00", "#009e73", "#b3b3b3"), strict=True))
_MOST_BARS, _BAR_PITCH, _BARS_LEFT, _BARS_RIGHT, _LABEL_CHARS = 16, 24, 170, 650, 24

Points = list[tuple[int, float]]


def step_chart(steps: Sequence[StepRow]) -> bytes:
    """Draw the time of each step, with the steady ones of each training in a colour of their own."""
    series = _series(steps)
    points = [point for each in series.values() for point in each]
    first, last = min((step for step, _ in points), default=0), max((step for step, _ in points), default=0)
    xs = _ticks(first, max(last, first + 1), finest=1)
    ys = _ticks(0, max((seconds for _, seconds in points), default=1))

    def x(step: float) -> str:
        return f"{_LEFT + (_RIGHT - _LEFT) * (step - xs[0]) / (xs[-1] - xs[0]):.1f}"

    def y(seconds: float) -> str:
        return f"{_BOTTOM - (_BOTTOM - _TOP) * seconds / ys[-1]:.1f}"

    parts = [f'<text x="{x(tick)}" y="{_BOTTOM + _LINE}" text-anchor="middle">{tick:.0f}</text>' for tick in xs]
    for tick in ys:
        parts.append(f'<path d="M{_LEFT} {y(tick)}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(f'<text x="{_LEFT - 10}" y="{y(tick)}" dy="4" text-anchor="end">{tick:.4g}</text>')
    parts.append(f'<text x="{(_LEFT + _RIGHT) // 2}" y="{_BOTTOM + 2 * _LINE}" text-anchor="middle">step</text>')
    parts.append(f'<text transform="translate(16 {_BOTTOM // 2}) rotate(-90)" text-anchor="middle">seconds</text>')
    for index, (name, its_points) in enumerate(series.items()):
        colour = _LEFT_OUT.get(name, _COLOURS[index % len(_COLOURS)])
        parts += [f'<circle cx="{x(step)}" cy="{y(seconds)}" r="3.5" fill="{colour}"/>' for step, seconds in its_points]
        parts += _legend(index, name, colour, _LEGEND_TOP)
    return _svg(parts, _LEGEND_TOP + _LINE * math.ceil(len(series) / _LEGEND_COLUMNS))


def split_chart(profile: Profile) -> bytes:
    """Draw a bar for each device's typical step, or for each step of a lone device, cut into its parts."""
    bars = [(short_name(each.name, _LABEL_CHARS), each.step) for each in profile.each_device]
    if len(bars) == 1 and (steps := profile.each_device[0].each_step):
        bars = [(f"step {at if each.number is None else each.number}", each.split) for at, each in enumerate(steps)]
    bars = bars[:_MOST_BARS]
    scale = (_BARS_RIGHT - _BARS_LEFT) / (max(split.total_s for _, split in bars) or 1)
    parts = []
    for row, (name, split) in enumerate(bars):
        top, left = _TOP + row * _BAR_PITCH, float(_BARS_LEFT)
        parts.append(f'<text x="{left - 8}" y="{top + 13}" text-anchor="end">{escape(name)}</text>')
        for part, colour in _PART_COLOURS.items():
            width = split.of(part) * scale
            parts.append(f'<rect x="{left:.1f}" y="{top}" width="{width:.1f}" height="{_LINE}" fill="{colour}"/>')
            left += width
        parts.append(f'<text x="{left + 6:.1f}" y="{top + 13}">{duration(split.total_s)}</text>')
    legend_top = _TOP + len(bars) * _BAR_PITCH + _LINE
    for index, (part, colour) in enumerate(_PART_COLOURS.items()):
        parts += _legend(index, PART_NAMES[part], colour, legend_top)
    return _svg(parts, legend_top + 2 * _LINE)


def _svg(parts: Sequence[str], height: int) -> bytes:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" font-family="sans-serif" '
        f'font-size="12"><rect width="100%" height="100%" fill="white"/>{"".join(parts)}</svg>'
    ).encode()


def _series(steps: Sequence[StepRow]) -> dict[str, Points]:
    stride = 1 + sum(bool(step["step_time_s"]) for step in steps) // _MOST_POINTS
    timed = list(islice(((step, seconds) for step in steps if (seconds := step["step_time_s"])), 0, None, stride))
    ceiling = _CEILING * max((seconds for step, seconds in timed if step["in_window"]), default=math.inf)
    series: dict[str, Points] = {}
    for step, seconds in sorted(timed, key=lambda pair: not pair[0]["in_window"]):
        name = f"{step['training']}: steady" if step["in_window"] else "left out"
        if seconds > ceiling:
            name = "left out, off the scale"
        series.setdefault(name, []).append((step["step"], min(seconds, ceiling)))
    return series


def _ticks(low: float, high: float, finest: float = 0) -> list[float]:
    """Round numbers, at most about eight, from at or below `low` to at or above `high`."""
    rough = max((high - low) / 7, finest)
    unit = 10.0 ** math.floor(math.log10(rough))
    gap = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    return [gap * count for count in range(math.floor(low / gap), math.ceil(high / gap) + 1)]


def _legend(index: int, name: str, colour: str, first_top: int) -> Iterator[str]:
    row, column = divmod(index, _LEGEND_COLUMNS)
    left, top = _LEFT + column * (_RIGHT - _LEFT) // _LEGEND_COLUMNS, first_top + row * _LINE
    shown = "".join(filter(str.isprintable, name))
    if len(shown) > _LEGEND_CHARS:
        shown = "…" + shown[1 - _LEGEND_CHARS :]  # trainings' names differ at their ends
    yield f'<circle cx="{left}" cy="{top - 4}" r="5" fill="{colour}"/>'
    yield f'<text x="{left + 10}" y="{top}">{escape(shown)}</text>'
