"""An SVG chart of one run's step times."""

from collections.abc import Sequence
from typing import Any

_MOST_POINTS = 150
_CEILING = 3  # times the slowest steady step, so that a compilation does not flatten the rest


def step_chart(steps: Sequence[dict[str, Any]]) -> bytes:
    import pygal
    from pygal.style import CleanStyle

    timed = [step for step in steps if step["step_time_s"]]
    timed = timed[:: 1 + len(timed) // _MOST_POINTS]
    ceiling = _CEILING * max((step["step_time_s"] for step in timed if step["in_window"]), default=float("inf"))
    series: dict[str, list[tuple[int, float]]] = {}
    for step in sorted(timed, key=lambda step: not step["in_window"]):
        name = f"{step['training']}: steady" if step["in_window"] else "left out"
        if step["step_time_s"] > ceiling:
            name = "left out, off the scale"
        series.setdefault(name, []).append((step["step"], min(step["step_time_s"], ceiling)))
    chart = pygal.XY(
        width=720,
        height=320,
        explicit_size=True,
        x_title="step",
        y_title="seconds",
        stroke=False,
        dots_size=3.5,
        include_x_axis=True,
        legend_at_bottom=True,
        truncate_legend=40,
        max_scale=8,
        formatter=lambda point: "",
        value_formatter=lambda seconds: f"{seconds:.3g}",
        js=[],
        style=CleanStyle(background="white", font_family="sans-serif", title_font_size=13, opacity=1),
    )
    for name, points in series.items():
        chart.add(name, points)
    return bytes(chart.render())
