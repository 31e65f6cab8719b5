"""`bench demo`: one morning, from the page to the commit and the op, with a small trainer on this machine."""

import os
import shlex
import shutil
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bench_cli.project import STARTER
from bench_core.errors import BadInput

if TYPE_CHECKING:
    from bench_core.incidents import Incident
    from resources.notifiers import Notice
    from resources.services import Services

_FILES = Path(__file__).with_name("demo_project")
_GOOD_NIGHTS = 14
_MOST_SLOW_RUNS = 6  # three that agree confirm it
_YESTERDAYS_COMMITS = 24
_NOTHING = ("", "")
# Among yesterday's commits, by their numbers: a subject, and what it replaces in the trainer with what.
_EDITS = {
    5: ("Import math", ("import sys", "import math\nimport sys")),
    11: ("Name the learning rate", ("up -= 0.02", "up -= RATE")),
    13: ("Define the learning rate", ("STEPS =", "RATE = 0.02\nSTEPS =")),
    17: (
        "Use the exact GELU",
        (
            "np.tanh(0.7978846 * (x + 0.044715 * x * x * x))",
            "np.vectorize(lambda v: math.erf(v / math.sqrt(2)), 'f')(x)",
        ),
    ),
}


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), metavar="DIR")
def demo(folder: Path) -> None:
    """Slow a small trainer by a commit, and find that commit.

    It writes a project in DIR, runs its nights on this machine, and prints the messages that its owner would get.
    """
    from bench_core.incidents.series import MOST_RERUNS
    from bench_engine.monitoring.notice_text import bisection_notice, opening_notice
    from resources.services import Services

    today = datetime.now(UTC).date()
    write_project(folder, today)
    services = Services.load(folder.resolve())
    _heading(f"{_GOOD_NIGHTS} steady nights")
    _bench(folder, "run", "demo", "--night", f"{today - timedelta(_GOOD_NIGHTS)}..{today - timedelta(1)}")
    _heading("Last night, and the reruns that confirm it")
    for runs in range(1, _MOST_SLOW_RUNS + 1):
        _bench(folder, "run", "demo")
        if runs > MOST_RERUNS and (incident := _slowdown(services)).status == "open":
            break
    else:
        click.echo("This machine is so noisy that the page would wait for another night. Here it is now.")
    _show("The page", opening_notice(services, incident))
    _heading("In prod, a sensor does this")
    _bench(folder, "bisect", incident.id)
    _show("The follow-up", bisection_notice(services, _slowdown(services)))
    _heading("The report, with a chart of the probes")
    _bench(folder, "report")


def write_project(folder: Path, today: date) -> None:
    """Write the demo's project, with its trainer in a repository. One of the commits of the day before slows it."""
    from bench_core.config.json_schema import write_schemas

    if folder.exists() and any(folder.iterdir()):
        raise BadInput(f"{folder} is not empty. Choose another folder.")
    if not shutil.which("git"):
        raise BadInput("The demo needs git, which is not on the PATH.")
    shutil.copytree(_FILES, folder, ignore=shutil.ignore_patterns("*.py", "__pycache__"), dirs_exist_ok=True)
    shutil.copy(STARTER / "bench.yaml", folder)
    write_schemas(folder)
    trainer = folder / "trainer"
    trainer.mkdir()
    code = (_FILES / "train.py").read_text()
    _git(trainer, today, "init", "--quiet", "--initial-branch=main")
    _commit(trainer, today - timedelta(_GOOD_NIGHTS + 1), "Add the trainer", code)
    for number in range(1, _YESTERDAYS_COMMITS + 1):
        subject, (old, new) = _EDITS.get(number, (f"Add note {number}", _NOTHING))
        code = code.replace(old, new, 1) + f"# {subject}\n"
        _commit(trainer, today - timedelta(1), subject, code)


def _commit(trainer: Path, day: date, subject: str, code: str) -> None:
    (trainer / "train.py").write_text(code)
    _git(trainer, day, "add", "train.py")
    _git(trainer, day, "commit", "--quiet", "--message", subject)


def _git(trainer: Path, day: date, *arguments: str) -> None:
    """Run git at noon of a day, without the user's own settings, such as signing and hooks."""
    who = {"NAME": "bench demo", "EMAIL": "demo@example.com", "DATE": f"{day}T12:00:00Z"}
    own = {f"GIT_{role}_{name}": value for role in ("AUTHOR", "COMMITTER") for name, value in who.items()}
    others = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    subprocess.run(["git", *arguments], cwd=trainer, env=others | own | {"GIT_CONFIG_GLOBAL": os.devnull}, check=True)


def _slowdown(services: "Services") -> "Incident":
    from bench_engine.monitoring.history import History

    if not (found := [each for each in History(services).incidents if each.commits]):
        raise click.ClickException("This machine is too noisy to show the slowdown. Try again when it is quieter.")
    return max(found, key=lambda each: each.change_pct or 0)


def _bench(folder: Path, *arguments: str) -> None:
    """Run a command in the demo's project. Its progress, and a run's rows, are shown only if it fails."""
    click.secho(f"$ bench {shlex.join(arguments)}", fg="cyan")
    command = [sys.executable, "-P", "-m", "bench_cli", "--project", ".", *arguments]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"It ended with the status {done.returncode}.\n{done.stderr}{done.stdout}")
    if arguments[0] != "run":
        click.echo(done.stdout, nl=False)


def _heading(text: str) -> None:
    click.secho(f"\n# {text}", bold=True)


def _show(heading: str, notice: "Notice") -> None:
    _heading(heading)
    click.echo(f"{notice.title}\n{notice.details}")
