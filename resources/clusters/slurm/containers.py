"""Start a task inside its image, through pyxis or Apptainer."""

import re
from collections.abc import Sequence

from bench_core.attempts.workload import Workload
from bench_core.config.project_file import SlurmSettings
from bench_core.image import Reference

CANNOT_PULL = re.compile(r"pyxis: failed to import docker image|FATAL: .*(?:Unable to handle docker://|open image)")


def is_file(image_ref: str) -> bool:
    """Say whether an image is a `.sqsh` or `.sif` file on the cluster, and not in a registry."""
    return image_ref.startswith("/")


def in_container(workload: Workload, settings: SlurmSettings, shared: Sequence[str]) -> list[str]:
    """Give what comes between `srun` and the task. The `shared` folders keep their paths inside."""
    if settings.container == "none":
        return []
    pairs = (mount if ":" in mount else f"{mount}:{mount}" for mount in (*shared, *settings.mounts))
    mounts = ",".join(dict.fromkeys(pairs))
    image = workload.image
    if settings.container == "pyxis":
        if not is_file(image):
            parts = Reference.parse(image)
            host = "" if parts.host == "docker.io" else f"{parts.host}#"
            image = f"{host}{parts.repository}:{parts.digest or parts.tag}"  # enroot 3 takes no @
        return [f"--container-image={image}", f"--container-mounts={mounts}", "--no-container-mount-home"]
    if not is_file(image):
        parts = Reference.parse(image)
        version = f"@{parts.digest}" if parts.digest else f":{parts.tag}"  # Apptainer refuses both at once
        image = f"docker://{parts.host}/{parts.repository}{version}"
    chip = workload.hardware.chip
    driver = [] if workload.hardware.is_cpu or not chip else ["--rocm" if re.match(r"mi\d", chip.name) else "--nv"]
    return ["apptainer", "exec", *driver, "--no-home", f"--bind={mounts}", image]
