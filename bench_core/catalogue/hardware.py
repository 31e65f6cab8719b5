"""Chips, precisions, and what a hardware name such as `2xv5p-8` stands for."""

import re
from dataclasses import dataclass
from typing import Any

PRECISIONS = ("bf16", "fp16", "fp32", "tf32", "fp8", "int8", "fp4", "int4")
_SPELLINGS = {"bfloat16": "bf16", "float16": "fp16", "16": "fp16", "float32": "fp32", "32": "fp32", "float8": "fp8"}


def precision_named(text: str) -> str | None:
    """Our name for a framework's spelling, such as `bfloat16`, `bf16-mixed` or `nanoo_fp8`."""
    for word in re.split(r"[^a-z0-9]+", text.lower()):
        if word in _SPELLINGS:
            return _SPELLINGS[word]
        for name in PRECISIONS:
            if word.endswith(name):
                return name
    return None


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

    def chip_hours(self, seconds: float) -> float | None:
        """The chip-hours of running this long. A CPU costs none, and an unknown number of chips gives None."""
        chips = 0 if self.is_cpu else self.chips
        return None if chips is None else chips * seconds / 3600


@dataclass(frozen=True)
class Peak:
    """The denominator of an MFU, for one chip."""

    tflops: float
    precision: str
    source: str
    measured: bool = False
