"""From a real slowdown of real JAX to the message that names its op. It needs steady nights, so it runs alone."""

import re

import pytest

from tests.projects import REPOSITORY, benchmark, maxtexts_python
from tests.stories import day

pytestmark = [pytest.mark.jax, pytest.mark.timeout(1800)]


def test_an_op_that_really_slows_a_jax_training_is_named_in_the_message(story):
    """On a noisier machine the detector needs more slow nights to be sure."""
    sandbox = story.sandbox
    options = '"$BENCH_OUTPUT" --width 1024 --sines $(cat sines)'
    train = {
        "command": f"{maxtexts_python()} -P {REPOSITORY}/tests/jax_trainer.py {options}",
        "env": {"JAX_PLATFORMS": "cpu"},
        "profile": "{output}/**/*.xplane.pb",
    }
    sandbox.suite(benchmark(train, steps=30, global_batch=1, seq_len=16))
    for night in range(20):
        sandbox.write("sines", "1" if night < 8 else "30")
        assert sandbox.materialize(night=day(night)) is None
        # The loss changes too, and has an incident of its own.
        incident = max(sandbox.json("incidents"), key=lambda each: each["change_pct"] or 0, default=None)
        if night >= 10 and incident["status"] == "open":
            break
    story.tell()
    (text,) = (each for each in story.texts if incident["id"] in each)
    print(text)
    assert (incident["onset"], incident["profile"]["cause"]) == (day(8), "compute")
    assert re.search(r"Compute grew by .* in \w*sine\w*fusion\S* \(from \S*activation", text)
    first, second, *_ = (row["run_id"] for row in sandbox.json("results"))
    assert sandbox.json("profile", second, "--against", first)["cause"] is None
