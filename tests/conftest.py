import os
import shutil
import signal
import sqlite3
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import settings

from resources.storage.folder import FolderStore
from tests.gcp.emulators import BigQueryEmulator, Dataset, StorageEmulator
from tests.gcp.statements import assert_all_accepted
from tests.projects import Sandbox
from tests.servers import GitHub, Server
from tests.slurm.daemons import Slurm
from tests.slurm.site import Site
from tests.stories import Story

os.environ.update(NO_GCE_CHECK="true", TPU_SKIP_MDS_QUERY="1", DAGSTER_DISABLE_TELEMETRY="1")
for name in ("BENCH_PROJECT", "DAGSTER_HOME", "BIGQUERY_EMULATOR_HOST", "GOOGLE_APPLICATION_CREDENTIALS"):
    os.environ.pop(name, None)
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its threads spin while they wait for a core that another test has
os.environ["PYTHONPATH"] = str(Path(__file__).with_name("site"))
import_module("tests.site.sitecustomize")
# A shell's background job ignores SIGINT. Dagster and the storage emulator would inherit that, and never stop.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def sandbox(tmp_path):
    box = Sandbox(tmp_path / "project")
    yield box
    box.close()


@pytest.fixture
def keys_read(monkeypatch):
    """The keys that any folder store has read or listed, from now on."""
    asked = []

    def noting(method):
        return lambda store, key: asked.append(key) or method(store, key)

    for name in ("open", "read", "names"):
        monkeypatch.setattr(FolderStore, name, noting(getattr(FolderStore, name)))
    return asked


@pytest.fixture
def story(sandbox):
    with Server() as slack, GitHub() as github:
        yield Story(sandbox, slack, github)


@pytest.fixture
def emulator(monkeypatch, tmp_path_factory):
    """Cloud Storage on loopback, with the bucket `bucket`."""
    server = StorageEmulator(tmp_path_factory.mktemp("storage"))
    server.start()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)  # which also makes the client anonymous
    yield server
    server.stop()


@pytest.fixture(scope="session")
def bigquery_server(tmp_path_factory):
    server = BigQueryEmulator(tmp_path_factory.mktemp("bigquery"))
    server.start()
    yield server
    server.stop()
    assert_all_accepted(server.requests)


@pytest.fixture
def bigquery(bigquery_server):
    """A dataset of its own on the emulator, behind a relay that can fail."""
    dataset = Dataset(bigquery_server)
    yield dataset
    dataset.close()


@pytest.fixture(params=["sqlite", pytest.param("bigquery", marks=pytest.mark.gcp)])
def either(request, sandbox):
    """A project on each warehouse, and a way to query it as any SQL client would."""
    if request.param == "bigquery":
        dataset = request.getfixturevalue("bigquery")
        sandbox.configure(warehouse=dataset.settings)
        sandbox.query = dataset.query
    else:
        sandbox.query = lambda sql: [*sqlite3.connect(sandbox.root / ".bench/warehouse.sqlite").execute(sql)]
    return sandbox


@pytest.fixture(scope="session")
def slurms(tmp_path_factory):
    """Gives a Slurm with accounting or without, and starts each when it is first asked for."""
    started = {}

    def get(has_accounting):
        if has_accounting not in started:
            started[has_accounting] = Slurm(tmp_path_factory.mktemp("slurm"), has_accounting)
        return started[has_accounting]

    yield get
    for each in started.values():
        each.stop()


@pytest.fixture
def make_site(slurms, sandbox, monkeypatch):
    """Puts the project on a Slurm: `direct` has no accounting, and `ssh` has."""
    made = []

    def make(route):
        made.append(Site(slurms(route == "ssh"), sandbox, route, monkeypatch))
        return made[-1]

    yield make
    sandbox.close()
    for each in made:
        each.slurm.reset()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "chromium is not on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium,
            args=["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    from playwright.sync_api import expect

    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        yield context.new_page()


@pytest.fixture(scope="session")
def reference():
    """Real logs and published figures, which belong to others and so are not in the repository."""
    if not (folder := os.environ.get("BENCH_REFERENCE_DATA")):
        pytest.skip("BENCH_REFERENCE_DATA does not name the folder of third-party logs and figures")
    return Path(folder)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("BENCH_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"CI may not skip a test: {report.longrepr}"
    return report
