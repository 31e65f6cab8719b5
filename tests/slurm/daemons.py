"""A real Slurm of four nodes with four made-up GPUs each, and a real sshd in front of it."""

import os
import shlex
import stat
import subprocess
from contextlib import suppress
from itertools import count

import psutil

from tests.projects import wait_for

# The namespace has no other servers, and no client is given a port this low.
PORTS = count(10_000 + 100 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]))
NODES = ("n1", "n2", "n3", "n4")
SLURM_CONF = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={port}
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
GresTypes=gpu
ReturnToService=2
KillWait=2
MessageTimeout=5
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1,sched_min_interval=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
Prolog={folder}/prolog
Epilog={folder}/epilog
{nodes}
PartitionName=low Nodes=ALL Default=YES PriorityTier=1 PreemptMode=REQUEUE
PartitionName=spot Nodes=ALL PriorityTier=1 PreemptMode=CANCEL
PartitionName=graceful Nodes=ALL PriorityTier=1 PreemptMode=CANCEL GraceTime=60
PartitionName=short Nodes=ALL PriorityTier=1 MaxTime=10 MaxNodes=1
PartitionName=high Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""
NODE = "NodeName={} NodeHostname=localhost NodeAddr=127.0.0.1 Port={} CPUs=8 RealMemory=1000 Gres=gpu:h100:4"
ACCOUNTING = """
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort={port}
AccountingStoragePass={folder}/munge.sock
"""
SLURMDBD_CONF = """
AuthInfo=socket={folder}/munge.sock
DbdHost=localhost
DbdAddr=127.0.0.1
DbdPort={port}
SlurmUser=root
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort={database_port}
StorageUser=root
"""
SSHD_CONF = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/user_key.pub
PidFile none
StrictModes no
UsePAM yes
PasswordAuthentication no
KbdInteractiveAuthentication no
SetEnv HOME={folder}/home
"""
SSH_CONF = """
Host *
  HostName 127.0.0.1
  Port {port}
  IdentityFile {folder}/user_key
  IdentitiesOnly yes
  IdentityAgent none
  GlobalKnownHostsFile /dev/null
Host login
  UserKnownHostsFile {folder}/known_hosts
Host stranger
  UserKnownHostsFile /dev/null
