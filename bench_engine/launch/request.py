"""What a launch is asked to do."""

from dataclasses import dataclass

from bench_core.attempts.attempt import Purpose
from bench_core.cell import Cell


@dataclass(frozen=True, kw_only=True)
class LaunchRequest:
    """One cell to run for one night. Sensors, the UI, `bench run` and investigations all ask in this form."""

    cell: Cell
    night: str
    image_digest: str | None = None  # with none, the first stage that needs one asks the registry
    trigger: str | None = None  # what a sensor launched it for
    only_if_missing: bool = False  # run nothing if the night already has its row
    purpose: Purpose = "baseline"
    experiment: str | None = None
    arm: str | None = None
