"""The report in real Chromium, with no network."""

import json

import pytest
from playwright.sync_api import expect

from benchmarks.fleet import small_fleet
from tests.projects import CELL, benchmark, invoke, steps
from tests.releases import CUT_DOWN, DISAGREES, as_stored_before, measure_with
from tests.sources import BROKEN, SLOW, Code, store_an_incident, trainer
from tests.stories import day, log_of, nights
from tests.traces import kineto
from tests.troubled_fleet import overview

pytestmark = pytest.mark.browser

HOSTILE = "</script><script>window.hacked=1</script><img src=x onerror=window.hacked=1><a href=x>"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    small_fleet(root := tmp_path_factory.mktemp("fleet"))
    assert invoke("--project", root, "report", "--out", root / "report.html").exit_code == 0
    return root / "report.html"


@pytest.mark.parametrize(("scheme", "background"), [("light", "rgb(246, 247, 249)"), ("dark", "rgb(17, 21, 28)")])
@pytest.mark.parametrize("width", [1280, 360])
def test_it_draws_every_chart_and_fits_the_screen(page, show, fleet, scheme, background, width):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    show(fleet)
    expect(page.locator("body")).to_have_css("background-color", background)
    for words in ("Blame the image nightly", "fails in train: oom", "10 cells of nightly", "Add deepseek-v3"):
        expect(page.locator("#attention")).to_contain_text(words)
    for section, points in (("images", 9), ("sweeps", 10), ("chips", 60)):
        expect(page.locator(f"#{section} .cartesianlayer .point")).to_have_count(points)
    page.locator("#mfu a", has_text="slower").first.click()
    expect(page.locator("dialog .annotation")).to_contain_text("+")
    for chart in ("steps", "loss"):
        expect(page.locator(f"#{chart} .cartesianlayer .point")).to_have_count(30)
    assert (
        page.evaluate("[document.documentElement, cell].map((each) => each.scrollWidth <= each.clientWidth)")
        == [True] * 2
    )


def test_the_keyboard_reaches_a_figures_steps_arithmetic_and_lineage(page, show, fleet):
    show(fleet)
    for _ in range(90):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.matches('.heat')"):
            break
    figure = page.locator(":focus b").inner_text()
    page.keyboard.press("Enter")
    for words in ("median of steps 1 to 29", "sha256:", "slowdown of 1.0%"):
        expect(page.locator("dialog")).to_contain_text(words)
    expect(page.locator("dialog option:checked")).to_contain_text("2026-03-01 · ")
    expect(page.locator("dialog option:checked")).to_contain_text(figure)
    while page.evaluate("document.activeElement.id") != "earlier":
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("dialog")).to_contain_text("attempts/260228-")
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()
    expect(page.locator(":focus b")).to_have_text(figure)


def test_a_click_on_a_point_opens_its_run(page, show, fleet):
    show(fleet)
    (point := page.locator("#sweeps .cartesianlayer .point").first).scroll_into_view_if_needed()
    point.hover(force=True)
    page.locator("#sweeps .hovertext").wait_for()
    point.click(force=True)
    expect(page.locator("dialog h2")).to_contain_text("per_device_batch_size=1")


def test_markup_in_a_name_or_a_log_stays_text(page, show, sandbox):
    crash = f"echo 'Traceback (most recent call last):'; echo 'RuntimeError: CUDA out of memory {HOSTILE}'; exit 1"
    sandbox.suite(benchmark(f'[ "$N" != b ] || {{ {crash}; }}; {steps(5)}', sweep={"N": [HOSTILE, "b"]}), owner=HOSTILE)
    sandbox.write("quarantine.yaml", json.dumps({"quarantine": [dict.fromkeys(("cells", "owner", "reason"), HOSTILE)]}))
    assert sandbox.run("run", "s").returncode == 1
    sandbox.invoke("report", "--out", sandbox.root / "report.html")
    show(sandbox.root / "report.html")
    for place in ("#attention p.mono", "#attention li >> nth=-1", "#sweeps .xtick >> nth=0", "#cells tbody"):
        expect(page.locator(place)).to_contain_text(HOSTILE)
    page.locator("#mfu a.heat").click()
    expect(page.locator("dialog h2")).to_contain_text(HOSTILE)
    page.keyboard.press("Escape")
    page.locator("#attention a.run").click()
    for words in ("#outcome", "#log"):
        expect(page.locator(words)).to_contain_text(HOSTILE)
    page.evaluate("(text) => location.hash = new URLSearchParams({cell: text, filter: text, state: text})", HOSTILE)
    expect(page.locator("#unknown")).to_contain_text("no such cell")
    assert (page.evaluate("window.hacked"), page.locator("img, a[href=x]").count()) == (None, 0)


def test_a_page_that_is_left_open_ages(page, show, sandbox):
    sandbox.suite(benchmark())
    nights(sandbox, 1, ending_ago=0)
    overview(sandbox)
    page.clock.install()
    show(sandbox.root / "report.html")
    expect(page.locator("#mfu time")).to_have_text("today")
    page.clock.fast_forward(3 * 86_400_000)
    expect(page.locator("#mfu time")).to_have_text("3 days ago")
    expect(page.locator("#top")).to_contain_text("3 days old")


def test_a_finding_links_to_no_other_training_and_a_command_in_a_sentence_is_code(page, show, sandbox, story):
    story.store(0)
    overview(sandbox)
    show(sandbox.root / "report.html")
    linked = "(training) => keyLink(data.entries[0].cell, training, 'name').href !== undefined"
    assert [page.evaluate(linked, training) for training in ("main", "finetune")] == [True, False]
    assert page.evaluate("el('p', {}, prose('Try `a <b>`.')).firstElementChild.textContent") == "a <b>"


