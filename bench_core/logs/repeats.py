"""Pass over the step lines that only repeat another host's, without running Python for each.

Where every host prints every step, as in MaxText, 63 lines in 64 may say nothing new. A repeat matters only at a
training's start, where a host joins it and its times are compared, at its latest steps, which show that the host has
kept up, and where its loss is not finite. A piece of the log that has such a loss never comes here.
"""

from collections import defaultdict
from collections.abc import Sequence

from bench_core.logs.markers import Match
from bench_core.logs.model import Training
from bench_core.logs.parser import RepeatedStep
from bench_core.logs.stream import COMPARED_STEPS, HOST_SKEW_STEPS, Stream

_WORTHWHILE_LINES = 100


class Repeats:
    """Remembers which steps of each training have been read, so that their repeats can be dropped."""

    def __init__(self) -> None:
        self._seen: dict[Training, set[bytes]] = defaultdict(set)

    def thin(self, text: bytes, matches: list[Match], line: RepeatedStep, streams: Sequence[Stream]) -> list[Match]:
        """Drop the matches of step lines that say nothing new.

        All `matches` must be of `line`. None is dropped unless the streams are all quietly in one healthy training.
        """
        trainings = {stream.training for stream in streams if stream.training}
        busy = any(
            stream.evidence or stream.starting_another or (not stream.training and stream.blocks) for stream in streams
        )
        if len(trainings) != 1 or busy or len(matches) < _WORTHWHILE_LINES:
            return matches
        (training,) = trainings
        if training.failure:
            return matches
        key_bytes = len(_key(0, line))
        keys = [text[end : end + key_bytes] for _, _, end in matches]
        present = set(keys)
        seen = self._seen[training]
        if any(_key(training.first + offset, line) in present for offset in range(COMPARED_STEPS)):
            return matches  # a host joins, or another training starts
        new = present - seen
        seen |= new
        numbers = [int(digits) for key in new if (digits := key.partition(line.after_number[:1])[0]).isdigit()]
        latest = max([training.last, *numbers])
        watched = present & {_key(number, line) for number in range(latest - HOST_SKEW_STEPS, latest + 1)}
        start = min(map(keys.index, watched), default=len(keys))
        kept = {match for key, match in zip(keys[start:], matches[start:], strict=True) if key in watched}
        if new:
            first = dict(zip(keys[::-1], matches[::-1], strict=True))
            kept.update(first[key] for key in new)
        return sorted(kept | {matches[-1]})


def _key(number: int, line: RepeatedStep) -> bytes:
    """The bytes after the marker that are the same on every host. Every step's key has one length."""
    return (b"%d%b" % (number, line.after_number))[: 1 + len(line.after_number)]
