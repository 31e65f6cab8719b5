from xml.etree import ElementTree

import pytest

from bench_assets.chart import step_chart


def drawn(times, training="main"):
    steps = [
        {"training": training, "step": step, "step_time_s": seconds, "in_window": step > 0}
        for step, seconds in enumerate(times)
    ]
    chart = ElementTree.fromstring(step_chart(steps))
    heights = [250 - float(each.get("cy")) for each in chart if each.get("r") == "3.5"]
    return heights, [each.text for each in chart if each.text]


def test_heights_are_in_proportion_and_a_compilation_does_not_flatten_them():
    (one, two, compilation), labels = drawn([600, 1.0, 2.0], training="<b>&\x01")
    assert (two / one, compilation / one) == pytest.approx((2, 6), rel=0.01)
    assert labels[-2:] == ["<b>&: steady", "left out, off the scale"]


@pytest.mark.parametrize(("times", "points"), [([], 0), ([None, None], 0), ([1e-9], 1), ([0.5] * 1000, 143)])
def test_any_number_of_timed_steps_is_drawn(times, points):
    assert len(drawn(times)[0]) == points
