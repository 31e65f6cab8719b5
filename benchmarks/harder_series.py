"""The scorer's series, made harder in three ways, and its nightly replay with confirmation runs."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from bench_core.incidents.series import MOST_RERUNS, Series
from benchmarks.regression_bench import GRACE, MISSING_RATE, NOISE_LEVELS, STEP_SIZES, WARM_UP, Case

KINDS = ("drift", "correlated noise", "repeated changes")

_OUTLIER_RATE, _DRIFT, _CORRELATION = 0.03, 0.04, 0.6


@dataclass(frozen=True)
class KnownCase(Case):
    levels: Sequence[float] = ()  # each night's true step time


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
    drift = rng.uniform(-_DRIFT, _DRIFT) / nights * (kind == "drift")
    memory, level, error = _CORRELATION * (kind == "correlated noise"), rng.uniform(0.5, 15), rng.gauss(0, noise)
    values: list[float | None] = []
    levels = []
    for night in range(nights):
        level *= (1 + changes.get(night, 0)) * (1 + drift)
        levels.append(level)
        error = memory * error + math.sqrt(1 - memory**2) * rng.gauss(0, noise)
        values.append(None if rng.random() < MISSING_RATE else level * (1 + error) * _bad_host(rng))
    onsets = (next(n for n in range(at, nights) if values[n] is not None) for at, size in changes.items() if size > 0)
    return KnownCase(values, tuple(onsets), noise, step, levels)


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
        if night < WARM_UP:
            continue
        for reruns in range(MOST_RERUNS + 1):
            live = [each for each in Series("cell", "main", list(runs)).episodes if each.status != "resolved"]
            if reruns == MOST_RERUNS or not any(each.wants_a_rerun for each in live):
                break
            runs.append(
                {"night": night, "step_time_s": case.levels[night] * rng.gauss(1, case.noise or 0) * _bad_host(rng)}
            )
        is_open = any(each.status == "open" for each in live) or (was_open and bool(live))
        yield night, reruns, any(onset <= night for onset in case.slowdowns) if is_open and not was_open else None
        was_open = is_open


def _bad_host(rng: random.Random) -> float:
    return 1 + 0.04 * rng.paretovariate(1.5) if rng.random() < _OUTLIER_RATE else 1
