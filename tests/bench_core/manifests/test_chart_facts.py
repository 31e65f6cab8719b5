import pytest

from bench_core.manifests.chart_facts import training_facts
from bench_core.manifests.release import Release

MAXTEXT = "per_device_batch_size: 5\nmax_target_length: 4096\nweight_dtype: float32\n"
NEMO = "trainer: {precision: bf16-mixed, max_steps: -1}\nmodel: {global_batch_size: 8, data: {seq_length: 512}}\n"


@pytest.mark.parametrize(
    ("config", "command", "facts"),
    [
        (MAXTEXT, "train.py steps=15 \\\n steps=30", ["maxtext", 1280, 4096, "bf16", "adamw", 30]),
        (MAXTEXT, "# steps=3\necho steps=4\ntrain.py steps=$N", ["maxtext", 1280, 4096, "bf16", "adamw", None]),
        (
            MAXTEXT + "quantization: fp8\ngradient_accumulation_steps: 2\nopt_type: sgd",
            "train.py 'per_device_batch_size=0.5'",
            ["maxtext", 256, 4096, "fp8", "sgd", None],
        ),
        (NEMO, "run", ["nemo", 8, 512, "bf16", None, None]),
        (NEMO, "echo go && run ++model.fp8=True +trainer.max_steps=9", ["nemo", 8, 512, "fp8", None, 9]),
        (NEMO, "run model.fp8=$FP8 model.global_batch_size=${B}", ["nemo", None, 512, None, None, None]),
        ("import nemo: [", "run steps=3", [None] * 6),
    ],
)
def test_the_facts_are_the_configs_with_the_commands_overrides(config, command, facts):
    pod = {"spec": {"containers": [{"name": "c", "command": ["bash", "-c", command]}]}}
    job = {"kind": "Job", "metadata": {"name": "j"}, "spec": {"template": pod}}
    release = Release.of([{"kind": "ConfigMap", "metadata": {"name": "j"}, "data": {"c": config}}, job])
    found = training_facts(release, 256, [])
    assert [
        found.get(name) for name in ("framework", "global_batch", "seq_len", "precision", "optimizer", "steps")
    ] == facts
