"""Hold our figures against those that the framework printed, and tell which FLOP convention it used."""

from statistics import median

from bench_core.logs.model import Format, Step
from bench_core.mfu.facts import Facts
from bench_core.mfu.flops import known_counts

_FLOPS_TOLERANCE = 0.005  # frameworks differ over norms, biases and routers
_TOKENS_TOLERANCE = 0.01


def compare_with_reported(
    window: list[Step], format: Format, facts: Facts, tokens_per_s: float | None
) -> tuple[float | None, str | None, list[str]]:
    """Check our figures against the framework's own.

    Return its TFLOP/s for each chip, the FLOP convention that explains that figure, and warnings.
    """
    warnings = _check_tokens(window, format, facts, tokens_per_s)
    reporting = [step for step in window if step.tflops_per_device]
    if not reporting:
        return None, None, warnings
    per_device = 1 / median(1 / (step.tflops_per_device or 1) for step in reporting)
    reported = per_device * facts.devices_per_chip
    counted = [found for step in reporting if (found := _reported_flops_per_sample(step, format, facts))]
    if not counted or not facts.architecture or not facts.seq_len:
        return reported, None, warnings
    theirs = median(flops for flops, _ in counted)
    rounding = median(error for _, error in counted)
    counts = dict(known_counts(facts.architecture, facts.seq_len))
    errors = {name: abs(theirs / ours - 1) for name, ours in counts.items()}
    nearest = min(errors, key=errors.__getitem__)
    if errors[nearest] > _FLOPS_TOLERANCE + rounding:
        warnings.append(
            f"The framework counts {theirs:.4g} FLOPs a sample, which fits no known convention: {nearest} is nearest, "
            f"with {counts[nearest]:.4g}. Check the model and the sequence length."
        )
        return reported, None, warnings
    rivals = [name for name in counts if errors[name] <= rounding and counts[name] != counts[nearest]]
    return reported, None if rivals else nearest, warnings  # with rivals, it printed too few digits to tell


def _reported_flops_per_sample(step: Step, format: Format, facts: Facts) -> tuple[float, float] | None:
    """What one step line implies, and the relative error that its rounding allows."""
    if not step.tflops_per_device or not facts.seq_len:
        return None
    flops_per_s = step.tflops_per_device * 1e12
    rounding = format.tflops_resolution / 2 / step.tflops_per_device
    if step.tokens_per_s_per_device:
        return flops_per_s / step.tokens_per_s_per_device * facts.seq_len, rounding + 0.5 / step.tokens_per_s_per_device
    if step.time_s and facts.global_batch and facts.devices:
        flops = flops_per_s * step.time_s * facts.devices / facts.global_batch
        return flops, rounding + format.time_resolution_s / 2 / step.time_s
    return None


def _check_tokens(window: list[Step], format: Format, facts: Facts, tokens_per_s: float | None) -> list[str]:
    """Warn if the tokens on each device, from a step's time and tokens/s, are not what the batch gives."""
    both = [(step.time_s, step.tokens_per_s_per_device) for step in window]
    pairs = [(seconds, rate) for seconds, rate in both if seconds and rate]
    if not (pairs and tokens_per_s and facts.devices and facts.global_batch and facts.seq_len):
        return []
    theirs = median(seconds * rate for seconds, rate in pairs)
    ours = facts.global_batch * facts.seq_len / facts.devices
    rounding = format.time_resolution_s / 2 / median(seconds for seconds, _ in pairs)
    if abs(theirs / ours - 1) <= _TOKENS_TOLERANCE + rounding:
        return []
    return [
        f"The framework reports {theirs:,.0f} tokens a step on each device, but the batch, sequence length and chips "
        f"give {ours:,.0f}. One of the three is wrong, and so are the rates."
    ]
