"""Ask Slurm how our jobs stand. Only named columns are read, since its JSON changes between releases."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass

from resources.clusters.slurm.login_node import RETRY_TIMEOUT_S, LoginNode, patiently
from resources.clusters.slurm.remote import commands
from resources.errors import ClusterError, Unreachable

_COLUMNS = ("JobID", "State", "SubmitTime", "StartTime", "EndTime", "TimeUsed", "RestartCnt", "PreemptTime")
_TEXTS = ("NodeList", "Reason", "Name", "WorkDir")
_FORMAT = ",".join(f"{column}:|" for column in (*_COLUMNS, *_TEXTS))
_SQUEUE = ["squeue", "--me", "--all", "--noheader", "--states=all", f"--Format={_FORMAT}"]
_SACCT = ["sacct", "--allocations", "--duplicates", "--noheader", "--parsable2"]
_CANCELLING_S = 120
_SHORT_OUTAGE_S = 20  # after which somebody should hear that a job may run on
_ENDED = frozenset(
    ["BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"]
)
_WAITING = frozenset(["PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"])


@dataclass(frozen=True, kw_only=True)
class Job:
    """What Slurm says of one job. Times are seconds since the epoch, by its clock."""

    id: str
    state: str
    started_at: float | None = None
    ended_at: float | None = None
    run_s: float | None = None  # without any time that it was suspended
    waited_s: float | None = None  # at least, if it is waiting
    restarts: int = 0
    was_preempted: bool = False  # also while a grace time lets it end by itself
    nodelist: str = ""  # as in `n[1-4]`. Only the queue gives it
    reason: str = ""

    @property
    def has_ended(self) -> bool:
        """Whether it has ended for good, and its nodes are free."""
        return self.state in _ENDED

    @property
    def is_waiting(self) -> bool:
        """Whether it is in the queue, without nodes."""
        return self.state in _WAITING

    @property
    def is_over(self) -> bool:
        """Whether it has ended, or Slurm is only cleaning up after it."""
        return self.has_ended or self.state == "COMPLETING"


@dataclass(frozen=True)
class Listing:
    """Our jobs at one moment, by workload. A submission that was repeated may have made two."""

    jobs: dict[str, list[Job]]
    submitted: frozenset[str]  # the workloads that Slurm is known to have accepted
    too_new: frozenset[str]  # those of them that came after the question

    def has_ended(self, workload_name: str) -> bool:
        """Say whether nothing of a workload runs or waits."""
        jobs = self.jobs.get(workload_name)
        return all(job.is_over for job in jobs) if jobs else workload_name not in self.too_new


class Queue:
    """The jobs that run in the folders `jobs/*` of one folder, or have their names."""

    def __init__(self, node: LoginNode, folder: str, poll_interval_s: float) -> None:
        self._node = node
        self._folder = folder
        self._poll_interval_s = poll_interval_s

    def look(self, max_age_s: float | None = None, retry_timeout_s: float = RETRY_TIMEOUT_S) -> Listing:
        """Give a recent listing. Slurm is asked only if no launch of the project has asked it since."""
        age_s = self._poll_interval_s if max_age_s is None else min(max_age_s, self._poll_interval_s)
        return patiently(lambda: self._look(age_s), retry_timeout_s)

    def cancel(self, workload_name: str) -> None:
        """Cancel a workload's jobs, and wait for their nodes to be free, though not for one that does not answer."""
        deadline = time.monotonic() + _CANCELLING_S
        pause_s = 0.25
        cancelled: set[str] = set()
        while True:
            jobs = self.look(0, _SHORT_OUTAGE_S).jobs.get(workload_name, [])
            live = {job.id for job in jobs if not job.is_over}
            if all(job.has_ended for job in jobs) or (time.monotonic() > deadline and not live):
                return
            if time.monotonic() > deadline:
                raise Unreachable(f"The job {min(live)} on {self._node.name} has not ended, although it was cancelled.")
            if live - cancelled:
                self._node.run("scancel", "--quiet", *sorted(live), retry_timeout_s=_SHORT_OUTAGE_S)
                cancelled |= live
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, self._poll_interval_s)

    def accounted(self, job_id: str, workload_name: str) -> Job | None:
        """Give the accounting's record of a job's first start, if there is accounting and that has ended."""
        columns = "--format=JobName,State,Start,End,ElapsedRaw"
        try:
            output = self._node.run(*_SACCT, columns, f"--jobs={job_id}", retry_timeout_s=0)
        except ClusterError:
            return None
        for line in output.splitlines():
            name, *fields = line.rsplit("|", 4)
            if name == workload_name and _number(fields[2]):  # ids are used again
                state = fields[0].split()[0]  # as in `CANCELLED by 0`
                started_at, ended_at, run_s = map(_number, fields[1:])
                return Job(id=job_id, state=state, started_at=started_at, ended_at=ended_at, run_s=run_s)
        return None

    def failed_prolog(self, job: Job) -> str | None:
        """Name a node of a job that has been drained for its prolog, if there is one."""
        if not job.nodelist:
            return None
        command = ("sinfo", "--noheader", "--Node", "--all", f"--nodes={job.nodelist}", "--format=%N|%E")
        with suppress(ClusterError):
            for line in self._node.run(*command, retry_timeout_s=0).splitlines():
                node, _, reason = line.partition("|")
                if "prolog" in reason.lower():
                    return node
        return None

    def _look(self, max_age_s: float) -> Listing:
        answer = self._node.call(commands.queue, self._folder, _SQUEUE, max_age_s, retry_timeout_s=0)
        if answer["status"] is None:
            raise Unreachable(f"Slurm on {self._node.name} has not answered yet.")
        self._node.check("squeue", answer["status"], answer["errors"])
        jobs: dict[str, list[Job]] = {}
        for line in answer["lines"]:
            fields = line.strip().removesuffix("|").split("|", len(_COLUMNS) + len(_TEXTS) - 1)
            if len(fields) < len(_COLUMNS) + len(_TEXTS):
                raise ClusterError(f"On the cluster {self._node.name}, squeue printed an unknown form: {line[:300]}")
            *columns, name, workdir = fields
            parent, _, folder_name = workdir.rpartition("/")
            workload_name = folder_name if parent == f"{self._folder}/jobs" else name  # a site may change either
            jobs.setdefault(workload_name, []).append(_job(columns, answer["at"]))
        submitted = frozenset(answer["submitted"])
        return Listing(jobs, submitted, submitted - set(answer["covered"]))


def _job(columns: list[str], now: float) -> Job:
    job_id, state, submit, start, end, used, restarts, preempt, nodelist, reason = columns
    submitted_at = _number(submit)
    is_waiting = state in _WAITING
    return Job(
        id=job_id,
        state=state,
        started_at=None if is_waiting else _number(start),  # else these two are forecasts
        ended_at=_number(end) if state in _ENDED or state == "COMPLETING" else None,
        run_s=None if is_waiting else _seconds(used),
        waited_s=now - (submitted_at + 1) if is_waiting and submitted_at else None,
        restarts=int(_number(restarts) or 0),
        was_preempted=bool(_number(preempt)),
        nodelist=nodelist,
        reason=reason,
    )


def _number(text: str) -> float | None:
    """Slurm writes `N/A`, `None` or `Unknown` for a time that has not come."""
    return float(text) if text.isdecimal() else None


def _seconds(text: str) -> float | None:
    if not (parts := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)):
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
