"""Write findings for a terminal, and as Markdown for a pull request."""

from collections.abc import Sequence

from bench_core.incidents.differences import describe
from bench_core.incidents.findings import Finding
from bench_core.incidents.gate import Gate
from bench_core.incidents.step_patterns import where_it_went

_MOST_DETAILED = 20
_MOST_CHANGES = 8
_LONGEST_TEXT = 600


def name_of(finding: Finding) -> str:
    """Name a finding's cell, and its training if the cell has several."""
    return finding.cell if finding.training == "main" else f"{finding.cell} {finding.training}"


def change_text(finding: Finding) -> str:
    """Write a finding's change with its interval."""
    if finding.change_pct is None:
        return "unknown"
    interval = finding.interval_pct
    return f"{finding.change_pct:+.1f}%" + (f" ({interval[0]:+.1f}% to {interval[1]:+.1f}%)" if interval else "")


def loss_text(has_changed: bool | None) -> str:
    """Say in a word whether a loss has changed."""
    return {True: "changed", False: "same", None: "unknown"}[has_changed]


def markdown(findings: Sequence[Finding], gate: Gate, subject: str) -> str:
    """Write the findings as a comment, those that fail first. Anyone's text stands only in code spans."""
    ordered = sorted(findings, key=lambda each: (not gate.objection(each), not gate.is_in_doubt(each)))
    lines = [f"### Benchmarks: {gate.headline(findings)}", "", _code(subject), ""]
    lines += [
        "| Cell | Verdict | Median time for the same work | Step time | Loss | Against |",
        "|---|---|---|---|---|---|",
    ]
    for each in ordered:
        times = " → ".join(f"{time:#.4g} s" for time in (each.reference_step_time_s, each.step_time_s) if time)
        verdict = f"**{each.verdict}** ❌" if gate.objection(each) else each.verdict
        loss = "**changed**" if each.loss_changed else loss_text(each.loss_changed)
        cell = _code(name_of(each)).replace("|", "\\|")
        runs = f"{each.against} to {each.reference_night}" if each.reference_night else each.against
        if each.experiment:
            runs += f", in {len(each.run_ids)} run{'' if len(each.run_ids) == 1 else 's'}"
        lines.append(f"| {cell} | {verdict} | {change_text(each)} | {times or 'unknown'} | {loss} | {runs} |")
    for each in ordered[:_MOST_DETAILED]:
        lines += _details(each, gate)
    if experiment := next((each.experiment for each in findings), None):
        lines += ["", f"`bench explain {experiment}` shows this again."]
    return "\n".join(lines) + "\n"


def _details(finding: Finding, gate: Gate) -> list[str]:
    objection = gate.objection(finding)
    items = [f"Fails: {objection}."] if objection else []
    if finding.loss_reason:
        items.append(f"Loss: {finding.loss_reason}")
    items += [f"Time: {_code(each)}" for each in where_it_went(finding.profile, finding.steps_show)]
    items += map(_code, finding.warnings)
    items += [f"Differs: {_code(describe(each))}" for each in finding.changed[:_MOST_CHANGES]]
    if finding.run_ids:
        items.append(f"Runs: {', '.join(map(_code, finding.run_ids))}")
    opening = "<details open>" if objection or gate.is_in_doubt(finding) else "<details>"
    lines = [f"- {item}" for item in items]
    # Dagster drops the tags and the summary, so the name stands outside them.
    return ["", _code(name_of(finding)), "", opening, "<summary>Details</summary>", "", *lines, "", "</details>"]


def _code(text: str) -> str:
    """Put text on one line in a code span, where it is no markup and mentions nobody."""
    line = " ".join(text.replace("`", "'").split())
    return f"`{line[:_LONGEST_TEXT] or ' '}`"
