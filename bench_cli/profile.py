"""`bench profile`: where the devices' time went, and what differs from other runs."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from bench_cli import completion
from bench_cli.options import json_option, load_services, note, services_to_read
from bench_cli.output import plain, print_json, print_labelled
from bench_cli.tables import print_table
from bench_core.config.locate import find_project
from bench_core.errors import BadInput
from bench_core.profiles.changes import Change, ProfileDifference
from bench_core.profiles.difference import RunsProfile, difference_of_runs
from bench_core.profiles.model import PARTS, OpTime, Profile, Split
from bench_core.profiles.sentences import (
    PART_NAMES,
    category_name,
    duration,
    extent_of,
    label_of,
    notes_on,
    short_name,
    short_source,
    waiting_for,
)

_MOST_ROWS = 16
_FIGURES_CHARS = 38
_SPLIT_COLUMNS = {name: (name, "s") for name in ("total", "compute", "communication", "copies", "idle")}


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="FILE...|RUN", shell_complete=completion.cells_and_runs)
@click.option(
    "--against",
    "earlier",
    multiple=True,
    metavar="FILE|RUN",
    help="A good run to compare with. Give it once for each such run, and their spread leaves noise out.",
)
@click.option("--training", type=click.IntRange(min=1), metavar="N", help="Which of a run's profiled trainings.")
@click.option("--top", type=click.IntRange(min=1), default=10, metavar="N", help="How many ops to print.")
@json_option
@click.pass_obj
def profile(
    root: Path | None,
    /,
    names: tuple[str, ...],
    earlier: tuple[str, ...],
    training: int | None,
    top: int,
    as_json: bool,
) -> None:
    """Say where the devices' time went, or what differs from another run.

    FILE is XLA's .xplane.pb, the JSON of PyTorch's profiler, or a folder of them. Several are the ranks of one run.
    Files need no project. RUN is a run id, or a cell for its latest run with a profile.
    """

    run = _profile_of(names, root, training, is_compared=bool(earlier))
    own = run.profile
    others = [_profile_of((name,), root, training, is_compared=True) for name in dict.fromkeys(earlier)]
    found = difference_of_runs(others, run) if others else None
    if found:
        found.warnings += [f"{each.files[0]}: {warning}" for each, _ in others for warning in each.warnings]
    if as_json:
        print_json(asdict(own) | (asdict(found) | {"warnings": own.warnings + found.warnings} if found else {}))
    elif found:
        _print_difference(found, top)
        print_labelled(("warning", each) for each in (*own.warnings, *found.warnings) if each not in found.summary)
    else:
        _print_profile(own, top)


def _profile_of(names: tuple[str, ...], root: Path | None, training: int | None, *, is_compared: bool) -> RunsProfile:
    from bench_core.attempts.ids import ANY_RUN_ID
    from bench_core.profiles.reader import read_profile

    name = names[0]
    is_a_file = len(names) > 1 or name == "-" or Path(name).exists() or name.endswith((".pb", ".json", ".gz"))
    if is_a_file or not (ANY_RUN_ID.fullmatch(name) or find_project(root)):
        if training and training > 1:
            note(f"{name} is read as one training. --training chooses among those of a run.")
        return RunsProfile(read_profile([Path(each) for each in names]))
    from bench_engine.operating.profiles import named_profile

    try:
        services = load_services() if ANY_RUN_ID.fullmatch(name) else services_to_read()
        return named_profile(services, name, training, note, reads_its_log=is_compared)
    except BadInput as error:
        if ANY_RUN_ID.fullmatch(name) or name in load_services().project.cells:
            raise
        raise BadInput(f"There is no file {name}. {error}") from None


def _print_profile(found: Profile, top: int) -> None:

    click.secho(plain(extent_of(found)), bold=True)
    if found.straggler:
        click.echo(plain(waiting_for(found.straggler)))
    each = "a step" if found.steps else "a device"
    step_s = found.step.total_s
    click.echo()
    parts = [
        {"name": PART_NAMES[part], "span": found.span.of(part) / found.span_s} | _share(found.step.of(part), step_s)
        for part in PARTS
    ]
    in_a_step = {each: ("time", "s"), "share": ("share", ".1%")}
    print_table(parts, {"part": ("name", ""), **in_a_step} | ({"of the span": ("span", ".1%")} if found.steps else {}))
    _print_splits(found)
    click.echo()
    categories = sorted(found.categories, key=lambda category: -category.step_s)[:top]
    rows = [{"name": category_name(c.name, c.part)} | _share(c.step_s, step_s) for c in categories if c.step_s]
    print_table(rows, {"category": ("name", ""), **in_a_step}, above=())
    click.echo()
    ops = sorted((*found.ops, *found.idle_in), key=lambda op: (-op.step_s, -op.total_s))[:top]
    rows = [_op_row(op) | _share(op.step_s, step_s) for op in ops]
    columns = {**in_a_step, "in all": ("total", "s"), "calls": ("count", ",d"), "op": ("name", "")}
    print_table(rows, columns, above=(), below=("op",), remark="source")
    print_labelled(("warning", warning) for warning in found.warnings)


def _print_splits(found: Profile) -> None:
    """Print each device's typical step, or for one device, each of its steps."""

    if len(found.each_device) > 1:
        devices = sorted(found.each_device, key=lambda each: each.step.communication_s)
        heading, rows = "device", [_split_row(short_name(each.name), each.step) for each in devices]
    else:
        heading, rows = "step", []
        for place, step in enumerate(found.each_device[0].each_step, start=1):
            name = f"{place}." if step.number is None else str(step.number)
            rows.append(_split_row(name if step.is_typical else f"{name} (not typical)", step.split))
    if len(rows) > 1:
        click.echo()
        print_table(rows[:_MOST_ROWS], {heading: ("name", "")} | _SPLIT_COLUMNS, above=(heading,))
    if len(rows) > _MOST_ROWS:
        click.echo("--json has more.")


