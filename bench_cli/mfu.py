"""The command `mfu`, which measures a log from anywhere."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bench_cli.options import COUNT, json_option
from bench_cli.output import plain, print_json, print_labelled
from bench_core.catalogue import Catalogue
from bench_core.catalogue.hardware import PRECISIONS, precision_named
from bench_core.config.locate import find_project, project_file, state_folder
from bench_core.errors import BadInput, suggest
from bench_core.mfu.flops import CONVENTIONS, Convention
from bench_core.secrecy import Hide, hider

if TYPE_CHECKING:
    from bench_core.mfu.measurement import Measurement


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="LOG...")
@click.option("--model", help="A model of the catalogue, or the path of a Hugging Face config.json.")
@click.option("--hardware", help="Such as v5p-8, 2xv6e-256 or h100-64; or a chip alone, with --chips.")
@click.option("--chips", type=COUNT, metavar="N", help="Chips in the whole job.")
@click.option("--global-batch", type=COUNT, metavar="N", help="Sequences in a step, over the whole job.")
@click.option("--seq-len", type=COUNT, metavar="N", help="Tokens in a sequence.")
@click.option("--precision", help=f"Which peak to divide by: {', '.join(PRECISIONS)}.")
@click.option(
    "--convention", type=click.Choice(CONVENTIONS), default="causal", show_default=True, help="How FLOPs are counted."
)
@click.option("--steps", metavar="A:B|all", help="These steps, both ends included, in place of the steady window.")
@click.option(
    "--step-pattern",
    metavar="REGEX",
    help="For any other trainer: its step line, with the named groups step; "
    "step_time_ms, step_time_s or tokens_per_s; and optionally loss.",
)
@json_option
@click.pass_obj
def mfu(
    root: Path | None,
    /,
    paths: tuple[Path, ...],
    model: str | None,
    precision: str | None,
    convention: Convention,
    steps: str | None,
    step_pattern: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Measure any log, storing nothing.

    LOG is a file, a folder, or - for standard input. Several make one run. What the log states beats a flag.
    """
    from bench_core.logs.files import read_logs
    from bench_core.mfu.cpu_peak import measure_cpu_peak, remembered_cpu_peak
    from bench_core.mfu.facts import Declared
    from bench_core.mfu.measurement import measure
    from bench_core.mfu.window import parse_step_range

    root = find_project(root)
    catalogue, wanted = Catalogue.load(root), "steady" if steps is None else parse_step_range(steps)
    if precision and not precision_named(precision):
        raise BadInput(f"--precision {precision!r} is not known. {suggest(precision, PRECISIONS)}")
    is_file = model and (model.lower().endswith(".json") or Path(model, "config.json").is_file())
    given |= {"model": catalogue.require_model(model) if model and is_file else model}
    log = read_logs(paths, _project_hider(root), step_pattern)
    if given["hardware"] == "cpu":
        given["cpu_peak"] = (root and remembered_cpu_peak(state_folder(root))) or measure_cpu_peak()
    declared = Declared(precision=precision and precision_named(precision), **given)
    rows = measure(log, declared, catalogue, convention=convention, steps=wanted)
    if as_json:
        print_json([asdict(row) for row in rows])
    else:
        for row in rows:
            _print_measurement(row)
    click.get_current_context().exit(1 if any(row.failure or row.impossible for row in rows) else 0)


def _project_hider(root: Path | None) -> Hide:
    """Hide the environment's secrets, and those of `bench.yaml`. Checking that is slow, so only if it may have any."""
    path = root and project_file(root)
    if not path or not re.search(rb"notifiers|registries|credentials", path.read_bytes().replace(b"\0", b"")):
        return hider()
    from bench_core.config.settings_reader import read_settings

    try:
        return hider(read_settings(path).settings.secrets)
    except BadInput:  # measuring a log needs no valid project
        return hider()


def _print_measurement(row: "Measurement") -> None:
    from bench_core.mfu.explain import arithmetic

    steps = f"{row.framework}, steps {row.first_step} to {row.last_step}" if row.steps else "no steps"
    click.secho(plain(f"{row.training}: {steps}"), bold=True)
    failure = row.failure and f"{row.failure}: {row.failure_line}"
    warnings = (("warning", warning) for warning in row.warnings)
    print_labelled([("last loss", row.last_loss), *arithmetic(vars(row)), ("failure", failure), *warnings])
