"""Score our slowdown detector beside Otava and asv. Run with `make bench-detectors`."""

import os
import random
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from bench_core.regression import find_slowdowns
from benchmarks import accelerator_series, harder_series
from benchmarks import regression_bench as scorer
from benchmarks.table import Line, print_table

# The detector's constants were chosen on seeds below 1,000. Never tune on these.
SEEDS, REPEATS = (1001, 1002, 1003), 10
ACCELERATOR_SEEDS = (1001, 1002, 1003, 1004, 1005)
DETECTORS = {"ours": find_slowdowns, "Otava": scorer.otava, "asv": scorer.asv_confirmed}

_BUSY_REPEATS = 2

Scores = dict[str, dict[str, float]]


def scores(pool: ProcessPoolExecutor, title: str, cases: Sequence[scorer.Case], online: bool = False) -> Scores:
    columns = ["precision", "recall", "f1", *["false_per_1000", "caught_online", "median_delay"] * online]
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    found = {}
    for name, detector in DETECTORS.items():
        summary = scorer.summarise(
            list(pool.map(partial(scorer.evaluate, detector, online=online), cases, chunksize=8))
        )
        found[name] = {column: summary[column] or 0 for column in columns}
        print(f"| {name} | {' | '.join(f'{value:g}' for value in found[name].values())} |", flush=True)
    return found


def _replayed(numbered: tuple[int, harder_series.KnownCase]) -> list[tuple[int, int, bool | None]]:
    return list(harder_series.pages(numbered[1], random.Random(numbered[0])))


def paging(pool: ProcessPoolExecutor) -> Line:
    cases = [case for seed in SEEDS for case in harder_series.generate("plain", seed, REPEATS)]
    quiet = false = reruns = nights = 0
    delays = []
    for case, replay in zip(cases, pool.map(_replayed, enumerate(cases), chunksize=8), strict=True):
        quiet += sum(not any(onset <= night for onset in case.slowdowns) for night, _, _ in replay)
        false += sum(is_true is False for _, _, is_true in replay)
        reruns, nights = reruns + sum(count for _, count, _ in replay), nights + len(replay)
        delays += [night - case.slowdowns[0] for night, _, is_true in replay if is_true][:1]
    paged = len(delays) / sum(bool(case.slowdowns) for case in cases)
    print(f"\nWith reruns: {paged:.0%} of slowdowns paged, a median {median(delays):g} nights after their onset.")
    print(f"Reruns: {reruns / nights:.1%} of nights.\n")
    rate = 1000 * false / quiet
    return "False pages in 1,000 nights with no slowdown", f"{rate:.3f} ({false} in {quiet:,})", "0.1", rate <= 0.1


def busy_nights(pool: ProcessPoolExecutor) -> Iterator[Line]:
    """Replay series with several runs a night, whose nights differ by 1%."""
    for schedule in harder_series.SCHEDULES:
        cases = [case for seed in SEEDS for case in harder_series.generate_busy(schedule, seed, _BUSY_REPEATS)]
        replays = list(zip(cases, pool.map(_replayed, enumerate(cases), chunksize=8), strict=True))
        steady = [any(page is not None for *_, page in replay) for case, replay in replays if not case.slowdowns]
        slowed = [any(page for *_, page in replay) for case, replay in replays if case.slowdowns]
        print(f"With {schedule}: {sum(slowed)} of {len(slowed)} slowdowns paged.", flush=True)
        yield f"Unchanged series that page, with {schedule}", f"{sum(steady)} of {len(steady)}", "0", not any(steady)


def accelerators(pool: ProcessPoolExecutor, folder: Path) -> Iterator[Line]:
    """Score series with the noise of real TPUs and GPUs, and planted steps."""
    generate = partial(accelerator_series.generate, folder, ACCELERATOR_SEEDS)
    found = scores(pool, "With the noise of real accelerators", generate(), online=True)
    ours, asv = found["ours"], found["asv"]
    yield "1 - F1 with real noise", f"{1 - ours['f1']:.3f}", "0.07", ours["f1"] >= 0.93
    yield "asv's F1 with real noise", f"{asv['f1']}", f"ours, {ours['f1']}", asv["f1"] < ours["f1"]
    alarms, asv_alarms = ours["false_per_1000"], asv["false_per_1000"]
    yield "False alarms in 1,000 nights of real noise", f"{alarms}", f"asv's, {asv_alarms}", alarms <= asv_alarms
    scores(pool, "With the noise of GPUs alone", generate(accelerator_series.GPUS))
    f1 = scores(pool, "With the noise of TPUs, on two levels", generate(accelerator_series.TWO_MODES))["ours"]["f1"]
    yield "1 - F1 on two levels", f"{1 - f1:.3f}", "0.45", f1 >= 0.55


def measure(pool: ProcessPoolExecutor) -> Iterator[Line]:
    cases = [case for seed in SEEDS for case in scorer.generate(seed, REPEATS, 0.03)]
    ours = scores(pool, "The scorer's series", cases, online=True)["ours"]
    yield "1 - F1", f"{1 - ours['f1']:.3f}", "0.1", ours["f1"] >= 0.9
    yield "False alarms in 1,000 nights", f"{ours['false_per_1000']}", "0.5", ours["false_per_1000"] <= 0.5
    yield "Slowdowns not caught", f"{1 - ours['caught_online']:.1%}", "10%", ours["caught_online"] >= 0.9
    yield "Median delay, in nights", f"{ours['median_delay']:g}", "1", ours["median_delay"] <= 1
    for kind in harder_series.KINDS:
        found = scores(pool, f"With {kind}", [case for s in SEEDS for case in harder_series.generate(kind, s, REPEATS)])
        best = max(found["Otava"]["f1"], found["asv"]["f1"])
        yield f"The best peer's F1 with {kind}", f"{best}", f"ours, {found['ours']['f1']}", best < found["ours"]["f1"]
    if folder := os.environ.get("BENCH_REFERENCE_DATA"):
        for path in sorted(Path(folder, "regression/series").glob("*.json")):
            scores(pool, path.name, scorer.load_cases(path))
        if accelerator_series.is_available(Path(folder, "regression")):
            yield from accelerators(pool, Path(folder, "regression"))
    yield paging(pool)
    yield from busy_nights(pool)


def main() -> int:
    with ProcessPoolExecutor() as pool:
        return print_table(list(measure(pool)))


if __name__ == "__main__":
    sys.exit(main())
