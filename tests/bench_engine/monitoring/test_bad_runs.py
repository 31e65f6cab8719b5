"""A fleet so large that some run is bad on every night."""

import random
from datetime import date

import pytest

from bench_engine.monitoring.history import History
from bench_engine.monitoring.report import Report
from benchmarks.fleet import write_fleet
from tests.projects import invoke

CELLS = 40  # of each image


def history_of(folder, tonight, has_bad_runs=True, bad_factors=(1.1,)):
    """Each image has two bad runs on each earlier night. `tonight` gives a factor, by image, point and nights ago."""
    rng = random.Random(1)

    def story(cell, ago):
        point = int(cell.sweep["POINT"])
        is_bad = has_bad_runs and ago > 0 and (point + 7 * ago) % 20 == 0
        return (tonight(cell.image, point, ago) or (bad_factors[ago % len(bad_factors)] if is_bad else 1)) * rng.gauss(
            1, 0.002
        )

    benchmarks = [{"model": "llama2-7b", "hardware": "h100-8", "sweep": {"POINT": list(range(1, CELLS + 1))}}]
    return History(write_fleet(folder, benchmarks, 25, story, date(2026, 3, 1)))


def few(image, point, ago):
    return {1: 1.05, 2: 1.2}.get(point) if ago == 0 else None


def test_as_many_slow_runs_as_on_any_night_blame_nothing_and_are_no_news(tmp_path):
    history = history_of(tmp_path, few)
    (incident,) = history.incidents
    assert (incident.status, incident.blame, len(incident.cells), incident.changed) == ("suspect", "undecided", 4, [])
    assert incident.summary.endswith("slower, about as many as on any night")
    assert [float(each) for each in incident.summary.replace("%", "").split()[4:7:2]] == pytest.approx([5, 20], abs=1)
    assert "about 4 had a slow run that did not last" in incident.message
    (card,) = (each.shown() for each in Report(history).cards)
    assert (card["isUsual"], card["links"][0]["cell"][-7:]) == (True, "point=2")
    for command in (("accept", incident.id, "--reason", "fine"), ("bisect", incident.id)):
        assert "nothing in common" in invoke("--project", tmp_path, *command).stderr


def test_as_many_runs_that_are_far_slower_than_usual_are_news(tmp_path):
    history = history_of(
        tmp_path, lambda image, point, ago: 2 if (image, ago) == ("nightly", 0) and point < 5 else None
    )
    assert [(each.culprit, len(each.cells)) for each in history.incidents] == [("nightly", 4)]


def test_sizes_within_the_long_tail_of_earlier_bad_runs_are_usual(tmp_path):
    (card,) = Report(history_of(tmp_path, few, bad_factors=(1.04, 1.05, 1.2))).cards
    assert (card.is_usual, len(card.incident.cells)) == (True, 4)


def test_where_no_night_has_bad_runs_the_same_ones_are_news(tmp_path):
    (card,) = Report(history_of(tmp_path, few, has_bad_runs=False)).cards
    assert (card.is_usual, card.incident.summary[:11]) == (False, "4 cells are")


def test_another_images_bad_runs_do_not_hide_a_slow_image(tmp_path):
    def tonight(image, point, ago):
        return 1.08 if (image, ago) == ("nightly", 0) and point <= 15 else few(image, point, ago)

    cards = Report(history_of(tmp_path, tonight)).cards
    found = [(card.incident.culprit, len(card.incident.cells), card.is_usual) for card in cards]
    assert found == [("nightly", 15, False), (None, 2, True)]


def test_a_cell_with_a_second_slow_run_has_an_incident_of_its_own(tmp_path):
    def tonight(image, point, ago):
        return 1.2 if (image, point) == ("nightly", 30) and ago < 2 else few(image, point, ago)

    cards = Report(history_of(tmp_path, tonight)).cards
    assert [(len(card.incident.cells), card.is_usual) for card in cards] == [(1, False), (4, True)]
