"""The canary of `bench doctor --launch`: a job of one core, which writes into the shared folder."""

import shlex
from dataclasses import replace

from bench_core.attempts.workload import Workload
from bench_core.catalogue.hardware import Hardware
from resources.clusters.slurm.cluster import SlurmCluster
from resources.clusters.slurm.endings import ending_of
from resources.clusters.slurm.login_node import GLANCE_S, Refused
from resources.clusters.slurm.notes import Notes
from resources.clusters.slurm.output import Output
from resources.clusters.slurm.remote import files
from resources.clusters.slurm.scripts import job_files
from resources.clusters.slurm.submission import Submission
from resources.errors import ClusterError, Unknown


class _Named(Workload):
    """A workload whose job has the name that its attempt has for a run id."""

    @property
    def name(self) -> str:
        return self.attempt.run_id


class SlurmCanary:
    """Starts as some stages would, in their partition, container and working folder, but with no GPU."""

    doubt = None

    def __init__(self, cluster: SlurmCluster, like: Workload, title: str) -> None:
        self.title = title
        self._cluster = cluster
        self._workload = like

    def start(self, name: str, uri: str | None, timeout_s: float) -> None:
        command = f"printf %s {name} > {shlex.quote(uri or '/dev/null')}"
        stage = self._workload.stage.model_copy(update={"command": command, "timeout": timeout_s})
        cpu = Hardware(name="cpu", chips=1, is_cpu=True)
        self._workload = _Named(replace(self._workload.attempt, run_id=name), stage, cpu)
        cluster = self._cluster
        scripts = job_files(self._workload, {}, cluster.settings, cluster.site)
        submission = Submission(cluster.node, cluster.queue, cluster.site.folder_of(name), scripts, None)
        try:
            submission.try_once()
        except Refused as refusal:
            raise Unknown(f"A job with no GPU was refused. {refusal}") from None
        if not submission.is_done:
            raise Unknown(submission.obstacle)

    def outcome(self, is_out_of_time: bool) -> str | None:
        cluster = self._cluster
        name = self._workload.name
        glance = cluster.glance(name)
        if glance.phase in ("queued", "running"):
            if is_out_of_time:
                raise Unknown(f"It had not ended in time. {glance.note or ''}".strip())
            return None
        folder = cluster.site.folder_of(name)
        notes = Notes.parse(cluster.node.call(files.notes, folder))
        said = b"".join(Output(cluster.node, folder).rest(True, GLANCE_S)).decode(errors="replace")
        job = next(iter(cluster.queue.look().jobs.get(name, [])), None)
        ending = ending_of(self._workload, job, notes, said, 1)
        if ending.failure == "time_limit":
            raise Unknown("It had not ended in time. Its image may take longer to fetch.")
        if ending.exit_code != 0:
            raise ClusterError(f"{ending.message} {said.strip()[-600:] if notes.failure else ''}".strip())
        return f"a job on {notes.nodes[0]} wrote a file"
