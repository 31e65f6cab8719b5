"""Write out how a row's figures follow from each other, so that a reader can redo each line."""

from collections.abc import Mapping
from typing import Any

from bench_core.catalogue.architecture import Architecture
from bench_core.mfu.flops import active_parameters, attention_flops_per_token, multiplied_weights

_SOURCES = {
    "timestamps": ", from the records' timestamps, since the logged time is a moving mean",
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
        how = f"tokens/s of one device, as logged, over {row['chips']} chips"
        if row["step_time_s"]:
            how = f"batch {row['global_batch']} × sequence {row['seq_len']} / {row['step_time_s']:.6g} s"
        lines.append(("tokens/s", f"{row['tokens_per_s']:,.0f} = {how}"))
    if row["flops_per_sample"]:
        lines += _flops(row)
    if row["tflops_per_chip"]:
        how = f"{row['flops_per_sample']:.6g} / {row['seq_len']} × {row['tokens_per_s']:,.0f} / {row['chips']} / 1e12"
        lines.append(("TFLOP/s/chip", f"{row['tflops_per_chip']:.6g} = {how}"))
    if row["reported_tflops_per_chip"]:
        convention = f", counted as {row['reported_convention']}" if row["reported_convention"] else ""
        lines.append(("reported", f"{row['reported_tflops_per_chip']:.6g} TFLOP/s/chip by the framework{convention}"))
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
    model = Architecture(**row["architecture"])
    convention = row["flops_convention"]
    weights = active_parameters(model) if convention == "palm" else multiplied_weights(model)
    attention = (
        f"{attention_flops_per_token(model, row['seq_len']):,} attention{' / 2' if convention == 'causal' else ''}"
    )
    experts = f", {model.experts_per_token} of {model.experts} experts" if model.experts > 1 else ""
    shape = f"{model.layers} layers, width {model.width}, {model.heads} heads, vocabulary {model.vocab}{experts}"
    return [
        ("model", f"{shape} ({row['architecture_source']})"),
        (
            "FLOPs/sample",
            f"{row['flops_per_sample']:.6g} = {row['seq_len']} × (6 × {weights:,} weights + {attention}), {convention}",
        ),
    ]
