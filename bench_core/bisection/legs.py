"""The legs of a bisection. Each searches one lineup of candidates: images, or commits."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

from bench_core.bisection.record import End, Over
from bench_core.bisection.search import Decision
from bench_core.bisection.symptom import Judgement
from bench_core.commits import Site
from bench_core.errors import BadInput

MOST_NIGHTS = 400

_REVERT = re.compile(r'Revert "(.+)"')
_PULL_REQUEST = re.compile(r" \(#\d+\)$")


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One thing that can be run: an image, or a commit with the image that it runs in."""

    over: Over
    name: str  # a date, an image's reference or a whole hash
    image: str
    digest: str | None = None
    commit: str | None = None  # of the source, if a variable must carry it
    recipe_commit: str | None = None
    subject: str | None = None
    link: str | None = None

    @property
    def arm(self) -> str:
        """What its attempts record that they ran."""
        return f"{self.over} {self.name}"

    @property
    def short_name(self) -> str:
        """Its name in a sentence."""
        return self.name if self.over == "image" else self.name[:7]


@dataclass(frozen=True)
class Lineup:
    """The candidates of one leg in order, from the good end to the bad one."""

    candidates: list[Candidate]
    site: Site | None = None

    @property
    def over(self) -> Over:
        """What its candidates are."""
        return self.candidates[0].over

    @cached_property
    def reverts(self) -> dict[int, int]:
        """The position of the commit that undoes each of some others, as far as git's usual subject tells."""
        by_subject: dict[str, int] = {}
        found = {}
        for position, each in enumerate(self.candidates):
            reverted = _REVERT.match(each.subject or "")
            if reverted and reverted[1] in by_subject:
                found[by_subject[reverted[1]]] = position
            by_subject[each.subject or ""] = by_subject[_PULL_REQUEST.sub("", each.subject or "")] = position
        return found

    @property
    def noun(self) -> str:
        """What a sentence calls one of them."""
        return "recipe commit" if self.over == "recipe" else self.over

    @property
    def last(self) -> int:
        """The position of the bad end, which is also the number of candidates that may be the culprit."""
        return len(self.candidates) - 1


@dataclass(frozen=True)
class Leg:
    """A lineup, and what its probes have come to."""

    lineup: Lineup
    judgement: Judgement
    missing: Mapping[int, str]  # why each of some candidates cannot be run
    doubt: str | None = None  # why its ends may be alike although the cause is among its candidates

    @property
    def decision(self) -> Decision:
        """Where its search stands."""
        return self.judgement.decision


def images_between(template: str, good: End, bad: End, takes_digests: bool) -> Lineup | None:
    """List the images from one end to the other, if they differ: one for each date, or else only the two."""
    if not good.image or not bad.image or (good.digest and good.digest == bad.digest):
        return None

    def candidate(name: str, image: str, digest: str | None = None) -> Candidate:
        digest = digest if takes_digests else None
        return Candidate(over="image", name=name, image=image, digest=digest, recipe_commit=bad.recipe_commit)

    are_dated = all(end.image == template.replace("{date}", end.night or "") for end in (good, bad))
    if good.image != bad.image and good.night and bad.night and are_dated:
        first = date.fromisoformat(good.night)
        if (count := (date.fromisoformat(bad.night) - first).days) > MOST_NIGHTS:
            raise BadInput(f"{good.night} and {bad.night} are over {MOST_NIGHTS} nights apart. Choose nearer ends.")
        nights = (str(first + timedelta(days)) for days in range(1, count))
        between = [candidate(night, template.replace("{date}", night)) for night in nights]
        return Lineup(
            [candidate(good.night, good.image, good.digest), *between, candidate(bad.night, bad.image, bad.digest)]
        )
    if good.image == bad.image and not (good.digest and bad.digest and takes_digests):
        return None
    names = ["@".join(filter(None, ((end.image or "").partition("@")[0], end.digest))) for end in (good, bad)]
    return Lineup([candidate(names[0], good.image, good.digest), candidate(names[1], bad.image, bad.digest)])
