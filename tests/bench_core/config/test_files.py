import json
import re

import jsonschema
import pytest
import yaml

from bench_core.config.json_schema import schemas
from tests.projects import REPOSITORY

SUITE = """\
schedule: "0 1 * * *"
benchmarks:
  - model: llama2-7b
    hardware: h100-8
    images: [host]
    steps: 5
    train:
      cluster: here
      timeout: 90m
      command: touch ran
"""
BOMB = "x-0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
HUGE_SWEEP = "sweep: {" + ", ".join(f"V{n}: [1, 2, 3, 4]" for n in range(40)) + "}"


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("timeout:", "timout:", 9, ["benchmarks[0].train.timout", "Did you mean 'timeout'?"]),
        ("schedule", "shedule", 1, ["Did you mean 'schedule'?"]),
        ("steps: 5", "steps: 5\n    steps: 6", 7, ["steps", "repeated from line 6"]),
        ("cluster: here", "cluster: hear", 8, ["train.cluster", "Did you mean 'here'?"]),
        ("[host]", "[hots]", 5, ["images[0]", "Did you mean 'host'?"]),
        ("0 1 * * *", "0 25 * * *", 1, ["schedule", "bad hour", '"0 1 * * *"']),
        ("0 1 * * *", "0 0 1 * * *", 1, ["five fields"]),
        ("0 1 * * *", "0 0 30 2 *", 1, ["not a cron schedule"]),
        ('"0 1 * * *"', "* * * * *", 1, ["Quote a value"]),
        ("benchmarks:", "timezone: Europe/Pariss\nbenchmarks:", 2, ["Europe/Paris"]),
        ("90m", "1:30", 9, ["timeout", "1h30m"]),
        ("90m", "90", 9, ["a number and a unit"]),
        ("90m", "0s", 9, ["out of range"]),
        ("steps: 5", "steps: five", 6, ["expected a whole number, not 'five'"]),
        ("steps: 5", "steps: 0", 6, ["greater than 0"]),
        ("steps: 5", "precision: bf61", 6, ["Did you mean 'bf16'?"]),
        ("steps: 5", "framework: maxtxt", 6, ["Did you mean 'maxtext'?"]),
        ("steps: 5", "sweep: {A: [1, 1]}", 3, ["llama2-7b/h100-8/host/a=1 is made twice"]),
        ("steps: 5", "sweep: {A: [1], M_A: [2]}", 6, ["one name"]),
        ("steps: 5", "sweep: {A: [~]}", 6, ["sweep.A[0]", "the empty text"]),
        ("steps: 5", "sweep: {a-b: [1]}", 6, ["environment variable"]),
        ("steps: 5", "sweep: {BENCH_OUTPUT: [1]}", 6, ["Choose another name"]),
        ("steps: 5", HUGE_SWEEP, 6, ["sweep", "the limit is 5,000"]),
        ("h100-8", "H100-8", 4, ["Write 'h100-8'"]),
        ("h100-8", "v4-7", 4, ["counts cores"]),
        ("llama2-7b", "meta/llama", 3, ["cannot be a name"]),
        ("    hardware: h100-8\n", "", 3, ["'hardware' is missing"]),
        ("command: touch ran", "command:", 10, ["nothing to run"]),
        ("command: touch ran", "command: !!python/object/apply:os.system [touch ran]", 10, ["tag"]),
        ("timeout: 90m", "env: {A: '${env:no way}'}", 9, ["env.A", "${env:NAME}"]),
        ("timeout: 90m", "metrics: {output}", 9, ["Put it in quotes"]),
        ("      timeout", "\ttimeout", 9, ["spaces, not tabs"]),
        ("schedule", BOMB + "schedule", 7, ["more than 1,000,000 values"]),
        ("steps: 5", "steps: &a [*a]", 6, ["anchor"]),
        ("steps: 5", "steps: " + "[" * 50_000, 6, ["nest"]),
        ("steps: 5", "steps: " + "[" * 50 + "]" * 50, 6, ["nested more than 40 deep"]),
        ("touch ran\n", "touch ran\n---\nowner: x\n", 11, ["second document"]),
        (SUITE, "", 1, ["'benchmarks' is missing"]),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_suite_is_refused_with_its_place_and_a_fix_before_anything_runs(sandbox, old, new, line, words):
    sandbox.write("suites/s.yaml", SUITE.replace(old, new))
    for command in (["validate"], ["run", "s"]):
        result = sandbox.invoke(*command)
        assert (result.exit_code, result.stdout) == (2, "")
        assert f"suites/s.yaml:{line}:" in result.stderr
        assert [word for word in words if word not in result.stderr] == []
    assert sorted(path.name for path in sandbox.root.iterdir()) == ["bench.yaml", "suites"]


