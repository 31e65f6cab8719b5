"""A cell: one model on one hardware with one image, at one point of a sweep."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from itertools import product
from typing import Any
from urllib.parse import quote
from zoneinfo import ZoneInfo

from bench_core.config.document import Document
from bench_core.config.suite_file import STAGES, Benchmark, Stage, StageName, Suite, axis_name
from bench_core.hashing import short_hash

_DECLARED = ("framework", "global_batch", "seq_len", "precision", "steps", "trainings")
_NOT_IN_A_KEY = re.compile(r"[\x00-\x1f\x7f]|(?<=\.\.)\.")  # Dagster refuses control characters and "..."


@dataclass(frozen=True)
class Chart:
    """A stage's Helm recipe, as its files are now."""

    commit: str | None
    files: dict[str, str]  # a hash of each
    facts: dict[str, Any]
    never_pulls: bool


@dataclass(frozen=True, eq=False)
class Cell:
    key: str
    hardware: str
    image: str
    image_template: str
    sweep: dict[str, str]
    benchmark: Benchmark
    suite_name: str
    suite: Suite
    document: Document
    index: int  # of the benchmark in its file
    point: int = 0  # of the sweep
    charts: dict[StageName, Chart] = field(default_factory=dict)  # once its Helm recipes have been read

    @property
    def model(self) -> str:
        return self.benchmark.model

    @property
    def stages(self) -> dict[StageName, Stage]:
        return {name: stage for name in STAGES if (stage := self.benchmark.stage(name))}

    @property
    def measured_stage(self) -> StageName:
        """The stage whose log becomes the cell's rows."""
        return "train" if self.benchmark.train else "compile"

    @property
    def uses_helm(self) -> bool:
        return any(stage.helm for stage in self.stages.values())

    def hardware_for(self, stage: StageName) -> str:
        return self.stages[stage].hardware or (self.hardware if stage == self.measured_stage else "cpu")

    def history_of(self, stage: StageName) -> dict[str, Any]:
        """The benchmark's `history`, with its job name filled in. It is no part of the recipe."""
        history = self.benchmark.history.model_dump(exclude_defaults=True) if self.benchmark.history else {}
        fields = {"model": self.model, "hardware": self.hardware_for(stage), "image": self.image, "point": self.point}
        name = re.sub(r"\{(\w+)\}", lambda found: str(fields.get(found[1], found[0])), history.get("job_name", ""))
        if not name or (stage != self.measured_stage and "{hardware}" not in history["job_name"]):
            name = (name or self.key) + ("" if stage == self.measured_stage else f" {stage}")
        return history | {"job_name": name}

    def place(self, *below: str | int) -> str:
        return self.document.place(("benchmarks", self.index, *below))

    def night_at(self, moment: datetime | None = None) -> str:
        return (moment or datetime.now(UTC)).astimezone(ZoneInfo(self.suite.timezone)).date().isoformat()

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """All that decides what runs, with variables unexpanded. Without defaults, so a new key changes no hash."""
        declared = {name: value for name in _DECLARED if (value := getattr(self.benchmark, name)) is not None}
        stages = {name: stage.model_dump(mode="json", exclude_defaults=True) for name, stage in self.stages.items()}
        identity = {"model": self.model, "hardware": self.hardware, "image": self.image}
        recipe = identity | {"image_template": self.image_template, "sweep": self.sweep} | declared | stages
        for name in self.charts:  # the files count, and not the commit that they are in
            stages[name]["helm"].pop("ref", None)
        files = {name: chart.files for name, chart in self.charts.items()}
        # A launcher script can change the steps unseen, and too many would fail every run. So the suite's stand.
        steps = {"steps": self.benchmark.steps} if self.benchmark.steps else {}
        return recipe | self.chart_facts | steps | ({"files": files} if files else {})

    @property
    def chart_facts(self) -> dict[str, Any]:
        return chart.facts if (chart := self.charts.get(self.measured_stage)) else {}

    @property
    def disagreements(self) -> list[str]:
        return [
            f"The recipe says {name} {value}, but the suite declares {declared}. "
            f"The {'suite' if name == 'steps' else 'recipe'}'s is used."
            for name, value in self.chart_facts.items()
            if name in _DECLARED and (declared := getattr(self.benchmark, name)) not in (None, value)
        ]

    @cached_property
    def recipe_hash(self) -> str:
        return short_hash(self.recipe)


def sweep_points(benchmark: Benchmark) -> Iterator[tuple[str, dict[str, str]]]:
    """Each point's part of the key, which starts with the variant, and its variables."""
    variables = sorted(benchmark.sweep, key=axis_name)
    variant = f"/{benchmark.variant}" if benchmark.variant else ""
    axes = [
        [(f"/{axis_name(name)}={_NOT_IN_A_KEY.sub(_escaped, value)}", value) for value in benchmark.sweep[name]]
        for name in variables
    ]
    for point in product(*axes):
        yield variant + "".join(part for part, _ in point), dict(zip(variables, (v for _, v in point), strict=True))


def _escaped(found: re.Match[str]) -> str:
    return quote(found[0]).replace(".", "%2E")
