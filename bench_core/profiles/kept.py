"""What is kept of an attempt's profiles, beside its record. The raw files stay where the workload wrote them."""

import json
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Any, cast

from bench_core.errors import BadInput
from bench_core.logs.model import Training
from bench_core.profiles.model import Profile

FORMAT_VERSION = 1

# A profiler starts, and then writes its file, in the steps around those that it marks. A log may also count from 1.
_BEFORE, _AFTER = 1, 2


@dataclass(frozen=True)
class KeptProfiles:
    """The profile of each of an attempt's trainings that has one, and why any is missing."""

    profiles: dict[str, Profile] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def to_json(self) -> bytes:
        """Write it as it is stored."""
        return json.dumps({"format": FORMAT_VERSION} | asdict(self), separators=(",", ":"), allow_nan=False).encode()

    @classmethod
    def from_json(cls, data: bytes, uri: str) -> "KeptProfiles":
        """Read what is stored, or raise `BadInput` that names its `uri`."""
        try:
            record = json.loads(data)
            if record["format"] > FORMAT_VERSION:
                raise BadInput(f"{uri} was written by a later release of bench-assets. Upgrade to read it.")
            return cast(KeptProfiles, _adapter().validate_python(record))
        except (ValueError, KeyError, TypeError):
            raise BadInput(f"{uri} is damaged. Materialise `training_profile` to make it again.") from None


@cache
def _adapter() -> Any:
    from pydantic import TypeAdapter  # slow to import, and `bench mfu` does without it

    return TypeAdapter(KeptProfiles)


def steps_under(profile: Profile, training: Training) -> set[int]:
    """Give the numbers, in a training's log, of the steps that a profile may have slowed."""
    origins = {training.first if profile.marks_count_from_start else 0}
    if training.first > 1:  # it has resumed, and may have told its profiler so; or it logs only some steps
        origins.add(0)
    around = range(-_BEFORE, _AFTER + 1)
    return {origin + number + offset for origin in origins for number in profile.marked_steps for offset in around}
