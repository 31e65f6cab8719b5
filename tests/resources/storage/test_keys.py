"""Stored projects are read by these keys, so each is held to its exact text."""

from types import SimpleNamespace

import pytest

from resources.storage import keys
from tests.projects import CELL, NIGHT

ATTEMPT = SimpleNamespace(cell=CELL, run_id="r", night=NIGHT, suite_hash="5e", chip_hours=0.25)
FOLDER = "attempts/llama2-7b_h100-8_host-5abac67b22"


@pytest.mark.parametrize(
    ("key", "stored"),
    [
        (keys.PROJECT_ID, "project-id"),
        (keys.REPORT, "report.html"),
        (keys.ROWS_VERSION, "rows-version"),
        (keys.in_attempt(ATTEMPT), f"{FOLDER}/r"),
        (keys.record(keys.cell_folder(CELL), "r"), f"{FOLDER}/r/attempt.json"),
        (keys.output(ATTEMPT), f"{FOLDER}/r/output"),
        (keys.metrics_name(0, "m.json"), "metrics/0-m.json"),
        (keys.open_pointer("ab"), "open/ab.json"),
        (keys.open_pointer("ab", "r"), "open/ab-r.json"),
        (keys.files_before(ATTEMPT, "metrics"), f"{FOLDER}/r/metrics-before.json"),
        (keys.profiles(ATTEMPT.cell, "r"), f"{FOLDER}/r/profile.json"),
        (keys.checkpoint(keys.checkpoint_address("m", "a"), "r"), "checkpoints/m/a/r"),
        (keys.checkpoint_marker("m/a"), "checkpoints/m/a/marker.json"),
        (keys.checkpoint_used_at("m/a"), "checkpoints/m/a/used_at"),
        (keys.spending(ATTEMPT), "spending/2026-03-01/5e/r_0.25"),
        (keys.spending(ATTEMPT, "prod"), "spending/2026-03-01/5e-prod/r_0.25"),
        (keys.unreported(CELL, NIGHT, "h", None), "unreported/6d26d279c5485303"),
        (keys.unreported(CELL, NIGHT, "h", None, "prod"), "unreported/6d26d279c5485303-prod"),
        (keys.outbox_entry("r"), "outbox/r"),
        (keys.outbox_entry(keys.outbox_name("r", "prod")), "outbox/r.prod"),
        (keys.outbox_entry("r", keys.OLD_OUTBOX), "old-outbox/r"),
        (keys.DEV_REPORT, "report-dev.html"),
        (keys.closed_notices("chat"), "closed-notices/chat.json"),
        (keys.witness("prod", "w"), "witnesses/prod/7265b875feb0d173.json"),
        (keys.ingest_claim("c0", "prod", 1), "ingested/c0-prod-1"),
        (keys.new_import("2026-12-25T10:28:04.530073+00:00"), "imports/2026-12-25T102804.530073.jsonl"),
        (keys.notice("chat", "f-32ed8f7a"), "notices/chat/f-32ed8f7a.json"),
    ],
)
def test_a_key_never_changes(key, stored):
    assert key == stored
