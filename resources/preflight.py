"""Refuse a launch that cannot end in a row, before any of its stages has cost anything."""

import os
from collections.abc import Iterable

from bench_core.cell import Cell
from bench_core.config.environment import Unset, expand
from bench_core.config.suite_file import Stage, StageName
from bench_core.errors import BadInput
from resources.services import Services
from resources.warehouse.schema import ATTEMPTS


def preflight(services: Services, cells: Iterable[Cell]) -> None:
    faults: dict[str, None] = {}
    for cell in {(cell.suite_name, cell.index, cell.hardware, cell.image): cell for cell in cells}.values():
        for name, stage in cell.stages.items():
            try:
                _check(services, cell, name, stage)
            except BadInput as error:
                faults |= dict.fromkeys(str(error).splitlines())
    if faults:
        raise BadInput("\n".join(faults))
    root = services.attempts.store.root
    nearest = next(folder for folder in (root, *root.parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise services.project.document.error(("artifacts",), f"{nearest} is not a folder that can be written.")
    services.warehouse.rows(ATTEMPTS, run_id="")


def _check(services: Services, cell: Cell, name: StageName, stage: Stage) -> None:
    project = services.project
    services.cluster(project.cluster_name(cell, name))
    project.require("images", cell.image)
    if stage.helm:
        raise BadInput(f"{cell.place(name, 'helm')}: this release cannot run Helm recipes. Give a command.")
    values = {("env", variable): value for variable, value in stage.env.items()} | {
        ("metrics", ""): stage.metrics or ""
    }
    for below, value in values.items():
        try:
            expand(value)
        except Unset as error:
            raise BadInput(f"{cell.place(name, *below)}: {error}") from None
    if "://" in expand(stage.metrics or ""):
        raise BadInput(f"{cell.place(name, 'metrics')}: this release reads metrics only from files. Give a path.")
