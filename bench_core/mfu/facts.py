"""Settle what a training ran on and with: what its log states beats what was declared."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from bench_core.catalogue import Catalogue, Model
from bench_core.catalogue.architecture import REQUIRED_DIMENSIONS, Architecture
from bench_core.catalogue.hardware import QUANTIZED, Hardware, Peak, may_be_a_chip
from bench_core.logs.model import Setup
from bench_core.logs.sizes import ADAPTERS
from bench_core.mfu.parameter_check import LEAST_TRAINED, trained_share

T = TypeVar("T")

_MAY_SET = {  # the variables that a size usually follows
    "global_batch": re.compile(r"(?!.*MICRO).*(BATCH|GBS)", re.IGNORECASE),
    "seq_len": re.compile(r".*(SEQ|LENGTH)", re.IGNORECASE),
}


@dataclass(frozen=True, kw_only=True)
class Declared:
    """What a suite or the command line says about a run."""

    model: str | Model | None = None
    hardware: str | None = None
    chips: int | None = None
    global_batch: int | None = None
    seq_len: int | None = None
    precision: str | None = None
    optimizer: str | None = None
    framework: str | None = None
    steps: int | None = None
    trainings: int | None = None
    sweep: dict[str, str] = field(default_factory=dict)
    cpu_peak: Peak | None = None
    in_suite: bool = False  # so messages name a suite's keys and not the flags

    def option(self, name: str) -> str:
        """Name the suite's key or the command's flag through which a user declares this field."""
        if self.in_suite:
            return f"`{'hardware' if name == 'chips' else name}` in the suite"
        return "--" + name.replace("_", "-")


@dataclass
class Facts:
    """What a training ran on and with, settled from its log and from what was declared. None is unknown."""

    model: str | None = None
    architecture: Architecture | None = None
    architecture_source: str | None = None
    flops_per_token: float | None = None  # where the catalogue gives that in place of an architecture
    uncountable: str | None = None  # why no architecture would give the right FLOPs
    counter_omits: tuple[str, ...] = ()  # features of attention that the framework's own count may leave out
    chip: str | None = None
    chips: int | None = None
    devices: int | None = None
    devices_per_chip: float = 1
    global_batch: int | None = None
    seq_len: int | None = None
    precision: str | None = None
    why_no_precision: str | None = None  # where the log contradicts one that may have been declared
    peak: Peak | None = None
    bf16_peak_tflops: float | None = None  # what most frameworks' own MFU is against
    mismatches: list[str] = field(default_factory=list)  # declared against logged
    gaps: list[str] = field(default_factory=list)  # why a figure is null, or in doubt

    def prefer(self, name: str, logged: T | None, declared: T | None) -> T | None:
        """Choose the logged value over the declared one, and note a mismatch if they differ."""
        if logged is not None and declared is not None and logged != declared:
            self.mismatches.append(f"The log states {name} {logged}, but {declared} was declared. The log's is used.")
        return declared if logged is None else logged


def settle(setup: Setup, framework: str | None, declared: Declared, catalogue: Catalogue) -> Facts:
    """Settle a training's model, hardware, batch and peak. Mismatches and gaps are noted in the result."""
    facts = Facts()
    facts.prefer("framework", None if framework in ("jsonl", "custom") else framework, declared.framework)
    for name in ("global_batch", "seq_len"):
        setattr(facts, name, facts.prefer(name, getattr(setup, name), getattr(declared, name)))
    facts.gaps += _doubts_from_the_sweep(setup, declared)
    if setup.inferred_batch and facts.global_batch not in (None, setup.inferred_batch):
        facts.gaps.append(
            f"The log's rates suggest a batch of {setup.inferred_batch}, but {facts.global_batch} is used."
        )
    facts.global_batch = facts.global_batch or setup.inferred_batch
    _settle_precision(facts, setup, declared)
    if setup.total_steps and declared.steps and setup.total_steps != declared.steps:
        facts.mismatches.append(f"The log states steps {setup.total_steps}, but {declared.steps} were declared.")
    if setup.uneven_batches:
        facts.seq_len = None
        facts.gaps.append("The steps differ in their number of tokens, so no sequence length gives their FLOPs.")
    elif facts.seq_len is None:
        facts.gaps.append(f"The log does not state the sequence length. Give {declared.option('seq_len')}.")
    _settle_architecture(facts, setup, declared, catalogue)
    _settle_hardware(facts, setup, declared, catalogue)
    return facts


