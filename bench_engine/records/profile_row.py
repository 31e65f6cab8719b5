"""A profile's row of the warehouse, which holds only the largest of its ops."""

from dataclasses import asdict
from typing import cast

from bench_core.attempts.attempt import Attempt
from bench_core.profiles.model import Profile
from bench_core.rows import ProfileRow
from resources.warehouse.schema import PROFILES

_LARGEST = 20  # of a profile's ops and categories
_LONGEST_OP_NAME = 300


def profile_row(attempt: Attempt, training: str, profile: Profile) -> ProfileRow:
    """Make the row of one training's profile."""
    key = {"run_id": attempt.run_id, "cell": attempt.cell, "night": attempt.night, "training": training}
    categories = sorted(profile.categories, key=lambda each: -each.step_s)[:_LARGEST]
    ops = sorted(profile.ops, key=lambda each: -each.step_s)[:_LARGEST]
    values = {
        **vars(profile),
        **key,
        "purpose": attempt.purpose,
        "step": asdict(profile.step),
        "straggler": profile.straggler and asdict(profile.straggler),
        "categories": list(map(asdict, categories)),
        "ops": [
            {"name": op.name[:_LONGEST_OP_NAME], "category": op.category[:_LONGEST_OP_NAME], "part": op.part}
            | {"total_s": op.total_s, "count": op.count, "step_s": op.step_s}
            for op in ops
        ],
    }
    return cast(ProfileRow, {column.name: values[column.name] for column in PROFILES.columns})
