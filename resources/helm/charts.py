"""Read and render the chart of one stage, from the project's folder or a repository."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from bench_core.cell import Cell, Chart
from bench_core.config.environment import expand
from bench_core.config.suite_file import Helm, StageName
from bench_core.errors import BadInput, suggest
from bench_core.manifests.chart_facts import accelerators_of, training_facts
from bench_core.manifests.release import Release
from bench_core.project import Project
from resources.clusters.kind import cluster_kind
from resources.helm.source import Checkout, check_out, recipe_repository
from resources.helm.template import plain_text, template

MAX_FILES = 5_000


class Charts:
    """Reads a project's charts. A branch is looked up once, so all the stages of a launch see one commit."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._checkouts: dict[tuple[str, str | None], Checkout] = {}

    def render(self, cell: Cell, name: StageName, *, release: str, image: str, output: str) -> Release:
        """Render a stage's chart for its cluster. The keywords fill the braces in the recipe's `set`."""
        helm = cell.stages[name].helm
        assert helm
        with _at(cell, name):
            target = cluster_kind(self._project, self._project.cluster_name(cell, name)).helm_target()
            folder = self._checkout(helm).folder
            takes_queue = any(b".Values.queue" in path.read_bytes() for path in _files_of(folder / helm.chart))
            fields = (cell.sweep if name != "convert" else {}) | {"release": release, "image": image, "output": output}
            return Release.of(template(helm, folder, fields, target.namespace, target.queue if takes_queue else None))

    def read(self, cell: Cell, name: StageName, helm: Helm) -> Chart:
        """Find what a stage's chart is made of, and what it says that it will train."""
        with _at(cell, name, "ref"):
            checkout = self._checkout(helm)
        files = {}
        for below, text in helm.paths.items():
            with _at(cell, name, *below):
                top = _existing(checkout, text, is_chart=below == ("chart",))
                for path in _files_of(top):
                    shown = os.path.normpath(Path(text) / path.relative_to(top))
                    files[shown] = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        release = self.render(cell, name, release="release", image="image", output="/output")
        hardware = self._project.catalogue.hardware(cell.hardware_for(name))
        with _at(cell, name):
            chips = accelerators_of(release, hardware, _stated_gpus(helm, checkout.folder, cell.sweep))
        given = [plain_text(checkout.folder / path).decode(errors="replace") for path in helm.set_file.values()]
        facts = training_facts(release, chips, given) if name == cell.measured_stage else {}
        return Chart(checkout.commit, files, {"chips": chips} | facts, release.never_pulls)

    def hold(self, helm: Helm, commit: str) -> None:
        """Let a recipe's ref stand for this commit from now on."""
        self._checkouts[helm.repo or "", helm.ref] = self._checkout(helm.model_copy(update={"ref": commit}))

    def _checkout(self, helm: Helm) -> Checkout:
        root = self._project.root
        if not helm.repo:
            if helm.ref:
                raise BadInput("a `ref` needs its `repo`. Without one, the project's files are used as they are.")
            return Checkout(root)
        if (key := (helm.repo, helm.ref)) not in self._checkouts:
            self._checkouts[key] = check_out(recipe_repository(self._project, helm.repo), helm.ref)
        return self._checkouts[key]


@contextmanager
def _at(cell: Cell, name: StageName, *below: str | int) -> Iterator[None]:
    """Put the recipe's place in its suite before any fault."""
    try:
        yield
    except (BadInput, OSError) as error:
        raise BadInput(f"{cell.place(name, 'helm', *below)}: {error}") from None


def _existing(checkout: Checkout, text: str, is_chart: bool) -> Path:
    """Give a path that the recipe names, or explain why it cannot be used."""
    path = checkout.folder / text
    where = f"the commit {checkout.commit[:7]}" if checkout.commit else "the project"
    if checkout.commit and not path.resolve().is_relative_to(checkout.folder.resolve()):
        raise BadInput(f"{text!r} leads out of the repository.")
    if not path.exists():
        missing = next(part for part in (*reversed(path.parents), path) if not part.exists())
        beside = [each.name for each in missing.parent.glob("*")]
        raise BadInput(f"{where} has no {text}: there is no {missing.name!r}. {suggest(missing.name, beside)}")
    if is_chart and path.is_dir() and not (path / "Chart.yaml").is_file():
        raise BadInput(f"{text} in {where} is no chart: it has no Chart.yaml.")
    if not is_chart and not path.is_file():
        raise BadInput(f"{text} in {where} is a folder. Name a file.")
    return path


def _files_of(top: Path) -> list[Path]:
    """List the files that can change a rendering, which leaves out a README and hidden files such as our state."""
    files = [top] if top.is_file() else []
    for at, folders, names in os.walk(top, followlinks=True):
        folders[:] = sorted(name for name in folders if name[0] != ".")
        kept = (name for name in sorted(names) if name[0] != "." or name == ".helmignore")
        files += filter(Path.is_file, (Path(at, name) for name in kept if name.lower() != "readme.md"))
        if len(files) > MAX_FILES:
            raise BadInput(f"the chart holds more than {MAX_FILES:,} files. Name the chart's own folder.")
    return files


def _stated_gpus(helm: Helm, folder: Path, sweep: dict[str, str]) -> Any:
    """Find the number of GPUs that the values state, which Google's charts call `workload.gpus`."""
    if "workload.gpus" in helm.set:
        return expand(helm.set["workload.gpus"], sweep)
    for path in (*reversed(helm.values), f"{helm.chart}/values.yaml"):
        with suppress(OSError, yaml.YAMLError, KeyError, TypeError):
            return yaml.safe_load(plain_text(folder / path))["workload"]["gpus"]
    return None
