"""A project: its settings, its catalogue and all its cells, checked against each other."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from bench_core.catalogue import Catalogue
from bench_core.catalogue.hardware import keys_on_the_same_chip, kind_of
from bench_core.cell import Cell
from bench_core.config.document import Document
from bench_core.config.locate import project_file, state_folder
from bench_core.config.project_file import (
    BUILT_IN_IMAGES,
    ClusterSettings,
    Settings,
)
from bench_core.config.settings_reader import Key, read_settings
from bench_core.config.suite_file import StageName, Suite
from bench_core.config.values import NAME
from bench_core.corrections import Corrections
from bench_core.errors import BadInput, suggest
from bench_core.secrecy import hider
from bench_core.suites import SuiteReader, suite_files


@dataclass(frozen=True, eq=False)
class Project:
    """A project's files, read and checked.

    Call `require` before using a part of `bench.yaml` that may lack a variable.
    """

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
        """Read the project in a folder, or raise `BadInput` with the faults of all its suites at once.

        `copies` is a folder whose files stand in for the project's own.
        """
        files = copies or root
        bench = read_settings(project_file(files, "bench") or files / "bench.yaml")
        catalogue = _catalogue(root, files)
        reader = SuiteReader(bench.image_templates, bench.settings.clusters, catalogue)
        reader.read(files)
        return cls(
            root=root,
            settings=bench.settings,
            document=bench.document,
            unset=bench.unset,
            placeholders=bench.placeholders,
            catalogue=catalogue,
            suites=reader.suites,
            cells=reader.cells,
        )

    @property
    def state(self) -> Path:
        """The folder where this machine keeps the project's working files."""
        return state_folder(self.root)

    @cached_property
    def hide_secrets(self) -> Callable[[str], str]:
        """A function that hides the project's and the environment's secrets in a text."""
        return hider(self.settings.secrets)

    def former_keys(self, key: str) -> list[str]:
        """List the keys that `renamed.yaml` leads to this one. While that file is invalid, none is known."""
        try:
            return Corrections.read(self.root).former_keys(key)
        except BadInput:
            return []

    def is_set_up(self, cluster: str) -> bool:
        """Say whether a cluster's settings are free of unset variables and placeholders."""
        return not any(at[:2] == ("clusters", cluster) for at in self.placeholders | self.unset)

    def path(self, text: str) -> Path:
        """Resolve a path that one of the project's files gives."""
        return self.root / Path(text).expanduser()

    def require(self, *location: str, real: bool = True) -> None:
        """Raise `BadInput` if a part of `bench.yaml` names an unset variable or holds a placeholder.

        Without `real`, as for a plan, placeholders will do.
        """
        lacking = self.unset | (self.placeholders if real else {})
        if messages := [message for at, message in lacking.items() if at[: len(location)] == location]:
            raise BadInput("\n".join(messages))

    def cluster_name(self, cell: Cell, stage: StageName) -> str:
        """Name the cluster that a cell's stage runs on."""
        return cell.stages[stage].cluster or next(iter(self.settings.clusters))

    def cluster_settings(self, cell: Cell, stage: StageName) -> ClusterSettings:
        """Give the settings of the cluster that a cell's stage runs on."""
        return self.settings.clusters[self.cluster_name(cell, stage)]

    def storage_of(self, cluster: str) -> str:
        """Give the folder or `gs://` prefix where a cluster's workloads write."""
        own = self.settings.clusters[cluster].own_artifacts
        self.require(*(("clusters", cluster, "artifacts") if own else ("artifacts",)), real=False)
        return self.storage(own or self.settings.artifacts)

    def storage(self, root: str) -> str:
        """Resolve a value of `artifacts` to an absolute folder or a `gs://` prefix."""
        return root.rstrip("/") if root.startswith("gs://") else str(self.path(root))

    def image_ref(self, cell: Cell, night: str) -> str:
        """Give the reference of a cell's image for a night."""
        self.require("images", cell.image, real=False)
        return self.image_template(cell.image).replace("{date}", night)

    def image_template(self, image: str) -> str:
        """Give what the name of one of the project's images stands for. Any other text is a reference itself."""
        return (BUILT_IN_IMAGES | self.settings.images).get(image, image)

    def price_of(self, hardware: str) -> float | None:
        """Give the price of a chip-hour on some hardware, if `prices` has one."""
        prices = {name.lower(): price for name, price in self.settings.prices.items()}
        return next((prices[name] for name in self.price_names(hardware) if name in prices), None) if prices else None

    def price_names(self, hardware: str) -> list[str]:
        """List the names under which `prices` may have some hardware, the most exact first."""
        names = [hardware, kind_of(hardware)]
        with suppress(BadInput):
            if chip := self.catalogue.hardware(hardware).chip:
                names.append(chip.name)
        return names

    def cost_of(self, hardware: str, seconds: float | None) -> float | None:
        """Give what it costs to hold some hardware for so long, if that is known. A CPU machine counts as a chip."""
        if seconds is None or (price := self.price_of(hardware)) is None:
            return None
        with suppress(BadInput):
            if chips := self.catalogue.hardware(hardware).chips:
                return price * chips * seconds / 3600
        return None

    def smaller_points(self, cell: Cell) -> list[Cell]:
        """List the cells that come before this one in its search with `until_oom`, smallest first."""
        if not cell.search:
            return []
        return [each for each in self._searches[cell.search] if each.point < cell.point]

    def larger_points(self, cell: Cell) -> list[Cell]:
        """List those that come after it."""
        return [each for each in self._searches[cell.search] if each.point > cell.point] if cell.search else []

    @cached_property
    def _searches(self) -> dict[object, list[Cell]]:
        searches: dict[object, list[Cell]] = {}
        for cell in self.cells.values():
            if cell.search:
                searches.setdefault(cell.search, []).append(cell)
        return searches

    def select(self, selectors: Sequence[str]) -> list[Cell]:
        """Give the cells that any selector names, in the order of their files. No selector means all."""
        chosen: set[str] = set()
        for selector in selectors:
            found = [cell.key for cell in self.cells.values() if selects(selector, cell.key, cell.suite_name)]
            if not found:
                raise self.no_match(selector)
            chosen.update([selector] if selector in self.cells else found)
        return [cell for cell in self.cells.values() if cell.key in chosen or not selectors]

    def no_match(self, selector: str) -> BadInput:
        """Make the error for a selector that names nothing, with a hint."""
        with suppress(BadInput):
            if (present := Corrections.read(self.root).present_key(selector, "")) in self.cells:
                return BadInput(f"{selector} has been renamed to {present}.")
        below = any(key.startswith(f"{selector.rstrip('/')}/") for key in self.cells)
        names = [*self.suites, *keys_on_the_same_chip(selector, self.cells)[:500]] if "/" in selector else self.suites
        hint = f"Did you mean '{selector.rstrip('/')}/*'?" if below else suggest(selector, names)
        return BadInput(f"No suite or cell matches {selector!r}. {hint} `bench ls` lists the cells.")


def _catalogue(root: Path, files: Path) -> Catalogue:
    """Load the catalogue. The project's own comes before a copy if it is valid, since it may name files beside it."""
    with suppress(BadInput):
        return Catalogue.load(root).checked()
    return Catalogue.load(files).checked()


def selects(selector: str, key: str, suite: str | None) -> bool:
    """Say whether a selector names a cell: by its key, its suite or a glob."""
    return selector in (key, suite) or fnmatchcase(key, selector)


def may_name_a_suite(selector: str) -> bool:
    """Say whether a selector has the form of a suite's name, which no key or glob has."""
    return bool(NAME.fullmatch(selector))


def modification_times(root: Path, *more: str) -> dict[Path, int]:
    """Give the modification time of each file that makes the cells, and of the project's files named in `more`."""
    times: dict[Path, int] = {}
    for path in (*(project_file(root, name) for name in ("bench", "catalogue", *more)), *suite_files(root)):
        with suppress(FileNotFoundError):  # an editor may be replacing it
            if path:
                times[path] = path.stat().st_mtime_ns
    return times
