"""From a wheel and from a git URL, in an empty folder outside the checkout, on the oldest and the newest Python."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.daemons import ask
from tests.projects import REPOSITORY, free_port, strict_json, wait_for

pytestmark = [pytest.mark.installed, pytest.mark.timeout(600)]

UV = REPOSITORY / ".tools/uv/bin/uv"


def python(version):
    found = sorted(Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob(f"versions/{version}.*/bin/python"))
    return found[-1] if found else version


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(("source", "version"), [("wheel", "3.13"), ("git", "3.12")])
def test_the_readmes_commands_work(tmp_path, source, version):
    subprocess.run([UV, "venv", "-q", "--python", python(version), tmp_path / "env"], check=True)
    package = f"git+{REPOSITORY.as_uri()}"  # its last commit
    if source == "wheel":
        subprocess.run([UV, "build", "-q", "--wheel", "--out-dir", tmp_path, REPOSITORY], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([UV, "pip", "install", "-q", "--python", tmp_path / "env/bin/python", package], check=True)
    environment = os.environ | {"PATH": f"{tmp_path / 'env/bin'}:{os.environ['PATH']}"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def shell(script, folder):
        return subprocess.run(
            ["bash", "-ec", script], cwd=folder, env=environment, check=True, stdout=subprocess.PIPE
        ).stdout

    (own_project,) = (block for block in blocks("README.md", "sh") if "bench init" in block)
    shell("\n".join(line for line in own_project.splitlines() if not line.startswith(("pip", "bench ui"))), tmp_path)
    project = tmp_path / "my-benchmarks"
    assert len(strict_json(shell("bench results --json", project))) == 4
    assert (project / "report.html").read_text().count('"runs":1,') == 4

    with subprocess.Popen(["bench", "ui", "--port", str(port := free_port())], cwd=project, env=environment) as ui:
        try:
            assets = wait_for(
                lambda: (ask(f"http://127.0.0.1:{port}", "{assetNodes {id}}") or {}).get("assetNodes"), 180
            )
        finally:
            ui.terminate()
    assert len(assets) == 8
    (morning,) = (block for block in blocks("README.md", "sh") if "bench demo" in block)
    if source == "wheel":
        follow_up = shell(morning, tmp_path).decode().partition("# The follow-up")[2]
        assert '"Use the exact GELU"' in follow_up
    shell("bench init --production all", tmp_path)
    assert strict_json(shell("bench validate --json", tmp_path / "all"))["suites"] == 6