def _doubts_from_the_sweep(setup: Setup, declared: Declared) -> Iterator[str]:
    """One declared size serves every point of a sweep, though the sweep may change it."""
    for name, pattern in _MAY_SET.items():
        size = getattr(declared, name)
        swept = {variable: value for variable, value in declared.sweep.items() if pattern.match(variable)}
        if size and swept and getattr(setup, name) is None and str(size) not in swept.values():
            variable = next(iter(swept))
            yield (
                f"The log does not state {name}, and {size} is declared though {variable} is {swept[variable]}. "
                f"If that sets it, every rate is wrong: write `{name}: ${variable}`."
            )


def _settle_precision(facts: Facts, setup: Setup, declared: Declared) -> None:
    facts.precision = facts.prefer("precision", setup.precision, declared.precision)
    if setup.quantized and not setup.precision:
        if declared.precision not in QUANTIZED:
            facts.precision = None
            facts.why_no_precision = (
                f"The run is quantized, since {setup.quantized}, so its peak is not that of 16 bits."
            )
    elif facts.precision is None and setup.usual_precision:
        facts.precision = setup.usual_precision
        facts.gaps.append(
            f"The log names no quantization, so {facts.precision} is taken. Or give {declared.option('precision')}."
        )


def _settle_architecture(facts: Facts, setup: Setup, declared: Declared, catalogue: Catalogue) -> None:
    claimed = catalogue.model(declared.model) if isinstance(declared.model, str) else declared.model
    declared_name = declared.model.name if isinstance(declared.model, Model) else declared.model
    known = (catalogue.model(setup.model) if setup.model else None) or claimed
    facts.model = declared_name or setup.model
    facts.uncountable = _uncountable(setup)
    facts.counter_omits = setup.counter_omits or ()
    if given := next((each for each in (claimed, known) if each and each.flops_per_token), None):
        facts.flops_per_token = given.flops_per_token
        facts.architecture_source = f"the flops_per_token of {given.name}, from {given.source}"
        return
    if facts.uncountable:
        facts.gaps.append(
            f"The FLOPs are not counted, since {facts.uncountable}. Give the model's flops_per_token in catalogue.yaml."
        )
        return
    if setup.undescribed and (known is None or known.is_built_in):
        facts.gaps.append(f"The FLOPs are not counted, since {setup.undescribed}. Describe it in catalogue.yaml.")
        return
    if setup.dimensions:
        facts.architecture = _logged_architecture(facts, setup, known.architecture if known else None, declared)
        facts.architecture_source = "the log" if facts.architecture else None
    elif known:
        facts.architecture = known.architecture
        facts.architecture_source = f"{known.name}, from {known.source}"
        facts.counter_omits += (known.maxtext_omits,) if known.maxtext_omits else ()
    elif facts.model:
        facts.gaps.append(
            f"{catalogue.unknown_model(facts.model)} Add it to catalogue.yaml, or give {declared.option('model')}."
        )
    else:
        facts.gaps.append(f"The log does not state the model. Give {declared.option('model')}.")
    expected = claimed.architecture if claimed else None
    if facts.architecture and expected and (differences := facts.architecture.differences(expected)):
        listed = ", ".join(f"{name} {logged} against {other}" for name, (logged, other) in differences.items())
        facts.mismatches.append(f"The log's architecture is not that of {declared_name}: {listed}. The log's is used.")


def _uncountable(setup: Setup) -> str | None:
    """Why no architecture would give the right FLOPs. A count of what is trained beats a mention of adapters."""
    adapters = (setup.counts or {}).get(ADAPTERS)
    share = trained_share(setup, setup.devices)
    if adapters and (share is None or share[0] < LEAST_TRAINED):
        return f"only a part of the model is trained ({adapters.line})"
    return setup.uncountable


def _logged_architecture(
    facts: Facts, setup: Setup, known: Architecture | None, declared: Declared
) -> Architecture | None:
    """The architecture that the log states, with what it leaves open taken from the model that was named."""
    dimensions = setup.dimensions or {}
    open_ended = [name for name in (*REQUIRED_DIMENSIONS, *dimensions) if dimensions.get(name) is None]
    if open_ended and (not known or any(name not in known.dimensions() for name in open_ended)):
        missing = ", ".join(dict.fromkeys(open_ended))
        facts.gaps.append(f"The log does not state the model's {missing}. Give {declared.option('model')}.")
        return None
    if known:
        stated = {name: value for name, value in dimensions.items() if value is not None}
        usual = known.dimensions()
        # With no width in the log, the few dimensions that it has are changes to the known model.
        dimensions = (
            usual if "width" in open_ended else {name: usual[name] for name in (*open_ended, "tied")}
        ) | stated
        if "width" in open_ended and known.layer_kinds and dimensions["layers"] != known.layers:
            facts.gaps.append(
                f"The log states {dimensions['layers']} layers where the model has {known.layers}, and not of which "
                "kinds they are. Describe it in catalogue.yaml."
            )
            return None
    try:
        return Architecture(**dimensions)
    except ValueError as error:
        facts.gaps.append(f"The log's architecture cannot be counted: {error}.")
        return None


