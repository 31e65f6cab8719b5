"""Write out how a row's figures follow from each other, so that a reader can redo each line."""

import json
import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from bench_core.catalogue.architecture import Architecture
from bench_core.mfu.flops import active_parameters, attention_flops, multiplied_weights

_HEADINGS = ("kind", "count")
_SOURCES = {
    "timestamps": ", from the log's timestamps",
    "samples_per_s": ", from the logged samples/s",
    "tokens_per_s": ", from the logged tokens/s",
}


def arithmetic(row: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Explain each figure of a result or a measurement, as a label and a line of working."""
    if row.get("imported"):
        recorded = (("step time", row["step_time_mean_s"], "{:.6g} s, a mean"), ("MFU", row["mfu"], "{:.2%}"))
        return [(label, f"{form.format(value)}, as recorded") for label, value, form in recorded if value]
    lines = []
    if row["step_time_s"]:
        window = (
            f"median of steps {row['window_first']} to {row['window_last']}{_SOURCES.get(row['step_time_source'], '')}"
        )
        profiled = sum(row["window_first"] < each < row["window_last"] for each in row.get("profiled_steps") or ())
        if profiled and row["window_steps"] <= row["window_last"] - row["window_first"]:
            window += f", less {profiled} under the profiler"
        spread = f"; spread {row['step_time_spread']:.1%}" if row["step_time_spread"] is not None else ""
        spikes = f"; spikes {row['window_spikes']}" if row["window_spikes"] else ""
        lines.append(
            (
                "step time",
                f"{row['step_time_s']:.6g} s = {window}; mean {row['step_time_mean_s']:.6g} s{spread}{spikes}",
            )
        )
    if row["startup_s"]:
        lines.append(("start-up", f"{row['startup_s']:.1f} s to the end of the first step"))
    if row["tokens_per_s"]:
        how = f"the logged tokens/s, over {row['chips']} chips" if row["chips"] else "the logged tokens/s"
        declared = (row["global_batch"] or 0) * (row["seq_len"] or 0)
        if row["step_time_s"] and math.isclose(declared / row["step_time_s"], row["tokens_per_s"]):
            how = f"batch {row['global_batch']} × sequence {row['seq_len']} / {row['step_time_s']:.6g} s"
        lines.append(("tokens/s", f"{row['tokens_per_s']:,.0f} = {how}"))
    if row.get("cost_per_billion_tokens") is not None:
        lines.append(("cost", f"{row['cost_per_billion_tokens']:,.2f} for a billion tokens, at the hardware's price"))
    lines += _flops(row)
    if row["tflops_per_chip"]:
        how = f"{row['flops_per_sample']:.6g} / {row['seq_len']} × {row['tokens_per_s']:,.0f} / {row['chips']} / 1e12"
        lines.append(("TFLOP/s/chip", f"{row['tflops_per_chip']:.6g} = {how}"))
    if row["reported_tflops_per_chip"]:
        convention = f", counted as {row['reported_convention']}" if row["reported_convention"] else ""
        lines.append(("reported", f"{row['reported_tflops_per_chip']:.6g} TFLOP/s/chip by the framework{convention}"))
    if row["steps"] and row.get("flops_check"):
        lines.append(("check", f"{row['flops_check']}. {row['flops_check_reason'] or ''}".strip()))
    if row.get("peak_memory_bytes"):
        lines.append(("memory", f"{row['peak_memory_bytes'] / 2**30:,.1f} GiB on a device, at most"))
    if row["peak_tflops"]:
        lines.append(
            (
                "peak",
                f"{row['peak_tflops']:g} TFLOP/s in {row['peak_precision']} on {row['chip']} ({row['peak_source']})",
            )
        )
    if row["compile"]:
        lines.append(("compiled", compile_summary(row["compile"])))
    if row["mfu"]:
        return [*lines, ("MFU", f"{row['mfu']:.2%} = {row['tflops_per_chip']:.6g} / {row['peak_tflops']:g}")]
    return [*lines, ("MFU", "unknown" if row["steps"] else "none: no step was trained")]


def compile_summary(figures: Mapping[str, float]) -> str:
    """Describe a compilation's memory figures in one line."""
    sizes = [
        f"{name[:-6].replace('_', ' ')} {size / 2**20:,.1f} MiB"
        for name, size in figures.items()
        if name.endswith("_bytes")
    ]
    sizes += [f"{name[:-4]} {size:g} GiB" for name, size in figures.items() if name.endswith("_gib")]
    return ", ".join(sizes) or "no memory figures in the log"


def _flops(row: Mapping[str, Any]) -> list[tuple[str, str]]:
    total, seq_len, convention = row["flops_per_sample"], row["seq_len"], row["flops_convention"]
    if not row["architecture"]:
        given = f"{total / seq_len:.6g} a token ({row['architecture_source']})" if total else ""
        return [("FLOPs/sample", f"{total:.6g} = {seq_len} × {given}")] if given else []
    shape, working = _counting(json.dumps(row["architecture"]), seq_len if total else None, convention)
    lines = [("model", f"{shape} ({row['architecture_source']})")]
    lines += [("layers", describe_layers(kind)) for kind in row["architecture"].get("layer_kinds", [])]
    if total:
        lines.append(("FLOPs/sample", f"{total:.6g} = {working}, {convention}"))
    return lines


@lru_cache(maxsize=256)  # a report explains thousands of runs of a few models
def _counting(architecture: str, seq_len: int | None, convention: str) -> tuple[str, str | None]:
    """Describe an architecture that is given as JSON, and with a `seq_len`, how a sample's FLOPs are counted."""
    model = Architecture(**json.loads(architecture))
    experts = f", {model.experts_per_token} of {model.experts} experts" if model.experts > 1 else ""
    shape = f"{model.layers} layers, width {model.width}, {model.heads} heads, vocabulary {model.vocab}{experts}"
    if seq_len is None:
        return shape, None
    weights = active_parameters(model) if convention == "palm" else multiplied_weights(model)
    attention = f"{attention_flops(model, seq_len, causal=False) // seq_len:,} attention"
    if convention == "causal" and (model.layer_kinds or model.residual_streams):
        attention = f"{attention_flops(model, seq_len, causal=True) / seq_len:,.0f} attention"
    elif convention == "causal":
        attention += " / 2"
    return shape, f"{seq_len} × (6 × {weights:,} weights + {attention})"


def describe_layers(kind: Mapping[str, Any]) -> str:
    """Describe an entry of `layer_kinds` in one line."""
    features = [name if value is True else f"{name} {value}" for name, value in kind.items() if name not in _HEADINGS]
    return f"{kind['count']} × {kind['kind']}" + (f": {', '.join(features)}" if features else "")
