"""Watch one job: copy its output, and end it if it can never start or has lost its nodes."""

import math
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bench_core.attempts.verdict import Ending
from bench_core.attempts.workload import Workload
from bench_core.config.project_file import SlurmSettings
from bench_core.config.values import duration_text
from bench_core.errors import BadInput
from resources.clusters import Lease, State
from resources.clusters.slurm.endings import can_never_start, ended_state, ending_of, has_lost_its_start
from resources.clusters.slurm.jobs import Job, Listing, Queue
from resources.clusters.slurm.layout import layout_of
from resources.clusters.slurm.login_node import GLANCE_S, RETRY_TIMEOUT_S, FileFault, LoginNode
from resources.clusters.slurm.notes import Notes
from resources.clusters.slurm.output import Output, end_of
from resources.clusters.slurm.remote import files
from resources.clusters.slurm.submission import Submission
from resources.errors import ClusterError, LeaseLost

_READ_EVERY_S = 1.0
_LONGEST_OUTAGE_PAUSE_S = 10
_CLEANING_S = 120  # a job that stays COMPLETING for longer has a node that does not answer
_MOST_READS = 8  # in one look, so that a flood of output cannot hide an end


class SlurmFollower:
    """Looks at a job's folder every second, and at the queue as often as the project's launches ask Slurm."""

    def __init__(
        self,
        node: LoginNode,
        queue: Queue,
        settings: SlurmSettings,
        workload: Workload,
        folder: str,
        log: Path,
        lease: Lease,
        submission: Submission | None,
    ) -> None:
        """With a `submission`, Slurm has not taken the job yet."""
        self._node = node
        self._queue = queue
        self._settings = settings
        self._workload = workload
        self._folder = folder
        self._log = log
        self._lease = lease
        self._submission = submission
        self._our_ending: Ending | None = None
        self._output = Output(node, folder)
        self._output.resume(log)
        self._state = State()
        self._look_at = 0.0
        self._pause_s = _READ_EVERY_S
        self._since: dict[str, float] = {}

    def state(self) -> State:
        if self._state.ending or time.monotonic() < self._look_at or not self._lease.is_certain():
            return self._state
        try:
            self._state = self._submit(self._submission) if self._submission else self._look()
            self._pause_s = min(self._settings.poll_interval, math.inf if self._submission else _READ_EVERY_S)
        except ClusterError as error:
            self._state = replace(self._state, note=f"{error} Trying again.")
            self._pause_s = min(2 * self._pause_s, _LONGEST_OUTAGE_PAUSE_S)
        self._look_at = time.monotonic() + self._pause_s
        return self._state

    def stop(self, ending: Ending) -> State:
        if not self._state.ending:
            listing = self._queue.look(0, GLANCE_S)  # first, since it fails soon in an outage
            self._lease.confirm()
            job = self._job(listing, notes := self._notes())
            if job and not job.is_over:
                self._state = self._end(job, notes, ending)
            elif self._submission and not job:
                self._state = _never_submitted(ending)
            else:
                self._state = self._ended(job)
        return self._state

    def _submit(self, submission: Submission) -> State:
        try:
            submission.try_once()
        except LeaseLost:
            message = "Another launch took its slot before Slurm could be given the job."
            return _never_submitted(Ending(failure="lost", message=message, retryable=True))
        except ClusterError as refusal:
            return _never_submitted(Ending(failure="unschedulable", message=str(refusal)))
        if submission.is_done:
            self._submission = None
            return State()
        if self._lasted_s("submitting", True) > self._settings.queue_timeout:
            return _never_submitted(self._past_its_wait(submission.obstacle))
        return State(note=f"{submission.obstacle} Trying again.")

    def _past_its_wait(self, why: str) -> Ending:
        message = f"It waited past `queue_timeout`, {duration_text(self._settings.queue_timeout)}. {why}"
        return Ending(failure="queue_timeout", message=message)

    def _look(self) -> State:
        notes = self._notes(0)
        is_behind = self._copy_output(is_final=False)
        # Once the job says that it has ended, Slurm is asked soon, and then less and less often.
        max_age_s = max(0.5, self._lasted_s("ending", True)) if notes.ended_at or notes.signalled_at else None
        listing = self._queue.look(max_age_s, retry_timeout_s=0)
        if self._workload.name not in listing.jobs and self._workload.name not in listing.too_new:
            listing = self._queue.look(0, retry_timeout_s=0)
        if len(listing.jobs.get(self._workload.name, [])) > 1:
            notes = self._notes(0)  # to learn which of them has started
        job = self._job(listing, notes)
        if job is None and self._workload.name in listing.too_new:
            return State(started_at=notes.started_at)
        if job is None or job.has_ended or self._lasted_s("cleaning", job.is_over) > _CLEANING_S:
            return self._ended(job)
        if self._our_ending or has_lost_its_start(job, notes) or job.state == "SUSPENDED":
            return self._end(job, notes, self._our_ending)
        if job.is_waiting and not notes.started_at and notes.has_a_folder:
            return self._waiting(job, notes)
        gone = f"Its folder is gone, with its output: {self._folder}."
        if self._lasted_s("gone", not notes.has_a_folder) > self._settings.lease_timeout:
            return self._end(job, notes, Ending(failure="lost", message=gone))
        note = None
        if not notes.has_a_folder:
            note = gone
        elif self._lasted_s("between", job.is_over or job.state == "CONFIGURING") > _READ_EVERY_S:
            note = f"Slurm's job {job.id} is {job.state}."
        elif is_behind:
            note = "Its output comes faster than it is copied."
        return State(started_at=job.started_at or notes.started_at, note=note)

    def _waiting(self, job: Job, notes: Notes) -> State:
        settings = self._settings
        # Of several partitions, the reason may be that of only one.
        is_stuck = can_never_start(job) and "," not in (settings.partition or "")
        if self._lasted_s("stuck", is_stuck) > settings.start_grace:
            ending = Ending(failure="unschedulable", message=f"Slurm will never start the job {job.id}: {job.reason}.")
        elif (job.waited_s or 0) > settings.queue_timeout:
            ending = self._past_its_wait(f"Slurm says: {job.reason}.")
        else:
            return State(note=waiting_note(job))
        latest = self._job(self._queue.look(0), notes)
        if latest and latest.is_waiting:
            return self._end(latest, notes, ending)
        return State()

    def _end(self, job: Job, notes: Notes, ending: Ending | None) -> State:
        """Cancel the job. With no `ending`, Slurm has taken its nodes, and the job as it was before tells how."""
        self._our_ending = ending  # should an outage cut this short
        if ending and ending.failure and notes.has_a_folder:
            with suppress(FileFault):  # only an adopter needs it
                self._node.call(files.write, f"{self._folder}/ended-as.note", ending.failure.encode())
        self._queue.cancel(self._workload.name)
        return self._ended(self._job(self._queue.look(), notes), None if ending else job)

    def _ended(self, job: Job | None, before: Job | None = None) -> State:
        notes = self._notes()
        self._copy_output(is_final=True)
        is_forgotten = job is None or has_lost_its_start(job, notes)
        if is_forgotten and notes.job_id and (accounted := self._queue.accounted(notes.job_id, self._workload.name)):
            job = before = accounted
        ending = ending_of(self._workload, before or job, notes, end_of(self._log), self._tasks())
        has_failed_to_begin = ending.exit_code != 0 and not notes.failure and notes.tasks_begun < (self._tasks() or 0)
        if self._our_ending and ending.exit_code != 0:
            ending = self._our_ending
        elif job and has_failed_to_begin and (node := self._queue.failed_prolog(job)):
            ending = Ending(failure="lost", message=f"The prolog of the job {job.id} failed on {node}.", retryable=True)
        return ended_state(job, notes, ending)

    def _job(self, listing: Listing, notes: Notes) -> Job | None:
        jobs = listing.jobs.get(self._workload.name, [])
        if notes.started_at and len(jobs) > 1:
            jobs = [job for job in jobs if job.id == notes.job_id]
        return min(jobs, key=lambda job: job.is_over, default=None)

    def _notes(self, retry_timeout_s: float = RETRY_TIMEOUT_S) -> Notes:
        return Notes.parse(self._node.call(files.notes, self._folder, retry_timeout_s=retry_timeout_s))

    def _copy_output(self, is_final: bool) -> bool:
        """Append what is new to the log, and say whether more is waiting."""
        for reads, chunk in enumerate(self._output.rest(is_final, RETRY_TIMEOUT_S if is_final else 0), start=1):
            with self._log.open("ab") as file:
                file.write(chunk)
            if reads == _MOST_READS and not is_final:
                return True
        return False

    def _tasks(self) -> int | None:
        with suppress(BadInput):  # the cluster's settings have changed since it was submitted
            return layout_of(self._workload.hardware, self._settings).tasks
        return None

    def _lasted_s(self, condition: str, holds: bool) -> float:
        """Give how long a condition has held at every look."""
        if not holds:
            self._since.pop(condition, None)
            return 0
        return time.monotonic() - self._since.setdefault(condition, time.monotonic())


def _never_submitted(ending: Ending) -> State:
    return State(ended_at=time.time(), run_s=0, ending=ending)


def waiting_note(job: Job) -> str:
    """Say what a job waits for, in Slurm's words."""
    return f"Slurm's job {job.id} is waiting" + ("." if job.reason in ("", "None") else f": {job.reason}.")