def test_a_project_that_has_run_nothing_says_so(page, show, sandbox):
    sandbox.suite(benchmark())
    sandbox.invoke("report", "--out", sandbox.root / "report.html")
    show(sandbox.root / "report.html")
    expect(page.locator("main")).to_contain_text("Nothing has run yet")


def test_a_missing_mfu_is_shown_with_its_reason(page, show, sandbox, story, monkeypatch):
    story.store(0)
    as_stored_before(sandbox)
    measure_with(monkeypatch, peak_memory_bytes=60 * 2**30, **DISAGREES)
    story.store(1)
    assert sandbox.invoke("report", "--out", sandbox.root / "report.html").exit_code == 0
    show(sandbox.root / "report.html")
    expect(page.locator("#cells")).to_contain_text(f"No MFU: {CUT_DOWN}")
    page.locator("#mfu a", has_text="no MFU").click()
    for words in (f"No MFU. {CUT_DOWN}", "disagrees", "Peak memory: 60.00 GiB"):
        expect(page.locator("#flops")).to_contain_text(words)
    page.locator("#earlier").click()
    expect(page.locator("#flops")).to_contain_text("bench recompute adds it")


@pytest.mark.parametrize("width", [1280, 360])
def test_an_incident_and_a_run_show_where_the_time_went(page, show, sandbox, width):
    sandbox.suite(benchmark(global_batch=1, seq_len=16))
    for night in range(13):
        slowdown = 100 * (night >= 10)
        log = sandbox.write("log", log_of(0.001 + slowdown / 1e6 + night / 1e9, steps=12))
        trace = sandbox.write("trace.json", kineto([("gemm", 700), (f"nccl {HOSTILE}", 200 + slowdown)], first_step=50))
        sandbox.json("ingest", CELL, log, trace, "--night", day(night))
    assert sandbox.invoke("report", "--out", sandbox.root / "report.html").exit_code == 0
    page.set_viewport_size({"width": width, "height": 800})
    show(sandbox.root / "report.html")
    expect(page.locator("#attention")).to_contain_text("Exposed collective grew by 100 µs a step, 100% of the slowdown")
    expect(page.locator("#attention .chart .cartesianlayer .point")).to_have_count(8)
    page.locator("#attention a").first.click()
    expect(page.locator("#profile .chart .cartesianlayer .point")).to_have_count(4)
    expect(page.locator("#profile tbody tr").nth(1)).to_contain_text(f"nccl {HOSTILE[:60]}")
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]
    assert page.evaluate("[document.documentElement, cell].every((each) => each.scrollWidth <= each.clientWidth)")


@pytest.mark.parametrize("width", [1280, 360])
def test_a_bisection_shows_its_culprit_as_text_with_its_link_and_a_chart_of_its_probes(page, show, sandbox, width):
    sandbox.suite(trainer())
    commits = Code(sandbox.root / "code").history(8, {6: SLOW}, only={4: BROKEN}, subjects={6: HOSTILE})
    store_an_incident(sandbox, commits[0], commits[8])
    answer = sandbox.json("bisect", sandbox.json("incidents")[0]["id"])
    report = sandbox.root / "report.html"
    assert sandbox.invoke("report", "--out", report).exit_code == 0
    page.set_viewport_size({"width": width, "height": 800})
    show(report)
    expect(page.locator(".bisection b")).to_contain_text(f'{commits[6][:7]} "{HOSTILE}"')
    expect(page.get_by_role("link", name="Open the commit")).to_have_attribute("href", answer["link"])
    expect(page.locator(".probes .cartesianlayer .point")).to_have_count(answer["runs"])
    page.get_by_text("List them").click()
    expect(page.locator(".commits li")).to_have_count(8)
    assert page.evaluate("[window.hacked, document.documentElement.scrollWidth]") == [None, width]


def test_a_first_report_has_axes_that_suit_its_figures(page, show, sandbox):
    sandbox.suite(benchmark(sweep={"B": [1]}))
    sandbox.json("ingest", f"{CELL}/b=1", sandbox.write("log", log_of()), "--night", day(0))
    (mfu,) = [each["mfu"] for each in overview(sandbox)["entries"]]
    show(sandbox.root / "report.html")
    expect(page.locator("#sweeps .point")).to_have_count(1)
    page.locator("#mfu a").click()
    expect(page.locator("#loss .cartesianlayer .point")).to_have_count(5)
    ranges = "(each) => each.layout.yaxis.range"
    assert page.locator("#sweeps .chart").evaluate(ranges) == pytest.approx([0, 1.15 * mfu])
    assert page.locator(".chart.history").evaluate(ranges) == pytest.approx([1.96, 2.04])
    expect(page.locator(".chart.history .xtick")).to_have_text(["Feb 28", "Mar 1", "Mar 2"])


def test_an_experiment_and_a_bisection_of_no_incident_are_listed(page, show, sandbox):
    sandbox.suite(trainer(), benchmark(steps(5, "${T:-2}"), variant="tried"))
    commits = Code(sandbox.root / "code").history(4, {3: SLOW})
    sandbox.json("bisect", CELL, "--good", "main~4", "--bad", "main")
    sandbox.json("try", f"{CELL}/tried", "--env", "T=2.2", "--env", f"X={HOSTILE}")
    overview(sandbox)
    show(sandbox.root / "report.html")
    experiment, bisection = page.locator("#investigations article").all()
    for words in ("slower", "+10.0%", "against the control", f"{CELL}/tried"):
        expect(experiment).to_contain_text(words)
    expect(bisection).to_contain_text(f'The first bad commit is {commits[3][:7]} "Change 3"')
    expect(page.locator("#cells .tag")).to_have_text(["never ran"] * 2)
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]
