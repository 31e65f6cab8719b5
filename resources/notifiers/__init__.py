"""Tell owners of their incidents, by a Slack-compatible webhook or a GitHub issue."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Notice:
    """What an owner is told about one incident.

    Every field but the links may hold anyone's text, and is shown only where it cannot be markup.
    """

    id: str
    title: str
    details: str
    link: str | None = None
    source_link: str | None = None  # to its culprit, or else to the commits that may be

    @property
    def links(self) -> dict[str, str]:
        """Its links, by their words."""
        return {words: link for words, link in (("The run", self.link), ("The code", self.source_link)) if link}


class Notifier(Protocol):
    """A service through which owners hear of their incidents."""

    def open(self, notice: Notice) -> str:
        """Announce an incident. Return the handle by which `update` and `close` find it again."""

    def update(self, handle: str, notice: Notice) -> None:
        """Bring the announcement up to date, without alerting anyone again."""

    def follow_up(self, notice: Notice) -> None:
        """Pass on news of an incident, unless `update` has shown it already."""

    def reopen(self, handle: str, notice: Notice, quietly: bool) -> None:
        """Show a closed announcement as open again. If `quietly`, send no new message."""

    def close(self, handle: str, notice: Notice, quietly: bool) -> None:
        """Say that the incident is over. If `quietly`, send no new message."""


def inert(text: str) -> str:
    """Make text safe to show in a code block: it cannot end the block, or mention anyone."""
    return text.replace("`", "'").replace("@", "@\u200b")


def within(most_bytes: int, text: str, render: Callable[[str], str]) -> str:
    """Render a text, leaving out as much of its middle as it takes to fit. Its start says what, and its end why."""

    def keeping(count: int) -> str:
        return render(f"{text[:count]}\n[…]\n{text[len(text) - count :]}")

    if len(render(text).encode()) <= most_bytes:
        return render(text)
    too_many = bisect_left(range(len(text) // 2), True, key=lambda count: len(keeping(count).encode()) > most_bytes)
    return keeping(max(0, too_many - 1))
