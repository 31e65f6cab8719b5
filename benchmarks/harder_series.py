"""The scorer's series, made harder or given several runs a night, and their nightly replay with confirmation runs."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from bench_core.columnar import Rows
from bench_core.incidents.series import MOST_RERUNS, Series
from benchmarks.regression_bench import GRACE, MISSING_RATE, NOISE_LEVELS, STEP_SIZES, WARM_UP, Case

KINDS = ("drift", "correlated noise", "repeated changes")
SCHEDULES: dict[str, Callable[[random.Random], int]] = {  # each draws the number of a night's runs
    "four runs a night": lambda rng: 4,
    "one to six runs a night": lambda rng: rng.randint(1, 6),
    "bursts of twelve runs": lambda rng: 12 if rng.random() < 0.1 else 1,
}

_OUTLIER_RATE, _DRIFT, _CORRELATION = 0.03, 0.04, 0.6
_NIGHT_NOISE = 0.01
_RUN_NOISES = (0.001, 0.005, 0.01)


@dataclass(frozen=True)
class KnownCase(Case):
    """A series with the truth behind it, from which further runs of any night can be drawn."""

    levels: Sequence[float] = ()  # each night's true step time
    more_runs: Sequence[int] = ()  # how many runs each night has after its first, before any rerun


def generate(kind: str, seed: int, repeats: int) -> list[KnownCase]:
    """Any other `kind` gives series like the scorer's own."""
    rng = random.Random(f"{kind} {seed}")
    steps = [*STEP_SIZES, *(-step for step in STEP_SIZES), *[0.0] * len(STEP_SIZES)]
    return [_case(rng, kind, noise, step) for _, noise, step in itertools.product(range(repeats), NOISE_LEVELS, steps)]


def _case(rng: random.Random, kind: str, noise: float, step: float) -> KnownCase:
    """A drift is up to 4% either way over the series, and no target. Repeated changes are 10 to 30 nights apart."""
    nights = rng.randint(60, 120)
    changes = {rng.randint(25, nights - GRACE - 1): step}
    if kind == "repeated changes":
        changes, night = {25: step}, 25
        while (night := night + rng.randint(10, 30)) < nights - GRACE:
            changes[night] = rng.choice(STEP_SIZES) * rng.choice((1, -1))
    slope = rng.uniform(-_DRIFT, _DRIFT) / nights  # drawn for every kind, so that a seed's later draws stay the same
    drift = slope if kind == "drift" else 0.0
    memory = _CORRELATION if kind == "correlated noise" else 0.0
    level, error = rng.uniform(0.5, 15), rng.gauss(0, noise)
    values: list[float | None] = []
    levels = []
    for night in range(nights):
        level *= (1 + changes.get(night, 0)) * (1 + drift)
        levels.append(level)
        error = memory * error + math.sqrt(1 - memory**2) * rng.gauss(0, noise)
        values.append(None if rng.random() < MISSING_RATE else level * (1 + error) * _bad_host(rng))
    onsets = (next(n for n in range(at, nights) if values[n] is not None) for at, size in changes.items() if size > 0)
    return KnownCase(values, tuple(onsets), noise, step, levels)


def generate_busy(schedule: str, seed: int, repeats: int) -> list[KnownCase]:
    """Make series with several runs a night, by one of `SCHEDULES`. Nights differ by 1%, and a night's runs share that.

    Half have no change. The others slow by 3 to 10%.
    """
    rng = random.Random(f"{schedule} {seed}")
    grid = itertools.product(range(repeats), _RUN_NOISES, (0, 0, 0, 0.03, 0.05, 0.10))
    return [_busy_case(rng, schedule, noise, step) for _, noise, step in grid]


def _busy_case(rng: random.Random, schedule: str, noise: float, step: float) -> KnownCase:
    nights = rng.randint(60, 120)
    onset = rng.randint(25, nights - GRACE - 1)
    levels = [(1 + step if night >= onset else 1) * rng.gauss(1, _NIGHT_NOISE) for night in range(nights)]
    values = [level * rng.gauss(1, noise) * _bad_host(rng) for level in levels]
    more_runs = [SCHEDULES[schedule](rng) - 1 for _ in levels]
    return KnownCase(values, (onset,) if step else (), noise, step, levels, more_runs)


def pages(case: KnownCase, rng: random.Random) -> Iterator[tuple[int, int, bool | None]]:
    """For each night: its number, its reruns, and whether its page, if it sends one, is true.

    The product's own episodes decide. A rerun has that night's true level, with noise and bad hosts of its own.
    """
    runs: list[Any] = []  # episodes are found from the step times alone
    was_open = False
    for night, value in enumerate(case.values):
        if value is None:
            continue
        runs.append({"night": night, "step_time_s": value})
        if case.more_runs:
            runs += [_another_run(case, night, rng) for _ in range(case.more_runs[night])]
        if night < WARM_UP:
            continue
        for reruns in range(MOST_RERUNS + 1):
            live = [each for each in Series("cell", "main", Rows.of(runs)).episodes if each.status != "resolved"]
            if reruns == MOST_RERUNS or not any(each.wants_a_rerun for each in live):
                break
            runs.append(_another_run(case, night, rng))
        is_open = any(each.status == "open" for each in live) or (was_open and bool(live))
        yield night, reruns, any(onset <= night for onset in case.slowdowns) if is_open and not was_open else None
        was_open = is_open


def _another_run(case: KnownCase, night: int, rng: random.Random) -> dict[str, float]:
    return {"night": night, "step_time_s": case.levels[night] * rng.gauss(1, case.noise or 0) * _bad_host(rng)}


def _bad_host(rng: random.Random) -> float:
    return 1 + 0.04 * rng.paretovariate(1.5) if rng.random() < _OUTLIER_RATE else 1
