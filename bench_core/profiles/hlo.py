"""What XLA's compiled programs say of their ops. A TPU's trace repeats it with each op, and the others do not."""

import re
from functools import cached_property
from typing import Any

from bench_core.profiles.categories import hlo_op
from bench_core.profiles.model import Op
from bench_core.profiles.xspace import ABSENT, Plane, text_of
from bench_core.protobuf_messages import message_classes

NAMING_STATS = ("hlo_op", "hlo_module", "program_id")
CONTAINERS = ("while", "conditional", "call")

_LONGEST_SHAPE = 200
_TEXT = re.compile(r"%?([^\s=]+) = (.*?) ([a-z][a-z-]*)\(")
_DIMENSIONS = re.compile(r"\w{1,20}\[[\d,]*\]")
_FUSIONS = {"kLoop": "loop fusion", "kInput": "input fusion", "kOutput": "output fusion", "kCustom": "custom fusion"}
_HLO = message_classes(
    {
        "Hlo": {"module": (1, "Module")},
        "Module": {"computations": (3, "repeated Computation")},
        "Computation": {"instructions": (2, "repeated Instruction")},
        "Instruction": {
            "name": (1, "bytes"),
            "opcode": (2, "bytes"),
            "shape": (3, "Shape"),
            "metadata": (7, "Metadata"),
            "fusion_kind": (11, "bytes"),
        },
        "Shape": {"dimensions": (3, "repeated int64"), "members": (4, "repeated Shape")},
        "Metadata": {"op_name": (2, "bytes")},
    }
)["Hlo"]

Facts = tuple[str | None, str | None, str | None]  # an op's kind, source and shape


class Programs:
    """The programs in a trace's plane `/host:metadata`. They are read only once an op is asked for."""

    def __init__(self, planes: list[Plane]) -> None:
        self._planes = [plane for plane in planes if plane.name == "/host:metadata"]

    def op(self, plane: Plane, name_key: int, module_key: int, program_id: int) -> Op | None:
        """Describe a GPU's or a CPU's op from an event's `NAMING_STATS`. Its name must do if its program is absent."""
        if not (name := plane.texts.get(name_key)):
            return None
        program = module = plane.texts.get(module_key, "")
        if program_id != ABSENT:
            program = f"{module}({program_id % 2**64})"  # which tells two compilations of one function apart
        # One that came from the compilation cache has another id.
        namesakes = [each for each in self._facts if each.partition("(")[0] == module]
        facts = self._facts.get(program) or (self._facts[namesakes[0]] if len(namesakes) == 1 else {})
        kind, source, shape = facts.get(name, (None, None, None))
        return hlo_op(name, kind, program or None, source, shape)

    @cached_property
    def _facts(self) -> dict[str, dict[str, Facts]]:
        """The facts of each op, by its program and its name."""
        facts = {}
        for plane in self._planes:
            for _, metadata in plane.event_kinds():
                if isinstance(data := plane.stats_of(metadata).get("Hlo Proto"), bytes):
                    computations = _HLO.FromString(data).module.computations
                    instructions = (each for computation in computations for each in computation.instructions)
                    facts[text_of(metadata.name)] = {text_of(each.name): _facts_of(each) for each in instructions}
        return facts


def _facts_of(instruction: Any) -> Facts:
    kind = _FUSIONS.get(text_of(instruction.fusion_kind)) or text_of(instruction.opcode)
    shape = " ".join(str(member.dimensions) for member in instruction.shape.members or [instruction.shape])
    return kind, text_of(instruction.metadata.op_name) or None, shape[:_LONGEST_SHAPE]


def tpu_op(text: str, display_name: str, category: str | None, program: str | None, source: str | None) -> Op:
    """Describe an op of a TPU, whose name in the trace is its whole instruction."""
    instruction = _TEXT.match(text[:20_000])
    if not instruction:
        return hlo_op(display_name or text, category, program, source, None)
    name, result, opcode = instruction.groups()
    shape = " ".join(_DIMENSIONS.findall(result))[:_LONGEST_SHAPE]
    return hlo_op(display_name or name, category or opcode, program, source and source.removesuffix(":"), shape)
