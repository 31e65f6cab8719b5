"""Read a project's suites into cells, checking each against `bench.yaml`, the catalogue and the others."""

from collections.abc import Collection
from pathlib import Path

from bench_core.catalogue import Catalogue
from bench_core.cell import Cell, sweep_points
from bench_core.config.document import Document, Location, read_document, shown
from bench_core.config.project_file import BUILT_IN_IMAGES, LOCAL_IMAGE
from bench_core.config.suite_file import STAGES, Benchmark, Suite
from bench_core.config.validation import validated
from bench_core.config.values import NAME
from bench_core.errors import BadInput, suggest

MAX_CELLS = 50_000
MAX_KEY_CHARS = 1_000


def suite_files(root: Path) -> list[Path]:
    """List a project's suite files, without the hidden ones that editors and macOS leave beside them."""
    paths = (root / "suites").glob("*")
    return sorted(path for path in paths if path.suffix.lower() in (".yaml", ".yml") and path.name[0] not in ".#~")


class SuiteReader:
    """Collects the suites and cells of one project, given the images and clusters that they may name."""

    def __init__(self, images: dict[str, str], clusters: Collection[str], catalogue: Catalogue) -> None:
        self._images = BUILT_IN_IMAGES | images
        self._clusters = clusters
        self._catalogue = catalogue
        self.suites: dict[str, Suite] = {}
        self.cells: dict[str, Cell] = {}

    def read(self, root: Path) -> None:
        """Read every suite of a project's folder. Raises `BadInput` with the faults of all of them at once."""
        faults = []
        for path in suite_files(root):
            try:
                self._add_suite(path)
            except BadInput as error:
                faults.append(str(error))
        if faults:
            raise BadInput("\n".join(faults))

    def _add_suite(self, path: Path) -> None:
        if not NAME.fullmatch(path.stem):
            raise BadInput(f"{shown(path)}:1: a suite is named by its file. Use only letters, digits and . _ + -.")
        if path.stem in self.suites:
            raise BadInput(f"{shown(path)}:1: another file already makes the suite {path.stem!r}. Rename one.")
        document = read_document(path)
        suite = self.suites[path.stem] = validated(document, Suite)
        named = {image for benchmark in suite.benchmarks for image in benchmark.images}
        from_registries = {image for image in named if self._images.get(image) != LOCAL_IMAGE}
        for name in suite.on_new_digest:
            if name not in from_registries:
                message = f"the suite runs no image {name!r} from a registry. {suggest(name, from_registries)}"
                raise document.error(("on_new_digest",), message)
        for index, benchmark in enumerate(suite.benchmarks):
            at = ("benchmarks", index)
            self._check_names(benchmark, document, at)
            points = list(sweep_points(benchmark))
            if len(self.cells) + len(benchmark.hardware) * len(benchmark.images) * len(points) > MAX_CELLS:
                raise document.error(at, f"this takes the project past {MAX_CELLS:,} cells. Split the project.")
            for hardware in benchmark.hardware:
                for image in benchmark.images:
                    for point, (variant, point_name, sweep) in enumerate(points):
                        cell = Cell(
                            key=f"{benchmark.model}/{hardware}/{image}{variant}",
                            hardware=hardware,
                            image=image,
                            image_template=self._images[image],
                            sweep=sweep,
                            benchmark=benchmark,
                            suite_name=path.stem,
                            suite=suite,
                            document=document,
                            index=index,
                            point=point,
                            point_name=point_name,
                        )
                        self._add(cell)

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

    def _check_names(self, benchmark: Benchmark, document: Document, at: Location) -> None:
        images = self._images
        for index, image in enumerate(benchmark.images):
            if image not in images:
                raise document.error(
                    (*at, "images", index), f"bench.yaml has no image {image!r}. {suggest(image, images)}"
                )
        hardware: list[tuple[Location, str]] = [(("hardware", i), name) for i, name in enumerate(benchmark.hardware)]
        clusters = self._clusters
        for name in STAGES:
            if not (stage := benchmark.stage(name)):
                continue
            if stage.cluster is None and len(clusters) != 1:
                raise document.error((*at, name), f"the key 'cluster' is missing. {suggest('', clusters)}")
            if stage.cluster is not None and stage.cluster not in clusters:
                message = f"bench.yaml has no cluster {stage.cluster!r}. {suggest(stage.cluster, clusters)}"
                raise document.error((*at, name, "cluster"), message)
            if stage.hardware:
                hardware.append(((name, "hardware"), stage.hardware))
        for below, spelling in hardware:
            try:
                if spelling != (tidy := spelling.lower().rstrip(".")):
                    raise BadInput(f"another spelling would be another cell, with its own history. Write {tidy!r}.")
                self._catalogue.hardware(spelling)
            except BadInput as error:
                raise document.error((*at, *below), str(error)) from None
