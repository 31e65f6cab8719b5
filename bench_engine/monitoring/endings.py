"""Judge how an announced incident has ended. Only a run that shows a recovery makes it `resolved`."""

from collections.abc import Sequence
from datetime import date, timedelta
from statistics import median
from typing import NamedTuple

from bench_core.incidents import Incident, Status
from bench_core.incidents.series import Series, left_its_suite
from bench_engine.monitoring.history import History
from bench_engine.monitoring.sent import Sent, SlowSeries

_GOOD_NIGHTS = 2  # in a row, that show a recovery
_NIGHTS_TO_WAIT = 7  # for the detector to find a slowdown again, while its series is still slow


class Closing(NamedTuple):
    """The status with which a notice is closed, and why if that is no recovery."""

    status: Status
    reason: str | None = None


def closing_of(history: History, sent: Sent, closed: Sequence[Incident]) -> Closing | None:
    """Say how to close a notice that no open or suspect incident stands behind, or None to leave it open for now.

    `closed` are the incidents that it has become, the most urgent first. There are none if the rows no longer show it.
    """
    reasons = [history.corrections.reason_to_exclude(run_id) for run_id in sent.run_ids]
    if reasons and all(reasons):
        return _retired(f"Its runs are excluded: {reasons[-1]}")
    if closed and closed[0].status != "resolved":
        return Closing(closed[0].status, (closed[0].message or "").rpartition("\n")[2] or None)
    # A drift's first runs may also be those of a step that ended long before, whose recovery says nothing of it.
    lately = str(date.fromisoformat(sent.last_night) - timedelta(_NIGHTS_TO_WAIT)) if sent.last_night else ""
    recovered = {cell for incident in closed if (incident.last_night or "") >= lately for cell in incident.cells}
    if sent.topic == "numerics" and not closed:
        return _retired("The stored runs no longer show it.")
    if sent.topic != "slowdown":
        return _passed(history, sent) if closed else _of_a_failure(history, sent)
    if not closed and not sent.series:
        return _retired("The stored runs no longer show it.")
    others = (each for each in sent.series if _key(history, sent, each["cell"]) not in recovered)
    closings = [_of_a_series(history, sent, each) for each in others]
    if None in closings:
        return None
    return next((each for each in closings if each and each.status != "resolved"), Closing("resolved"))


def _of_a_failure(history: History, sent: Sent) -> Closing:
    for key in (_key(history, sent, cell) for cell in sent.cells):
        if key not in history.cells:
            return _retired(left_its_suite(key))
        last = next(reversed(history.outcomes_of(key)), None)
        # The failed run itself passes once a corrected catalogue makes its MFU possible.
        is_since = last and sent.last_night and (last["night"] > sent.last_night or last["run_id"] in sent.run_ids)
        if not (last and is_since and last["status"] == "succeeded" and not last["failure"]):
            return _retired("The stored runs no longer show it, and no later run has passed.")
    return _passed(history, sent)


def _passed(history: History, sent: Sent) -> Closing:
    """Resolve a notice, and name its cell's latest run if it has one cell and that run passed."""
    last = next(reversed(history.outcomes_of(_key(history, sent, sent.cells[0]))), None)
    if len(sent.cells) > 1 or not last or last["status"] != "succeeded":
        return Closing("resolved")
    return Closing("resolved", f"Its run {last['run_id']} passed on {last['night']}.")


def _of_a_series(history: History, sent: Sent, slow: SlowSeries) -> Closing | None:
    key = _key(history, sent, slow["cell"])
    wanted = (key, slow["training"], slow["baseline"])
    series = next((each for each in history.series if (each.cell, each.training, each.baseline) == wanted), None)
    if not series:
        return _retired(f"{key} no longer has the runs that showed it.")
    if _is_part_of_switching(series, sent):
        return _retired(f"{key} switches between two levels, which explains the runs that showed it.")
    since: dict[str, list[float]] = {}
    for run in series.runs:
        if run["night"] > (sent.last_night or ""):
            since.setdefault(run["night"], []).append(run["step_time_s"])
    latest = [median(times) for times in since.values()][-_GOOD_NIGHTS:]
    if len(latest) == _GOOD_NIGHTS and max(latest) <= slow["recovery_s"]:
        return Closing("resolved")
    if series.retired_because:
        return _retired(series.retired_because)
    if len(since) >= _NIGHTS_TO_WAIT:
        return _retired(f"The runs of {key} no longer show it as a slowdown, though they are not all back to before.")
    return None


def _is_part_of_switching(series: Series, sent: Sent) -> bool:
    """Tell whether the announced runs were only a stay at the slow one of two levels, whose end is no recovery."""
    for episode in series.episodes:
        times = [run["step_time_s"] for run in episode.runs if run["run_id"] in sent.run_ids]
        if episode.switches and times:
            return median(times) <= episode.level * (1 + episode.size / 2)
    return False


def _key(history: History, sent: Sent, cell: str) -> str:
    return history.corrections.present_key(cell, sent.sent_at)


def _retired(reason: str) -> Closing:
    return Closing("retired", f"Retired with no recovery: {reason}")
