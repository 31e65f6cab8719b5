"""Commands on what is running: `status`, `logs` and `cancel`."""

import os
import socket
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from bench_cli.completion import cells_and_running, cells_and_runs
from bench_cli.options import json_option, load_services, note
from bench_cli.output import clock_text, plain, print_json
from bench_cli.tables import print_table

if TYPE_CHECKING:
    from bench_core.attempts.attempt import Attempt

_SUPERVISED = {True: "yes", False: "no", None: "unknown"}
_NO_WORKLOAD_YET = (
    "A launch that waits for a slot, or for its next stage, has no workload yet, and goes on. "
    "End it with Ctrl-C, or in Dagster's UI."
)


@click.command()
@click.argument("names", nargs=-1, metavar="[RUN|SELECTOR]...", shell_complete=cells_and_running)
@json_option
def status(names: tuple[str, ...], as_json: bool) -> None:
    """List what is queued or running now."""
    from bench_engine.operating.lookup import running_attempts
    from bench_engine.operating.status import standings

    services = load_services()
    problems: list[str] = []
    found = standings(services, running_attempts(services, names, problems.append))
    if as_json:
        print_json([asdict(each) for each in found])
    elif found:
        rows = [
            asdict(each)
            | {
                "state": each.state or "unknown",
                "elapsed": None if each.elapsed_s is None else clock_text(each.elapsed_s),
                "supervised": _SUPERVISED[each.supervised],
            }
            for each in found
        ]
        columns = {name: (name, "") for name in ("run_id", "cell", "stage", "state")}
        columns |= {"step": ("step", "d"), "elapsed": ("elapsed", "s"), "supervised": ("supervised", "")}
        print_table(rows, columns, remark="note")
    elif not problems:
        click.echo("No workload is queued or running.")
    problems += [each.error for each in found if each.error]
    for problem in dict.fromkeys(problems):
        click.echo(f"error: {plain(problem)}", err=True)
    click.get_current_context().exit(1 if problems else 0)


@click.command()
@click.argument("name", metavar="RUN|SELECTOR", shell_complete=cells_and_runs)
@click.option("--follow", "-f", is_flag=True, help="Go on printing until the workload ends.")
def logs(name: str, follow: bool) -> None:
    """Print an attempt's log, also while it runs.

    A selector stands for its one attempt that is running, else for its one cell's latest.
    """
    from bench_engine.operating.logs import show_log
    from bench_engine.operating.lookup import one_attempt

    def write(text: str) -> None:
        click.echo(plain(text.replace("\r\n", "\n").replace("\r", "\n")), nl=False)  # a bar redraws itself with \r

    services = load_services()
    attempt = one_attempt(services, name, note)
    if name != attempt.run_id:
        note(f"{attempt.run_id}, the {attempt.stage} stage of {attempt.cell} for {attempt.night}")
    was_running = attempt.status == "running"
    attempt = show_log(services, attempt, follow, write, note)
    if was_running and attempt.status != "running":
        note(f"{attempt.run_id} has ended as {attempt.outcome}. {attempt.message or ''}".strip())
    elif was_running and follow:
        note(f"{attempt.run_id} has ended, and no launch has judged it. `bench gc` stores its outcome.")
    elif was_running:
        note(f"{attempt.run_id} is still open. -f follows it.")


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="RUN|SELECTOR...", shell_complete=cells_and_running)
@click.option("--yes", is_flag=True, help="On a terminal, do not ask.")
@json_option
def cancel(names: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """End workloads, whether or not their launches live."""
    from bench_core.attempts.ids import ANY_RUN_ID, is_bisection_id, is_investigation_id
    from bench_engine.investigation.record import call_off
    from bench_engine.operating import cancel as cancelling
    from bench_engine.operating.lookup import attempt_of, running_attempts
    from bench_engine.records.bisections import Bisections

    services = load_services()
    problems: list[str] = []
    attempts = {each.run_id: each for each in running_attempts(services, names, problems.append)}
    attempts |= {
        name: attempt_of(services, name) for name in names if ANY_RUN_ID.fullmatch(name) and name not in attempts
    }
    running = [each for each in attempts.values() if each.status == "running"]
    _confirm(running, yes)
    for name in filter(is_investigation_id, names):
        if is_bisection_id(name):
            Bisections(services).call_off(name)
            note(f"{name} starts no further probe, until `bench bisect {name}` goes on with it.")
        else:
            call_off(services.artifacts.store, name)
        late = running_attempts(services, [name], problems.append)  # it may have gone on while we asked
        running += [each for each in late if each.run_id not in attempts]
    outcomes = [cancelling.already_ended(each) for each in attempts.values() if each.status != "running"]
    by = "@".join(filter(None, (os.environ.get("USER"), socket.gethostname())))
    outcomes += cancelling.cancel(services, running, by, note)
    if as_json:
        print_json([asdict(each) for each in outcomes])
    elif outcomes or not problems:
        click.echo(plain("\n".join(each.message for each in outcomes)) or "No such workload is queued or running.")
    for problem in problems:
        click.echo(f"error: {plain(problem)}", err=True)
    if not all(ANY_RUN_ID.fullmatch(name) or is_investigation_id(name) for name in names):
        note(_NO_WORKLOAD_YET)
    click.get_current_context().exit(1 if problems or not all(each.stopped for each in outcomes) else 0)


def _confirm(attempts: Sequence["Attempt"], yes: bool) -> None:
    for each in attempts:
        click.echo(plain(f"{each.run_id}  {each.stage} of {each.cell} on {each.cluster}"), err=True)
    if attempts and sys.stdin.isatty() and not yes:
        click.confirm("Cancel these?" if len(attempts) > 1 else "Cancel it?", abort=True, err=True)
