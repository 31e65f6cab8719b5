"""Every link of a troubled fleet's report opens what it names, or says that it cannot."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlencode

import pytest
from playwright.sync_api import expect

from tests.projects import Sandbox
from tests.troubled_fleet import CELL_OF, GROUP, OOM, SWEPT, night, overview, troubled_fleet

pytestmark = pytest.mark.browser

BROKEN = CELL_OF("broken", "nightly")
FAILING = [SWEPT.format("nightly", 4), BROKEN, CELL_OF("hopeless", "stable"), CELL_OF("hopeless", "nightly")]
# What stands around each link, from which a reader knows the cell that it is about.
LINKS = """() => [...document.querySelectorAll("main a[href*='cell=']")].map((link) => {
  const row = link.closest("tr"), section = link.closest("section").id;
  return {
    section, href: link.hash, text: link.textContent, kind: link.classList[0],
    key: link.closest("li")?.querySelector(".key")?.textContent
      ?? link.closest("td")?.querySelector("a.cell")?.textContent
      ?? row?.querySelector("a.cell")?.textContent,
    row: row?.firstChild.textContent, column: link.closest("td")?.dataset.heading,
    card: link.closest("article")?.querySelector("h3").textContent, line: link.closest(".best")?.firstChild.textContent,
  };
})"""
OPENED = """async (hash) => {
  history.replaceState(null, "", hash);
  await showCell();
  return ["cell-title", "run-id", "outcome", "log"].map((id) => document.getElementById(id)?.textContent);
}"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("troubled"))
    box.excluded = troubled_fleet(box)
    overview(box)
    box.page = box.root / "report.html"
    return box


def unfold(page):
    page.evaluate("""() => {
      for (const button of document.querySelectorAll(".more")) while (!button.hidden) button.click();
      document.querySelectorAll("details").forEach((each) => (each.open = true));
    }""")


def parts_named(link):
    """Gives the parts of a cell's key that the page shows with a link."""
    if link["section"] == "mfu":
        return [*link["row"].replace("·", "").split(), link["column"], *re.findall(r"b=\d", link["text"])]
    if link["section"] == "sweeps":
        image = re.match(r"Best on (\w+)", link["line"])[1]
        return [*link["card"].split(" · "), image, *re.findall(r"b=\d", link["text"])]
    if link["column"] == "Against":
        return link["row"].split("/")[:2] + link["key"].split("/")
    return link["key"].split("/")


def test_each_link_opens_the_cell_and_the_run_that_it_names(page, show, fleet):
    runs = {row["run_id"]: row for row in fleet.json("runs")}
    mfus = {row["run_id"]: row["mfu"] for row in fleet.json("results")}
    latest = {row["cell"]: row["run_id"] for row in runs.values() if not row["excluded"]}
    show(fleet.page)
    unfold(page)
    links = page.evaluate(LINKS)
    assert {each["section"] for each in links} == {"attention", "mfu", "images", "sweeps", "scaling", "cells"}
    for link in links:
        title, run_id, outcome, log = page.evaluate(OPENED, link["href"])
        assert set(parts_named(link)) <= set(title.split("/")), link
        assert run_id == dict(parse_qsl(link["href"][1:])).get("run", latest.get(title)), link
        if run_id is None:
            assert title == CELL_OF("idle", "stable")
            continue
        run = runs[run_id]
        assert (run["cell"], outcome[:10]) == (title, run["night"]), link
        if link["kind"] == "figure":
            assert f"{mfus[run_id]:.1%}" in link["text"], link
        if link["kind"] == "run":
            assert link["text"].endswith(run["night"]), link
            assert ("failure" in link["text"], "miss" in link["text"]) == (
                "failed" in outcome or "below_expectation" in outcome,
                run["status"] == "missed",
            ), link
        if link["kind"] == "state" or link["text"] == "failing":
            assert (run["failure"], OOM in outcome) == ("oom", True), link
            assert f"{title} 1 is about to fail" in log
    slow = [each for each in links if each["card"] and "3 cells" in each["card"] and "first slow" in each["text"]]
    assert sorted((each["key"], each["text"]) for each in slow) == [
        (key, f"first slow run, {night(6)}") for key in sorted(GROUP)
    ]
    expect(page.locator("#attention")).to_contain_text(f"{CELL_OF('gone', 'stable')} (in no suite now)")


