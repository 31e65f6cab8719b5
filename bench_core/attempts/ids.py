"""The ids of runs, experiments and bisections."""

import re
import secrets
from datetime import UTC, datetime

RUN_ID = re.compile(r"\d{6}-\d{6}-[0-9a-f]{7}")
ANY_RUN_ID = re.compile(rf"{RUN_ID.pattern}|\d{{6}}-\d+-[0-9a-f]{{12}}")  # also that of a run which was ingested
EXPERIMENT_PREFIX = "x-"  # and then the like of a run id, make an experiment's id
BISECTION_PREFIX = "b-"  # and then ten hex digits


def new_run_id() -> str:
    """Make a run id. Ids sort by time, to a 256th of a second."""
    now = datetime.now(UTC)
    return f"{now:%y%m%d-%H%M%S}-{now.microsecond * 256 // 10**6:02x}{secrets.token_hex(3)[:5]}"


def is_experiment_id(name: str) -> bool:
    """Say whether a name has the form of an experiment's id."""
    return name.startswith(EXPERIMENT_PREFIX) and bool(RUN_ID.fullmatch(name.removeprefix(EXPERIMENT_PREFIX)))


def is_bisection_id(name: str) -> bool:
    """Say whether a name has the form of a bisection's id."""
    return bool(re.fullmatch(f"{BISECTION_PREFIX}[0-9a-f]{{10}}", name))


def is_investigation_id(name: str) -> bool:
    """Say whether a name has the form of either, as an attempt's `experiment` does."""
    return is_experiment_id(name) or is_bisection_id(name)