def test_a_key_made_in_two_files_names_both(sandbox):
    sandbox.write("suites/a.yaml", SUITE)
    sandbox.write("suites/b.yml", SUITE)
    assert re.search(r"b.yml:3: .* also made by .*a.yaml:3", sandbox.invoke("validate").stderr)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "clusters:\n  here: {kind: locl}",
            "bench.yaml:2: clusters.here.kind: 'locl' is not known. Did you mean 'local'?",
        ),
        (
            "clusters:\n  here:\n    kind: local\n    max_concurent: 2",
            "bench.yaml:4: clusters.here.max_concurent: unknown key",
        ),
        ("clusters:\n  k: {kind: kubernetes, kubeconfig: x}", "the current context is never used"),
        ("environment: ${env:NOT_SET_ANYWHERE}", "bench.yaml:1: environment: the variable NOT_SET_ANYWHERE is not set"),
        ("- a", "expected keys and values"),
        (b"owner: caf\xe9", "bench.yaml:1: this line is not UTF-8"),
    ],
)
def test_bad_settings(sandbox, text, words):
    sandbox.write("bench.yaml", text)
    result = sandbox.invoke("validate")
    assert (result.exit_code, words in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    "content",
    [
        SUITE.encode("utf-8-sig"),
        SUITE.encode("utf-16"),
        SUITE.encode("utf-16-le"),
        SUITE.replace("\n", "\r\n"),
        f"---\n{SUITE}---\n",
        "x-stage: &stage {timeout: 1h30m, cluster: elsewhere}\n" + SUITE.replace("timeout: 90m", "<<: *stage"),
        json.dumps(yaml.safe_load(SUITE)),
    ],
    ids=["bom", "utf-16", "utf-16-le", "crlf", "markers", "anchors", "json"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(sandbox, content):
    clean = sandbox.write("suites/s.yaml", SUITE)
    expected = sandbox.json("ls")
    clean.unlink()
    sandbox.write("suites/s.yml", content)
    sandbox.write("suites/._s.yml", b"\0\5\x16\7")
    assert sandbox.json("ls") == expected


def test_yamls_traps_stay_as_written(sandbox):
    values = ["no", "1e-4", "24.10", "1:30", "010", "0x1F", "true", "2026-01-05", ".inf"]
    sandbox.write("bench.yaml", "images: {24.10: 'nemo:24.10'}\nclusters: {here: {kind: local}}")
    sandbox.write(
        "suites/s.yaml",
        SUITE.replace("steps: 5", f"variant: no\n    sweep: {{ON: [{', '.join(values)}]}}").replace("host", "24.10"),
    )
    assert [cell["cell"] for cell in sandbox.json("ls")] == [
        f"llama2-7b/h100-8/24.10/no/on={value}" for value in values
    ]


def test_the_committed_schemas_are_current_and_accept_the_shipped_files():
    assert {path.name: path.read_text() for path in (REPOSITORY / "schemas").iterdir()} == schemas()
    files = dict.fromkeys((REPOSITORY / "suites").glob("*.yaml"), "suite.json")
    for path, name in (
        files | {REPOSITORY / f"{name}.yaml": f"{name}.json" for name in ("bench", "catalogue")}
    ).items():
        jsonschema.validate(yaml.safe_load(path.read_text()), json.loads(schemas()[name]))


def test_the_schema_rejects_an_unknown_key():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(SUITE.replace("timeout", "timout")), json.loads(schemas()["suite.json"]))
