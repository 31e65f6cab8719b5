"""Find every rule's marker in a piece of text, at the speed of a SIMD search."""

from operator import itemgetter

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from bench_core.logs import failures, versions
from bench_core.logs.formats import TEXT_FORMATS, maxtext
from bench_core.logs.model import Rule

Match = tuple[int, int, int]  # a marker, and where it starts and ends

_GROUP_SIZE = 32  # the library uses SIMD only for a few dozen patterns, and four such passes beat one without


def _by_marker() -> dict[bytes, list[Rule]]:
    table: dict[bytes, list[Rule]] = {maxtext.STEP_MARKER: []}
    for rules in (*(format.rules for format in TEXT_FORMATS), versions.RULES, failures.RULES):
        for marker, rule in rules.items():
            table.setdefault(marker, []).append(rule)
    return table


_TABLE = _by_marker()
_MARKERS = list(_TABLE)
_STEPS = BytesAhoCorasick(_MARKERS[:1])
_GROUPS = {
    first: BytesAhoCorasick(_MARKERS[first : first + _GROUP_SIZE], MatchKind.LeftmostLongest)
    for first in range(1, len(_MARKERS), _GROUP_SIZE)
}

# A marker is known by its position.
RULES = list(_TABLE.values())
FAILURE_MARKERS = frozenset(index for index, marker in enumerate(_MARKERS) if marker in failures.RULES)


def find_markers(text: memoryview) -> tuple[list[Match], bool]:
    """The matches in order, and whether all are of MaxText's step lines."""
    steps = _STEPS.find_matches_as_indexes(text)
    others = [
        (first + index, start, end)
        for first, group in _GROUPS.items()
        for index, start, end in group.find_matches_as_indexes(text)
    ]
    return sorted(steps + others, key=itemgetter(1)), not others
