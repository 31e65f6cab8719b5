"""Hand one job to Slurm, through outages and limits, without making two."""

from collections.abc import Mapping

from resources.clusters.slurm.jobs import Queue
from resources.clusters.slurm.leases import HeldLease
from resources.clusters.slurm.login_node import LoginNode
from resources.clusters.slurm.remote import files
from resources.clusters.slurm.scripts import BATCH_SCRIPT
from resources.errors import Unreachable


class Submission:
    """A job on its way to Slurm. Call `try_once` until it `is_done`."""

    def __init__(
        self, node: LoginNode, queue: Queue, folder: str, scripts: Mapping[str, str], slot: HeldLease | None
    ) -> None:
        self.is_done = False
        self.obstacle = ""  # why it is not
        self._node = node
        self._queue = queue
        self._folder = folder
        self._scripts = scripts
        self._slot = slot
        self._may_exist = False

    def try_once(self) -> None:
        """Raises `ClusterError` if trying again would not help, and `LeaseLost` if another has taken its slot."""
        try:
            self._write("id.note", self._existing_id() or self._submitted_id())
        except Unreachable as error:
            self.obstacle = str(error)
            return
        self.is_done = True
        if self._slot:
            self._slot.stop_renewing()

    def _existing_id(self) -> str | None:
        """An earlier try may have got through, although its answer was lost."""
        if not self._may_exist:
            return None
        jobs = self._queue.look(0, retry_timeout_s=0).jobs.get(self._folder.rpartition("/")[2])
        if jobs:
            return jobs[0].id
        if "started" in self._node.call(files.names, self._folder, retry_timeout_s=0):
            return "?"  # it has run, and Slurm has forgotten it. Its own notes have its id
        return None

    def _submitted_id(self) -> str:
        if self._slot and not self._slot.is_certain():
            raise Unreachable(self.obstacle or f"Its slot on {self._node.name} could not be renewed.")
        self._node.call(files.make_folder, self._folder, True, retry_timeout_s=0)
        for name, text in self._scripts.items():
            self._write(name, text)
        self._may_exist = True
        output = self._node.run("sbatch", "--parsable", f"{self._folder}/{BATCH_SCRIPT}", retry_timeout_s=0)
        last_line = output.strip().rpartition("\n")[2]  # a site's wrapper may print before it
        return last_line.partition(";")[0]

    def _write(self, name: str, text: str) -> None:
        data = text.encode(errors="surrogateescape")
        self._node.call(files.write, f"{self._folder}/{name}", data, retry_timeout_s=0)
