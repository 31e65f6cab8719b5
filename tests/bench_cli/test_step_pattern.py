"""`step_pattern`, wherever a log is read."""

import pytest

from bench_core import step_pattern
from bench_core.attempts.progress import Progress
from bench_core.errors import BadInput
from bench_core.mfu.facts import Declared
from tests.log_samples import TRACEBACK, json_steps, maxtext_config, read
from tests.projects import CELL, benchmark, invoke, strict_json

PATTERN = r"it (?P<step>\d+) took (?P<step_time_ms>[\d.]+) ms, loss (?P<loss>\S+)"
LOG = "".join(f"INFO it {n} took 2500.0 ms, loss 3.25\n" for n in range(1, 6))


def steps_of(text, pattern=PATTERN):
    (training,) = read(text, step_pattern=pattern).trainings
    return training.ordered_steps()


@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("it {} took 2500 ms, loss 3.25", PATTERN),
        ("\x1b[32m#{}\x1b[0m 2.5s loss=3.25,", r"^#(?P<step>\d+) (?P<step_time_s>[\d.]+)s loss=(?P<loss>\S+)$"),
        ("{}: 3.25 at 1,000 tok/s\r", r"(?P<step>\d+): (?P<loss>\S+) at (?P<tokens_per_s>\S+) tok/s$"),
    ],
)
def test_mfu_with_each_measure_of_time(line, pattern):
    log = "".join(line.format(n) + "\n" for n in range(8))
    result = invoke("mfu", "-", "--step-pattern", pattern, "--global-batch", 25, "--seq-len", 100, "--json", input=log)
    (row,) = strict_json(result.stdout)
    assert row["step_time_s"] == 2.5
    assert row["tokens_per_s"] == 1000
    assert row["last_loss"] == 3.25
    assert row["steps"] == 8


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("(?P<step>", "not a regular expression"),
        ("", "needs a group named step"),
        (r"(?P<step>\d+)", "exactly one of the groups"),
        (r"(?P<step>\d+) (?P<step_time_s>\d+) (?P<tokens_per_s>\d+)", "exactly one of the groups"),
        (r"(?P<step>\d+) (?P<steptime_ms>\d+)", "Did you mean 'step_time_ms'?"),
    ],
)
def test_a_bad_pattern_is_refused_with_its_fault(sandbox, pattern, words):
    sandbox.suite(benchmark(step_pattern=pattern))
    in_a_suite = sandbox.invoke("validate")
    assert "step_pattern" in in_a_suite.output
    for result in (in_a_suite, invoke("mfu", "-", "--step-pattern", pattern, input=LOG)):
        assert result.exit_code == 2
        assert words in " ".join(result.output.split())


@pytest.mark.parametrize(
    ("line", "pattern", "expected"),
    [
        ("it 7 took 2500 ms, loss 3.2e+04", PATTERN.replace(r"\S+", r"[\d.]+"), (7, 2.5, 32000)),
        ("it 7 took 2.0005e+03 ms", r"it (?P<step>\d+) took (?P<step_time_ms>\d+)", (7, 2.0005, None)),
        ("7 took 0.250s", r"(?P<step>\d+) took 0\.(?P<step_time_ms>\d{3})s", (7, 0.25, None)),
        ("7 took 2.5e-03", r"(?P<step>\d+) took (?P<step_time_ms>[\d.]+)e-03", (7, 0.0025, None)),
        ("1,105,250,310", r"^\d+,(?P<step>\d+),(?P<step_time_ms>\d+),", (105, 0.25, None)),
        ("2 s at 17.5", r"(?P<step_time_s>\d+) s at (?P<step>\d+)", (17, 2, None)),
        ("it 17 took 123.4 ms", r"it.*(?P<step>\d+) took.*(?P<step_time_ms>[\d.]+) ms", (17, 0.1234, None)),
        ("it 17 took 12.5 s", r"it (?P<step>\d+) .*?(?P<step_time_s>\d+) s", (17, 12.5, None)),
        ("12.5 s at 17", r"(?P<step_time_s>\d+) s at (?P<step>\d+)", (17, 12.5, None)),
        ("7 2 s loss 3.2e+04", r"(?P<step>\d+) (?P<step_time_s>\d+) s.*(?P<loss>\S+)", (7, 2, 32000)),
        ("7 2 s loss -3.5", r"(?P<step>\d+) (?P<step_time_s>\d+) s.*(?P<loss>[\d.]+)", (7, 2, -3.5)),
        ("7 2 s loss -3.5", r"(?P<step>\d+) (?P<step_time_s>\d+) s\D*(?P<loss>[\d.]+)", (7, 2, -3.5)),
        ("7 2 s loss-3.5", r"(?P<step>\d+) (?P<step_time_s>\d+) s\D*(?P<loss>[\d.]+)", (7, 2, 3.5)),
        ("7 time 2.93 s | loss 3.25", r"(?P<step>\d+) time (?P<step_time_s>\d+).*loss (?P<loss>\S+)", (7, 2.93, 3.25)),
        ("7 1.08E+01 | 2 s", r"(?P<step>\d+) (?P<loss>[\d.]+).*\| (?P<step_time_s>\d+) s", (7, 2, 10.8)),
        ("7 took 1234.5 ms", r"(?P<step>\d+) .*\b(?P<step_time_ms>[\d.]+) ms", (7, 1.2345, None)),
        ("7 took .512 s", r"(?P<step>\d+) .*(?P<step_time_s>[\d.]+) s", (7, 0.512, None)),
        ("7 took 0:00:00.250", r"(?P<step>\d+) .*(?P<step_time_ms>\d{3})$", (7, 0.25, None)),
        ("120,3.25,250.5", r"^(?P<step>\d+),.*?(?P<step_time_ms>[\d.]+)$", (120, 0.2505, None)),
        ("7 took 3.250s", r"(?P<step>\d+) took \d+\.(?P<step_time_ms>\d{3})s", (7, 0.25, None)),
        ("epoch 3.17 2 s", r"(?P<step>\d+) (?P<step_time_s>\d+) s", (17, 2, None)),
        ("00170250", r"(?P<step>\d{4})(?P<step_time_ms>\d{4})", (17, 0.25, None)),
    ],
)
def test_a_number_that_the_pattern_takes_a_part_of_by_chance_is_read_whole_and_no_other(line, pattern, expected):
    (training,) = read(f"{line}\n", step_pattern=pattern).trainings
    assert (training.ordered_steps()[0][:3], training.warnings) == (pytest.approx(expected), [])


