"""A project: its settings, its catalogue and all its cells, checked against each other."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from bench_core.catalogue import Catalogue
from bench_core.cell import Cell, sweep_points
from bench_core.config.document import Document, Location, Mapping, read_document, shown
from bench_core.config.environment import Unset, check_references, expand, placeholder_in
from bench_core.config.locate import project_file
from bench_core.config.project_file import (
    DATASET,
    GOOGLE_PROJECT,
    LOCAL_IMAGE,
    ClusterSettings,
    Settings,
)
from bench_core.config.suite_file import STAGES, Benchmark, StageName, Suite
from bench_core.config.validation import validated
from bench_core.config.values import NAME
from bench_core.errors import BadInput, suggest
from bench_core.secrecy import hider

MAX_CELLS = 50_000
MAX_KEY_CHARS = 1_000

Key = tuple[str | int, ...]


@dataclass(frozen=True, eq=False)
class Project:
    root: Path
    settings: Settings
    document: Document
    unset: dict[Key, str]  # values of bench.yaml that name an unset variable, with the message
    placeholders: dict[Key, str]  # those that only stand in for a real value
    catalogue: Catalogue
    suites: dict[str, Suite]
    cells: dict[str, Cell]

    @classmethod
    def load(cls, root: Path, copies: Path | None = None) -> "Project":
        """Raises `BadInput` with the faults of all the suites at once. `copies` stand in for its own files."""
        files = copies or root
        document = read_document(project_file(files, "bench") or files / "bench.yaml")
        images = document.data.get("images") if isinstance(document.data, Mapping) else None
        written_images = {name: str(ref) for name, ref in images.items()} if isinstance(images, Mapping) else {}
        unset, stand_ins = _expand_in_place(document)
        try:
            settings = validated(document, Settings)
        except BadInput as error:
            causes = [message for at, message in unset.items() if f"{document.place(at)}:" in str(error)]
            raise (BadInput("\n".join(causes)) if causes else error) from None
        _check_storage_names(settings, document, unset)
        project = cls(root, settings, document, unset, stand_ins, _catalogue(root, files), {}, {})
        faults = []
        for path in suite_files(files):
            try:
                project._add_suite(path, {"host": LOCAL_IMAGE} | written_images)
            except BadInput as error:
                faults.append(str(error))
        if faults:
            raise BadInput("\n".join(faults))
        return project

    @property
    def state(self) -> Path:
        return self.root / ".bench"

    @cached_property
    def hide_secrets(self) -> Callable[[str], str]:
        return hider(self.settings.secrets)

    def is_set_up(self, cluster: str) -> bool:
        return not any(at[:2] == ("clusters", cluster) for at in self.placeholders | self.unset)

    def path(self, text: str) -> Path:
        return self.root / Path(text).expanduser()

    def require(self, *location: str, real: bool = True) -> None:
        """A part of bench.yaml is needed now, so its variables must be set. Only a plan can do with placeholders."""
        lacking = self.unset | (self.placeholders if real else {})
        if messages := [message for at, message in lacking.items() if at[: len(location)] == location]:
            raise BadInput("\n".join(messages))

    def cluster_name(self, cell: Cell, stage: StageName) -> str:
        return cell.stages[stage].cluster or next(iter(self.settings.clusters))

    def cluster_settings(self, cell: Cell, stage: StageName) -> ClusterSettings:
        return self.settings.clusters[self.cluster_name(cell, stage)]

    def storage_of(self, cluster: str) -> str:
        """The folder or `gs://` prefix where that cluster's workloads write."""
        own = self.settings.clusters[cluster].own_artifacts
        self.require(*(("clusters", cluster, "artifacts") if own else ("artifacts",)), real=False)
        return self.storage(own or self.settings.artifacts)

    def storage(self, root: str) -> str:
        return root.rstrip("/") if root.startswith("gs://") else str(self.path(root))

    def image_ref(self, cell: Cell, night: str) -> str:
        self.require("images", cell.image, real=False)
        return self.settings.images.get(cell.image, LOCAL_IMAGE).replace("{date}", night)

    def select(self, selectors: Sequence[str]) -> list[Cell]:
        """The cells that any selector names, in the order of their files. No selector means all."""
        chosen: set[str] = set()
        for selector in selectors:
            found = [cell.key for cell in self.cells.values() if selects(selector, cell.key, cell.suite_name)]
            if not found:
                raise self.no_match(selector)
            chosen.update([selector] if selector in self.cells else found)
        return [cell for cell in self.cells.values() if cell.key in chosen or not selectors]

    def no_match(self, selector: str) -> BadInput:
        below = any(key.startswith(f"{selector.rstrip('/')}/") for key in self.cells)
        names = [*self.suites, *list(self.cells)[:500]] if "/" in selector else self.suites
        hint = f"Did you mean '{selector.rstrip('/')}/*'?" if below else suggest(selector, names)
        return BadInput(f"No suite or cell matches {selector!r}. {hint} `bench ls` lists the cells.")

    def _add_suite(self, path: Path, images: dict[str, str]) -> None:
        if not NAME.fullmatch(path.stem):
            raise BadInput(f"{shown(path)}:1: a suite is named by its file. Use only letters, digits and . _ + -.")
        if path.stem in self.suites:
            raise BadInput(f"{shown(path)}:1: another file already makes the suite {path.stem!r}. Rename one.")
        document = read_document(path)
        suite = self.suites[path.stem] = validated(document, Suite)
        used = {
            image for benchmark in suite.benchmarks for image in benchmark.images if images.get(image) != LOCAL_IMAGE
        }
        for name in (name for name in suite.on_new_digest if name not in used):
            raise document.error(
                ("on_new_digest",), f"the suite runs no image {name!r} from a registry. {suggest(name, used)}"
            )
        for index, benchmark in enumerate(suite.benchmarks):
            at = ("benchmarks", index)
            self._check_names(benchmark, images, document, at)
            points = list(sweep_points(benchmark))
            if len(self.cells) + len(benchmark.hardware) * len(benchmark.images) * len(points) > MAX_CELLS:
                raise document.error(at, f"this takes the project past {MAX_CELLS:,} cells. Split the project.")
            for hardware in benchmark.hardware:
                for image in benchmark.images:
                    for point, (variant, sweep) in enumerate(points):
                        key = f"{benchmark.model}/{hardware}/{image}{variant}"
                        where = (benchmark, path.stem, suite, document, index, point)
                        self._add(Cell(key, hardware, image, images[image], sweep, *where))

    def _add(self, cell: Cell) -> None:
        if len(cell.key) > MAX_KEY_CHARS:
            raise BadInput(
                f"{cell.place('sweep')}: this makes a key of over {MAX_KEY_CHARS:,} characters. Sweep a short name."
            )
        if other := self.cells.get(cell.key):
            if other.benchmark is cell.benchmark:
                raise BadInput(
                    f"{cell.place()}: the key {cell.key} is made twice. Remove the repeated value from its list."
                )
            raise BadInput(f"{cell.place()}: the key {cell.key} is also made by {other.place()}. Give one a variant.")
        self.cells[cell.key] = cell

    def _check_names(self, benchmark: Benchmark, images: dict[str, str], document: Document, at: Location) -> None:
        for index, image in enumerate(benchmark.images):
            if image not in images:
                raise document.error(
                    (*at, "images", index), f"bench.yaml has no image {image!r}. {suggest(image, images)}"
                )
        hardware: list[tuple[Location, str]] = [(("hardware", i), name) for i, name in enumerate(benchmark.hardware)]
        clusters = self.settings.clusters
        for name, stage in ((name, stage) for name in STAGES if (stage := benchmark.stage(name))):
            if stage.cluster is None and len(clusters) != 1:
                raise document.error((*at, name), f"the key 'cluster' is missing. {suggest('', clusters)}")
            if stage.cluster is not None and stage.cluster not in clusters:
                message = f"bench.yaml has no cluster {stage.cluster!r}. {suggest(stage.cluster, clusters)}"
                raise document.error((*at, name, "cluster"), message)
            hardware += [((name, "hardware"), stage.hardware)] if stage.hardware else []
        for below, spelling in hardware:
            try:
                if spelling != (tidy := spelling.lower().rstrip(".")):
                    raise BadInput(f"another spelling would be another cell, with its own history. Write {tidy!r}.")
                self.catalogue.hardware(spelling)
            except BadInput as error:
                raise document.error((*at, *below), str(error)) from None


