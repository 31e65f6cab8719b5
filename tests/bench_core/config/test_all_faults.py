"""Validation reports all the faults of a file at once, and none that a misspelt key only seems to cause."""

import pytest

from bench_core.config.validation import MAX_REPORTED
from tests.bench_core.config.test_files import SUITE


def faults(sandbox, name, text):
    sandbox.write(name, text)
    result = sandbox.invoke("validate")
    assert result.exit_code == 2
    return [line.partition(f"{name}:")[2] for line in result.stderr.splitlines()]


def test_unknown_keys_at_every_depth_come_with_the_other_faults(sandbox):
    text = SUITE.replace("schedule", "shedule").replace("steps: 5", "steps: five").replace("timeout", "timout")
    assert faults(sandbox, "suites/s.yaml", text + "      comand: x\nownr: me\n") == [
        "1: shedule: unknown key. Did you mean 'schedule'?",
        "6: benchmarks[0].steps: expected a whole number, not 'five'.",
        "9: benchmarks[0].train.timout: unknown key. Did you mean 'timeout'?",
        "11: benchmarks[0].train.comand: unknown key. Did you mean 'command'?",
        "12: ownr: unknown key. Did you mean 'owner'?",
    ]


def test_misspelt_keys_cause_no_second_error_and_hide_nothing_below_them(sandbox):
    text = SUITE.replace("model", "modle").replace("train", "trian").replace("command", "comand").replace("90m", "0s")
    assert faults(sandbox, "suites/s.yaml", text) == [
        "3: benchmarks[0].modle: unknown key. Did you mean 'model'?",
        "7: benchmarks[0].trian: unknown key. Did you mean 'train'?",
        "9: benchmarks[0].trian.timeout: '0s' is out of range. Give more than 0s and at most 365d.",
        "10: benchmarks[0].trian.comand: unknown key. Did you mean 'command'?",
    ]


def test_a_key_that_is_really_missing_is_still_reported(sandbox):
    missing, unknown = faults(sandbox, "suites/s.yaml", SUITE.replace("hardware", "zzz"))
    assert missing == "3: benchmarks[0]: the key 'hardware' is missing or empty. Add it."
    assert unknown.startswith("4: benchmarks[0].zzz: unknown key. Use one of:")


@pytest.mark.parametrize(
    ("name", "text", "keys"),
    [
        (
            "bench.yaml",
            "imags: {}\nclusters:\n  a: {knd: local}\n  b: {kind: kubernetes, in_clustr: true, queu: q}",
            ["1: imags", "3: clusters.a.knd", "4: clusters.b.in_clustr", "4: clusters.b.queu"],
        ),
        ("catalogue.yaml", "chip: {}\nmodels:\n  m: {hugingface: x}", ["1: chip", "3: models.m.hugingface"]),
        (
            "quarantine.yaml",
            "quarantine:\n- {cell: a, ownr: b, reason: c}",
            ["2: quarantine[0].cell", "2: quarantine[0].ownr"],
        ),
    ],
)
def test_every_kind_of_file_reports_all_its_unknown_keys(sandbox, name, text, keys):
    assert [line.partition(": unknown key. Did you mean")[0] for line in faults(sandbox, name, text)] == keys


def test_faults_beyond_the_limit_are_counted(sandbox):
    sandbox.write("suites/s.yaml", SUITE + "".join(f"key{n}: 1\n" for n in range(MAX_REPORTED + 5)))
    assert sandbox.invoke("validate").stderr.endswith("s.yaml has 5 more faults.\n")
