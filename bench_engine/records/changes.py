"""What a recompute changes in a run's results, and why."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from bench_core.rows import AnyRow, ResultRow
from bench_engine.records.derive import Derived

_LONGEST_VALUE = 60  # that is shown whole
# These describe a row's figures. A new release adds to them and rewords them in rows that were right.
_DESCRIPTIONS = {
    *("flops_check", "flops_check_reason", "peak_memory_bytes", "reported_tflops_per_chip", "reported_convention"),
    *("architecture", "architecture_source", "peak_source", "warnings"),
}
_LATER_FIELDS = ("losses", "cost_per_billion_tokens", "profiled_steps")  # null in an earlier release's row
# The inputs of an MFU, in the order of its arithmetic.
_INPUTS = {
    "step_time_s": "the step time in seconds",
    "global_batch": "the batch",
    "seq_len": "the sequence length",
    "flops_per_sample": "the count of FLOPs for a sample",
    "chip": "the chip",
    "chips": "the number of chips",
    "precision": "the precision",
    "peak_tflops": "the peak in TFLOP/s",
}

Fields = dict[str, tuple[Any, Any]]  # each with its values before and after


@dataclass(frozen=True)
class RowChange:
    """A result that a recompute added, changed or removed."""

    run_id: str
    cell: str
    night: str
    training: str
    change: str  # added, changed or removed
    fields: Fields
    reason: str

    @property
    def only_fills_in(self) -> bool:
        """Whether it only gives an earlier release's row the new fields, and leaves every figure as it was."""
        was_unchecked = "flops_check" in self.fields and self.fields["flops_check"][0] is None
        others = {name for name, (old, _) in self.fields.items() if old is not None or name not in _LATER_FIELDS}
        return bool(self.fields) and (not others or (was_unchecked and others <= _DESCRIPTIONS))

    def describe(self) -> str:
        """Describe it in one line. Lists and mappings are only named."""
        shown = {name: values for name, values in self.fields.items() if name != "flops_check_reason"}
        moved = [f"{name} {_brief(old)} to {_brief(new)}" for name, (old, new) in shown.items() if _is_figure(old, new)]
        others = [name for name, values in shown.items() if not _is_figure(*values)]
        line = f"{self.cell} {self.night} {self.training} ({self.run_id}): {self.change}"
        if detail := ", ".join(moved + others):
            line += f": {detail}"
        return f"{line}. {self.reason}"


def changes(before: Sequence[ResultRow], derived: Derived) -> Iterator[RowChange]:
    """Compare a run's stored results with those that it has now."""
    own = derived.row
    old = {row["training"]: row for row in before}
    new = {row["training"]: row for row in derived.results_of_any_table}
    for training in old | new:
        fields: Fields = {}
        if training not in old:
            change = "added"
            reason = "The warehouse had no row for it."
        elif training not in new:
            change = "removed"
            fields = _changed_fields(old[training], {"mfu": None, "failure": own["failure"]})
            reason = (own["failure"] and own["message"]) or "Its log no longer gives a training of that name."
        elif fields := _changed_fields(old[training], new[training]):
            change = "changed"
            reason = " ".join(dict.fromkeys(_reasons(old[training], new[training], fields))) or "Its MFU stands."
        else:
            continue
        yield RowChange(own["run_id"], own["cell"], own["night"], training, change, fields, reason)


def _changed_fields(old: AnyRow, new: AnyRow) -> Fields:
    return {name: (old[name], value) for name, value in new.items() if not _is_same(old[name], value)}


def _is_same(old: Any, new: Any) -> bool:
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new)  # a sum in another order is no change
    return bool(old == new)


def _reasons(old: ResultRow, new: ResultRow, fields: Fields) -> Iterator[str]:
    warnings = [warning for warning in new["warnings"] if warning not in (old["warnings"] or ())]
    objection = new["flops_check_reason"] if new["flops_check"] == "disagrees" else None
    if objection and objection not in " ".join(warnings):
        yield objection
    for name, words in _INPUTS.items():
        if name in fields:
            was, now = map(_in_words, fields[name])
            yield f"{words[0].upper()}{words[1:]} is {now}, and was {was}."
    if "flops_per_sample" in fields and new["flops_per_sample"] and old["architecture"] and new["architecture"]:
        yield _how_the_count_changed(old["architecture"], new["architecture"])
    yield from warnings
    if "mfu" in fields:
        was, now = ("unknown" if mfu is None else f"{mfu:.2%}" for mfu in fields["mfu"])
        yield f"The MFU is {now}, and was {was}."


def _how_the_count_changed(old: AnyRow, new: AnyRow) -> str:
    moved = [
        f"{name} {_brief(value)} in place of {_brief(old[name])}" if name in old else f"{name} {_brief(value)}"
        for name, value in new.items()
        if value != old.get(name) and (value or name in old)
    ]
    return f"The model is now counted with {', '.join(moved)}." if moved else "The model's dimensions are the same."


def _in_words(value: Any) -> str:
    if value is None:
        return "unknown"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE // 2]}…{text[-_LONGEST_VALUE // 2 :]}"


def _is_figure(*values: Any) -> bool:
    return not any(isinstance(value, list | dict) for value in values)
