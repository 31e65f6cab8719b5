"""Pass over the step lines that only repeat another host's, without running Python for each.

Every MaxText host prints every step, so with 64 hosts 63 lines in 64 say nothing new. A repeat matters only at a
training's start, where a host joins it, and at its latest steps, which show that the host has kept up.
"""

from collections import defaultdict
from collections.abc import Sequence

from bench_core.logs.markers import Match
from bench_core.logs.model import Training
from bench_core.logs.stream import HOST_SKEW_STEPS, Stream

_WORTHWHILE_LINES = 100
_KEY_BYTES = len("0, seconds:")  # after the marker, this much is the same on every host


class Repeats:
    def __init__(self) -> None:
        self._seen: dict[Training, set[bytes]] = defaultdict(set)

    def thin(self, text: bytes, matches: list[Match], streams: Sequence[Stream]) -> list[Match]:
        """`matches` are all of step lines. Drops none unless the streams are all quietly in one healthy training."""
        training, *others = {stream.training for stream in streams if stream.training} or [None]
        busy = any(
            stream.evidence or stream.starting_another or (not stream.training and stream.blocks) for stream in streams
        )
        if training is None or training.failure or others or busy or len(matches) < _WORTHWHILE_LINES:
            return matches
        keys = [text[end : end + _KEY_BYTES] for _, _, end in matches]
        present, seen = set(keys), self._seen[training]
        if _key(training.first) in present:  # a host joins, or another training starts
            return matches
        new = present - seen
        seen |= new
        numbers = [int(digits) for key in new if (digits := key.partition(b",")[0]).isdigit()]
        latest = max([training.last, *numbers])
        watched = present & {_key(number) for number in range(latest - HOST_SKEW_STEPS, latest + 1)}
        start = min(map(keys.index, watched), default=len(keys))
        kept = {match for key, match in zip(keys[start:], matches[start:], strict=True) if key in watched}
        if new:
            first = dict(zip(keys[::-1], matches[::-1], strict=True))
            kept.update(first[key] for key in new)
        return sorted(kept | {matches[-1]})


def _key(number: int) -> bytes:
    return (b"%d, seconds:" % number)[:_KEY_BYTES]
