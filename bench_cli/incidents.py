"""Commands on what needs a person: `incidents`, `accept` and `quarantine`."""

import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from bench_cli.options import checked_reason, json_option, load_history
from bench_cli.output import plain, print_json, print_labelled
from bench_cli.tables import print_table
from bench_core.errors import BadInput, suggest
from bench_core.incidents import LIVE

if TYPE_CHECKING:
    from bench_core.incidents import Incident
    from bench_core.incidents.series import Series
    from bench_engine.monitoring.history import History


@click.command()
@click.option(
    "--all", "with_closed", is_flag=True, help="Also those that are resolved, retired or accepted, as --json does."
)
@json_option
def incidents(with_closed: bool, as_json: bool) -> None:
    """List the incidents, up to date with the stored rows."""
    from bench_core.incidents.code_lines import bisection_lines, commit_lines
    from bench_core.incidents.differences import describe
    from bench_core.renaming import rename_suggestions

    history = load_history()
    if as_json:
        print_json([asdict(incident) for incident in history.incidents])
        return
    shown = [each for each in history.incidents if with_closed or each.status in LIVE]
    for each in shown:
        status = f"{each.status}, in quarantine" if each.quarantined else each.status
        click.secho(plain(f"{each.id}  {status}: {each.summary}"), bold=True)
        print_labelled(
            [
                ("nights", f"{each.nights}, from {each.onset} to {each.last_night}"),
                ("owner", ", ".join(each.owners) or None),
                ("cells", ", ".join(each.cells) if len(each.cells) > 1 else None),
                ("runs", ", after the good ".join(filter(None, (each.run_id, each.last_good_run_id))) or None),
                *(("" if index else "why", line) for index, line in enumerate((each.message or "").splitlines())),
                *(("" if index else "bisection", line) for index, line in enumerate(bisection_lines(each.bisection))),
                *(("" if index else "commits", line) for index, line in enumerate(commit_lines(each))),
                *(("" if index else "changed", describe(change)) for index, change in enumerate(each.changed)),
            ]
        )
    if not shown:
        click.echo(f"Nothing is open. Closed: {len(history.incidents)}.")
    if retired := sum(each.status == "retired" for each in history.incidents if not with_closed):
        click.echo(f"Retired with no recovery: {retired}. --all says why.")
    for suggestion in rename_suggestions(history.attempts, history.cells):
        click.echo(plain(f"suggestion: {suggestion}"))
    _print_advice(history)


@click.command()
@click.argument("incident_id", metavar="ID")
@click.option("--reason", required=True, metavar="TEXT", help="Why the new level is fine.")
@json_option
def accept(incident_id: str, reason: str, as_json: bool) -> None:
    """Accept a slower step time or a changed loss, in accepted.yaml."""
    from bench_core.config.accepted_file import Acceptance, append_acceptance

    reason = checked_reason(reason)
    history = load_history()
    known = _acceptable(history)
    if incident_id not in known:
        failure = "A failure cannot be accepted. See quarantine.yaml, or edit the benchmark's `expect`."
        hint = failure if incident_id.startswith("f-") else suggest(incident_id, known)
        raise BadInput(f"There is no slowdown or changed loss {incident_id!r}. {hint}")
    incident, levels = known[incident_id]
    if incident.status not in LIVE:
        raise BadInput(f"{incident.id} is already {incident.status}.")
    history.require_one_cause(incident)
    who = {"by": os.environ.get("USER") or None, "date": str(history.today)}
    when = {"onset": incident.onset, "last_night": incident.last_night}
    entry = Acceptance.model_validate({"incident": incident.id, "reason": reason, "levels": levels} | when | who)
    path = append_acceptance(history.services.project.root, entry)
    if as_json:
        print_json(entry.model_dump())
    else:
        click.echo(plain(f"Accepted in {path}: {incident.summary}. Commit the file."))


def _acceptable(history: "History") -> dict[str, tuple["Incident", list[dict[str, Any]]]]:
    """Give the incidents that have new levels, each with those levels, by its id."""

    def level(series: "Series", name: str, value: float) -> dict[str, Any]:
        return {"cell": series.cell, "training": series.training, name: float(f"{value:.5g}")}

    found = {}
    for incident, cause in history.slowdowns:
        found[incident.id] = incident, [level(each.series, "step_time_s", each.level) for each in cause.episodes]
    for incident, episodes in history.numerics:
        found[incident.id] = incident, [level(each.series, "loss", each.departure.loss) for each in episodes]
    return found


@click.command()
@json_option
def quarantine(as_json: bool) -> None:
    """List quarantine.yaml, and the cells that should enter or leave it."""
    history = load_history()
    entries = [each.model_dump() | {"holds": each.holds_on(history.today)} for each in history.quarantine.quarantine]
    if as_json:
        print_json({"entries": entries, "advice": [asdict(each) for each in history.advice]})
        return
    if entries:
        print_table(entries, {name: (name, "") for name in ("cells", "owner", "expires", "reason")}, below=["reason"])
    else:
        click.echo("No cell is in quarantine.")
    _print_advice(history)


def _print_advice(history: "History") -> None:
    verbs = {"enter": "Add {} to", "leave": "Remove {} from", "renew": "Renew or remove {} in"}
    for advice in history.advice:
        click.echo(plain(f"suggestion: {verbs[advice.action].format(advice.cells)} quarantine.yaml. {advice.reason}"))
