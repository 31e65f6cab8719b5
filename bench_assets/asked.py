"""Read what a Dagster run is asked to do, from the config of `bench_launch` and from its tags."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from bench_assets import tags
from bench_core.errors import BadInput
from bench_core.nights import parse_night
from resources.dagster_resources import BenchLaunch


@dataclass(frozen=True, kw_only=True)
class Asked:
    """What a person or a sensor has said about a run. None stands for not said."""

    night: str | None
    image_digest: str | None
    only_if_missing: bool
    trigger: str | None
    ingested_run_id: str | None

    @classmethod
    def read(cls, config: BenchLaunch, run_tags: Mapping[str, str]) -> "Asked":
        """Join the config and the tags. Raises `BadInput` where they disagree, or a value cannot be used."""
        night = _one_of("night", config.night, tags.NIGHT, run_tags)
        digest = _one_of("image_digest", config.image_digest, tags.IMAGE_DIGEST, run_tags)
        if digest and not re.fullmatch("sha256:[0-9a-f]{64}", digest):
            raise BadInput(
                f"The image digest {digest[:100]!r} is not one. Write sha256: and 64 hex digits, with no image name."
            )
        return cls(
            night=parse_night(night).isoformat() if night else None,
            image_digest=digest,
            only_if_missing=config.only_if_missing or tags.ONLY_IF_MISSING in run_tags,
            trigger=run_tags.get(tags.TRIGGER),
            ingested_run_id=run_tags.get(tags.INGESTED),
        )


def _one_of(key: str, configured: str | None, tag: str, run_tags: Mapping[str, str]) -> str | None:
    configured, tagged = (configured or "").strip(), run_tags.get(tag, "").strip()
    if configured and tagged and configured != tagged:
        raise BadInput(f"The config's {key} is {configured!r}, and the tag {tag} is {tagged!r}. Remove one.")
    return configured or tagged or None
