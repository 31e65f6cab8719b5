"""Commands on a project's files: `init`, `validate`, `ls` and `schemas`. None uses the network unless asked to."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bench_cli.options import json_option, load_services, selectors_argument
from bench_cli.output import plain, print_json
from bench_cli.tables import print_table
from bench_core.config.locate import require_project
from bench_core.errors import BadInput, suggest
from resources.errors import ServiceError

if TYPE_CHECKING:
    from resources.services import Services

STARTER = Path(__file__).with_name("starter")
PRODUCTION = ("maxtext-sweep", "maxtext-aot", "maxtext-moe-tpu", "mixtral-maxtext-gpu", "mixtral-nemo-gpu")


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), metavar="DIR")
@click.option("--production", is_flag=True, help="Also write the five suites that replace the Airflow DAGs.")
def init(folder: Path, production: bool) -> None:
    """Write a project whose `smoke` suite runs at once."""
    from bench_core.config.json_schema import write_schemas

    files = {folder / path.relative_to(STARTER): path for path in sorted(STARTER.rglob("*.yaml"))}
    if production:
        packaged = Path(__file__).with_name("production")
        origin = packaged if packaged.exists() else Path(__file__).parent.parent
        files |= {
            folder / name: origin / name for name in ("bench.yaml", *(f"suites/{each}.yaml" for each in PRODUCTION))
        }
    if taken := [str(path) for target in files for path in (target, target.with_suffix(".yml")) if path.exists()]:
        raise BadInput(f"This would overwrite {', '.join(taken)}. Choose another folder.")
    for target, source in files.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(source.read_bytes())
    write_schemas(folder)
    with (folder / ".gitignore").open("a") as ignored:
        ignored.write("\n.bench/\n" if ignored.tell() else ".bench/\n")
    click.echo(f"Wrote a project in {folder}. Next:\n  cd {shlex.quote(str(folder))}\n  bench run smoke\n  bench ui")


@click.command()
@click.option("--history", is_flag=True, help="Also ask a warehouse in BigQuery for history that no cell owns.")
@json_option
def validate(history: bool, as_json: bool) -> None:
    """Check bench.yaml, every suite, and the project's other files."""
    from bench_core.config.accepted_file import AcceptedFile
    from bench_core.config.quarantine_file import QuarantineFile
    from bench_core.corrections import Corrections
    from bench_engine.launch.cost import never_under_the_cap

    services = load_services()
    project = services.project
    Corrections.read(project.root)
    quarantine = QuarantineFile.read(project.root)
    AcceptedFile.read(project.root)
    catalogue = project.catalogue
    notes = {}
    one_for_each_hardware = {(cell.suite_name, cell.index, cell.hardware): cell for cell in project.cells.values()}
    for cell in one_for_each_hardware.values():
        if not catalogue.model(cell.model):
            unless = "Its MFU will be null, unless its log states its architecture."
            notes[cell.place("model")] = f"{catalogue.unknown_model(cell.model)} {unless}"
        if not (hardware := catalogue.hardware(cell.hardware)).chip and not hardware.is_cpu:
            notes[cell.place("hardware")] = f"{catalogue.unknown_chip(cell.hardware)} Its MFU will be null."
    priced = {
        name.lower()
        for cell in project.cells.values()
        for stage in cell.stages
        for name in project.price_names(cell.hardware_for(stage))
    }
    for name in project.settings.prices:
        if name.lower() not in priced and not catalogue.hardware(name).chip:
            notes[project.document.place(("prices", name))] = (
                "No hardware or chip has this name, so nothing has this price."
            )
    owners = sorted({suite.owner for suite in project.suites.values() if suite.owner})
    for name, notifier in project.settings.notifiers.items():
        if unknown := next((owner for owner in notifier.owners if owner not in owners), None):
            notes[project.document.place(("notifiers", name, "owners"))] = (
                f"No suite has the owner {unknown!r}, so it hears nothing of theirs. {suggest(unknown, owners)}".strip()
            )
    lines = [f"{place}: {note}" for place, note in notes.items()]
    for entry in quarantine.quarantine:
        if not any(entry.covers(key, cell.suite_name) for key, cell in project.cells.items()):
            lines.append(f"The quarantine of {entry.cells} matches no cell.")
    lines += never_under_the_cap(project, one_for_each_hardware.values())
    if history or services.warehouses.is_on_this_machine:
        lines += _notes_on_history(services)
    if as_json:
        print_json({"suites": len(project.suites), "cells": len(project.cells), "notes": lines})
        return
    for line in lines:
        click.echo(f"note: {plain(line)}", err=True)
    click.echo(f"The files are valid. Suites: {len(project.suites)}. Cells: {len(project.cells)}.")


@click.command()
@selectors_argument
@json_option
def ls(selectors: tuple[str, ...], as_json: bool) -> None:
    """List the cells."""
    project = load_services().project
    rows: list[dict[str, Any]] = [
        {
            "cell": cell.key,
            "suite": cell.suite_name,
            "schedule": cell.suite.schedule,
            "timezone": cell.suite.timezone,
            "owner": cell.suite.owner,
            "model": cell.model,
            "hardware": cell.hardware,
            "image": cell.image,
            "chips": project.catalogue.hardware(cell.hardware).chips,
            "sweep": cell.sweep,
            "stages": {stage: project.cluster_name(cell, stage) for stage in cell.stages},
            "recipe_hash": None if cell.uses_helm else cell.recipe_hash,  # a chart's files count, and are not read
        }
        for cell in project.select(selectors)
    ]
    if as_json:
        print_json(rows)
    else:
        shown = (row | {"schedule": row["schedule"] or "manual", "stages": ", ".join(row["stages"])} for row in rows)
        print_table(shown, {name: (name, "") for name in ("cell", "suite", "schedule", "stages")})


@click.command()
@click.pass_obj
def schemas(root: Path | None) -> None:
    """Write this release's JSON Schemas, for editors, into schemas/."""
    from bench_core.config.json_schema import write_schemas

    click.echo(f"Wrote {write_schemas(require_project(root))}")


def _notes_on_history(services: "Services") -> list[str]:
    from bench_core.corrections import Corrections
    from bench_core.renaming import notes_on_unowned_history
    from bench_engine.records.queries import prepare_to_read
    from resources.warehouse.schema import ATTEMPTS, IMPORTED

    try:
        notes = prepare_to_read(services)
        attempts = services.warehouse.rows(ATTEMPTS, columns=("run_id", "cell", "night", "excluded"))
        unknown = Corrections.read(services.project.root).exclusions.keys() - {row["run_id"] for row in attempts}
        unknown -= {row["run_id"] for row in services.warehouse.rows(IMPORTED, columns=["run_id"], run_id=[*unknown])}
    except (BadInput, ServiceError) as error:  # the files are valid all the same
        return [f"The history could not be checked. {error}"]
    if unknown:
        named = ", ".join(sorted(unknown)[:5])
        notes.append(f"{len(unknown):,} of the entries in excluded.yaml name no stored run, and do nothing: {named}")
    return [*notes, *notes_on_unowned_history(attempts, services.project.cells)]
