"""The change that an experiment or a probe makes to some cells, and the project as it would be with that change."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from bench_core.cell import Cell
from bench_core.config.environment import Unset, expand
from bench_core.config.suite_file import Expandable, Stage, StageName
from bench_core.config.values import Variable
from bench_core.errors import BadInput
from bench_core.image import Reference
from bench_core.project import Project
from bench_core.secrecy import hide_named

_SEPARATORS = (" ", ":", ",", ";")


@dataclass(frozen=True, kw_only=True)
class Change:
    """What to run otherwise. Variables and Helm's values reach `compile` and `train`, as a sweep's do."""

    image: str | None = None  # a reference, or a name from bench.yaml
    env: list[str] = field(default_factory=list)  # each NAME=VALUE or NAME+=VALUE
    set: list[str] = field(default_factory=list)  # each KEY=VALUE
    ref: str | None = None
    reaches_convert: bool = False  # the variables do too

    def describe(self) -> str:
        """Write it as the flags of `bench try`, with any secret hidden."""
        flags = [("image", self.image), *(("env", each) for each in self.env), *(("set", each) for each in self.set)]
        given = [f"--{name} {value}" for name, value in (*flags, ("ref", self.ref)) if value]
        return hide_named(" ".join(given)) or "no change"

    def applied(self, project: Project, cells: Sequence[Cell]) -> Project:
        """Give the project with these cells changed. Raises `BadInput` if a part of the change would reach nothing."""
        changed = {cell.key: self._cell(project, cell) for cell in cells}
        project = replace(project, cells=project.cells | changed)
        if self.image is None:
            return project
        images = {cell.image: cell.image_template for cell in changed.values()}
        source = project.settings.images.get(self.image)
        if source is not None:
            project.require("images", self.image)
        return replace(
            project,
            settings=project.settings.model_copy(update={"images": project.settings.images | images}),
            unset={at: text for at, text in project.unset.items() if not _is_among(at, images)},
            placeholders={at: text for at, text in project.placeholders.items() if not _is_among(at, images)},
        )

    def warnings(self, cell: Cell) -> list[str]:
        """Say where the change may not do what it seems to."""
        stage = cell.stages[cell.measured_stage]
        found = []
        for name, appends, _ in map(_assignment, self.env):
            values = re.findall(rf"""(?<![\w-]){name}=((?:"[^"]*"|[^\s;"])*)""", stage.command or "")
            if any(not re.search(rf"\$\{{?{name}\b", value) for value in values):
                found.append(f"The command sets {name} itself, which may undo --env.")
            elif appends and name not in stage.env and name not in cell.sweep:
                found.append(f"The suite does not set {name}, so += replaces any value that it would have inherited.")
        return found

    def _cell(self, project: Project, cell: Cell) -> Cell:
        if (self.set or self.ref is not None) and not cell.stages[cell.measured_stage].helm:
            raise BadInput(f"{cell.key} runs a command, so --set and --ref would change nothing. Use --env.")
        sweep = dict(cell.sweep)
        for name, appends, value in map(_assignment, self.env):
            if name in sweep:
                sweep[name] = _joined(sweep[name], value) if appends else value
        stages = {str(name): self._stage(cell, name, stage) for name, stage in cell.stages.items()}
        template = cell.image_template if self.image is None else self._template(project)
        return replace(cell, sweep=sweep, benchmark=cell.benchmark.model_copy(update=stages), image_template=template)

    def _stage(self, cell: Cell, name: StageName, stage: Stage) -> Stage:
        update: dict[str, Any] = {}
        helm = stage.helm
        if name != "convert" or self.reaches_convert:
            env = dict(stage.env)
            for variable, appends, value in map(_assignment, self.env):
                if variable in stage.secrets:
                    raise BadInput(f"{variable} comes from a Secret in {cell.place(name)}, so --env cannot set it.")
                if variable not in cell.sweep:
                    env[variable] = _joined(env.get(variable, ""), value) if appends else value
            update["env"] = env
            if helm and self.set:
                values = dict(map(_helm_value, self.set))
                texts = {key: values.pop(key, text) for key, text in helm.set_string.items()}  # they stay text
                files = {key: path for key, path in helm.set_file.items() if key not in values}
                helm = helm.model_copy(update={"set": helm.set | values, "set_string": texts, "set_file": files})
        measured = cell.stages[cell.measured_stage].helm
        if self.ref is not None and helm and measured and helm.repo == measured.repo:
            if not self.ref.strip():
                raise BadInput("--ref is empty. Give a commit, a tag or a branch.")
            helm = helm.model_copy(update={"ref": self.ref})
        return stage.model_copy(update=update | {"helm": helm})

    def _template(self, project: Project) -> str:
        assert self.image is not None
        template = project.image_template(self.image)
        if template == self.image:
            Reference.parse(template.replace("{date}", "2000-01-01"))
        return template


def _assignment(text: str) -> tuple[str, bool, str]:
    """Read `--env`: the variable, whether to append to it, and the value."""
    name, has_value, value = text.partition("=")
    if not has_value:
        raise BadInput(f"--env {text[:60]!r} has no value. Write NAME=VALUE, or NAME+=VALUE to append.")
    return _checked("--env", Variable, name.removesuffix("+")), name.endswith("+"), _checked("--env", Expandable, value)


def _helm_value(text: str) -> tuple[str, str]:
    key, has_value, value = text.partition("=")
    if not key or not has_value:
        raise BadInput(f"--set {text[:60]!r} is no value of a chart. Write KEY=VALUE, once for each.")
    return key, _checked("--set", Expandable, value)


def _checked(flag: str, kind: Any, text: str) -> str:
    try:
        expand(text)
        return str(TypeAdapter(kind).validate_python(text))
    except Unset as error:
        raise BadInput(f"{flag}: {error}") from None
    except ValidationError as error:
        raise BadInput(f"{flag}: {error.errors()[0]['msg']}") from None


def _joined(old: str, more: str) -> str:
    """Append as to a list of flags: after a space, unless the new part brings its own separator."""
    return f"{old}{more}" if not old or more.startswith(_SEPARATORS) else f"{old} {more}"


def _is_among(place: tuple[str | int, ...], images: dict[str, str]) -> bool:
    return place[0] == "images" and len(place) > 1 and place[1] in images
