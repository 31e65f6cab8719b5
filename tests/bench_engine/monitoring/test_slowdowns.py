"""From logs to slowdown incidents, their blame, their confirmation and their acceptance."""

import json
import random
from datetime import date, timedelta

import pytest

from bench_core.columnar import Rows
from bench_core.incidents.series import BASELINE, series_of
from bench_engine.monitoring.history import History
from bench_engine.monitoring.notices import deliver
from bench_engine.records.ingest import ingest
from bench_engine.records.ledger import Ledger
from jobs.build import build_definitions
from tests.projects import benchmark
from tests.servers import Server
from tests.troubled_fleet import overview

STABLE, NIGHTLY = (f"llama2-7b/h100-8/{image}" for image in ("stable", "nightly"))
IMAGES = {"stable": "example/stable", "nightly": "example/nightly:{date}"}


@pytest.fixture
def slack(sandbox):
    with Server() as server:
        notifiers = {"chat": {"kind": "slack", "url": f"http://{server.host}/hook"}}
        clusters = {name: {"kind": "local"} for name in ("east", "west")}
        sandbox.configure(environment="prod", images=IMAGES, notifiers=notifiers, clusters=clusters)
        declare(sandbox)
        yield server


def declare(sandbox, **clusters):
    models = clusters or {"llama2-7b": "east"}
    sandbox.suite(
        *(benchmark({"command": "true", "cluster": on}, model=m, images=[*IMAGES]) for m, on in models.items())
    )


def store(sandbox, nights, story, noise=0.004):
    """Ingests a log for each cell and night, and then delivers. `story` gives a factor, or that and a config."""
    services, rng = sandbox.services, random.Random(nights[0])
    for night in nights:
        day = str(date(2026, 3, 1) + timedelta(night))
        for cell in services.project.cells.values():
            told = story(cell, night)
            factor, config = told if isinstance(told, tuple) else (told, {})
            versions = {"jax": config.pop("jax", "0.9.0"), "libtpu": "1"}
            config |= {"run_name": f"run-{rng.random()}", "output": f"gs://b/{day}/x", "seed": rng.random()}
            seconds = 2 * factor * rng.gauss(1, noise)
            lines = [{"config": config, "versions": versions}]
            lines += [{"step": n, "step_time_s": seconds, "loss": 2.5} for n in range(5)]
            log = sandbox.write("log", "".join(json.dumps(line) + "\n" for line in lines))
            Ledger(services).store(ingest(Ledger(services), cell, [log], day, "run")[0])
        assert deliver(History(services)) == []


def upgraded(cell, night):
    is_new = cell.image == "nightly" and night >= 20
    flags = f"--xla_a=1 --xla_b={'false' if is_new else 'true'}"
    return 1.04 if is_new else 1, {"jax": "0.9.1" if is_new else "0.9.0", "xla_flags": flags, "remat": int(is_new)}


def test_a_new_library_in_one_image_is_one_incident_with_its_night_its_change_and_its_blame(sandbox, slack):
    declare(sandbox, **{"llama2-7b": "east", "mistral-7b": "west"})
    store(sandbox, range(30), upgraded)
    (incident,) = sandbox.json("incidents")
    assert [incident[name] for name in ("kind", "status", "onset", "blame", "culprit", "cells")] == (
        ["slowdown", "open", "2026-03-21", "image", "nightly", [NIGHTLY, "mistral-7b/h100-8/nightly"]]
    )
    assert incident["change_pct"] == pytest.approx(4, abs=0.4)
    assert [tuple(each.values()) for each in incident["changed"]] == [
        ("version", "jax", "0.9.0", "0.9.1"),
        ("flag", "xla_b", "true", "false"),
        ("config", "remat", "0", "1"),
    ]
    assert ["0.9.0 → 0.9.1" in body["text"] for _, _, body in slack.requests] == [True]
    store(sandbox, range(30, 34), lambda cell, night: 1)
    assert [each["status"] for each in sandbox.json("incidents")] == ["resolved"]
    assert [body["text"][:9] for _, _, body in slack.requests[1:]] == ["`Resolved"]


def test_images_get_no_verdict_if_only_one_is_known_to_have_its_batch(sandbox, slack):
    sandbox.suite(benchmark({"command": "true", "cluster": "east"}, images=[*IMAGES], global_batch=None))
    store(sandbox, range(8), lambda cell, night: 2 if cell.key == NIGHTLY else (1, {"global_batch": 16}))
    (pair,) = overview(sandbox)["pairs"]
    assert (pair["significant"], "global_batch is unknown" in pair["doubt"]) == (None, True)


