"""Find the files that a stage's `metrics` names, in a folder or a bucket, and keep copies with the attempt."""

import glob
import re
from datetime import datetime
from functools import partial
from pathlib import Path

from bench_core.attempts.attempt import RUN_ID, Attempt
from bench_core.config.environment import expand
from bench_core.errors import BadInput
from bench_core.logs.files import CHUNK_BYTES, MAX_FILES, log_files
from resources.services import Services
from resources.storage import keys
from resources.storage.store import Found

_CLOCK_GRAIN_S = 0.02  # a file's time comes from a coarser clock than ours


def metrics_pattern(attempt: Attempt, output_uri: str) -> str | None:
    """Give the glob of an attempt's `metrics` with its braces filled in, if its stage has one."""
    fields = {"image": attempt.image_ref or "", "release": attempt.run_name, "output": output_uri}
    template = attempt.recipe[attempt.stage].get("metrics")
    return expand(template, {name: glob.escape(value) for name, value in fields.items()}) if template else None


def bucket_of(pattern: str) -> str | None:
    """Give the `gs://bucket` of a glob, or None if it is a path. Any other address is refused."""
    if "://" not in pattern:
        return None
    if not (bucket := re.match(r"gs://[a-z0-9][\w.-]+(?=/.)", pattern)):
        raise BadInput(f"{pattern!r} cannot be searched. Write a path, or gs://bucket/glob with the bucket spelt out.")
    return bucket[0]


def find_metrics_files(services: Services, attempt: Attempt, pattern: str) -> list[Found]:
    """Find the attempt's own files among those that match, with event files first.

    A file is another run's if it is older than the attempt, or named after another.
    """
    if bucket := bucket_of(pattern):
        listed = services.artifacts.bucket(bucket).find(pattern.removeprefix(f"{bucket}/"))
        found = sorted(listed, key=lambda each: ("tfevents" not in each.uri, each.uri))
    else:
        base = services.project.root
        matches = [base / name for name in sorted(glob.glob(pattern, root_dir=base, recursive=True))]  # noqa: PTH207
        found = [_on_disk(path) for path in log_files(matches) if path.is_file()]
    since = datetime.fromisoformat(attempt.created_at).timestamp() - _CLOCK_GRAIN_S
    new = [each for each in found if each.modified_at >= since]
    new = [each for each in new if attempt.run_id in each.uri] or [each for each in new if not RUN_ID.search(each.uri)]
    if len(new) > MAX_FILES:
        raise BadInput(f"More than {MAX_FILES:,} files match `metrics`: {pattern}. Narrow it.")
    return new


def keep_metrics_files(services: Services, attempt: Attempt, files: list[Found]) -> None:
    """Copy the files into the attempt's folder, and name them in its record."""
    attempt.metrics_files = [keys.metrics_name(n, each.uri.rpartition("/")[2]) for n, each in enumerate(files)]
    for name, found in zip(attempt.metrics_files, files, strict=True):
        with found.open() as file:
            chunks = iter(partial(file.read, CHUNK_BYTES), b"")
            services.artifacts.store.write(services.attempts.key(attempt, name), chunks)


def _on_disk(path: Path) -> Found:
    status = path.stat()
    return Found(str(path), status.st_mtime, status.st_size, lambda: path.open("rb"))