def _settle_hardware(facts: Facts, setup: Setup, declared: Declared, catalogue: Catalogue) -> None:
    claimed = catalogue.hardware(declared.hardware) if declared.hardware else None
    logged = catalogue.hardware(setup.chip.replace(" ", "-")) if setup.chip else None
    hardware = claimed or logged
    # A name such as `H200 NVL` or `L40S` is a chip of its own, even where the catalogue lacks it.
    is_named = logged and (logged.chip or logged.is_cpu or may_be_a_chip(logged.name))
    if claimed and logged and is_named and _kind(logged) != _kind(claimed):
        facts.prefer("hardware", _kind(logged), declared.hardware)
        hardware = logged
    if setup.on_gpus and claimed and claimed.chip and re.fullmatch(r"v\d\w?", claimed.chip.name):
        facts.mismatches.append(f"The log states that it ran on GPUs, but {declared.hardware} was declared.")
        hardware = claimed = None
    if declared.chips and claimed and claimed.chips not in (None, declared.chips) and not claimed.is_cpu:
        facts.gaps.append(
            f"--hardware {declared.hardware} is {claimed.chips} chips, but --chips {declared.chips} is used."
        )
    chips = declared.chips or (claimed.chips if claimed else None)
    facts.chip = _kind(hardware) if hardware else None
    if hardware and hardware.is_cpu:  # a machine may show itself as any number of devices
        facts.chips = declared.chips or hardware.chips or 1
        facts.devices = setup.devices
        facts.devices_per_chip = (setup.devices or facts.chips) / facts.chips
    else:
        per_chip = hardware.chip.devices_per_chip if hardware and hardware.chip else 1
        facts.chips = facts.prefer("chips", setup.devices and max(1, setup.devices // per_chip), chips)
        facts.devices = facts.chips and facts.chips * per_chip
        facts.devices_per_chip = per_chip
    if facts.chips is None and declared.in_suite and claimed:
        facts.gaps.append(
            f"How many chips {claimed.name} has is unknown. Add its chip to catalogue.yaml, and run `bench recompute`."
        )
    elif facts.chips is None:
        facts.gaps.append(f"The log does not state the number of chips. Give {declared.option('chips')}.")
    facts.peak = _peak(facts, hardware, declared, catalogue)
    facts.bf16_peak_tflops = hardware.chip.peak_tflops.get("bf16") if hardware and hardware.chip else None


def _kind(hardware: Hardware) -> str:
    if hardware.is_cpu:
        return "cpu"
    return hardware.chip.name if hardware.chip else hardware.name


def _peak(facts: Facts, hardware: Hardware | None, declared: Declared, catalogue: Catalogue) -> Peak | None:
    chip = hardware.chip if hardware else None
    if hardware is None:
        gap = f"The log does not state the hardware. Give {declared.option('hardware')}."
    elif chip is None and hardware.is_cpu:
        if declared.cpu_peak:
            return declared.cpu_peak
        gap = (
            f"The peak of a CPU is measured only for this machine ({declared.option('hardware')} cpu, run here). "
            "Give another machine's in catalogue.yaml."
        )
    elif chip is None:
        gap = f"{catalogue.unknown_chip(hardware.name)} Or give its peak in catalogue.yaml."
    elif facts.why_no_precision:
        gap = f"{facts.why_no_precision} Give {declared.option('precision')} as one of {', '.join(QUANTIZED)}."
    elif facts.precision is None:
        gap = f"The log does not state the precision, which decides the peak. Give {declared.option('precision')}."
    elif facts.precision not in chip.peak_tflops:
        gap = f"The catalogue has no {facts.precision} peak for {chip.name}. Give one in catalogue.yaml."
    else:
        return Peak(chip.peak_tflops[facts.precision], facts.precision, chip.source)
    facts.gaps.append(gap)
    return None
