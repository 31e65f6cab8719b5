"""The experiments and the bisections of the latest nights, as the report lists them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from bench_core.attempts.ids import is_bisection_id
from bench_core.errors import BadInput
from bench_core.incidents.finding_text import change_text, loss_text, name_of
from bench_core.incidents.step_patterns import where_it_went
from bench_core.report.spending import Total
from bench_core.rows import AttemptRow
from bench_engine.investigation.record import Experiment
from bench_engine.monitoring.runs import rows_of
from bench_engine.records.bisections import Bisections
from bench_engine.records.memo import remembered
from resources.services import Services
from resources.warehouse.schema import ATTEMPTS

_MOST = 30


def investigations(services: Services, attempts: Sequence[AttemptRow]) -> dict[str, Any]:
    """List the newest of the experiments and bisections that these attempts belong to, and count the others."""

    def read_ids(rows: list[AttemptRow]) -> list[str | None]:
        ids = {row["run_id"]: row["experiment"] for row in rows_of(services, ATTEMPTS, rows, ("run_id", "experiment"))}
        return [ids.get(row["run_id"]) for row in rows]

    newest = sorted(attempts, key=lambda row: row["created_at"], reverse=True)
    by_id = defaultdict(list)
    for row, its_id in zip(newest, remembered(services, "investigations", newest, read_ids), strict=True):
        if its_id:
            by_id[its_id].append(row)
    listed = []
    for its_id, rows in list(by_id.items())[:_MOST]:
        shown: dict[str, Any] = {
            "id": its_id,
            "kind": "bisection" if is_bisection_id(its_id) else "experiment",
            "date": rows[0]["created_at"][:10],
            "cells": sorted({row["cell"] for row in rows}),
            "chipHours": Total.of(rows).shown(),
        }
        try:
            shown |= _bisection(services, its_id) if is_bisection_id(its_id) else _experiment(services, its_id)
        except BadInput as error:
            shown["problem"] = str(error)
        listed.append(shown)
    return {"listed": listed, "more": len(by_id) - len(listed)}


def _bisection(services: Services, bisection_id: str) -> dict[str, Any]:
    answer = Bisections(services).require(bisection_id).answer
    return {"bisection": asdict(answer)} if answer else {"problem": "It has no answer yet."}


def _experiment(services: Services, experiment_id: str) -> dict[str, Any]:
    experiment = Experiment.read(services.artifacts.store, experiment_id)
    if experiment.findings is None:
        return {"subject": experiment.subject, "problem": "It has no findings, since it still runs or was interrupted."}
    findings = [
        {
            "cell": each.cell,
            "training": each.training,
            "name": name_of(each),
            "verdict": each.verdict,
            "change": change_text(each),
            "lastRun": each.run_ids[-1] if each.run_ids else None,
            "against": each.against,
            "loss": loss_text(each.loss_changed),
            "notes": [*where_it_went(each.profile, each.steps_show)[:1], *each.warnings],
        }
        for each in experiment.findings
    ]
    return {
        "subject": experiment.subject,
        "headline": experiment.gate.headline(experiment.findings),
        "findings": findings,
    }