def test_one_slow_night_is_a_suspect_that_pages_nobody(sandbox, slack):
    store(sandbox, range(15), lambda cell, night: 1.1 if (cell.key, night) == (NIGHTLY, 14) else 1)
    assert [(each["status"], each["cells"]) for each in sandbox.json("incidents")] == [("suspect", [NIGHTLY])]
    store(sandbox, range(15, 20), lambda cell, night: 1)
    assert (sandbox.json("incidents"), slack.requests) == ([], [])


@pytest.mark.parametrize(
    ("slowed", "verdict"),
    [
        (lambda cell: cell.model == "llama2-7b", ("cluster", "east", 2)),
        (lambda cell: True, ("undecided", None, 4)),
    ],
    ids=["both images on one cluster", "everything"],
)
def test_blame(sandbox, slack, slowed, verdict):
    declare(sandbox, **{"llama2-7b": "east", "mistral-7b": "west"})
    store(sandbox, range(16), lambda cell, night: 1.05 if night >= 10 and slowed(cell) else 1)
    assert [(each["blame"], each["culprit"], len(each["cells"])) for each in sandbox.json("incidents")] == [verdict]


@pytest.mark.parametrize(("noise", "blame"), [(0, "image"), (0.06, "undecided")])
def test_only_a_cell_that_is_quiet_enough_clears_the_cluster_and_it_is_named(sandbox, slack, noise, blame):
    def story(cell, night):
        if cell.key == STABLE:  # by chance it is fast once the other has slowed
            return 1 + noise * (-0.8 if night >= 12 else (1, -1, 0, 1.4, -1.2, 0.4)[night % 6])
        return 1.05 if night >= 12 else 1

    store(sandbox, range(15), story)
    (incident,) = sandbox.json("incidents")
    is_named = f"while {STABLE} did not, on the same cluster. Some runs were ingested" in incident["message"]
    assert (incident["blame"], is_named) == (blame, blame == "image")


def test_a_cluster_is_not_blamed_while_as_many_of_its_cells_held_steady(sandbox, slack):
    declare(sandbox, **{"llama2-7b": "east", "mistral-7b": "east"})
    store(sandbox, range(14), lambda cell, night: 1.05 if night >= 10 and cell.model == "llama2-7b" else 1)
    assert [(each["blame"], each["cells"]) for each in sandbox.json("incidents")] == [("undecided", [NIGHTLY, STABLE])]


@pytest.mark.parametrize(("images", "culprit"), [(["nightly"], "nightly"), ([*IMAGES], "east")])
def test_cells_that_drift_together_are_one_incident_that_pages_once(sandbox, slack, images, culprit):
    sandbox.suite(
        benchmark({"command": "true", "cluster": "east"}, images=[*IMAGES], sweep={"A": [1, 2][len(images) - 1 :]})
    )
    store(sandbox, range(24), lambda cell, night: 1 + 0.004 * night * (cell.image in images))
    assert [(each["culprit"], len(each["cells"])) for each in sandbox.json("incidents")] == [(culprit, 2)]
    assert len(slack.requests) == 1


def test_a_partial_recovery_lowers_the_stated_size(sandbox, slack):
    store(
        sandbox, range(22), lambda cell, night: 1 if cell.key == STABLE or night < 10 else 1.2 if night < 16 else 1.08
    )
    assert [each["change_pct"] for each in sandbox.json("incidents")] == [pytest.approx(8, abs=1)]


def test_a_training_that_three_nights_lack_is_no_longer_watched(sandbox, slack):
    work = {"cell": STABLE, "step_time_s": 1} | dict.fromkeys(BASELINE)
    rows = Rows.of([work | {"night": str(n), "training": name} for n, name in enumerate("abbb")])
    cells = sandbox.services.project.cells
    assert [[each.is_current for each in series_of(rows[:n], cells)] for n in (3, 4)] == [[True, True], [False, True]]


def test_an_accepted_suspect_does_not_cover_a_later_slowdown(sandbox, slack):
    store(sandbox, range(11), lambda cell, night: 1.3 if (cell.key, night) == (NIGHTLY, 10) else 1)
    sandbox.json("accept", sandbox.json("incidents")[0]["id"], "--reason", "a bad host")
    store(sandbox, range(11, 20), lambda cell, night: 1.15 if cell.key == NIGHTLY and night >= 15 else 1)
    assert ([each["status"] for each in sandbox.json("incidents")], len(slack.requests)) == (["open"], 1)


