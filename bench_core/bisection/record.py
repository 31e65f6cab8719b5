"""A bisection as it is stored: what it was asked, and its answer so far. Its probes are attempts of their own."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from bench_core.attempts.attempt import timestamp
from bench_core.bisection.levels import Levels
from bench_core.bisection.symptom import Symptom
from bench_core.errors import BadInput

_FORMAT = 1

Over = Literal["image", "commit", "recipe"]  # the last two are commits: of the source, and of a Helm recipe


@dataclass(frozen=True, kw_only=True)
class End:
    """What ran at one end of a bisection. None stands for unknown, or for what is not bisected."""

    night: str | None = None
    run_id: str | None = None
    image: str | None = None
    digest: str | None = None
    commit: str | None = None
    recipe_commit: str | None = None


@dataclass(kw_only=True)
class Answer:
    """What a bisection has found. Its fields are those of `bench bisect --json`."""

    id: str
    cell: str
    incident: str | None
    kind: str
    status: Literal["running", "found", "narrowed", "not_reproduced"]
    over: Over
    culprit: str | None = None
    subject: str | None = None
    link: str | None = None
    candidates: list[str] = field(default_factory=list)
    confidence: float | None = None
    change_pct: float | None = None
    first_bad_image: str | None = None
    summary: str = ""
    notes: list[str] = field(default_factory=list)
    runs: int = 0
    chip_hours: float = 0
    probes: list[dict[str, Any]] = field(default_factory=list)
    is_automatic: bool = False


@dataclass(kw_only=True)
class Bisection:
    """One question about one cell. Its id follows from the question, so asking again finds it."""

    id: str
    environment: str
    cell: str
    recipe_hash: str  # of all in the cell that its probes share
    good: End
    bad: End
    symptom: Symptom
    incident: str | None = None
    began_at: str = field(default_factory=timestamp)
    ignored_run_ids: list[str] = field(default_factory=list)  # the probes from before it began afresh
    notes: list[str] = field(default_factory=list)  # on what it cannot search
    answer: Answer | None = None

    def to_json(self) -> bytes:
        """Write the record as it is stored."""
        return json.dumps({"format": _FORMAT} | asdict(self), indent=1, allow_nan=False).encode()

    @classmethod
    def from_json(cls, data: bytes, uri: str) -> "Bisection":
        """Read a stored record, or raise `BadInput` that names its `uri`."""
        try:
            record = json.loads(data)
            if record.pop("format") > _FORMAT:
                raise BadInput(f"{uri} was written by a later release of bench-assets. Upgrade to read it.")
            parts = {
                "good": End(**record["good"]),
                "bad": End(**record["bad"]),
                "symptom": Symptom(**record["symptom"] | {"levels": Levels(**record["symptom"]["levels"])}),
                "answer": record["answer"] and Answer(**record["answer"]),
            }
            return cls(**record | parts)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise BadInput(f"{uri} is damaged ({error}). Delete it, and ask again.") from None
