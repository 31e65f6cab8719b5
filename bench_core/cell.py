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
from bench_core.config.suite_file import SIZES, STAGES, Benchmark, Stage, StageName, Suite, axis_name
from bench_core.config.values import count_in
from bench_core.hashing import short_hash

DECLARED_KEYS = ("framework", "global_batch", "seq_len", "precision", "steps", "trainings", "step_pattern")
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
    """One benchmark on one hardware with one image, at one point of its sweep.

    Its key names its partition and its history. Its `recipe` lacks what Helm charts say until `Recipes` has resolved
    it.
    """

    key: str
    hardware: str
    image: str
    image_template: str
    sweep: dict[str, str]  # with the variables of its named point
    benchmark: Benchmark
    suite_name: str
    suite: Suite
    document: Document
    index: int  # of the benchmark in its file
    point: int = 0  # of the sweep
    point_name: str | None = None
    charts: dict[StageName, Chart] = field(default_factory=dict)  # once its Helm recipes have been read

    @property
    def model(self) -> str:
        """The name of the model that it trains."""
        return self.benchmark.model

    @property
    def stages(self) -> dict[StageName, Stage]:
        """The stages that it has, in the order in which they run."""
        return {name: stage for name in STAGES if (stage := self.benchmark.stage(name))}

    @property
    def measured_stage(self) -> StageName:
        """The stage whose log becomes the cell's rows."""
        return "train" if self.benchmark.train else "compile"

    @property
    def uses_helm(self) -> bool:
        """Whether any of its stages is a Helm recipe."""
        return any(stage.helm for stage in self.stages.values())

    @property
    def search(self) -> tuple[object, ...] | None:
        """What it shares with the cells that differ from it only in `until_oom`'s variable, if there is one."""
        if not (variable := self.benchmark.until_oom):
            return None
        others = [value for name, value in self.sweep.items() if name != variable]
        return self.suite_name, self.index, self.hardware, self.image, self.point_name, *others

    def hardware_for(self, stage: StageName) -> str:
        """Name the hardware of a stage. By default the measured stage has the cell's, and the others a CPU."""
        return self.stages[stage].hardware or (self.hardware if stage == self.measured_stage else "cpu")

    def history_of(self, stage: StageName) -> dict[str, Any]:
        """Give the benchmark's `history` for a stage, with its job name filled in. It is no part of the recipe."""
        history = self.benchmark.history.model_dump(exclude_defaults=True) if self.benchmark.history else {}
        fields = {"model": self.model, "hardware": self.hardware_for(stage), "image": self.image, "point": self.point}
        name = re.sub(r"\{(\w+)\}", lambda found: str(fields.get(found[1], found[0])), history.get("job_name", ""))
        names_its_hardware = bool(name) and "{hardware}" in history["job_name"]
        name = name or self.key
        if stage != self.measured_stage and not names_its_hardware:
            name += f" {stage}"
        return history | {"job_name": name}

    def place(self, *below: str | int) -> str:
        """Give the file, line and key of its benchmark, or of a key below that, for a message."""
        return self.document.place(("benchmarks", self.index, *below))

    def night_at(self, moment: datetime | None = None) -> str:
        """Give the date of a moment in its suite's timezone. By default the moment is now."""
        return (moment or datetime.now(UTC)).astimezone(ZoneInfo(self.suite.timezone)).date().isoformat()

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """All that decides what runs, with variables unexpanded. Without defaults, so a new key changes no hash."""
        stages = {name: stage.model_dump(mode="json", exclude_defaults=True) for name, stage in self.stages.items()}
        identity = {"model": self.model, "hardware": self.hardware, "image": self.image}
        recipe = identity | {"image_template": self.image_template, "sweep": self.sweep} | self._declared | stages
        for name in self.charts:  # the files count, and not the commit that they are in
            stages[name]["helm"].pop("ref", None)
        recipe |= self.chart_facts
        # A launcher script can change the steps unseen, and too many would fail every run. So the suite's stand.
        if self.benchmark.steps:
            recipe["steps"] = self.benchmark.steps
        if self.charts:
            recipe["files"] = {name: chart.files for name, chart in self.charts.items()}
        return recipe

    @property
    def _declared(self) -> dict[str, Any]:
        """What its benchmark says that it trains, with a size that names a variable taken from this cell's point."""
        declared = {name: value for name in DECLARED_KEYS if (value := getattr(self.benchmark, name)) is not None}
        for name in SIZES:
            if isinstance(declared.get(name), str):
                declared[name] = count_in(self.sweep[declared[name].removeprefix("$")])
        return declared

    @property
    def chart_facts(self) -> dict[str, Any]:
        """What the measured stage's chart says that it trains, if it has one that has been read."""
        return chart.facts if (chart := self.charts.get(self.measured_stage)) else {}

    @property
    def disagreements(self) -> list[str]:
        """A warning for each fact on which the chart and the suite differ."""
        return [
            f"The recipe says {name} {value}, but the suite declares {declared}. "
            f"The {'suite' if name == 'steps' else 'recipe'}'s is used."
            for name, value in self.chart_facts.items()
            if (declared := self._declared.get(name)) not in (None, value)
        ]

    @cached_property
    def recipe_hash(self) -> str:
        """The hash of `recipe`, which changes whenever what runs does."""
        return short_hash(self.recipe)


def hardware_in(key: str) -> str:
    """Read the hardware from a key, which may be that of a cell that no suite has any more."""
    return key.split("/")[1]


def image_in(key: str) -> str:
    """Read the image from such a key."""
    return key.split("/")[2]


def sweep_points(benchmark: Benchmark) -> Iterator[tuple[str, str | None, dict[str, str]]]:
    """Give each point of a benchmark: its part of the key, which starts with the variant; its name; its variables.

    The values of `until_oom`'s variable ascend, which is the order in which they run.
    """
    sweep = dict(benchmark.sweep)
    if benchmark.until_oom:
        sweep[benchmark.until_oom] = sorted(sweep[benchmark.until_oom], key=float)
    variables = sorted(benchmark.sweep, key=axis_name)
    variant = f"/{benchmark.variant}" if benchmark.variant else ""
    axes = [
        [(f"/{axis_name(name)}={_NOT_IN_A_KEY.sub(_escaped, value)}", value) for value in sweep[name]]
        for name in variables
    ]
    for name in benchmark.points or [None]:
        start = f"{variant}/{name}" if name else variant
        named = benchmark.points[name] if name else {}
        for point in product(*axes):
            key_parts = [part for part, _ in point]
            values = [value for _, value in point]
            yield start + "".join(key_parts), name, named | dict(zip(variables, values, strict=True))


def _escaped(found: re.Match[str]) -> str:
    return quote(found[0]).replace(".", "%2E")
