"""Seeded sequences of runs, failures, corrections, recomputes and outages, held against what really happened.

`BENCH_STORIES=200` runs that many seeds.
"""

import os
import random
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from resources.errors import WarehouseError
from resources.warehouse.schema import RESULTS
from tests.projects import benchmark
from tests.stories import lose_the_warehouse

pytestmark = pytest.mark.long

MODELS = ("llama2-7b", "mistral-7b")
MOVES = 40


@dataclass
class Run:
    id: str
    model: str
    fails: bool
    slowdown: int | None = None  # which one it is part of
    batch: int = 32
    excluded: bool = False


class Machine:
    """Drives the product, and keeps its own account of the truth. Each model is one cell, whose image is renamed."""

    def __init__(self, story, seed):
        self.story, self.sandbox, self.rng = story, story.sandbox, random.Random(seed)
        self.warehouse = self.sandbox.root / ".bench/warehouse.sqlite"
        self.runs, self.night, self.slowdowns = [], 0, 0
        self.slowdown = dict.fromkeys(MODELS)
        self.images = dict.fromkeys(MODELS, "host")
        self.announced_failures, self.announced_slowdowns = set(), set()
        self.messages, self.last_word = [], {}
        self.declare()
        for _ in range(10):
            self.run_a_night()

    def declare(self):
        self.sandbox.suite(*(benchmark(model=model, images=[image]) for model, image in self.images.items()))

    def key(self, model):
        return f"{model}/h100-8/{self.images[model]}"

    def counted(self, model):
        return [run for run in self.runs if run.model == model and not run.excluded]

    def run_a_night(self, **faults):
        for model in MODELS:
            fault = faults.get(model)
            batch = 64 if fault == "another batch" else 32
            seconds = {"impossible": 0.001, "another batch": 4}.get(fault, 2.4 if self.slowdown[model] else 2)
            log = {"crash": {"steps": 2}, "nan": {"loss": float("nan")}}.get(fault, {})
            run_id = self.story.store(self.night, seconds, self.key(model), global_batch=batch, **log)
            self.runs.append(Run(run_id, model, fault in ("crash", "nan", "impossible"), self.slowdown[model], batch))
        self.night += 1

    # The moves.

    def nights(self):
        for _ in range(self.rng.randint(1, 5)):
            self.run_a_night()
            self.check()

    def odd_nights(self):
        model = self.rng.choice(MODELS)
        faults = self.rng.choice([("crash", "nan", "impossible"), ("another batch",)])
        for _ in range(self.rng.randint(1, 4)):
            self.run_a_night(**{model: self.rng.choice(faults)})
            self.check()

    def slow_down_or_recover(self):
        """The first model alone, so that each message names its cell. Each level lasts long enough to be one."""
        self.slowdowns += 1
        self.slowdown[MODELS[0]] = None if self.slowdown[MODELS[0]] else self.slowdowns
        for _ in range(self.rng.randint(6, 9)):
            self.run_a_night()
            self.check()

    def exclude(self):
        chosen = self.counted(self.rng.choice(MODELS))[-self.rng.randint(1, 6) :][: self.rng.randint(1, 4)]
        self.sandbox.json("exclude", *(run.id for run in chosen), "--reason", "a bad host")
        for run in chosen:
            run.excluded = True

    def undo_exclusions(self):
        excluded = [run for run in self.runs if run.excluded]
        for run in excluded[-self.rng.randint(1, 4) :]:
            run.excluded = False
        entries = [{"run_id": run.id, "reason": "a bad host"} for run in excluded if run.excluded]
        self.sandbox.write("excluded.yaml", yaml.safe_dump({"excluded": entries}))

    def rename(self):
        model = self.rng.choice(MODELS)
        old = self.key(model)
        self.images[model] = self.rng.choice([name for name in self.story.images if name != self.images[model]])
        self.declare()
        if self.rng.random() < 0.5:
            self.hear()  # the sensor sees the edit before the rename
        self.sandbox.json("rename", old, self.key(model))

    def recompute(self):
        assert self.sandbox.invoke("recompute", *self.rng.choice([[], [f"{MODELS[0]}/*"]])).exit_code == 0

    def recompute_with_a_cut_log(self):
        log = Path(self.rng.choice(self.sandbox.json("results"))["log_uri"])
        whole = log.read_bytes()
        log.write_bytes(whole[: self.rng.randrange(len(whole) // 2)])
        assert self.sandbox.invoke("recompute").exit_code == 1
        self.check()
        log.write_bytes(whole)

    def lose_the_warehouse(self):
        lose_the_warehouse(self.sandbox)
        if self.rng.random() < 0.5:
            self.run_a_night()

    def put_an_old_copy_back(self):
        copy = self.warehouse.with_name("copy")
        shutil.copy(self.warehouse, copy)
        self.rng.choice([self.odd_nights, self.exclude, self.rename])()
        self.check()
        lose_the_warehouse(self.sandbox)
        copy.rename(self.warehouse)

    def outage(self):
        away = self.warehouse.rename(self.warehouse.with_name("away"))
        self.warehouse.mkdir()
        self.run_a_night(**{self.rng.choice(MODELS): self.rng.choice([None, "crash"])})
        with pytest.raises(WarehouseError):
            self.story.tell()
        self.warehouse.rmdir()
        away.rename(self.warehouse)

    def move(self):
        moves = [self.nights, self.odd_nights, self.odd_nights, self.slow_down_or_recover, self.exclude, self.exclude]
        moves += [self.undo_exclusions, self.rename, self.recompute, self.recompute_with_a_cut_log]
        self.rng.choice([*moves, self.lose_the_warehouse, self.put_an_old_copy_back, self.outage])()
        self.check()

    # What must hold.

    def failing_streak(self, model):
        streak = set()
        for run in reversed(self.counted(model)):
            if not run.fails:
                break
            streak.add(run.id)
        return streak

    def hear(self):
        for word, text in zip(self.story.tell(), self.story.texts, strict=True):
            title = text.partition("\n")[0]
            model = next(model for model in MODELS if model in title)
            is_failure = " fails in " in title
            self.messages.append(word)
            earlier, self.last_word[model, is_failure] = self.last_word.get((model, is_failure)), word
            if word == "Resolved" and is_failure:
                assert not self.failing_streak(model), f"no pass stands behind {title}"
            elif word == "Resolved":
                assert not self.last_timed(model).slowdown, f"no recovery stands behind {title}"
            elif word == "Reopened":
                assert earlier == "Resolved", f"a second page: {title}"
                assert self.failing_streak(model) if is_failure else self.last_timed(model).slowdown
            elif word == "opened" and is_failure:
                streak = self.failing_streak(model)
                assert streak, f"a false page: {title}"
                assert not streak & self.announced_failures, f"a second page: {title}"
                self.announced_failures |= streak
            elif word == "opened":
                last = self.last_timed(model)
                assert last.slowdown, f"a false page: {title}"
                assert last.slowdown not in self.announced_slowdowns, f"a second page: {title}"
                self.announced_slowdowns.add(last.slowdown)

    def last_timed(self, model):
        return next(run for run in reversed(self.counted(model)) if not run.fails and run.batch == 32)

    def check(self):
        self.hear()
        stored = {(row["run_id"], row["cell"]) for row in self.sandbox.services.warehouse.rows(RESULTS)}
        assert stored == {(run.id, self.key(run.model)) for run in self.runs if not (run.fails or run.excluded)}
        issues = [issue["title"] for issue in self.story.github.issues if issue["state"] == "open"]
        for model in MODELS:
            is_tracked = any(model in title and " fails in " in title for title in issues)
            streak = self.failing_streak(model)
            assert is_tracked == bool(streak), f"{model} in {issues}"
            self.announced_failures |= streak


@pytest.mark.parametrize("seed", range(int(os.environ.get("BENCH_STORIES", "4"))))
def test_no_false_resolved_no_second_page_and_no_lost_result(story, seed):
    machine = Machine(story, seed)
    for _ in range(MOVES):
        machine.move()
    assert {"opened", "Resolved"} <= set(machine.messages)
