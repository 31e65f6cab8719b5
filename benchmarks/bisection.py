"""How often `bench bisect` names the right commit, and in how many runs, on the noise of real TPUs and GPUs.

Each trial takes an unchanged series from `accelerator_series`. Its first nights are the history, the last of them
slowed. Its later values are the noise of the probes, in order. The levels come from the product's own detector.
"""

import os
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from multiprocessing import Pool
from pathlib import Path
from statistics import fmean, median

from bench_core.bisection.levels import Levels
from bench_core.bisection.search import MOST_RUNS
from bench_core.bisection.slowdown import search_slowdown
from bench_core.regression.analysis import SMALLEST, analyse
from benchmarks import accelerator_series
from benchmarks.table import Line, print_table

SEEDS = range(3001, 3011)
CANDIDATES = 64
STEP = 1.03
BROKEN = 0.05

_GOOD_NIGHTS = 30
_SLOW_NIGHTS = 3


@dataclass(frozen=True)
class World:
    """What is true in one trial."""

    levels: Levels
    noise: Sequence[float]
    culprit: int  # 0 if every candidate is slow today, and past the last if none is
    broken: frozenset[int]

    def runner(self) -> Callable[[int], float | None]:
        """Make the function that runs a candidate. A broken one gives no step time."""
        noise = cycle(self.noise)
        return lambda at: None if at in self.broken else next(noise) * (STEP if at >= self.culprit else 1)


@dataclass(frozen=True)
class Outcome:
    """What one search came to."""

    in_doubt: range  # empty if it gave no answer
    runs: int


def world_of(values: Sequence[float], rng: random.Random, has_a_culprit: bool, has_history: bool = True) -> World:
    nights = _GOOD_NIGHTS + _SLOW_NIGHTS
    history = [*values[:_GOOD_NIGHTS], *(STEP * each for each in values[_GOOD_NIGHTS:nights])]
    analysis = analyse(history)
    at = max(analysis.slowdowns, key=lambda each: each.evidence).at if analysis.slowdowns else _GOOD_NIGHTS
    levels = Levels.between(history[:at][::-1], history[at:], analysis.noise, SMALLEST) if has_history else Levels()
    culprit = rng.randint(1, CANDIDATES) if has_a_culprit else rng.choice((0, CANDIDATES + 1))
    broken = frozenset(at for at in range(1, CANDIDATES) if rng.random() < BROKEN)
    return World(levels, values[nights:], culprit, broken)


def ours(world: World, slots: int = 1) -> Outcome:
    run = world.runner()
    runs: list[tuple[int, float]] = []
    broken = Counter[int]()
    while (decision := search_slowdown(CANDIDATES, runs, broken, world.levels, slots)).to_run:
        if len(runs) + broken.total() >= MOST_RUNS:
            return Outcome(range(0), len(runs) + broken.total())
        for at in decision.to_run:
            if seconds := run(at):
                runs.append((at, seconds))
            else:
                broken[at] += 1
    return Outcome(decision.in_doubt if decision.why in ("found", "broken") else range(0), len(runs) + broken.total())


def plain(world: World, repeats: int = 1) -> Outcome:
    """Bisect against the middle of the same levels. It too checks both ends, and steps around broken builds."""
    run = world.runner()
    middle = ((world.levels.good_s or 1) * (world.levels.bad_s or STEP)) ** 0.5
    runs = 0

    def is_slow(at: int) -> bool | None:
        nonlocal runs
        times = [run(at) for _ in range(1 if at in world.broken else repeats)]
        runs += len(times)
        return median(filter(None, times)) > middle if all(times) else None

    good, bad = 0, CANDIDATES
    if not is_slow(bad) or is_slow(good):
        return Outcome(range(0), runs)
    skipped = set()
    while untried := [at for at in range(good + 1, bad) if at not in skipped]:
        at = min(untried, key=lambda each: abs(2 * each - good - bad))
        if (verdict := is_slow(at)) is None:
            skipped.add(at)
        elif verdict:
            bad = at
        else:
            good = at
    return Outcome(range(good + 1, bad + 1), runs)


def median_of_three(world: World) -> Outcome:
    return plain(world, 3)


def three_at_once(world: World) -> Outcome:
    return ours(world, 3)


@dataclass(frozen=True)
class Score:
    """What a method made of many trials."""

    named: float
    right: float  # of those named
    runs: float
    falsely_named: float  # of the trials with no culprit


def score(method: Callable[[World], Outcome], changed: Sequence[World], unchanged: Sequence[World]) -> Score:
    with Pool() as pool:
        outcomes, false = pool.map(method, changed, 20), pool.map(method, unchanged, 20)
    right = [w.culprit in each.in_doubt for w, each in zip(changed, outcomes, strict=True) if len(each.in_doubt) == 1]
    return Score(
        named=len(right) / len(changed),
        right=fmean(right),
        runs=fmean(each.runs for each in outcomes),
        falsely_named=fmean(len(each.in_doubt) == 1 for each in false),
    )


def measure(folder: Path, seeds: Sequence[int] = SEEDS) -> Iterator[Line]:
    print("| Noise | Search | Names one | That is right | Mean runs | Names one with no change |")
    print("|---|---|---|---|---|---|")
    for chip, options in (("TPU", accelerator_series.TPUS), ("GPU", accelerator_series.GPUS)):
        cases = accelerator_series.generate(folder, seeds, options)
        series = [[value for value in case.values if value] for case in cases if not case.slowdowns]
        scores = {}
        for name, method, has_history in (
            ("Ours", ours, True),
            ("Plain bisection", plain, True),
            ("Median of three", median_of_three, True),
            ("Ours, three at once", three_at_once, True),
            ("Ours, with no history", ours, False),
        ):
            rng = random.Random(seeds[0])
            changed, unchanged = ([world_of(each, rng, has, has_history) for each in series] for has in (True, False))
            own = scores[name] = score(method, changed, unchanged)
            figures = f"{own.named:.1%} | {own.right:.1%} | {own.runs:.1f} | {own.falsely_named:.1%}"
            print(f"| {chip}, {len(series):,} trials | {name} | {figures} |", flush=True)
        own = scores["Ours"]
        yield f"{chip}: a named culprit is wrong", f"{1 - own.right:.1%}", "2%", own.right >= 0.98
        yield f"{chip}: one is named with no change", f"{own.falsely_named:.1%}", "1%", own.falsely_named <= 0.01
        if chip == "TPU":
            yield "TPU: none is named", f"{1 - own.named:.1%}", "20%", own.named >= 0.8
            yield "TPU: mean runs", f"{own.runs:.1f}", "12", own.runs <= 12


def main() -> int:
    folder = Path(os.environ.get("BENCH_REFERENCE_DATA", ""), "regression")
    if not accelerator_series.is_available(folder):
        sys.exit("BENCH_REFERENCE_DATA must name the folder that holds regression/real_noise.py and its noise.")
    return print_table(list(measure(folder)))


if __name__ == "__main__":
    sys.exit(main())
