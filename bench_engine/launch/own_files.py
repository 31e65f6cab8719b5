"""Find an attempt's own files among those that its stage's `metrics` or `profile` names, in a folder or a bucket."""

import glob
import json
import re
import time
from datetime import datetime
from functools import partial
from typing import Literal

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.ids import RUN_ID
from bench_core.clock import uptime_s
from bench_core.config.environment import expand
from bench_core.errors import BadInput
from bench_core.logs.files import CHUNK_BYTES, MAX_FILES
from resources.services import Services
from resources.storage import keys
from resources.storage.store import Found

Setting = Literal["metrics", "profile"]

BUCKET_WAIT_S = 120  # for an uploader

_CLOCK_GRAIN_S = 0.02  # a file's time comes from a coarser clock than ours


def metrics_pattern(attempt: Attempt, output_uri: str) -> str | None:
    """Give the glob of an attempt's `metrics` with its braces filled in, if its stage has one."""
    return _pattern(attempt, "metrics", output_uri)


def profile_pattern(services: Services, attempt: Attempt) -> str | None:
    """Give the same for `profile`. Its files are not copied, so `{output}` is where they stay."""
    return _pattern(attempt, "profile", services.artifacts.store_of(attempt.cluster or "").uri(keys.output(attempt)))


def _pattern(attempt: Attempt, setting: Setting, output_uri: str) -> str | None:
    fields = {"image": attempt.image_ref or "", "release": attempt.run_name, "output": output_uri}
    template = attempt.recipe[attempt.stage].get(setting)
    return expand(template, {name: glob.escape(value) for name, value in fields.items()}) if template else None


def bucket_of(pattern: str) -> str | None:
    """Give the `gs://bucket` of a glob, or None if it is a path. Any other address is refused."""
    if "://" not in pattern:
        return None
    if not (bucket := re.match(r"gs://[a-z0-9][\w.-]+(?=/.)", pattern)):
        raise BadInput(f"{pattern!r} cannot be searched. Write a path, or gs://bucket/glob with the bucket spelt out.")
    return bucket[0]


def note_earlier_files(services: Services, attempt: Attempt, setting: Setting, pattern: str) -> None:
    """Before a workload starts, list the files that already match. Their times alone mislead if a clock is set."""
    try:
        earlier = [_version(each) for each in _matching(services, attempt, pattern) if not RUN_ID.search(each.uri)]
    except (BadInput, FileNotFoundError):
        return  # too many match, or they are being deleted. Their times must do
    note = {"uptime_s": uptime_s(), "files": earlier}
    services.artifacts.store.write(keys.files_before(attempt, setting), [json.dumps(note).encode()])


def find_own_files(services: Services, attempt: Attempt, setting: Setting, pattern: str) -> list[Found]:
    """Find the attempt's own files among those that match, with event files first.

    A file is another run's if it is named after another, was there before, or is older than the attempt. Only one that
    is named after this attempt may seem older, as it does when its disk's clock is behind ours.
    """
    since, earlier = _before(services, attempt, setting)
    found = [each for each in _matching(services, attempt, pattern) if _version(each) not in earlier]
    named = [each for each in found if attempt.run_id in each.uri]
    unnamed = [each for each in found if not RUN_ID.search(each.uri)]
    own = _changed_since(named, since) or _changed_since(unnamed, since) or named
    if len(own) > MAX_FILES:
        raise BadInput(f"More than {MAX_FILES:,} files match `{setting}`: {pattern}. Narrow it.")
    return own


def keep_metrics_files(services: Services, attempt: Attempt, files: list[Found]) -> None:
    """Copy the files into the attempt's folder, and name them in its record."""
    attempt.metrics_files = [keys.metrics_name(n, each.uri.rpartition("/")[2]) for n, each in enumerate(files)]
    for name, found in zip(attempt.metrics_files, files, strict=True):
        with found.open() as file:
            chunks = iter(partial(file.read, CHUNK_BYTES), b"")
            services.artifacts.store.write(services.attempts.key(attempt, name), chunks)


def _matching(services: Services, attempt: Attempt, pattern: str) -> list[Found]:
    if bucket := bucket_of(pattern):
        listed = services.artifacts.bucket(bucket).find(pattern.removeprefix(f"{bucket}/"))
        return sorted(listed, key=lambda each: ("tfevents" not in each.uri, each.uri))
    return services.clusters.kind(attempt.cluster or "").find_files(pattern)


def _before(services: Services, attempt: Attempt, setting: Setting) -> tuple[float, set[str]]:
    """Give when the attempt began, by the clock as it was or is now, and the versions of the files that it found."""
    created_at = datetime.fromisoformat(attempt.created_at).timestamp()
    try:
        note = json.loads(services.artifacts.store.read(keys.files_before(attempt, setting)) or b"")
        return min(created_at, time.time() - (uptime_s() - note["uptime_s"])), set(note["files"])
    except (ValueError, KeyError, TypeError):  # an earlier release started it, or the note is torn
        return created_at, set()


def _changed_since(files: list[Found], moment: float) -> list[Found]:
    return [each for each in files if each.modified_at >= moment - _CLOCK_GRAIN_S]


def _version(file: Found) -> str:
    """Tell a file from others, and from itself once it is written again. Its folder may move, and is left out."""
    return f"{file.uri.rpartition('/')[2]} {file.modified_at} {file.size}"