@pytest.mark.parametrize(
    ("pattern", "is_doubted"),
    [
        (r"it (?P<step>[\d,]+) took (?P<step_time_ms>[\d.]+)", True),
        (r"(?P<step>\d+) took (?P<step_time_ms>[\d,.]+)", True),
        (r"it (?P<step>[\d,]+) took.*(?P<step_time_ms>[\d,.]+) ms", True),
        (r"it (?P<step>[\d,]+) took (?P<step_time_ms>[\d.]+).* ms", True),
        (r"it (?P<step>[\d,]+) took (?P<step_time_ms>[\d,.]+)", False),
    ],
)
def test_a_match_that_stops_between_thousands_is_doubted(pattern, is_doubted):
    (training,) = read("it 1,207 took 2,000.5 ms\n", step_pattern=pattern).trainings
    assert any("stops at a comma" in each for each in training.warnings) == is_doubted


def test_refusals_say_what_to_do():
    unknown = invoke("mfu", "-", input=LOG)
    assert unknown.exit_code == 2
    assert "`step_pattern`" in unknown.output
    assert "--step-pattern" in unknown.output
    unmatched = invoke("mfu", "-", "--step-pattern", "x" + PATTERN, input=LOG)
    assert unmatched.exit_code == 2
    assert "it 5 took" in unmatched.output


@pytest.mark.parametrize("loss", ["nan", "NaN,", "-inf", "Infinity"])
@pytest.mark.parametrize("group", [r"\S+", r"[\d.]+", r"\d+\.\d+"])
def test_a_nan_is_found_even_where_the_pattern_wants_digits(loss, group):
    progress = Progress(Declared(), 100, 0, step_pattern=PATTERN.replace(r"\S+", group))
    progress.feed(f"{LOG}it 6 took 2500.0 ms, loss 3.2 grad nan\n".encode(), 1)
    assert progress.reason_to_end(1) is None
    assert progress.describe() == "step 6, 2.5 s, loss 3.2"
    progress.feed(f"it 7 took 2500.0 ms, loss {loss}\n".encode(), 2)
    assert progress.reason_to_end(2).failure == "nan_loss"


@pytest.mark.parametrize("loss", ["nan", "-inf", "Infinity"])
@pytest.mark.parametrize("group", [r"\S+", r"[\d.]+"])
def test_a_nan_is_found_where_a_wildcard_leaves_the_group_one_letter(loss, group):
    pattern = rf"it (?P<step>\d+) took (?P<step_time_ms>[\d.]+) ms, loss.*(?P<loss>{group})"
    steps = steps_of(f"{LOG}it 6 took 2500.0 ms, loss {loss}\n", pattern)
    assert [step.diverged for step in steps] == [False] * 5 + [True]


def test_a_line_that_is_cut_short_gives_no_half_number():
    assert len(steps_of(LOG + "it 6 took 2500.0 ms, loss 3")) == 5


def test_known_formats_give_the_config_and_failures_but_no_steps():
    (training,) = read(maxtext_config() + json_steps() + LOG + TRACEBACK, step_pattern=PATTERN).trainings
    assert {step.time_s for step in training.steps.values()} == {2.5}
    assert training.setup.seq_len == 4096
    assert training.failure.failure == "crashed"


def test_a_long_line_is_passed_over():
    assert len(steps_of("it 1" * 500_000 + "\n" + LOG, ".*" + PATTERN)) == 5


def test_a_pattern_that_backtracks_without_end_is_stopped(monkeypatch):
    monkeypatch.setattr(step_pattern, "_TIMEOUT_S", 0.05)
    with pytest.raises(BadInput, match="on one line"):
        steps_of("1" * 200 + " !\n", r"(?P<step>(\d|\d\d)+) (?P<step_time_s>\d+)")


def test_a_run_keeps_its_pattern_for_recompute(sandbox):
    sandbox.write("out.txt", LOG)
    sandbox.suite(benchmark("cat out.txt", step_pattern=PATTERN))
    sandbox.materialize()
    (before,) = sandbox.json("results")
    assert before["step_time_s"] == 2.5
    assert before["mfu"]
    sandbox.suite(benchmark("cat out.txt"))
    assert sandbox.invoke("recompute").exit_code == 0
    assert sandbox.json("results") == [before]
    assert "2.5 s" in sandbox.invoke("explain", CELL).output


@pytest.mark.parametrize("options", [(), ("--each",)])
def test_ingest_uses_the_suites_pattern(sandbox, options):
    sandbox.suite(benchmark(step_pattern=PATTERN))
    (row,) = sandbox.json("ingest", CELL, sandbox.write("2026-03-02.log", LOG), *options)
    assert row["step_time_s"] == 2.5


def test_a_cell_without_a_pattern_has_none_in_its_recipe(sandbox):
    sandbox.suite(benchmark())
    assert "step_pattern" not in sandbox.services.project.cells[CELL].recipe
