"""A scratch project whose cluster `dgx` is the test's Slurm."""

import os
import secrets

from tests.projects import wait_for

QUICK = {"poll_interval": "1s", "lease_timeout": "6s", "start_grace": "2s"}


class Site:
    def __init__(self, slurm, sandbox, route, monkeypatch):
        self.slurm, self.sandbox = slurm, sandbox
        if route == "ssh":
            self.artifacts = slurm.remote / f"a b'{secrets.token_hex(3)}"
            self._route = {"ssh": "login", "ssh_options": ["-F", str(slurm.ssh_conf)], "workdir": str(sandbox.root)}
        else:
            self.artifacts = sandbox.root / "shared"
            self._route = {}
            monkeypatch.setenv("SLURM_CONF", str(slurm.conf))
            monkeypatch.setenv("PATH", f"{slurm.bin}:{os.environ['PATH']}")
        self.configure()

    def configure(self, project=None, **settings):
        cluster = {"kind": "slurm", "artifacts": str(self.artifacts), "gpus_per_node": 4} | QUICK | self._route
        self.sandbox.configure(clusters={"dgx": cluster | settings}, **project or {})

    def outcomes(self):
        return [(run["status"], run["failure"]) for run in self.runs()]

    def runs(self):
        return sorted(self.sandbox.json("runs"), key=lambda run: run["run_id"])

    def leftovers(self):
        """Jobs in the queue, and files of jobs or leases."""
        found = self.slurm.run("find", self.artifacts, "-path", "*/slurm/*/jobs/*", "-o", "-path", "*/leases/[!.]*")
        return [*self.slurm.jobs(), *found.splitlines()]

    def launch_until_begun(self):
        """Start `bench run`, and give it with its job's id once a command has written the file `begun`."""
        launch = self.sandbox.start("run", "s")
        wait_for(lambda: self.sandbox.lines("begun") or launch.poll() is not None)
        assert launch.poll() is None, launch.stderr.read()
        return launch, self.sandbox.lines("begun")[0]
