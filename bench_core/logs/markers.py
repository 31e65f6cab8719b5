"""Find every rule's marker in a piece of text, at the speed of a SIMD search."""

from operator import itemgetter

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from bench_core.logs import failures, sizes, versions
from bench_core.logs.parser import Rule
from bench_core.logs.quoting import TRACEBACK
from bench_core.logs.registry import PARSERS

Match = tuple[int, int, int]  # a marker, and where it starts and ends

_GROUP_SIZE = 48  # the library uses SIMD only for a few dozen patterns, and several such passes beat one without


def _by_marker() -> dict[bytes, list[Rule]]:
    """The rules of each marker."""
    table: dict[bytes, list[Rule]] = {}
    for rules in (*(parser.rules for parser in PARSERS), versions.RULES, sizes.RULES, failures.RULES):
        for marker, rule in rules.items():
            table.setdefault(marker, []).append(rule)
    # In order, so that those of a group start alike, and its quick test passes over more of the text.
    return dict(sorted(table.items()))


_TABLE = _by_marker()

# A marker is known by its position.
MARKERS = list(_TABLE)
RULES = list(_TABLE.values())
FAILURE_MARKERS = frozenset(index for index, marker in enumerate(MARKERS) if marker in failures.RULES)
PATTERN_MARKER = len(MARKERS)  # stands at the start of a line that a user's step pattern may match
TRACEBACK_MARKER = MARKERS.index(TRACEBACK.encode())

_GROUPS = {
    first: BytesAhoCorasick(MARKERS[first : first + _GROUP_SIZE], MatchKind.LeftmostLongest)
    for first in range(0, len(MARKERS), _GROUP_SIZE)
}


def find_markers(text: bytes) -> list[Match]:
    """Find the markers in a text, in order."""
    matches = [
        (first + index, start, end)
        for first, group in _GROUPS.items()
        for index, start, end in group.find_matches_as_indexes(text)
    ]
    return sorted(matches, key=itemgetter(1))
