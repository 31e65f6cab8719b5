"""Chips, precisions, and what a hardware name such as `2xv5p-8` stands for."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

PRECISIONS = ("bf16", "fp16", "fp32", "tf32", "fp8", "int8", "fp4", "int4")
QUANTIZED = ("fp8", "int8", "fp4", "int4")
_WIDTHS = {"16": "fp16", "32": "fp32"}  # as Lightning names them
_ENDINGS = {name: name for name in PRECISIONS} | {
    "bfloat16": "bf16",
    "float16": "fp16",
    "float32": "fp32",
    "float8": "fp8",
    "e4m3": "fp8",
    "e5m2": "fp8",
    "float4": "fp4",
    "e2m1": "fp4",
}
_VENDOR = r"^(?:(?:tpu|nvidia|amd|instinct|tesla)-?)+"
# Memory and packaging leave the peak alone. `PCIe`, `NVL` and `MIG` do not, and 94 GB is the H100 NVL's.
_SAME_PEAK = r"-(?:(?!94)\d+gb?|hbm\de?|sxm\d?|oam|nvl72|ac|pc|vf)(?=-|$)"


def precision_named(text: str) -> str | None:
    """Our name for a framework's spelling, such as `bfloat16`, `bf16-mixed`, `mxfp8` or `nvfp4`.

    A mixture such as `bf16_with_nvfp4_mixed` is named for its quantized part, in which the matrix products run.
    """
    names = [name for word in re.split(r"[^a-z0-9]+", text.lower()) if (name := _precision_of_word(word))]
    quantized = [name for name in names if name in QUANTIZED]
    return next(iter(quantized or names), None)


def _precision_of_word(word: str) -> str | None:
    return _WIDTHS.get(word) or next((name for ending, name in _ENDINGS.items() if word.endswith(ending)), None)


def without_vendor(name: str) -> str:
    """Turn a device's name, such as `NVIDIA H100 PCIe`, into the form of a chip's: `h100-pcie`."""
    return re.sub(_VENDOR, "", re.sub(r"[\s_]+", "-", name.strip().lower()))


def without_packaging(name: str) -> str:
    """Drop the words of a chip's name that do not change its peak, as in `h100-80gb-hbm3`."""
    return re.sub(_SAME_PEAK, "", name)


def kind_of(hardware: str) -> str:
    """Drop the vendor and the counts from a hardware name: `2xtpu-v6e-256` gives `v6e`."""
    return without_vendor(re.sub(r"^\d+x|-\d+$", "", hardware.lower()))


def may_be_a_chip(name: str) -> bool:
    """Say whether an unknown name may be that of a real chip, and so must not be taken for a slip of the finger.

    One digit often tells two chips apart: the H20 has a seventh of the H200's peak. No H or B chip has four.
    """
    return bool(re.search(r"\d", name)) and not re.fullmatch(r"g?[bh]\d{4,}", name)


@dataclass(frozen=True, kw_only=True)
class Chip:
    """A kind of accelerator, with its peak TFLOP/s for each precision."""

    name: str
    peak_tflops: dict[str, float]
    source: str
    cores_per_chip: int = 1  # the number in a slice's name counts cores
    devices_per_chip: int = 1  # as the framework counts them
    nodes: dict[str, Any] | None = None  # how Kubernetes offers it, where that is not built in


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """What a job runs on: a kind of chip, and how many. What its name does not tell is None."""

    name: str
    chip: Chip | None = None
    chips: int | None = None  # over all slices; a CPU machine counts as one
    slices: int = 1
    is_cpu: bool = False
    shape: tuple[int, ...] | None = None  # of a TPU slice, where the name spells it out
    is_one_host: bool = False  # the name is a TPU machine's, which has all the chips of a slice

    def chip_hours(self, seconds: float) -> float | None:
        """The chip-hours of running this long. A CPU costs none, and an unknown number of chips gives None."""
        chips = 0 if self.is_cpu else self.chips
        return None if chips is None else chips * seconds / 3600

    def most_chip_hours(self, seconds: float) -> float:
        """The same as a bound, which is infinite for an unknown number of chips. No budget then has room for it."""
        chip_hours = self.chip_hours(seconds)
        return math.inf if chip_hours is None else chip_hours

    @property
    def why_unbounded(self) -> str | None:
        """Why no limit on its chip-hours can be kept, if none can."""
        if self.chip_hours(1) is not None:
            return None
        return f"How many chips {self.name} has is unknown, so no budget could be kept. Add it to catalogue.yaml."


@dataclass(frozen=True)
class Peak:
    """The denominator of an MFU, for one chip."""

    tflops: float
    precision: str
    source: str
    measured: bool = False


def keys_on_the_same_chip(key: str, keys: Iterable[str]) -> list[str]:
    """Pick the cell keys that a mistyped `key` may have meant: not those of another chip than it names."""

    def kind(of: str) -> str:
        return kind_of(of.partition("/")[2].partition("/")[0])

    wanted = kind(key)
    return [each for each in keys if not may_be_a_chip(wanted) or kind(each) in (wanted, "")]
