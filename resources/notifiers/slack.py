"""A Slack-compatible incoming webhook."""

from dataclasses import replace
from functools import partial
from html import escape

from bench_core.config.project_file import SlackNotifier
from resources.notifiers import Notice, inert, within
from resources.notifiers.web import Sender, with_retries

_MOST_BYTES = 3_900  # Slack splits a message of about 4,000 characters, even inside a code block
_TITLE_CHARS = 400


class Slack:
    """A `Notifier` that posts messages to a webhook."""

    def __init__(self, settings: SlackNotifier, sender: Sender) -> None:
        self._sender = sender
        self._url = settings.url.strip()

    @with_retries
    def open(self, notice: Notice) -> str:
        """Post the notice. A webhook gives nothing to find it by, so the handle is empty."""
        text = within(_MOST_BYTES, notice.details, partial(_message, notice))
        self._sender.send("POST", self._url, json={"text": text, "unfurl_links": False, "unfurl_media": False})
        return ""

    def update(self, handle: str, notice: Notice) -> None:
        """Do nothing, since a webhook cannot edit its message."""

    def follow_up(self, notice: Notice) -> None:
        """Post the news as a message of its own."""
        self.open(notice)

    def reopen(self, handle: str, notice: Notice, quietly: bool) -> None:
        """Post the notice again as reopened, unless `quietly`."""
        if not quietly:
            self.open(replace(notice, title=f"Reopened: {notice.title}"))

    def close(self, handle: str, notice: Notice, quietly: bool) -> None:
        """Post the closing notice as a new message, unless `quietly`."""
        if not quietly:
            self.open(notice)


def _message(notice: Notice, details: str) -> str:
    title, details = (escape(inert(text), quote=False) for text in (notice.title[:_TITLE_CHARS], details))
    lines = [f"`{title}`", f"```\n{details}\n```"]
    if notice.links:
        lines.append(" · ".join(f"<{link}|{words}>" for words, link in notice.links.items()))
    return "\n".join(lines)
