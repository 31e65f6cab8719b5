"""Watch one job: copy its output, and end it if it can never start or has lost its nodes."""

import time
from collections.abc import Callable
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
from resources.clusters.slurm.login_node import RETRY_TIMEOUT_S, FileFault, LoginNode
from resources.clusters.slurm.notes import Notes
from resources.clusters.slurm.output import Output, end_of
from resources.clusters.slurm.remote import files
from resources.errors import ClusterError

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
        cancel: Callable[[str], None],
    ) -> None:
        """`cancel` ends a workload's jobs, and waits for that."""
        self._node = node
        self._queue = queue
        self._settings = settings
        self._workload = workload
        self._folder = folder
        self._log = log
        self._lease = lease
        self._cancel = cancel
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
            self._state = self._look()
            self._pause_s = min(_READ_EVERY_S, self._settings.poll_interval)
        except ClusterError as error:
            self._state = replace(self._state, note=f"{error} Trying again.")
            self._pause_s = min(2 * self._pause_s, _LONGEST_OUTAGE_PAUSE_S)
        self._look_at = time.monotonic() + self._pause_s
        return self._state

    def stop(self, ending: Ending) -> State:
        if not self._state.ending:
            self._lease.confirm()
            job = self._job(self._queue.look(0), notes := self._notes())
            self._state = self._ended(job) if job is None or job.has_ended else self._end(job, notes, ending)
        return self._state

    def _look(self) -> State:
        notes = self._notes(0)
        self._copy_output(is_final=False)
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
        if has_lost_its_start(job, notes) or job.state == "SUSPENDED":
            return self._end(job, notes, None)
        if job.is_waiting and not notes.started_at:
            return self._waiting(job, notes)
        return State(started_at=job.started_at or notes.started_at)

    def _waiting(self, job: Job, notes: Notes) -> State:
        settings = self._settings
        # Of several partitions, the reason may be that of only one.
        is_stuck = can_never_start(job) and "," not in (settings.partition or "")
        if self._lasted_s("stuck", is_stuck) > settings.start_grace:
            ending = Ending(failure="unschedulable", message=f"Slurm will never start the job {job.id}: {job.reason}.")
        elif (job.waited_s or 0) > settings.queue_timeout:
            why = f"It waited past `queue_timeout`, {duration_text(settings.queue_timeout)}. Slurm says: {job.reason}."
            ending = Ending(failure="queue_timeout", message=why)
        else:
            return State(note=waiting_note(job))
        latest = self._job(self._queue.look(0), notes)
        if latest and latest.is_waiting:
            return self._end(latest, notes, ending)
        return State()

    def _end(self, job: Job, notes: Notes, ending: Ending | None) -> State:
        """Cancel the job. With no `ending`, Slurm has taken its nodes, and the job as it was before tells how."""
        if ending and ending.failure and not notes.ended_as:
            with suppress(FileFault):  # only an adopter needs it
                self._node.call(files.write, f"{self._folder}/ended-as.note", ending.failure.encode())
        self._cancel(self._workload.name)
        state = self._ended(self._job(self._queue.look(), notes), None if ending else job)
        return replace(state, ending=ending or state.ending)

    def _ended(self, job: Job | None, before: Job | None = None) -> State:
        notes = self._notes()
        self._copy_output(is_final=True)
        is_forgotten = job is None or has_lost_its_start(job, notes)
        if is_forgotten and notes.job_id and (accounted := self._queue.accounted(notes.job_id, self._workload.name)):
            job = before = accounted
        ending = ending_of(self._workload, before or job, notes, end_of(self._log), self._tasks())
        return ended_state(job, notes, ending)

    def _job(self, listing: Listing, notes: Notes) -> Job | None:
        jobs = listing.jobs.get(self._workload.name, [])
        if notes.started_at and len(jobs) > 1:
            jobs = [job for job in jobs if job.id == notes.job_id]
        return min(jobs, key=lambda job: job.is_over, default=None)

    def _notes(self, retry_timeout_s: float = RETRY_TIMEOUT_S) -> Notes:
        return Notes.parse(self._node.call(files.notes, self._folder, retry_timeout_s=retry_timeout_s))

    def _copy_output(self, is_final: bool) -> None:
        for reads, chunk in enumerate(self._output.rest(is_final, RETRY_TIMEOUT_S if is_final else 0), start=1):
            with self._log.open("ab") as file:
                file.write(chunk)
            if reads == _MOST_READS and not is_final:
                return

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


def waiting_note(job: Job) -> str:
    """Say what a job waits for, in Slurm's words."""
    return f"Slurm's job {job.id} is waiting" + ("." if job.reason in ("", "None") else f": {job.reason}.")
