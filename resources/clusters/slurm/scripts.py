"""Write the three files of a job: its batch script, what each task runs, and the command's variables.

The variables have a file of their own, since Slurm keeps a batch script and anybody may see a command line.
"""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from bench_core.attempts.workload import SHELL, Workload
from bench_core.config.project_file import SlurmSettings
from resources.clusters.slurm.containers import in_container
from resources.clusters.slurm.layout import Layout, layout_of
from resources.clusters.slurm.options import request

BATCH_SCRIPT = "job.sh"
TASK_SCRIPT = "task.sh"
VARIABLES = "variables.sh"
JOB_LABEL = "job"  # of the batch script's own output

# Each task has a file of its own, since `srun --label` breaks a line after 1,024 bytes.
_BATCH_BODY = """
# A second start would meet the first one's files.
mkdir started 2>/dev/null || exit 0
note() {{ printf '%s\\n' "$@" >>job.note; }}
nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
note "id=$SLURM_JOB_ID" "restarts=${{SLURM_RESTART_COUNT:-0}}" "started_at=$(date +%s.%N)" "nodes=${{nodes//$'\\n'/ }}"
trap 'note "signalled_at=$(date +%s.%N)"' TERM

export BENCH_COORDINATOR={coordinator}
export BENCH_COORDINATOR_PORT=$((20000 + SLURM_JOB_ID % 10000))
export SRUN_CPUS_PER_TASK=${{SLURM_CPUS_PER_TASK:-}}
[ -n "$SRUN_CPUS_PER_TASK" ] || unset SRUN_CPUS_PER_TASK
timeout --kill-after=60 {timeout_s:g} {srun} &
srun=$!
while wait $srun; status=$?; kill -0 $srun 2>/dev/null; do :; done
note "ended_at=$(date +%s.%N)" "status=$status"
exit $status
"""
_FIRST_NODE = """$(scontrol show node "${nodes%%$'\\n'*}" | sed -n 's/.*NodeAddr=\\([^ ]*\\).*/\\1/p')
BENCH_COORDINATOR=${BENCH_COORDINATOR:-${nodes%%$'\\n'*}}"""
_TASK = """#!/bin/bash
: >{folder}/"began-$SLURM_PROCID.note"
{coordination}
. {folder}/{variables} && {start} && exit 0
status=$?
# The first task to fail says so, since Slurm then kills the others and reports that.
set -o noclobber
echo "$status $SLURM_PROCID $SLURMD_NODENAME" 2>/dev/null >{folder}/failure.note
exit $status
"""


@dataclass(frozen=True, kw_only=True)
class Site:
    """Where a project's jobs keep their files and run, as the nodes see it."""

    storage: str
    folder: str  # of the project's leases and jobs on this cluster
    workdir: str | None  # None is the home folder, or wherever a container starts
    python: str | None  # our interpreter, where the nodes may see it

    def folder_of(self, workload_name: str) -> str:
        """Give the folder of a workload's scripts, notes and output."""
        return f"{self.folder}/jobs/{workload_name}"


def job_files(workload: Workload, env: Mapping[str, str], settings: SlurmSettings, site: Site) -> dict[str, str]:
    """Give the text of a workload's files, by name."""
    layout = layout_of(workload.hardware, settings)
    variables = {"PYTHONUNBUFFERED": "1", **env}
    if site.python:
        variables["BENCH_PYTHON"] = site.python
    if "BENCH_HOSTS" not in {**workload.stage.env, **workload.attempt.recipe["sweep"]}:
        variables["BENCH_HOSTS"] = str(layout.nodes)
    return {
        BATCH_SCRIPT: _batch_script(workload, layout, settings, site),
        TASK_SCRIPT: _task_script(workload, layout, settings, site),
        VARIABLES: "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()),
    }


def _batch_script(workload: Workload, layout: Layout, settings: SlurmSettings, site: Site) -> str:
    folder = site.folder_of(workload.name)
    options = [
        f"--job-name={workload.name}",
        f"--chdir={folder}",
        f"--output={folder}/{JOB_LABEL}.log",
        "--open-mode=append",
        *request(workload, layout, settings),
    ]
    srun = [
        "srun",
        "--kill-on-bad-exit=1",
        "--wait=0",
        "--distribution=block",
        f"--output={folder}/%t.log",
        *settings.srun_options,
        *in_container(workload, settings, [site.storage, *filter(None, [site.workdir])]),
        "bash",
        f"{folder}/{TASK_SCRIPT}",
    ]
    body = _BATCH_BODY.format(
        coordinator=_FIRST_NODE if layout.nodes > 1 else "localhost",
        timeout_s=workload.stage.timeout,
        srun=" \\\n  ".join(map(shlex.quote, srun)),
    )
    return "#!/bin/bash\n" + "".join(f"#SBATCH {_for_sbatch(option)}\n" for option in options) + body


def _for_sbatch(option: str) -> str:
    """Quote an option as `sbatch` reads its directives, which is not as a shell does."""
    if re.fullmatch(r"[\w=/.,:@+-]+", option):
        return option
    name, _, value = option.partition("=")
    return f'{name}="' + re.sub(r'(["\\])', r"\\\1", value) + '"'


def _task_script(workload: Workload, layout: Layout, settings: SlurmSettings, site: Site) -> str:
    start = f'"$BASH" {shlex.join([*SHELL[1:], workload.stage.command or ""])}'
    if site.workdir:
        start = f"cd {shlex.quote(site.workdir)} && {start}"
    elif settings.container != "pyxis":
        start = f"cd && {start}"
    return _TASK.format(
        folder=shlex.quote(site.folder_of(workload.name)),
        coordination="\n".join(f"export {name}={value}" for name, value in _coordination(layout).items()),
        variables=VARIABLES,
        start=start,
    )


def _coordination(layout: Layout) -> dict[str, object]:
    """What torchrun, JAX and MaxText read to find each other, as words of the shell. A suite's own variable wins."""
    variables: dict[str, object] = {
        "NNODES": layout.nodes,
        "NODE_RANK": "$SLURM_NODEID",
        "MASTER_ADDR": "$BENCH_COORDINATOR",
        "MASTER_PORT": "$BENCH_COORDINATOR_PORT",
        "JAX_COORDINATOR_ADDRESS": "$BENCH_COORDINATOR",
        "JAX_COORDINATOR_PORT": "$BENCH_COORDINATOR_PORT",
    }
    if not layout.gpus_per_node:
        counts = {"PROCESSES_IN_JOB": layout.nodes, "JAX_PROCESS_COUNT": layout.nodes}
        return variables | counts | {"JOB_INDEX": 0, "JOB_COMPLETION_INDEX": "$SLURM_NODEID"}
    variables["GPUS_PER_NODE"] = layout.gpus_per_node
    if layout.tasks_per_node > 1:
        return variables | {"RANK": "$SLURM_PROCID", "LOCAL_RANK": "$SLURM_LOCALID", "WORLD_SIZE": layout.tasks}
    # Under Slurm, JAX would otherwise take one GPU for each task.
    variables["JAX_LOCAL_DEVICE_IDS"] = ",".join(map(str, range(layout.gpus_per_node)))
    if layout.nodes > 1:
        variables["JAX_COORDINATOR_IP"] = "$BENCH_COORDINATOR"  # MaxText spans nodes only if this is set
    return variables
