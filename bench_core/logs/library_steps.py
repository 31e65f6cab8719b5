"""Keep the steps that a library reports, in case the trainer above it turns out to print no time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import repeat

from bench_core.logs.model import Step


class LibrarySteps:
    """One report of each step: the first of the last stream that has any. A stream is known by its position."""

    def __init__(self) -> None:
        self._positions: dict[int, int] = {}
        self._steps: dict[int, Step | Callable[[], dict[int, Step]]] = {}

    def __len__(self) -> int:
        return len(self._steps)

    def add(self, position: int, step: Step) -> None:
        """Take a stream's report."""
        if position > self._positions.get(step.number, -1):
            self._positions[step.number] = position
            self._steps[step.number] = step

    def positions(self, numbers: Iterable[int]) -> Iterator[int]:
        """For each step, the stream whose report is kept, or -1."""
        return map(self._positions.get, numbers, repeat(-1))

    def replace_unread(self, position: int, numbers: Sequence[int], read: Callable[[], dict[int, Step]]) -> None:
        """Keep a stream's reports in place of any others. `read` gives them by number, if they are ever needed."""
        self._positions.update(zip(numbers, repeat(position)))
        self._steps.update(zip(numbers, repeat(cache(read))))

    def by_number(self) -> dict[int, Step]:
        """The reports that are kept."""
        return {number: kept if isinstance(kept, Step) else kept()[number] for number, kept in self._steps.items()}
