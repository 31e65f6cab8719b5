"""The options of a job's `sbatch` and `srun`."""

import math
from collections.abc import Iterable

from bench_core.attempts.workload import Workload
from bench_core.config.project_file import SlurmSettings
from bench_core.errors import BadInput
from resources.clusters.slurm.layout import Layout

_OWN_KEYS = ("partition", "account", "qos", "reservation", "constraint")
# What a user's option may not change, and what to do instead.
_OURS = {
    **{key: f"Use the key `{key}`." for key in _OWN_KEYS},
    **dict.fromkeys(("nodes", "ntasks", "ntasks-per-node", "ntasks-per-gpu"), "It follows from the hardware."),
    **dict.fromkeys(("gres", "gpus", "gpus-per-node", "gpus-per-task"), "Use the keys `gres` and `gpus_per_node`."),
    **dict.fromkeys(("time", "time-min"), "It is the stage's `timeout`."),
    **dict.fromkeys(("container-image", "container-mounts"), "Use the keys `container` and `mounts`."),
    "chdir": "Use the key `workdir`.",
    "export": "Use the stage's `env`.",
    **dict.fromkeys(
        (
            "job-name",
            "output",
            "error",
            "open-mode",
            "label",
            "array",
            "wait",
            "wrap",
            "clusters",
            "test-only",
            "quiet",
        ),
        "We could not follow the job.",
    ),
}


def check_options(settings: SlurmSettings) -> None:
    """Raise `BadInput` for an option of the user's that is malformed, or is ours to set."""
    for key, options in (("sbatch_options", settings.sbatch_options), ("srun_options", settings.srun_options)):
        for option in options:
            name = option.partition("=")[0]
            if not name.startswith("--") or " " in name or name == "--":
                raise BadInput(f"`{key}` has {option[:60]!r}. Write each option as an item, in the form --name=value.")
            if ours := next((each for each in _OURS if each.startswith(name[2:])), None):  # Slurm takes any prefix
                raise BadInput(f"`{key}` may not set --{ours}. {_OURS[ours]}")


def sets_any(options: Iterable[str], *names: str) -> bool:
    """Say whether any of these options has one of these names."""
    return any(option.partition("=")[0].removeprefix("--") in names for option in options)


def request(workload: Workload, layout: Layout, settings: SlurmSettings) -> list[str]:
    """Give the options of `sbatch` that say what a job needs."""
    own = settings.sbatch_options
    options = [
        f"--nodes={layout.nodes}",
        f"--ntasks-per-node={layout.tasks_per_node}",
        f"--time={math.ceil(workload.stage.timeout / 60)}",
    ]
    if layout.gpus_per_node and settings.gres != "none":
        options.append(f"--gres={settings.gres}:{layout.gpus_per_node}")
    if layout.has_whole_nodes and not sets_any(own, "exclusive", "oversubscribe"):
        options.append("--exclusive")  # else it may get one core, and a neighbour
    if layout.has_whole_nodes and not sets_any(own, "mem", "mem-per-cpu", "mem-per-gpu"):
        options.append("--mem=0")
    if not sets_any(own, "requeue"):
        options.append("--no-requeue")
    options += [f"--{key}={value}" for key in _OWN_KEYS if (value := getattr(settings, key))]
    return [*options, *own]