def test_the_report_compares_and_ranks_by_the_work_done(sandbox, slack):
    train = {"command": "true", "cluster": "east"}
    sandbox.suite(benchmark(train, model="my-model", images=[*IMAGES], sweep={"B": [2, 8]}))
    batches = {("2", "stable"): 16, ("2", "nightly"): 16, ("8", "stable"): 64, ("8", "nightly"): 32}
    store(
        sandbox,
        range(2),
        lambda cell, night: (int(cell.sweep["B"]) ** 0.5, {"global_batch": batches[cell.sweep["B"], cell.image]}),
    )
    data = overview(sandbox)
    keys = [each["cell"].removeprefix("my-model/h100-8/") for each in data["entries"]]
    assert keys[data["sweeps"][0]["groups"]["stable"]["best"]] == "stable/b=8"
    assert [(keys[pair["other"]], pair["doubt"]) for pair in data["pairs"]] == [
        ("nightly/b=2", "Too few nights to tell."),
        ("nightly/b=8", "They differ in global_batch, so their steps are not the same work."),
    ]


def test_a_lone_image_is_undecided_and_an_edit_is_blamed_on_the_recipe(sandbox, slack):
    train = {"command": "true", "cluster": "east"}
    sandbox.suite(benchmark(train, images="nightly"))
    store(sandbox, range(16), lambda cell, night: 1.05 if night >= 10 else 1)
    sandbox.suite(benchmark(train | {"env": {"REMAT": "full"}}, images="nightly"))
    store(sandbox, range(16, 22), lambda cell, night: 1.15)
    first, second = sandbox.json("incidents")
    assert (first["blame"], "does not decide" in first["message"], second["blame"]) == ("undecided", True, "recipe")
    assert second["changed"] == [{"kind": "recipe", "name": "train.env.REMAT", "before": None, "after": "full"}]


def test_another_batch_starts_a_new_baseline(sandbox, slack):
    store(sandbox, range(20), lambda cell, night: (2, {"global_batch": 64}) if night >= 10 else 1)
    assert sandbox.json("incidents") == []


def test_accepting_records_the_level_and_closes_only_that_incident(sandbox, slack):
    store(sandbox, range(26), upgraded)
    (incident,) = sandbox.json("incidents")
    assert [
        sandbox.invoke("accept", name, "--reason", why).exit_code for name, why in (("s-0", "x"), (incident["id"], " "))
    ] == [2, 2]
    sandbox.json("accept", incident["id"], "--reason", reason := "Safer: 'numerics' # ok\nreally")
    sandbox.write("accepted.yaml", "# Our notes.\n" + (sandbox.root / "accepted.yaml").read_text())
    store(sandbox, range(26, 30), upgraded)
    store(sandbox, range(30, 35), lambda cell, night: 1.1 if cell.image == "nightly" else 1)
    old, new = sandbox.json("incidents")
    assert (old["status"], reason in old["message"], new["status"]) == ("accepted", True, "open")
    assert [body["text"].startswith("`Accepted") for _, _, body in slack.requests] == [False, True, False]
    sandbox.json("accept", new["id"], "--reason", "also")
    assert ([each["status"] for each in sandbox.json("incidents")], sandbox.lines("accepted.yaml")[0]) == (
        ["accepted"] * 2,
        "# Our notes.",
    )


def test_compare_gives_the_difference_and_its_uncertainty(sandbox, slack):
    store(sandbox, range(30), upgraded)
    (cells,) = sandbox.json("compare", STABLE, NIGHTLY)
    low, high = cells["interval_pct"]
    assert (3 < low < 4 < high < 5, cells["significant"], cells["a"]["runs"], cells["b"]["runs"]) == (
        True,
        True,
        14,
        10,
    )
    one, other = (row["run_id"] for row in sandbox.json("results", STABLE)[:2])
    (runs,) = sandbox.json("compare", one, other)
    assert (runs["significant"], runs["interval_pct"][1] - runs["interval_pct"][0] > high - low) == (False, True)
    assert "within the noise" in sandbox.invoke("compare", one, other).stdout
    assert [sandbox.invoke("compare", one, name).exit_code for name in ("nothing", "s")] == [2, 2]
    assert [row["run_id"] for row in sandbox.json("explain", one)] == [one]


def test_the_report_is_an_asset_too(sandbox):
    sandbox.suite(benchmark())
    job = build_definitions(sandbox.services).resolve_job_def("write_report")
    (made,) = job.execute_in_process(instance=sandbox.instance).asset_materializations_for_node("report")
    assert made.metadata["path"].value == str(sandbox.root / ".bench/artifacts/report.html")
    assert '"states":[["never ran",' in (page := (sandbox.root / ".bench/artifacts/report.html").read_text())
    assert made.metadata["open"].value == "/logs/report/html"
    assert (sandbox.root / ".bench/dagster/storage/report.html").read_text() == page