def _catalogue(root: Path, files: Path) -> Catalogue:
    """Its own if that is valid, since it may name files beside it."""
    with suppress(BadInput):
        return Catalogue.load(root).checked()
    return Catalogue.load(files).checked()


def selects(selector: str, key: str, suite: str | None) -> bool:
    return selector in (key, suite) or fnmatchcase(key, selector)


def suite_files(root: Path) -> list[Path]:
    """Editors and macOS leave hidden files beside the real ones."""
    paths = (root / "suites").glob("*")
    return sorted(path for path in paths if path.suffix.lower() in (".yaml", ".yml") and path.name[0] not in ".#~")


def modification_times(root: Path, *more: str) -> dict[Path, int]:
    """Of the files that make the cells, and of any `more`."""
    times: dict[Path, int] = {}
    for path in (*(project_file(root, name) for name in ("bench", "catalogue", *more)), *suite_files(root)):
        with suppress(FileNotFoundError):  # an editor may be replacing it
            times |= {path: path.stat().st_mtime_ns} if path else {}
    return times


def _check_storage_names(settings: Settings, document: Document, unset: dict[Key, str]) -> None:
    """A dataset's name is pasted into SQL, and another scheme would be taken for a folder."""
    storage = r"gs://[a-z0-9][\w.-]+(?:/.*)?|(?!gs:|\w+://).*", "a folder, or gs://bucket/prefix"
    names: dict[Key, tuple[str | None, str, str]] = {("artifacts",): (settings.artifacts, *storage)}
    for name, cluster in settings.clusters.items():
        names["clusters", name, "artifacts"] = (cluster.own_artifacts, *storage)
    if (warehouse := settings.warehouse).kind == "bigquery":
        names["warehouse", "project"] = (warehouse.project, GOOGLE_PROJECT, "a project's id, such as my-project")
        names["warehouse", "dataset"] = (warehouse.dataset, DATASET, "the dataset's name alone: letters, digits and _")
        names["warehouse", "endpoint"] = (warehouse.endpoint, r"https?://\S+", "such as http://127.0.0.1:9050")
    for at, (text, pattern, expected) in names.items():
        if text and at not in unset and not re.fullmatch(pattern, text, re.ASCII):
            raise document.error(at, f"{text[:80]!r} cannot be used. Write {expected}.")


def _expand_in_place(document: Document) -> tuple[dict[Key, str], dict[Key, str]]:
    """Returns messages for the values that name an unset variable, which stay as written, and for placeholders."""
    unset: dict[Key, str] = {}
    stand_ins: dict[Key, str] = {}
    for at, node, text in _texts(document.data, ()):
        if message := placeholder_in(text):
            stand_ins[at] = f"{document.place(at)}: {message}"
        try:
            node[at[-1]] = expand(check_references(text))
        except Unset as error:
            unset[at] = f"{document.place(at)}: {error}"
        except ValueError as error:
            raise document.error(at, f"{error}.") from None
    return unset, stand_ins


def _texts(node: Any, at: Key) -> list[tuple[Key, Any, str]]:
    """Each value with a variable in it, and what holds it. Listed before any changes, since aliases share nodes."""
    found = []
    for key in getattr(node, "lines", ()):
        if not isinstance(node[key], str):
            found += _texts(node[key], (*at, key))
        elif "${env:" in node[key]:
            found.append(((*at, key), node, node[key]))
    return found
