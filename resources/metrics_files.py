"""Find the files that a stage's `metrics` names, and keep copies with the attempt."""

import glob
from datetime import datetime
from pathlib import Path

from bench_core.attempt import Attempt
from bench_core.config.environment import expand
from bench_core.logs.files import CHUNK_BYTES, log_files
from resources.attempts import Attempts

_CLOCK_GRAIN_S = 0.02  # a file's time comes from a coarser clock than ours


def metrics_pattern(attempt: Attempt, output_uri: str) -> str | None:
    fields = {"image": attempt.image_ref or "", "release": attempt.run_name, "output": output_uri}
    template = attempt.recipe[attempt.stage].get("metrics")
    return expand(template, {name: glob.escape(value) for name, value in fields.items()}) if template else None


def keep_metrics_files(attempt: Attempt, pattern: str, base: Path, attempts: Attempts) -> list[str]:
    """Returns the copies' names. A file older than the attempt is another run's."""
    since = datetime.fromisoformat(attempt.created_at).timestamp() - _CLOCK_GRAIN_S
    found = [base / name for name in sorted(glob.glob(pattern, root_dir=base, recursive=True))]  # noqa: PTH207
    names: list[str] = []
    for path in log_files(found):
        if path.is_file() and path.stat().st_mtime >= since:
            names.append(f"metrics/{len(names)}-{path.name[:200]}")
            with path.open("rb") as file:
                attempts.store.write(attempts.key(attempt, names[-1]), iter(lambda: file.read(CHUNK_BYTES), b""))
    return names
