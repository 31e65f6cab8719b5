"""Run `helm template`, version 3 or 4. Text reaches Helm in files, so it has no syntax and shows in no process list."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from bench_core.config.environment import expand
from bench_core.config.suite_file import Helm
from bench_core.errors import BadInput
from bench_core.text import best_reading

_HELM_S = 120
_TYPED = re.compile(r"true|false|null|0|-?[1-9]\d{0,17}")


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Loads YAML as Kubernetes does, where a date is text."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", yaml.SafeLoader.construct_yaml_str)


def template(helm: Helm, folder: Path, fields: Mapping[str, str], namespace: str, queue: str | None) -> list[Any]:
    """Render a recipe's chart into Kubernetes objects.

    `fields` fill the braces in `set`, and name the `release`. `queue` is for a chart that takes one.
    """
    if not (program := shutil.which(os.environ.get("BENCH_HELM") or "helm")):
        raise BadInput("helm was not found. Put Helm 3 or 4 on the PATH, or name the program in BENCH_HELM.")
    with tempfile.TemporaryDirectory() as scratch:
        command = [program, "template", fields["release"], str(folder / helm.chart), f"--namespace={namespace}"]
        command += ["--skip-tests", "--api-versions=jobset.x-k8s.io/v1alpha2"]

        def in_a_file(data: bytes) -> str:
            name = str(len(command))
            Path(scratch, name).write_bytes(data)
            return name

        for path in helm.values:
            command.append(f"--values={in_a_file(plain_text(folder / path))}")
        typed = {key: expand(value, fields) for key, value in helm.set.items()}
        texts = {key: expand(value, fields) for key, value in helm.set_string.items()}
        defaults = {"queue": queue} if queue else {}
        for key, value in (defaults | typed | texts).items():
            if key in typed and _TYPED.fullmatch(value):
                command.append(f"--set={_key(key)}={value}")
            else:
                command.append(f"--set-file={_key(key)}={in_a_file(value.encode())}")
        for key, path in helm.set_file.items():
            command.append(f"--set-file={_key(key)}={in_a_file(plain_text(folder / path))}")
        return _rendered(command, scratch)


def plain_text(path: Path) -> bytes:
    """Read a file for Helm, as UTF-8 with Unix line ends.

    A BOM or a carriage return would end up inside a pod's script or config. A file that is not Unicode is given as it
    is.
    """
    data = path.read_bytes()
    reading = best_reading(data)
    return data if reading is None else str(reading).replace("\r\n", "\n").encode()


def _key(key: str) -> str:
    return re.sub(r"(?<!\\)([,=])", r"\\\1", key)


def _rendered(command: list[str], scratch: str) -> list[Any]:
    alone = {"KUBECONFIG": os.devnull} | {f"HELM_{kind}_HOME": scratch for kind in ("CACHE", "CONFIG", "DATA")}
    try:
        done = subprocess.run(
            command, cwd=scratch, env=os.environ | alone, stdin=subprocess.DEVNULL, capture_output=True, timeout=_HELM_S
        )
    except subprocess.TimeoutExpired:
        raise BadInput(f"helm template did not end within {_HELM_S} s.") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").partition("Use --debug")[0]
        raise BadInput(f"helm template failed. {' '.join(said[max(0, said.find('Error:')) :].split())[:1500]}")
    try:
        return [document for document in yaml.load_all(done.stdout, _Loader) if document]
    except yaml.YAMLError as error:
        raise BadInput(f"the chart's output is not YAML: {' '.join(str(error).split())}") from None
