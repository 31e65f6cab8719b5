"""The guides, from a wheel and from a git URL, in an empty folder outside the checkout, on two other Pythons."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.guides import Reader
from tests.projects import REPOSITORY, strict_json

pytestmark = [pytest.mark.installed, pytest.mark.timeout(900)]

UV = REPOSITORY / ".tools/uv/bin/uv"


def python(version):
    found = sorted(Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob(f"versions/{version}.*/bin/python"))
    return found[-1] if found else version


def installed(folder, source, version):
    """Installs the package into a new environment, and gives a reader whose shell has it."""
    subprocess.run([UV, "venv", "-q", "--python", python(version), folder / "env"], check=True)
    package = f"git+{REPOSITORY.as_uri()}"  # its last commit
    if source == "wheel":
        subprocess.run([UV, "build", "-q", "--wheel", "--out-dir", folder, REPOSITORY], check=True)
        (package,) = folder.glob("*.whl")
    subprocess.run([UV, "pip", "install", "-q", "--python", folder / "env/bin/python", package], check=True)
    environment = os.environ | {"PATH": f"{folder / 'env/bin'}:{os.environ['PATH']}", "COLUMNS": "200"}
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONPATH"):
        environment.pop(name, None)
    return Reader(folder, environment)


def test_from_a_wheel_the_demo_finds_its_commit_and_its_incident_can_be_worked(tmp_path):
    reader = installed(tmp_path, "wheel", "3.13")
    assert (
        strict_json(
            reader.run("bench init --production all > /dev/null; bench --project all validate --json 2> /dev/null")
        )["suites"]
        == 6
    )
    reader.follow("work-an-incident")
    assert '"Use the exact GELU"' in (tmp_path / "morning.txt").read_text().partition("# The follow-up")[2]
    assert '"entries":[{"cell":"tiny-mlp/cpu/host"' in (tmp_path / "morning/report.html").read_text()
    assert reader.run("bench ui").startswith("Dagster is at")


def test_from_a_git_address_the_other_guides_can_be_followed(tmp_path):
    reader = installed(tmp_path, "git", "3.12")
    Reader(tmp_path, reader.environment).follow("go-to-production")
    for name in ("first-run", "add-a-benchmark", "try-a-change", "extend-it"):
        reader.follow(name)
    assert (reader.folder / "report.html").read_text().count('"runs":1,') == 4
