"""An SVG chart of one run's step times. Dagster shows it as an image, where no script could draw it."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from bench_core.rows import StepRow

_MOST_POINTS = 150
_CEILING = 3  # times the slowest steady step, so that a compilation does not flatten the rest
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 720, 70, 700, 14, 250
_LEGEND_TOP, _LEGEND_COLUMNS, _LINE = 308, 3, 18
_LEGEND_CHARS = 32
_COLOURS = ("#0072b2", "#009e73", "#cc79a7", "#56b4e9", "#e69f00")
_LEFT_OUT = {"left out": "#8c8c8c", "left out, off the scale": "#d55e00"}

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
        parts += _legend(index, name, colour)
    height = _LEGEND_TOP + _LINE * math.ceil(len(series) / _LEGEND_COLUMNS)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" font-family="sans-serif" '
        f'font-size="12"><rect width="100%" height="100%" fill="white"/>{"".join(parts)}</svg>'
    ).encode()


def _series(steps: Sequence[StepRow]) -> dict[str, Points]:
    timed = [(step, seconds) for step in steps if (seconds := step["step_time_s"])]
    timed = timed[:: 1 + len(timed) // _MOST_POINTS]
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


def _legend(index: int, name: str, colour: str) -> Iterator[str]:
    row, column = divmod(index, _LEGEND_COLUMNS)
    left, top = _LEFT + column * (_RIGHT - _LEFT) // _LEGEND_COLUMNS, _LEGEND_TOP + row * _LINE
    shown = "".join(filter(str.isprintable, name))
    if len(shown) > _LEGEND_CHARS:
        shown = "…" + shown[1 - _LEGEND_CHARS :]  # trainings' names differ at their ends
    yield f'<circle cx="{left}" cy="{top - 4}" r="5" fill="{colour}"/>'
    yield f'<text x="{left + 10}" y="{top}">{escape(shown)}</text>'
