import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.projects import Sandbox, free_port

os.environ.update(NO_GCE_CHECK="true", TPU_SKIP_MDS_QUERY="1", DAGSTER_DISABLE_TELEMETRY="1")
for name in ("BENCH_PROJECT", "DAGSTER_HOME"):
    os.environ.pop(name, None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def sandbox(tmp_path):
    box = Sandbox(tmp_path / "project")
    yield box
    box.close()


@pytest.fixture
def emulator(monkeypatch):
    """Cloud Storage on loopback, with the bucket `bucket`."""
    from gcp_storage_emulator.server import create_server

    server = create_server("127.0.0.1", port := free_port(), in_memory=True, default_bucket="bucket")
    server.start()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")  # which also makes the client anonymous
    yield
    server.stop()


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
