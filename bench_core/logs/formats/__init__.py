"""The log formats. Each module offers a `Format`: rules for its lines, and how to read its config."""

from bench_core.logs.formats import jsonl, maxtext, megatron, nemo, torchtitan

TEXT_FORMATS = (
    maxtext.OUTPUT,
    maxtext.METRICS,
    nemo.OUTPUT,
    nemo.DLLOGGER,
    megatron.OUTPUT,
    torchtitan.OUTPUT,
    jsonl.LINES,
)
KNOWN_FORMATS = ", ".join([*(format.title for format in TEXT_FORMATS), "TensorBoard event files"])
