"""A GitHub issue, which is edited while its incident lasts and then closed."""

from typing import Any

from bench_core.config.project_file import GitHubNotifier
from resources.errors import NotifierError
from resources.notifiers import Notice, inert
from resources.notifiers.web import request, with_retries


class GitHub:
    """A `Notifier` that keeps one GitHub issue for each incident."""

    def __init__(self, settings: GitHubNotifier) -> None:
        self._settings = settings

    @with_retries
    def open(self, notice: Notice) -> str:
        """Open an issue, and return its number. One that an earlier try has opened is used again."""
        try:
            for issue in self._call("GET", "", params={"state": "open", "per_page": 100}):
                if (issue.get("body") or "").startswith(_mark(notice)):
                    return str(issue["number"])
            people = {"labels": self._settings.labels, "assignees": self._settings.assignees}
            return str(self._call("POST", "", json=_content(notice) | people)["number"])
        except (KeyError, TypeError, AttributeError):
            raise NotifierError("its answer is not GitHub's") from None

    @with_retries
    def update(self, handle: str, notice: Notice) -> None:
        """Edit the issue's title and body."""
        self._call("PATCH", f"/{handle}", json=_content(notice))

    @with_retries
    def reopen(self, handle: str, notice: Notice, quietly: bool) -> None:
        """Open the issue again."""
        self._call("PATCH", f"/{handle}", json=_content(notice) | {"state": "open"})

    @with_retries
    def close(self, handle: str, notice: Notice, quietly: bool) -> None:
        """Close the issue. It takes one edit, which is safe to repeat, where a comment could be posted twice."""
        self._call("PATCH", f"/{handle}", json=_content(notice) | {"state": "closed", "state_reason": "completed"})

    def _call(self, method: str, path: str, **options: Any) -> Any:
        url = f"{self._settings.api.rstrip('/')}/repos/{self._settings.repo}/issues{path}"
        headers = {"Authorization": f"Bearer {self._settings.token.strip()}", "Accept": "application/vnd.github+json"}
        try:
            return request(method, url, gone_is_fine=bool(path), headers=headers, **options).json()
        except ValueError:
            raise NotifierError("its answer is not GitHub's") from None


def _mark(notice: Notice) -> str:
    return f"<!-- bench-assets {notice.id} -->"


def _content(notice: Notice) -> dict[str, Any]:
    link = f"[The run]({notice.link})" if notice.link else ""
    return {"title": inert(notice.title)[:250], "body": f"{_mark(notice)}\n```\n{inert(notice.details)}\n```\n{link}"}
