"""A GitHub issue, which is edited while its incident lasts and then closed; and a pull request's comment."""

from contextlib import suppress
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests

from bench_core.config.project_file import GitHubNotifier
from resources.errors import NotifierError
from resources.notifiers import Notice, inert, within
from resources.notifiers.web import Sender, with_retries

_MOST_BYTES = 65_000  # GitHub refuses a body of over 65,536 characters
_MOST_REDIRECTS = 5
_MOST_PAGES = 100
_REDIRECTS = (301, 302, 307, 308)
_GONE = 410  # someone has deleted the issue
_NOT_GITHUB = "its answer is not GitHub's"


class GitHub:
    """A `Notifier` that keeps one GitHub issue for each incident."""

    def __init__(self, settings: GitHubNotifier, sender: Sender) -> None:
        self._settings = settings
        self._sender = sender
        self._issues_url = f"{settings.api.rstrip('/')}/repos/{settings.repo}/issues"
        self._open_issues: dict[str, str] | None = None  # each number, by the first line of its body

    @with_retries
    def open(self, notice: Notice) -> str:
        """Open an issue, and return its number. One that an earlier try has opened is used again."""
        try:
            known = self._list_open_issues() if self._open_issues is None else self._open_issues
            if _mark(notice) not in known:
                self._open_issues = None  # unknown, if the reply is lost
                people = {"labels": self._settings.labels, "assignees": self._settings.assignees}
                made = self._send("POST", self._issues_url, json=_content(notice) | people).json()
                known[_mark(notice)] = str(made["number"])
        except (KeyError, TypeError, AttributeError, ValueError):
            raise NotifierError(_NOT_GITHUB) from None
        self._open_issues = known
        return known[_mark(notice)]

    @with_retries
    def update(self, handle: str, notice: Notice) -> None:
        """Edit the issue's title and body."""
        self._edit(handle, _content(notice))

    def follow_up(self, notice: Notice) -> None:
        """Do nothing, since the issue's body already has the news."""

    @with_retries
    def reopen(self, handle: str, notice: Notice, quietly: bool) -> None:
        """Open the issue again."""
        self._edit(handle, _content(notice) | {"state": "open"})

    @with_retries
    def close(self, handle: str, notice: Notice, quietly: bool) -> None:
        """Close the issue. It takes one edit, which is safe to repeat, where a comment could be posted twice."""
        self._edit(handle, _content(notice) | {"state": "closed", "state_reason": "completed"})

    @with_retries
    def comment(self, pull_request: int, name: str, text: str) -> None:
        """Put Markdown in the pull request's comment of this name, which is made the first time and then edited."""
        mark = f"<!-- bench-assets {name} -->"
        content = {"body": within(_MOST_BYTES, text, lambda kept: f"{mark}\n{kept}")}
        url = f"{self._issues_url}/{pull_request}/comments"
        try:
            if number := self._by_first_line(f"{url}?per_page=100", "id").get(mark):
                self._send("PATCH", f"{self._issues_url}/comments/{number}", json=content).json()
            else:
                self._send("POST", url, json=content).json()
        except (KeyError, TypeError, AttributeError, ValueError):
            raise NotifierError(_NOT_GITHUB) from None

    def _edit(self, number: str, fields: dict[str, Any]) -> None:
        try:
            self._send("PATCH", f"{self._issues_url}/{number}", (_GONE,), json=fields).json()
        except ValueError:
            raise NotifierError(_NOT_GITHUB) from None

    def _list_open_issues(self) -> dict[str, str]:
        return self._by_first_line(f"{self._issues_url}?state=open&per_page=100", "number")

    def _by_first_line(self, url: str, field: str) -> dict[str, str]:
        """List issues or comments, and give one field of each by the first line of its body."""
        found: dict[str, str] = {}
        for _ in range(_MOST_PAGES):
            reply = self._send("GET", url)
            for issue in reply.json():
                found.setdefault((issue.get("body") or "").partition("\n")[0].strip(), str(issue[field]))
            if "next" not in reply.links:
                break
            url = _on_the_same_host(reply.url, reply.links["next"]["url"])
        return found

    def _send(self, method: str, url: str, accepted: tuple[int, ...] = (), **options: Any) -> requests.Response:
        """Send a request, and the same again to where a renamed repository or a transferred issue now is."""
        headers = {"Authorization": f"Bearer {self._settings.token.strip()}", "Accept": "application/vnd.github+json"}
        for _ in range(_MOST_REDIRECTS + 1):
            reply = self._sender.send(method, url, (*accepted, *_REDIRECTS), headers=headers, **options)
            if reply.status_code not in _REDIRECTS:
                return reply
            url = _on_the_same_host(reply.url, reply.headers.get("Location", ""))
        raise NotifierError("it redirects without end. Check `repo` and `api`")


def _on_the_same_host(url: str, target: str) -> str:
    """Resolve an address that a reply gave. Refuse one with another scheme, host or port, which would get the token."""
    with suppress(ValueError):
        resolved = urljoin(url, target)
        if urlsplit(resolved)[:2] == urlsplit(url)[:2]:
            return resolved
    raise NotifierError("it points to another host, which is not sent the token. Check `repo` and `api`")


def _mark(notice: Notice) -> str:
    return f"<!-- bench-assets {notice.id} -->"


def _content(notice: Notice) -> dict[str, Any]:
    link = " · ".join(f"[{words}]({link})" for words, link in notice.links.items())
    body = within(_MOST_BYTES, notice.details, lambda details: f"{_mark(notice)}\n```\n{inert(details)}\n```\n{link}")
    return {"title": inert(notice.title)[:250], "body": body}
