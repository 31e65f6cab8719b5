"""The blame `node`. The runs are ingested, and given the nodes and digests that a cluster would have recorded."""

import random
from dataclasses import replace

import pytest

from bench_core.incidents.nodes import shared_node
from bench_engine.records.ledger import Ledger
from tests.projects import CELL, benchmark

OTHER = CELL.replace("host", "other")


def store(story, night, seconds, nodes, digest="sha256:0", cell=CELL, **config):
    run_id = story.store(night, seconds, cell, **config)
    ledger = Ledger(story.sandbox.services)
    attempt = replace(ledger.attempts.get(cell, run_id), nodes=nodes, image_digest=digest)
    ledger.attempts.save(attempt)
    ledger.store(attempt)


def blame(story):
    (incident,) = story.sandbox.json("incidents")
    return incident["blame"], incident["culprit"]


def test_the_node_that_came_with_the_slowdown_is_blamed_until_a_slow_run_lacks_it(story):
    for night in range(15):
        store(story, night, *((2.2, ["a", "bad"]) if night >= 12 else (2.0, ["a", "b"])))
    assert (blame(story), story.tell()) == (("node", "bad"), ["opened"])
    assert "Blame the node bad. The slow runs of 3 nights used the node bad" in story.texts[0]
    store(story, 15, 2.2, ["a", "b"])
    assert (blame(story), story.tell()) == (("undecided", None), [])


def test_a_node_that_came_with_a_new_image_proves_nothing(story):
    for night in range(15):
        store(story, night, *((2.2, ["a", "new"]) if night >= 12 else (2.0, ["a", "b"])), f"sha256:{night}")
    assert blame(story) == ("undecided", None)
    assert "Its image and its nodes changed in the same run" in story.sandbox.json("incidents")[0]["message"]


def test_a_node_on_which_another_image_held_steady_is_cleared(story):
    story.sandbox.suite(benchmark(images=["host", "other"]))
    for night in range(15):
        nodes = ["a", "new" if night >= 12 else "b"]
        store(story, night, 2.2 if night >= 12 else 2.0, nodes, f"sha256:{night}")
        store(story, night, 2.0, nodes, cell=OTHER)
    assert blame(story) == ("image", "host")


def test_nor_does_one_that_came_with_another_config(story):
    for night in range(15):
        store(
            story,
            night,
            *((2.2, ["new"]) if night >= 12 else (2.0, ["old"])),
            optimizer="lion" if night >= 12 else "adamw",
        )
    assert blame(story) == ("undecided", None)


def test_nor_one_of_a_pool_whose_nodes_are_replaced_every_few_nights(story):
    for night in range(15):
        store(story, night, 2.2 if night >= 12 else 2.0, ["a", f"b{night // 4}"])
    assert blame(story) == ("undecided", None)


def test_a_node_on_which_the_same_hardware_held_steady_is_cleared(story):
    story.sandbox.suite(benchmark(), benchmark(variant="v"))
    for night in range(15):
        store(story, night, *((2.2, ["n"]) if night >= 12 else (2.0, ["m"])))
        store(story, night, 2.0, ["n"], cell=f"{CELL}/v")
    assert blame(story) == ("undecided", None)


def test_a_series_that_switches_with_its_node_blames_that(story):
    draw = random.Random(1)
    for night in range(40):
        nodes = draw.sample("abcdef", 2)
        store(story, night, 2.3 if "c" in nodes else 2.0, nodes, f"sha256:{night}")
    (incident,) = (each for each in story.sandbox.json("incidents") if "switches" in each["summary"])
    assert (incident["blame"], incident["culprit"]) == ("node", "c")


def runs(nodes, first=0):
    return [{"run_id": f"r{first + n}", "night": f"n{first + n:03}"} for n in range(len(nodes))]


@pytest.mark.parametrize(("pool", "used"), [(4, 1), (8, 1), (16, 2), (64, 8), (64, 60), (10_000, 4)])
def test_random_placement_seldom_gives_a_node_to_blame(pool, used):
    draw = random.Random(0)
    blamed = 0
    for _ in range(500):
        good, slow = draw.randint(6, 20), draw.randint(2, 4)
        nodes = {f"r{n}": list(map(str, draw.sample(range(pool), used))) for n in range(good + slow)}
        blamed += bool(shared_node(runs(range(good)), runs(range(slow), good), nodes))
    assert blamed <= 5


def test_one_nights_reruns_or_a_whole_new_pool_blame_no_node():
    good = {f"r{n}": list("abcdefgh") for n in range(14)}
    reruns = [run | {"night": "one"} for run in runs(range(3), 14)]
    assert not shared_node(runs(good), reruns, good | {run["run_id"]: list("abcdefgx") for run in reruns})
    assert not shared_node(runs(good), runs(range(3), 14), good | {run["run_id"]: list("stuvwxyz") for run in reruns})