def test_a_failed_run_shows_its_cause_its_log_and_its_lineage_also_from_the_chart(page, show, fleet):
    show(fleet.page)
    page.locator("article", has_text=f"{BROKEN} fails").get_by_role("link", name="latest failure").click()
    for place, words in (("#outcome", "failed in train: oom"), ("#log", OOM), ("dialog dl", "the run was ingested")):
        expect(page.locator(place)).to_contain_text(words)
    (cross := page.locator(".chart.history .scatterlayer").last.locator(".point").first).hover(force=True)
    page.locator("dialog .hovertext").wait_for()
    cross.click(force=True)
    expect(page.locator("#log")).to_contain_text(f"{BROKEN} 5 is about to fail")
    page.locator("#earlier").click()
    expect(page.locator("#outcome h3")).to_contain_text(re.compile(f"{night(6)} · .* MFU"))


def test_an_address_that_the_page_cannot_show_says_so_and_shows_no_other_run(page, show, fleet):
    renamed = CELL_OF("new", "stable")
    old_run = fleet.json("results", renamed)[0]["run_id"]
    show(fleet.page)
    for parts, place, words, run_id in (
        ({"cell": BROKEN, "run": "261231-000000-0000000"}, "#unknown", "has no run 261231-000000-0000000", None),
        ({"cell": BROKEN, "run": old_run}, "#unknown", f"has no run {old_run}", None),
        ({"cell": CELL_OF("gone", "stable")}, "#unknown", "no such cell", None),
        ({"cell": "constructor"}, "#unknown", "no such cell", None),
        ({"cell": BROKEN, "training": "other"}, "#unknown", "no training other", None),
        ({"cell": CELL_OF("old", "stable"), "run": old_run}, "#renamed", "has been renamed", old_run),
        ({"cell": SWEPT.format("stable", 1), "run": fleet.excluded}, "#outcome", "a bad host", fleet.excluded),
    ):
        assert page.evaluate(OPENED, f"#{urlencode(parts)}")[1] == run_id
        expect(page.locator(place)).to_contain_text(words)


def test_the_filter_finds_every_failing_cell_and_is_in_the_address(page, show, fleet):
    show(fleet.page)
    cells = page.locator("#cells a.cell")
    page.locator("#filter").fill("failing")
    expect(cells).to_have_text([*FAILING, CELL_OF("picky", "stable")])
    page.locator("#filter").fill("Tried to allocate")
    expect(cells).to_have_text(FAILING)
    page.locator("#filter").fill("nightly oom")
    page.locator("#state").select_option("failing")
    cells.first.click()
    page.reload()
    expect(page.locator("#cell-title")).to_have_text(FAILING[0])
    page.keyboard.press("Escape")
    page.wait_for_url(re.compile(r"#filter=nightly\+oom&state=failing$"))
    expect(cells).to_have_text([key for key in FAILING if "nightly" in key])
    expect(page.locator("#filter")).to_have_value("nightly oom")
    expect(page.locator("#attention article h3", has_text="open")).to_have_count(3)
    page.get_by_role("link", name="All cells").click()
    expect(page.locator("#cells")).to_be_in_viewport()
    expect(cells).to_have_count(3)
    page.locator(".tiles a", has_text="passed on").click()
    expect(cells).to_have_count(25)


@pytest.mark.parametrize("width", [1280, 360])
def test_what_is_new_is_on_the_first_screen_and_no_figure_is_off_it(page, show, fleet, width):
    page.set_viewport_size({"width": width, "height": 800})
    show(fleet.page)
    for first in (page.locator(".tiles a").first, page.locator("#attention h3").first):
        expect(first).to_contain_text(re.compile(r"new.*sudden is 1[45]\.\d% slower"))
        expect(first).to_be_in_viewport()
    unfold(page)
    assert page.evaluate("[...document.querySelectorAll('html, .scroll')].every((e) => e.scrollWidth <= e.clientWidth)")


def test_the_chip_hours_of_ingested_runs_are_said_to_be_unknown(page, show, fleet):
    runs = sum(row["status"] != "missed" for row in fleet.json("runs"))
    show(fleet.page)
    expect(page.locator("#cost")).to_contain_text(f"The chip-hours and the cost of {runs} of {runs} runs are unknown")


def test_ages_go_by_the_readers_clock(page, show, fleet):
    page.clock.set_fixed_time(datetime.now(UTC) + timedelta(10, minutes=1))
    show(fleet.page)
    expect(page.locator("header")).to_contain_text("10 days old")
    expect(page.locator("#mfu tr", has_text="broken").locator("time")).to_have_text(["11 days ago", "16 days ago"])
