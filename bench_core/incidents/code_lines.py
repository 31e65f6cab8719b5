"""Put an incident's commits and its bisection into lines of text."""

from collections.abc import Mapping
from typing import Any

from bench_core.incidents import Incident

_MOST_NAMED = 8


def commit_lines(incident: Incident) -> list[str]:
    """Say which commits came with an incident. Once a culprit is known, the others are not listed."""
    if not incident.commits_summary:
        return []
    lines = [" ".join(filter(None, (incident.commits_summary, incident.commits_link)))]
    if incident.commits and not (incident.bisection or {}).get("subject"):
        lines += [f"{each['commit'][:7]} {each['subject']}" for each in incident.commits[:_MOST_NAMED]]
        lines += ["and more, which `bench incidents --json` lists"] if len(incident.commits) > _MOST_NAMED else []
    return lines


def bisection_lines(answer: Mapping[str, Any] | None) -> list[str]:
    """Say what a bisection has found, starting with its summary."""
    if not answer:
        return []
    if answer["status"] == "running":
        return [f"The bisection {answer['id']} has not ended. {answer['summary']}"]
    runs = "1 run" if answer["runs"] == 1 else f"{answer['runs']} runs"
    cost = f"{runs} of {answer['cell']}, and {answer['chip_hours']:,.3g} chip-hours"
    return [
        answer["summary"],
        *filter(None, [answer["link"]]),
        *answer["notes"],
        f"The bisection {answer['id']} took {cost}.",
    ]
