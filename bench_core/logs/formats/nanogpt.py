"""nanoGPT's output. It prints only the settings that differ from the defaults in its script."""

import re
from dataclasses import dataclass
from typing import Any

from bench_core.catalogue.hardware import precision_named
from bench_core.logs.fields import count, number, positive
from bench_core.logs.model import Config, Format, Setup, Step
from bench_core.logs.parser import Parser
from bench_core.logs.start_up import stating
from bench_core.logs.stream import Stream

_STEP = r"\biter (\d{1,15}): loss (\S{1,30}), time ([\d.]{1,20})ms(?:, mfu (-?[\d.]{1,20})%)?"
_EVALUATION = r"\bstep (\d{1,15}): train loss \S+, val loss "
_SETTING = r"(?:^|Overriding: |[\]:] ?)(\w{1,40}) = ([^#\n]{1,100})(?:#.*)?\n"
_KEYS = ("n_layer", "n_head", "n_embd", "block_size", "max_iters", "dtype", "device")
_DEFAULTS = {"n_layer": 12, "n_head": 12, "n_embd": 768, "block_size": 1024}
_A100_TFLOPS = 312  # its MFU is a share of this, on any hardware
_NEWEST_SHARE = 0.1  # of its MFU, which is a running mean
_NO_MFU_YET = -100
_ALL_EVALUATED = (
    "Steps are printed only after an evaluation, whose time they include, so their times are left out. "
    "Set log_interval below eval_interval."
)


@dataclass
class _Previous:
    """What the next step line of a stream is read with."""

    evaluated: int | None = None  # the step whose time includes the latest evaluation
    was_evaluated: bool = False  # the last step was such a one
    mfu_pct: float | None = None


def setup(config: Config) -> Setup:
    """Read what ran from the overrides and the start-up lines."""
    shape = _shape(config)
    seq_len = shape.get("block_size")
    tokens = count({"tokens": config.get("tokens", "").replace(",", "")}, "tokens")
    is_on_cuda = "cuda" in config.get("device", "cuda")  # elsewhere it ignores `dtype`
    return Setup(
        dimensions=_dimensions(shape),
        global_batch=tokens // seq_len if tokens and seq_len and tokens % seq_len == 0 else None,
        seq_len=seq_len,
        precision=precision_named(config.get("dtype", "")) if is_on_cuda else None,
        total_steps=count(config, "max_iters"),
    )


def _shape(config: Config) -> dict[str, int]:
    """The settings that shape the model. People edit the script, so a default counts only if the weights prove it.

    Where the weights contradict the stated dimensions, as for a resumed or a changed model, those are left out too.
    """
    stated = {key: value for key in (*_DEFAULTS, "vocab_size") if (value := count(config, key))}
    if "decayed_weights" not in config or "vocab_size" not in stated:
        return stated
    shape = _DEFAULTS | stated
    width = shape["n_embd"]
    weights = (shape["vocab_size"] + shape["block_size"]) * width + 12 * shape["n_layer"] * width**2
    if f"{weights:,}" == config["decayed_weights"]:
        return shape
    return {key: value for key, value in stated.items() if key == "block_size"}


def _dimensions(shape: dict[str, int]) -> dict[str, Any] | None:
    if not shape.keys() >= {"n_layer", "n_head", "n_embd", "vocab_size"}:
        return None
    return {
        "layers": shape["n_layer"],
        "width": shape["n_embd"],
        "heads": shape["n_head"],
        "mlp_dim": 4 * shape["n_embd"],
        "vocab": shape["vocab_size"],
        "gated": False,
        "tied": True,
    }


def _step(line: str, stream: Stream) -> bool:
    found = re.search(_STEP, line)
    if not found:
        return False
    previous = stream.state(_Previous)
    mfu_pct = number(found[4])
    milliseconds = positive(found[3])
    step = Step(
        int(found[1]), milliseconds and milliseconds / 1000, number(found[2]), _tflops(mfu_pct, previous.mfu_pct)
    )
    is_evaluated = step.number == previous.evaluated
    # The steady window passes over the odd evaluation, but not over one in every step.
    is_always_evaluated = is_evaluated and previous.was_evaluated
    stream.step(OUTPUT, step._replace(time_s=None, tflops_per_device=None) if is_always_evaluated else step, line)
    if is_always_evaluated and stream.training:
        stream.training.warn(_ALL_EVALUATED)
    previous.was_evaluated = is_evaluated
    previous.mfu_pct = mfu_pct
    return True


def _tflops(mfu_pct: float | None, last_mfu_pct: float | None) -> float | None:
    """One step's own TFLOP/s on each GPU, from the running mean of the MFU before and after it."""
    if mfu_pct is None or last_mfu_pct is None:
        return None
    if last_mfu_pct != _NO_MFU_YET:
        mfu_pct = last_mfu_pct + (mfu_pct - last_mfu_pct) / _NEWEST_SHARE
    return positive(mfu_pct / 100 * _A100_TFLOPS)


def _evaluation(line: str, stream: Stream) -> bool:
    if found := re.search(_EVALUATION, line):
        stream.state(_Previous).evaluated = int(found[1])
    return bool(found)


def _setting(line: str, stream: Stream) -> bool:
    """Take an override from the command line, or a line of the config file, which is printed whole."""
    if "Overriding config with " in line:
        stream.configure(setup, {}, line)
    found = re.search(_SETTING, line)
    if found and found[1] in _KEYS and (setup in stream.blocks or "Overriding: " in line):
        stream.configure(setup, {found[1]: found[2].strip()}, line)
    return False


def _scalars(line: str) -> dict[str, float | None]:
    found = re.search(_STEP, line)
    return dict(zip(("loss", "time", "mfu"), map(number, found.groups()[1:]), strict=True)) if found else {}


OUTPUT = Format(
    framework="nanogpt",
    setup=setup,
    first_step=0,
    time_resolution_s=0.00001,
    tflops_resolution=0.6,  # 0.01% of the peak, which taking the mean apart multiplies by 19
    scalars=_scalars,
)
_VOCAB = stating(setup, r"(?:found vocab_size = |GPT-2 to |forcing vocab_size=)(?P<vocab_size>\d+)\D", opens=False)
PARSER = Parser(
    title="nanoGPT output",
    rules={
        b", time ": _step,
        b", val loss ": _evaluation,
        b"Overriding": _setting,
        **{f"{key} = ".encode(): _setting for key in _KEYS},
        b"tokens per iteration will be: ": stating(setup, r"will be: (?P<tokens>[\d,]{1,20})\s"),
        **dict.fromkeys((b"found vocab_size", b"vocab_size of GPT-2", b"forcing vocab_size"), _VOCAB),
        b"num decayed parameter": stating(setup, r"with (?P<decayed_weights>[\d,]{1,20}) parameters", opens=False),
    },
    step_texts={b", time ": r"(?<![A-Za-z_])iter \d+: loss "},
)