"""
# As on many clusters: it talks, only it finds Slurm, and it sets defaults that would hide or change our jobs.
PROFILE = """
printf 'Welcome!\\n{{"quota": 1}}'
export SLURM_CONF={folder}/slurm.conf PATH={folder}/bin:$PATH
export SQUEUE_PARTITION=high SBATCH_JOB_NAME=mine SLURM_TIME_FORMAT=relative
"""


class Slurm:
    """Its daemons share a mount namespace, in which alone `remote` has files. So only ssh reaches those."""

    def __init__(self, folder, has_accounting):
        assert os.environ.get("BENCH_TEST_NAMESPACES"), "run it under tests/slurm/with-namespaces.sh"
        self.folder, self.remote, self.bin = folder, folder / "remote", folder / "bin"
        self.conf, self.ssh_conf = folder / "slurm.conf", folder / "ssh_config"
        self.env = os.environ | {"SLURM_CONF": str(self.conf)}
        self.daemons = {}
        for name in ("remote", "bin", "home", "state"):
            (folder / name).mkdir()
        hold = 'mount -t tmpfs none "$0"; echo mounted; exec sleep infinity'
        self._mounts = subprocess.Popen(["unshare", "--mount", "sh", "-ec", hold, self.remote], stdout=subprocess.PIPE)
        assert self._mounts.stdout.readline()
        self.hook()
        self._start_munge()
        self._start_slurm(self._start_accounting if has_accounting else None)
        self._configure_ssh()
        self.start_sshd()

    def run(self, *command, check=True):
        """Run a command as on the login node, and give its output."""
        done = subprocess.run(self._inside(command), env=self.env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def jobs(self, field="%i", states="PENDING,RUNNING,COMPLETING,SUSPENDED"):
        return self.run("squeue", "--noheader", f"--states={states}", f"--format={field}").split()

    def occupy(self, partition="low"):
        """Ask for every node, until that job is cancelled."""
        options = ["--parsable", "--nodes=4", "--exclusive", "--output=/dev/null", f"--partition={partition}"]
        return self.run("sbatch", *options, "--wrap=sleep 600")

    def wrap(self, command, script):
        """Put a script before a command on the PATH. In it, `real` is the command."""
        path = self.bin / command
        path.write_text(f'#!/bin/bash\nreal() {{ /usr/bin/{command} "$@"; }}\n{script}\n')
        path.chmod(0o755)

    def hook(self, prolog="", epilog=""):
        """Set what each node runs before and after a job."""
        for name, script in (("prolog", prolog), ("epilog", epilog)):
            draft = self.folder / "hook"
            draft.write_text(f"#!/bin/bash\n{script}\n")
            draft.chmod(0o755)
            draft.replace(self.folder / name)

    def forget(self):
        """Make the controller forget every job, as it does five minutes after one has ended."""
        if "slurmdbd" in self.daemons:
            wait_for(lambda: not self.run("sacct", "--noheader", "--state=RUNNING,PENDING"))
        self.kill("slurmctld")
        self.start_controller("-c")
        wait_for(self._is_idle)

    def start_controller(self, *options):
        self._start("slurmctld", "slurmctld", "-D", "-i", *options)
        wait_for(lambda: "is UP" in self.run("scontrol", "ping", check=False))

    def start_sshd(self):
        self._start("sshd", "/usr/sbin/sshd", "-D", "-e", "-f", self.folder / "sshd_config")
        wait_for(lambda: not subprocess.run(["ssh", "-q", "-F", self.ssh_conf, "login", "true"]).returncode)

    def kill(self, name):
        """End a daemon and its children. For sshd, those are its connections."""
        daemon = self.daemons.pop(name)
        children = psutil.Process(daemon.pid).children()
        daemon.terminate()
        daemon.wait()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()

    def reset(self):
        """Undo what a test did to the cluster."""
        self.hook()
        for path in self.bin.iterdir():
            path.unlink()
        if "slurmctld" not in self.daemons:
            self.start_controller()
        if "sshd" not in self.daemons:
            self.start_sshd()
        self.run("scancel", "--me")
        self.run("scontrol", "update", "partition=low", "state=up")
        for node in NODES:
            self.run("scontrol", "update", f"node={node}", "state=resume", check=False)
        wait_for(lambda: not self.jobs() and self._is_idle())

    def stop(self):
        for name in reversed([*self.daemons]):
            self.kill(name)
        self._mounts.kill()
        self._mounts.communicate()

    def _is_idle(self):
        return self.run("sinfo", "--noheader", "--partition=low", "--format=%T %D", check=False) == "idle 4"

    def _inside(self, command):
        return ["nsenter", "--mount", f"--target={self._mounts.pid}", *map(str, command)]

    def _start(self, name, *command):
        with (self.folder / f"{name}.log").open("a") as log:
            self.daemons[name] = subprocess.Popen(self._inside(command), env=self.env, stdout=log, stderr=log)

    def _write(self, name, template, **values):
        path = self.folder / name
        path.write_text(template.format(folder=self.folder, **values))
        path.chmod(0o600)

    def _start_munge(self):
        key = self.folder / "munge.key"
        key.write_bytes(os.urandom(128))
        key.chmod(0o600)
        files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
        self._start("munged", "munged", "-F", "-f", *(f"--{k}={self.folder}/munge.{v}" for k, v in files.items()))
        wait_for((self.folder / "munge.sock").exists)

    def _start_slurm(self, start_accounting):
        for index in range(4):
            os.mknod(self.folder / f"g{index}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        self._write("gres.conf", "Name=gpu Type=h100 File={folder}/g[0-3] Flags=nvidia_gpu_env\n")
        nodes = "\n".join(NODE.format(name, next(PORTS)) for name in NODES)
        self._write("slurm.conf", SLURM_CONF, port=next(PORTS), nodes=nodes)
        if start_accounting:
            start_accounting()
        self.start_controller()
        for name in NODES:
            self._start(name, "slurmd", "-D", "-N", name)
        wait_for(self._is_idle)

    def _start_accounting(self):
        port, database_port = next(PORTS), next(PORTS)
        (self.folder / "database").mkdir()
        database = f"--no-defaults --socket={self.folder}/database.sock"
        server = f"--user=root --datadir={self.folder}/database --port={database_port} --bind-address=127.0.0.1"
        self._start("mariadbd", "mariadbd", *shlex.split(f"{database} {server}"), "--skip-grant-tables")
        wait_for(lambda: self.run("mariadb", *shlex.split(database), "-e", "select 1", check=False))
        self._write("slurmdbd.conf", SLURMDBD_CONF, port=port, database_port=database_port)
        self.conf.write_text(self.conf.read_text() + ACCOUNTING.format(folder=self.folder, port=port))
        self._start("slurmdbd", "slurmdbd", "-D")
        wait_for(lambda: self.run("sacctmgr", "show", "cluster", check=False))

    def _configure_ssh(self):
        for name in ("host_key", "user_key"):
            self.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / name)
        port = next(PORTS)
        self._write("known_hosts", f"[127.0.0.1]:{port} {(self.folder / 'host_key.pub').read_text()}")
        self._write("sshd_config", SSHD_CONF, port=port)
        self._write("ssh_config", SSH_CONF, port=port)
        self._write("home/.bash_profile", PROFILE)
