"""Find the same ops in several profiles, though a compiler numbers them afresh and a library renames its kernels."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from bench_core.profiles.categories import KERNEL_CATEGORIES, unnumbered
from bench_core.profiles.model import DATA_LOADER, OpTime, Profile

Group = list[list[OpTime]]  # ops that count as one: those of each profile, in the profiles' order

_LINE_NUMBER = re.compile(r"(?<=\.py):\d+")


def matched_ops(before: Sequence[Profile], after: Sequence[Profile]) -> Iterator[Group]:
    """Group the ops, with what the host did in idle time. A group that one side lacks has come or gone.

    Each rule takes the ops for which it finds a match on the other side, and leaves the rest to a looser one.
    """
    rest = [(at, op) for at, profile in enumerate((*before, *after)) for op in (*profile.ops, *profile.idle_in)]
    count = len(before) + len(after)
    for key_of in _RULES:
        groups = _grouped(rest, key_of, count)
        matched = {key for key, group in groups.items() if any(group[: len(before)]) and any(group[len(before) :])}
        matched.discard(None)
        yield from (group for key, group in groups.items() if key in matched)
        rest = [(at, op) for at, op in rest if key_of(op) not in matched]
    yield from _grouped(rest, identity, count).values()


def _grouped(ops: list[tuple[int, OpTime]], key_of: Callable[[OpTime], Hashable], count: int) -> dict[Hashable, Group]:
    groups: dict[Hashable, Group] = defaultdict(lambda: [[] for _ in range(count)])
    for at, op in ops:
        groups[key_of(op)][at].append(op)
    return groups


def _name(op: OpTime) -> str:
    return unnumbered(_LINE_NUMBER.sub("", op.name))


def _source(op: OpTime) -> str | None:
    return op.source and unnumbered(op.source)


def identity(op: OpTime) -> Hashable:
    """Give all that tells an op from others, but its number.

    The like ops of a model's layers so count as one, as do all ways of loading data.
    """
    if op.category == DATA_LOADER:
        return DATA_LOADER
    # A kernel's source is only the first operator that launched it.
    return op.part, op.category, _name(op), _source(op) if op.shape is not None else None, op.shape


def _source_and_shape(op: OpTime) -> Hashable:
    return (op.part, _source(op), op.shape) if op.source and op.shape is not None else None


def _function(op: OpTime) -> Hashable:
    """A kernel's name without its template's arguments, which a library's release often changes."""
    return op.part, op.category, re.split(r"<|(?<!:)\(", _name(op).removeprefix("void "))[0], _source(op)


def _source_alone(op: OpTime) -> Hashable:
    return (op.part, _source(op)) if op.source and op.part != "communication" else None


def _collective(op: OpTime) -> Hashable:
    return op.category if op.part == "communication" else None


def _kind_of_kernel(op: OpTime) -> Hashable:
    """For when a library picks other kernels altogether, as it does for another size or precision."""
    return op.category if op.part == "compute" and op.shape is None and op.category in KERNEL_CATEGORIES else None


def _name_and_shape(op: OpTime) -> Hashable:
    """For an op whose scope was renamed."""
    return op.part, op.category, _name(op), op.shape


_RULES = (identity, _source_and_shape, _function, _kind_of_kernel, _source_alone, _name_and_shape, _collective)
