"""Submit, follow and remove a project's jobs on one Slurm cluster, under leases on its shared file system."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from bench_core.attempts.workload import Workload
from bench_core.config.project_file import SlurmSettings
from resources.clusters import Follower, Glance, Lease
from resources.clusters.renewed_leases import ABANDONED_TERMS, holder_lives
from resources.clusters.slurm.follower import SlurmFollower, waiting_note
from resources.clusters.slurm.health import check_request
from resources.clusters.slurm.jobs import Queue
from resources.clusters.slurm.leases import HeldLease, Leases
from resources.clusters.slurm.login_node import GLANCE_S, RETRY_TIMEOUT_S, LoginNode
from resources.clusters.slurm.output import Output
from resources.clusters.slurm.remote import files
from resources.clusters.slurm.scripts import Site, job_files
from resources.clusters.slurm.submission import Submission

_REMOVAL_S = 120
_OUTPUT_EVERY_S = 1.0


class SlurmCluster:
    """The client of one Slurm cluster. Each workload is a job and a folder, which have its name."""

    is_shared = True

    def __init__(self, node: LoginNode, settings: SlurmSettings, site: Site) -> None:
        self.node = node
        self.settings = settings
        self.site = site
        self.queue = Queue(node, site.folder, settings.poll_interval)
        self._leases = Leases(node, f"{site.folder}/leases", settings.lease_timeout)
        self._reserved: dict[str, HeldLease] = {}
        self._unsubmitted: dict[str, Submission] = {}

    def runs_from_this_folder(self, workload_name: str) -> bool | None:
        return None

    def try_lease(self, name: str) -> Lease | None:
        lease = self._leases.look().get(name)
        if lease and not self._leases.has_expired(lease):
            return None
        return self._leases.take(name, secrets.token_hex(8), lease)

    def is_leased(self, name: str) -> bool | None:
        lease = self._leases.look(GLANCE_S).get(name)
        return holder_lives(lease.silent_terms) if lease else False

    def try_slot(self, workload_name: str) -> bool:
        """Reserve a slot by taking its lease. That is renewed only until the job exists, which then holds it."""
        taken = self._leases.look()
        for name in (f"slot-{index}" for index in range(self.settings.max_concurrent)):
            if lease := taken.get(name):
                listing = self.queue.look()
                is_given_up = lease.holder in listing.submitted or self._leases.has_expired(lease)
                if not is_given_up or not listing.has_ended(lease.holder):
                    continue
            if slot := self._leases.take(name, workload_name, lease):
                self._reserved[workload_name] = slot
                return True
        return False

    def rehearse(self, workload: Workload, env: Mapping[str, str], retry_timeout_s: float) -> None:
        check_request(self.node, self.settings, workload, retry_timeout_s)

    def submit(self, workload: Workload, env: Mapping[str, str], log: Path) -> None:
        """If Slurm cannot take it yet, its follower goes on trying, and says why."""
        scripts = job_files(workload, env, self.settings, self.site)
        folder = self.site.folder_of(workload.name)
        submission = Submission(self.node, self.queue, folder, scripts, self._reserved[workload.name])
        submission.try_once()
        if not submission.is_done:
            self._unsubmitted[workload.name] = submission

    @contextmanager
    def follow(self, workload: Workload, log: Path, lease: Lease) -> Iterator[Follower]:
        folder = self.site.folder_of(workload.name)
        submission = self._unsubmitted.pop(workload.name, None)
        yield SlurmFollower(self.node, self.queue, self.settings, workload, folder, log, lease, submission)

    def glance(self, workload_name: str) -> Glance:
        listing = self.queue.look(retry_timeout_s=GLANCE_S)
        if workload_name in listing.too_new and workload_name not in listing.jobs:
            listing = self.queue.look(0, GLANCE_S)
        live = [job for job in listing.jobs.get(workload_name, []) if not job.is_over]
        if not live:
            return Glance("ended" if workload_name in listing.submitted else "absent")
        if not all(job.is_waiting for job in live):
            return Glance("running")
        folder = self.site.folder_of(workload_name)
        if not live[0].restarts and "started" in self.node.call(files.names, folder, retry_timeout_s=GLANCE_S):
            return Glance("running")  # since Slurm was asked
        return Glance("queued", waiting_note(live[0]))

    def output(self, workload_name: str, log: Path, is_enough: Callable[[], bool]) -> Iterator[bytes]:
        folder = self.site.folder_of(workload_name)
        output = Output(self.node, folder)
        while not is_enough():
            yield from output.rest(False, RETRY_TIMEOUT_S)
            time.sleep(_OUTPUT_EVERY_S)
        yield from output.rest(False, GLANCE_S)
        if not self.node.call(files.names, folder, retry_timeout_s=GLANCE_S) and log.exists():
            yield from output.unread_in(log)  # its launch has removed it meanwhile

    def has_ended(self, workload_name: str) -> bool:
        return self.queue.look(retry_timeout_s=_REMOVAL_S).has_ended(workload_name)

    def workload_names(self) -> set[str]:
        listing = self.queue.look(retry_timeout_s=_REMOVAL_S)
        live = {name for name in listing.jobs if not listing.has_ended(name)}
        return live | set(self.node.call(files.names, f"{self.site.folder}/jobs"))

    def abandoned_leases(self) -> dict[str, Callable[[], object]]:
        silent = [lease for lease in self._leases.look(_REMOVAL_S).values() if lease.silent_terms > ABANDONED_TERMS]
        workloads = self.workload_names() if silent else set()
        return {lease.name: self._leases.remover(lease) for lease in silent if lease.holder not in workloads}

    def remove(self, workload_name: str) -> None:
        """Cancel a workload's jobs, wait for their nodes to be free, and delete its folder with its variables."""
        if slot := self._reserved.pop(workload_name, None):
            slot.stop_renewing()
        listing = self.queue.look(retry_timeout_s=_REMOVAL_S)
        if workload_name not in listing.submitted or not listing.has_ended(workload_name):
            self.queue.cancel(workload_name)
        self.node.call(files.delete, self.site.folder_of(workload_name))
        for lease in self._leases.look().values():
            if lease.holder == workload_name:
                self._leases.release(lease)
