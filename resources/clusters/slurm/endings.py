"""Tell from Slurm's word and a job's own notes how it ended, whose fault that was, and how long it ran."""

import re

from bench_core.attempts.verdict import Ending
from bench_core.attempts.workload import Workload
from bench_core.logs.quoting import exception_in, excerpt
from resources.clusters import State
from resources.clusters.slurm.containers import CANNOT_PULL
from resources.clusters.slurm.jobs import Job
from resources.clusters.slurm.notes import Notes
from resources.clusters.slurm.scripts import JOB_LABEL

_QUOTED_CHARS = 300  # a longer line is not cut, since half a secret could not be hidden
_FRACTION_S = 0.5  # Slurm rounds its times down
# Slurm's last words in a job's output, which tell its state after a requeue has reset that or Slurm has forgotten it.
_SIGNS = {
    "DUE TO NODE FAILURE": "NODE_FAIL",
    "Node failure on": "NODE_FAIL",
    "DUE TO PREEMPTION": "PREEMPTED",
    "DUE TO TIME LIMIT": "TIMEOUT",
    "DUE TO JOB REQUEUE": "REQUEUED",
}
# Reasons to wait that no other job's end would change.
_NEVER = re.compile(
    r"Partition(?:NodeLimit|TimeLimit|Config)|BadConstraints|Invalid(?:Account|QOS)|(?:Account|QOS)NotAllowed"
    r"|DependencyNeverSatisfied|ReservationDeleted|MaxMemPerLimit|QOSMin\w+|(?:Assoc|QOS)Max\w+Per(?:Job|Node)\w*"
    r"|JobHoldMaxRequeue|launch failed requeued held",
    re.IGNORECASE,
)


def can_never_start(job: Job) -> bool:
    """Say whether a waiting job's reason looks permanent."""
    return bool(_NEVER.fullmatch(job.reason))


def has_lost_its_start(job: Job, notes: Notes) -> bool:
    """Say whether Slurm has requeued a job whose script had started."""
    return notes.started_at is not None and job.restarts > notes.restarts


def ending_of(workload: Workload, job: Job | None, notes: Notes, end_of_log: str, tasks: int | None) -> Ending:
    """Say how a job ended. `job` is None if Slurm does not know it, and `tasks` is how many it should have had."""
    name = f"the job {notes.job_id}" if notes.job_id else "the job"
    if notes.status == 0:
        return Ending(0)
    if notes.ended_as:
        return Ending(failure=notes.ended_as, message=f"An earlier launch ended it as `{notes.ended_as}`.")
    state = _state_of(job, notes, end_of_log)
    if state == "TIMEOUT":
        return _at_slurms_limit(workload, name, notes)
    if notes.started_at and notes.ended_at and not notes.failure:
        has_used_its_time = notes.ended_at - notes.started_at >= workload.stage.timeout
        if has_used_its_time:
            return workload.out_of_time()
    if state in ("NODE_FAIL", "BOOT_FAIL"):
        more = " and more" if len(notes.nodes) > 8 else ""
        nodes = f" It ran on {', '.join(notes.nodes[:8])}{more}." if notes.nodes else ""
        return Ending(failure="lost", message=f"A node of {name} failed.{nodes}", retryable=True)
    if did := {"PREEMPTED": "preempted", "REQUEUED": "requeued", "SUSPENDED": "suspended"}.get(state or ""):
        return Ending(failure="preempted", message=f"Slurm {did} {name}.", retryable=True)
    if state == "OUT_OF_MEMORY":
        return Ending(notes.status, "oom", f"A task of {name} was killed for using too much memory.")
    if state == "DEADLINE":
        return Ending(failure="unschedulable", message=f"Slurm could not run {name} before its --deadline.")
    if state == "CANCELLED" and job and job.nodelist and not notes.started_at:
        message = f"Slurm cancelled {name} on {job.nodelist} before its script began, as it does when a prolog fails."
        return Ending(failure="lost", message=message, retryable=True)
    if state == "CANCELLED":
        return Ending(failure="lost", message=f"Slurm was told to cancel {name}, so it is not started again.")
    return _ending_by_itself(name, job, notes, end_of_log, tasks)


def _at_slurms_limit(workload: Workload, name: str, notes: Notes) -> Ending:
    """Only the job's own times show whether that limit was its `timeout`, or an earlier one."""
    own_end = notes.ended_at or notes.signalled_at
    if not notes.started_at or not own_end:
        return Ending(failure="time_limit", message=f"Slurm ended {name} at its time limit.")
    if own_end - notes.started_at < workload.stage.timeout - 60:
        return Ending(failure="time_limit", message=f"Slurm ended {name} at a time limit below its `timeout`.")
    return workload.out_of_time()