def _print_difference(found: ProfileDifference, top: int) -> None:

    click.secho(plain(found.summary), bold=True)
    tables: dict[str, list[tuple[str, str | None, Change]]] = {
        "part": [(PART_NAMES[each.part], None, each) for each in found.parts],
        "category": [(category_name(each.name, each.part), None, each) for each in found.category_changes[:top]],
        "op": [(each.name, notes_on(each), each) for each in found.changes[:top]],
        "came or went": [(each.name, notes_on(each), each) for each in (*found.came[:top], *found.went[:top])],
    }
    for heading, changes in tables.items():
        rows = [
            {"name": _fitting(name), "notes": notes, "before": duration(each.before_s), "after": duration(each.after_s)}
            | {"change": duration(each.change_s, signed=True), "share": each.share}
            for name, notes, each in changes
        ]
        columns = {name: (name, "s") for name in ("before", "after", "change")}
        columns |= {"share": ("share", "z.0%")} if any(row["share"] is not None for row in rows) else {}
        if rows:
            click.echo()
            print_table(rows, columns | {heading: ("name", "")}, above=(), below=(heading,), remark="notes")


def _op_row(op: OpTime) -> dict[str, Any]:
    source = f"from {short_source(op.source)}" if op.source else None
    return {"name": _fitting(label_of(op)), "total": duration(op.total_s), "count": op.count, "source": source}


def _fitting(name: str) -> str:
    """Shorten a name to the room that the figures leave. `--json` has it whole."""
    return short_name(name, max(shutil.get_terminal_size().columns - _FIGURES_CHARS, _FIGURES_CHARS))


def _share(seconds: float, whole_s: float) -> dict[str, Any]:

    return {"time": duration(seconds), "share": seconds / whole_s}


def _split_row(name: str, split: Split) -> dict[str, str]:

    return {"name": name, "total": duration(split.total_s)} | {part: duration(split.of(part)) for part in PARTS}
