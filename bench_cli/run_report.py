"""What `bench run` says once its cells have ended: the rows against their baselines, the checks and the failures."""

from collections.abc import Sequence
from datetime import UTC, datetime

import click
import dagster as dg

from bench_cli.gate import Gating
from bench_cli.options import note
from bench_cli.output import plain, print_json
from bench_cli.run_pool import Task
from bench_cli.tables import print_results
from bench_core.config.quarantine_file import QuarantineFile
from bench_core.incidents.finding_text import change_text
from bench_core.incidents.findings import Finding
from bench_core.rows import ResultRow
from bench_engine.monitoring.baselines import against_baselines
from resources.services import Services
from resources.warehouse.schema import RESULTS


def report(
    services: Services,
    tasks: Sequence[Task],
    quarantine: QuarantineFile,
    selectors: Sequence[str],
    as_json: bool,
    gating: Gating,
) -> bool:
    """Print it all, and say whether everything passed. A cell in quarantine fails nothing."""
    today = datetime.now(UTC).date()
    quarantined = {task.cell.key for task in tasks if quarantine.holding(task.cell.key, task.cell.suite_name, today)}
    rows = _rows(services, tasks)
    findings = against_baselines(services, rows, gating.gate.limit_pct)
    if as_json:
        print_json(rows)
    elif rows and not gating.as_markdown:
        click.echo()
        print_results([{**row, "remark": _remark(each)} for row, each in zip(rows, findings, strict=True)])
        for warning in dict.fromkeys(f"{row['cell']}: {warning}" for row in rows for warning in row["warnings"]):
            click.echo(f"warning: {plain(warning)}", err=True)
    _report_checks(tasks)
    _report_failures(tasks, quarantined)
    problems = {task: problem for task in tasks if (problem := task.failure or _failed_expectation(task))}
    failed_runs = {task.run_id for task in problems}
    findings = [each for each in findings if each.run_ids[0] not in failed_runs]
    for task, problem in problems.items():
        run_ids = [task.run_id] if task.run_id else []
        findings.append(
            Finding(cell=task.cell.key, against="history", verdict="failed", run_ids=run_ids, warnings=[problem])
        )
    counted = [each for each in findings if each.cell not in quarantined]
    return gating.conclude(services.project, counted, ["run", *selectors], " ".join(selectors))


def _rows(services: Services, tasks: Sequence[Task]) -> list[ResultRow]:
    ours, made = {task.run_id for task in tasks}, [task.night for task in tasks if not task.failure]
    rows = services.warehouse.rows(RESULTS, nights=(min(made), max(made))) if made else []
    return [row for row in rows if row["run_id"] in ours]


def _remark(finding: Finding) -> str | None:
    if finding.change_pct is None:
        return None
    verdict = finding.verdict if finding.interval_pct else "and its noise is unknown"
    loss = f". The loss has changed. {finding.loss_reason}" if finding.loss_changed else ""
    return f"against its baseline to {finding.reference_night}: {change_text(finding)}, {verdict}{loss}"


def _evidence(check: dg.AssetCheckEvaluation) -> str:
    return str(check.metadata["evidence"].value) if "evidence" in check.metadata else ""


def _failed_expectation(task: Task) -> str | None:
    return next((_evidence(check) for check in task.failed_checks if check.check_name == "meets_expectations"), None)


def _report_checks(tasks: Sequence[Task]) -> None:
    for task in tasks:
        if task.skipped:
            note(f"{task.cell.key}: {task.skipped}")
        for check in [] if task.failure else task.failed_checks:  # a failure's own message says the same
            level = "warning" if check.severity == dg.AssetCheckSeverity.WARN else "error"
            click.echo(
                plain(f"{level}: {task.cell.key} fails the check {check.check_name}: {_evidence(check)}"), err=True
            )


def _report_failures(tasks: Sequence[Task], quarantined: set[str]) -> None:
    failed = [task for task in tasks if task.failure and not task.cancelled]
    for task in failed:
        heading = f"\n{task.cell.key}, night {task.night}"
        if task.cell.key in quarantined:
            heading += ", in quarantine"
        click.secho(plain(heading), err=True, fg="yellow" if task.cell.key in quarantined else "red", bold=True)
        click.echo(plain(f"  {task.failure}".replace("\n", "\n  ")), err=True)
    if failed:
        held = sum(task.cell.key in quarantined for task in failed)
        aside = f" Those in quarantine, {held}, do not fail the command." if held else ""
        click.echo(f"\n{len(failed)} of {len(tasks)} failed.{aside}", err=True)