def _ending_by_itself(name: str, job: Job | None, notes: Notes, end_of_log: str, tasks: int | None) -> Ending:
    if failed := notes.failure:
        last_words = _last_words(failed.task, end_of_log) if tasks != 1 else ""
        message = f"Task {failed.task} on {failed.node} exited with status {failed.status}.{last_words}"
        return Ending(failed.status, message=message, by_itself=True)
    if notes.status is not None and not notes.signalled_at:
        if tasks is None or notes.tasks_begun >= tasks:
            message = f"srun exited with status {notes.status}, and no task noted why, as on a full disk."
            # Only the queue shows a preemption that gave it a grace time.
            return Ending(notes.status, message=message, by_itself=bool(job and job.nodelist))
        if found := CANNOT_PULL.search(end_of_log):
            return Ending(failure="image_pull", message=f"Its image could not be had: {_line_at(found)}")
        said = " | ".join(excerpt(line) for line in end_of_log.splitlines()[-3:] if len(line) <= _QUOTED_CHARS)
        return Ending(failure="unschedulable", message=f"Only {notes.tasks_begun} of its {tasks} tasks began: {said}")
    if job and job.state == "FAILED" and not notes.started_at:
        message = f"Slurm could not start {name} ({job.reason}). Its first node may not see the folder `artifacts`."
        return Ending(failure="unschedulable", message=message, retryable=True)
    known = f"Slurm's last word on {name} is {job.state}" if job else f"Slurm does not know {name}"
    return Ending(failure="lost", message=f"{known}, and it left no exit status.", retryable=True)


def _last_words(task: str, end_of_log: str) -> str:
    """Quote a task's last line, which the other tasks' may crowd out. The log's reader quotes an exception."""
    own = [line for line in end_of_log.splitlines() if line.startswith(f"{task}: ") and "slurmstepd" not in line]
    last = next((text for line in reversed(own) if (text := line.partition(": ")[2].strip())), "")
    if not last or len(last) > _QUOTED_CHARS or exception_in(last):
        return ""
    return f" Its last line: {excerpt(last)}"


def _line_at(found: re.Match[str]) -> str:
    return found.string[found.start() :].partition("\n")[0][:600]


def _state_of(job: Job | None, notes: Notes, end_of_log: str) -> str | None:
    """Give the state in which the job's first start ended, if that is known."""
    if job and job.was_preempted:
        return "PREEMPTED"
    is_requeued = job and (job.state == "REQUEUED" or has_lost_its_start(job, notes))
    if job and not is_requeued and job.state not in ("COMPLETING", "FAILED"):
        return job.state
    said = "\n".join(line for line in end_of_log.splitlines() if line.startswith(f"{JOB_LABEL}: "))
    if state := next((state for sign, state in _SIGNS.items() if sign in said), None):
        return state
    if is_requeued:
        return "REQUEUED"
    return "CANCELLED" if notes.signalled_at and " CANCELLED AT " in said else None


def ended_state(job: Job | None, notes: Notes, ending: Ending) -> State:
    """Give an ended job's times: Slurm's, which count from when it had its nodes, or else its own."""
    own_end = notes.signalled_at or notes.ended_at
    if job and job.ended_at and job.run_s is not None and not has_lost_its_start(job, notes):
        never_began = not notes.started_at and (not job.run_s or job.state in ("NODE_FAIL", "BOOT_FAIL"))
        if not job.started_at or never_began:
            return State(ended_at=job.ended_at + _FRACTION_S, run_s=0, ending=ending)
        started_at = _within_its_second(job.started_at, notes.started_at)
        ended_at = _within_its_second(job.ended_at, own_end)
        run_s = max(0, job.run_s + (ended_at - job.ended_at) - (started_at - job.started_at))
        return State(started_at=started_at, ended_at=ended_at, run_s=run_s, ending=ending, nodes=notes.nodes)
    if notes.started_at and own_end:
        run_s = own_end - notes.started_at
        return State(started_at=notes.started_at, ended_at=own_end, run_s=run_s, ending=ending, nodes=notes.nodes)
    doubt = "How long it ran is unknown, since neither Slurm nor the job recorded its end." if notes.nodes else None
    return State(started_at=notes.started_at, run_s_doubt=doubt, ending=ending, nodes=notes.nodes)


def _within_its_second(slurms: float, own: float | None) -> float:
    """Give a time of Slurm's the fraction of a second that the job's own record suggests."""
    return slurms + (_FRACTION_S if own is None else min(max(own - slurms, 0), 1))
