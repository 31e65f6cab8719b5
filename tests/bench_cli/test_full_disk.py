"""A file system that is really full: a small tmpfs, in a mount namespace of the test's own."""

import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.projects import BENCH, NIGHT, benchmark, steps, strict_json

pytestmark = pytest.mark.long

RUN = ("run", "s", "--night", NIGHT)


class SmallDisk:
    """Mounted on a folder of the project, for the commands that `run` starts."""

    def __init__(self, root, folder):
        self._root = root
        self.folder = root / folder
        self.folder.mkdir(parents=True)
        is_root = os.geteuid() == 0
        script = 'mount -t tmpfs -o size=24m tmpfs "$0" && echo mounted && exec cat'
        unshare = ["sh", "-c", 'exec unshare "$@"', "sh", "-m" if is_root else "-Urm", "sh", "-c", script, self.folder]
        self._holder = subprocess.Popen(unshare, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._enter = ["nsenter", f"-t{self._holder.pid}", "-m", *([] if is_root else ["-U", "--preserve-credentials"])]
        if not self._holder.stdout.readline():
            self.close()
            pytest.skip("this user may not mount a tmpfs in a namespace")

    def path(self, name):
        return Path(f"/proc/{self._holder.pid}/root{self.folder}/{name}")

    @property
    def filling(self):
        """A command that fills it, the first time that it runs."""
        return f"[ -e filled ] || {{ touch filled; cat /dev/zero > '{self.folder}/filler' 2> /dev/null || true; }}"

    def fill(self):
        subprocess.run([*self._enter, "sh", "-c", f"cat /dev/zero > '{self.folder}/filler'"], capture_output=True)

    def run(self, *arguments, into=None):
        redirect = ["sh", "-c", 'exec "$@" > "$0"', into] if into else []
        command = [*self._enter, *redirect, BENCH, "--project", self._root, *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    def close(self):
        self._holder.communicate()


@pytest.fixture
def mount(sandbox):
    disks = []
    yield lambda folder: disks.append(SmallDisk(sandbox.root, folder)) or disks[-1]
    for disk in disks:
        disk.close()


def assert_names_the_disk(done, disk):
    assert done.returncode == 1
    assert done.stderr.count(f"The disk {disk.folder} is full") == 1, done.stderr
    assert "Traceback" not in done.stderr
    assert "move it away" not in done.stderr


@pytest.mark.parametrize(
    ("folder", "store", "afterwards"),
    [
        (".bench", ".bench/artifacts", "true"),
        (".bench", ".bench/artifacts", "sleep 600"),
        (".bench", "store", "true"),
        ("store", "store", "true"),
        (".bench/dagster", "store", "true"),
    ],
)
def test_a_run_that_ends_on_a_full_disk_is_the_result_once_there_is_room(sandbox, mount, folder, store, afterwards):
    disk = mount(folder)
    sandbox.configure(artifacts=store)
    command = f"echo once >> trainings; {steps(5)}; {disk.filling}; {afterwards}"
    sandbox.suite(benchmark({"command": command, "stall_timeout": "2s"}))
    assert_names_the_disk(disk.run(*RUN), disk)
    assert_names_the_disk(disk.run(*RUN), disk)
    disk.path("filler").unlink()
    done = disk.run(*RUN, "--json")
    assert done.returncode == 0, done.stderr
    assert [row["step_time_s"] for row in strict_json(done.stdout)] == [2.0]
    assert [run["status"] for run in strict_json(disk.run("runs", "--json").stdout)] == ["succeeded"]
    assert sandbox.lines("trainings") == ["once"]


def test_the_old_page_stays_whole(sandbox, mount):
    disk = mount("pages")
    sandbox.suite(benchmark())
    disk.path("report.html").write_text("the old page")
    disk.fill()
    assert_names_the_disk(disk.run("report", "--out", disk.folder / "report.html"), disk)
    assert disk.path("report.html").read_text() == "the old page"
    assert sorted(path.name for path in disk.path("").iterdir()) == ["filler", "report.html"]


def test_a_first_launch_on_a_full_disk_leaves_no_empty_settings(sandbox, mount):
    disk = mount(".bench/dagster")
    sandbox.suite(benchmark())
    disk.fill()
    assert_names_the_disk(disk.run(*RUN), disk)
    assert not disk.path("dagster.yaml").exists()


def test_a_report_goes_through_a_link_and_keeps_the_pages_permissions(sandbox):
    sandbox.suite(benchmark())
    page = sandbox.write("www/index.html", "old")
    page.chmod(0o640)
    (link := sandbox.root / "report.html").symlink_to(page)
    assert sandbox.invoke("report", "--out", link).exit_code == 0
    assert "<html" in page.read_text()
    assert page.stat().st_mode & 0o777 == 0o640


def test_a_locked_warehouse_is_not_called_damaged(sandbox, monkeypatch):
    sandbox.suite(benchmark())
    assert sandbox.materialize() is None
    monkeypatch.setattr("resources.warehouse.sqlite._BUSY_TIMEOUT_S", 0)
    with closing(sqlite3.connect(sandbox.root / ".bench/warehouse.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        said = sandbox.invoke("recompute").stderr
    assert "Another program holds a transaction" in said
    assert "move it away" not in said


def test_a_read_only_warehouse_is_not_called_damaged(sandbox, monkeypatch):
    sandbox.suite(benchmark())
    assert sandbox.materialize() is None
    connect = sqlite3.connect  # root may write to any file
    monkeypatch.setattr(sqlite3, "connect", lambda path, **more: connect(f"file:{path}?mode=ro", uri=True, **more))
    said = sandbox.invoke("recompute").stderr
    assert "Check that you may write" in said
    assert "move it away" not in said


def test_a_damaged_warehouse_is(sandbox):
    sandbox.suite(benchmark())
    sandbox.write(".bench/warehouse.sqlite", "no database" * 100)
    assert "move it away" in sandbox.invoke("results").stderr


def test_output_that_is_sent_to_a_full_disk_blames_that_disk(sandbox, mount):
    sandbox.suite(benchmark())
    disk = mount("elsewhere")
    disk.fill()
    assert_names_the_disk(disk.run("ls", into=disk.folder / "cells.txt"), disk)
