"""Tell from an op's name or kind which part of the split it belongs to, and its category there."""

import re

from bench_core.profiles.model import DATA_LOADER, HOST, Op, Part

LONGEST_NAME = 4_000  # a C++ kernel's may be longer

# The first that matches stands.
_COLLECTIVES = {
    "reduce-scatter": r"reduce[-_]?scatter",
    "all-reduce": r"all[-_]?reduce|cross_device_reduce",
    "all-gather": r"all[-_]?gather",
    "all-to-all": r"all[-_]?to[-_]?all",
    "collective-permute": r"collective[-_]permute",
    "broadcast": r"(?:collective-|nccl.{0,20}|gloo:)broadcast",
    "send-recv": r"sendrecv|^(?:host |gloo:)?(?:send|recv)\b",
}
_COLLECTIVE_PATTERNS = {name: re.compile(pattern, re.IGNORECASE) for name, pattern in _COLLECTIVES.items()}
_COMMUNICATION_KERNEL = re.compile(r"[nr]ccl|nvshmem|cross_device_reduce|deep_ep::|^gloo:", re.IGNORECASE)
_COPY_KERNEL = re.compile(r"(?i:memcpy)(?:\b|[HDP]2[HDP])|Copy(?:Host|Device)To|MEMORY_COPY_|__amd_rocclr_copyBuffer")
_COPY_KIND = re.compile(r"copy(?:-start|-done)?$|(?:dynamic-)?(?:update-)?slice-(?:start|done)|(?:in|out)feed")
_KERNELS = {
    "memset": r"^memset|fillBuffer",
    "attention": r"flash|fmha|attention|attn|sdpa",
    "convolution": r"conv(?!ert)|[dw]grad|fprop|winograd",
    "matmul": r"gemm|gemv|matmul|nvjet|^Cijk_|cublas|^aten::(?:add|b)?mm$",
    "normalisation": r"norm(?!al_)|\bbn_",
    "embedding": r"embedding",
    "optimizer": r"multi_tensor_apply|adam",
    "reduction": r"reduce|softmax",
    "elementwise": r"elementwise|triton_poi",
}
KERNEL_CATEGORIES = frozenset(_KERNELS)
_KERNEL_PATTERNS = {name: re.compile(pattern, re.IGNORECASE) for name, pattern in _KERNELS.items()}
_LOADING = re.compile(r"data_?load|(?:next|load|get|fetch)_?batch|IteratorGetNext", re.IGNORECASE)
_NUMBER = re.compile(r"(?:[._]\d+|\.clone|\.remat\d*|\.kd)(?=\.|$)")


def hlo_op(name: str, kind: str | None, program: str | None, source: str | None, shape: str | None) -> Op:
    """Describe an op of XLA. `kind` is its opcode or its kind of fusion. With none, its name stands in."""
    name = name[:LONGEST_NAME]
    part: Part = "compute"
    category = kind or unnumbered(name)
    # An asynchronous wrapper, or a plain call, is named after what it runs.
    stated = unnumbered(name) if category.startswith("async-") or category == "call" else category
    if collective := _collective(stated) or ("collective" if "collective" in stated else None):
        part, category = "communication", collective
    elif _COPY_KIND.match(stated):
        part, category = "copies", stated
    return Op(name, category[:LONGEST_NAME], part, program, source and source[:LONGEST_NAME], shape)


def kernel_op(name: str, collective: str = "") -> Op:
    """Describe a GPU's kernel or copy, or an operator on a CPU. `collective` is what its launch calls it, if any."""
    name = name[:LONGEST_NAME]
    if _COMMUNICATION_KERNEL.search(name):
        return Op(name, _collective(collective) or _collective(name) or "collective", "communication")
    if _COPY_KERNEL.match(name):
        return Op(name, "memcpy", "copies")
    function = name.partition("<")[0] if "cutlass" not in name and "ck_tile" not in name else name
    category = next((each for each, pattern in _KERNEL_PATTERNS.items() if pattern.search(function)), "other")
    return Op(name, category, "compute")


def host_op(name: str) -> Op:
    """Describe what the host does, as a reason for which a device may be idle."""
    return Op(name[:LONGEST_NAME].removeprefix("$"), DATA_LOADER if is_loading(name) else HOST, "idle")


def is_loading(name: str) -> bool:
    """Say whether an event of the host is the fetching of a batch."""
    return bool(_LOADING.search(name))


def unnumbered(name: str) -> str:
    """Give a name without the numbers by which a compiler tells ops apart."""
    return _NUMBER.sub("", name)


def _collective(text: str) -> str | None:
    return next((name for name, pattern in _COLLECTIVE_PATTERNS.items() if pattern.search(text)), None)
