"""When a suite is due, and what a sensor remembers between its ticks."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim

from bench_core.config.suite_file import Suite
from bench_core.config.values import CRON_NAMES


def cron_times(suite: Suite, after: datetime) -> Iterator[datetime]:
    """In UTC. A time that the clocks skip comes at the change, and one that they repeat comes once."""
    if suite.schedule:
        for local in CronSim(
            CRON_NAMES.get(suite.schedule, suite.schedule), after.astimezone(ZoneInfo(suite.timezone))
        ):
            if (moment := local.astimezone(UTC)) > after:
                after = moment
                yield moment


@dataclass
class Occasion:
    """A cron time or a new digest. It is remembered until each of its cells has ended or been missed."""

    at: str
    image: str | None = None  # for a new digest, whose it is
    digests: dict[str, str] = field(default_factory=dict)  # of the images that have come
    problems: dict[str, str] = field(default_factory=dict)  # why the others have not
    unanswered_since: dict[str, float] = field(default_factory=dict)  # where the registry itself is the problem
    done: list[str] = field(default_factory=list)  # hashes of the cells that have ended or been missed
    asked_at: float = 0

    @property
    def trigger(self) -> str:
        return f"{self.at} {self.image}" if self.image else self.at


@dataclass
class SensorCursor:
    caught_up_to: str  # each cron time until then has become an occasion
    latest: str | None = None  # the last that has, which may be ahead of that after downtime
    occasions: list[Occasion] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)  # the last seen of each watched image
    asked_at: float = 0

    @classmethod
    def load(cls, text: str | None, now: datetime) -> "SensorCursor":
        """A new sensor starts from now, so turning it on launches nothing for the past."""
        if not text:
            return cls(now.isoformat())
        stored = json.loads(text)
        return cls(**stored | {"occasions": [Occasion(**each) for each in stored["occasions"]]})

    def dump(self) -> str:
        return json.dumps(asdict(self))
