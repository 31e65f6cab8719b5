"""What a suite's sensor remembers between its ticks."""

import json
from dataclasses import asdict, dataclass, field
from datetime import datetime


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
        """The text that names it in a run's tag and an attempt's record."""
        return f"{self.at} {self.image}" if self.image else self.at


@dataclass
class SensorCursor:
    """What a suite's sensor knows at the end of a tick. Dagster stores it, so its fields keep their names."""

    caught_up_to: str  # each cron time until then has become an occasion
    latest: str | None = None  # the last that has, which may be ahead of that after downtime
    occasions: list[Occasion] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)  # the last seen of each watched image
    asked_at: float = 0

    @classmethod
    def load(cls, text: str | None, now: datetime) -> "SensorCursor":
        """Read a stored cursor.

        With none, the sensor starts from now, so turning it on launches nothing for the past.
        """
        if not text:
            return cls(now.isoformat())
        stored = json.loads(text)
        return cls(**stored | {"occasions": [Occasion(**each) for each in stored["occasions"]]})

    def dump(self) -> str:
        """Write it as the text that Dagster stores."""
        return json.dumps(asdict(self))
