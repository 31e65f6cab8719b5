"""The library versions and compiler flags that a log states."""

import re

from bench_core.logs.parser import Rule
from bench_core.logs.stream import Stream

_MARKERS = {
    "Jax Version: ": "jax",
    "Jaxlib Version: ": "jaxlib",
    "Jax Backend: ": "jax_backend",
    "Loaded cuDNN version ": "cudnn",
    "NCCL version ": "nccl",
    "cudaDriverVersion ": "cuda_driver",
    "torchtitan version: ": "torchtitan",
    "PyTorch Version ": "torch",
    "NeMo Framework Release ": "nemo_container",
}
_FLAGS = re.compile(r"""\b(XLA_FLAGS|LIBTPU_INIT_ARGS)['"]? ?[=:][ '"]{0,3}(--.{1,10000})""")


def _rule(marker: str, library: str) -> Rule:
    pattern = re.escape(marker) + r"([\w.+-]{1,60}(?: \d{1,9})?)\s"

    def rule(line: str, stream: Stream) -> bool:
        if found := re.search(pattern, line):
            stream.run.versions.setdefault(library, found[1])
        return bool(found)

    return rule


def _flags(line: str, stream: Stream) -> bool:
    if found := _FLAGS.search(line):
        stream.run.flags.setdefault(found[1], found[2].strip("'\" \n"))
    return False  # the line may also be part of a config


RULES = {marker.encode(): _rule(marker, library) for marker, library in _MARKERS.items()}
RULES |= dict.fromkeys((b"XLA_FLAGS", b"LIBTPU_INIT_ARGS"), _flags)
