"""Which commit of its source a run was of, and the commits between two runs.

What a past run showed never changes, so it is kept in the artifact store. Its image or its repository may go.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any, TypedDict

from bench_core.attempts.attempt import Attempt
from bench_core.commits import one_line, version_in
from bench_core.config.environment import expand
from bench_core.config.suite_file import Source
from bench_core.errors import BadInput
from resources.errors import StoreError
from resources.git import Repository
from resources.services import Services
from resources.storage import keys

MOST_LISTED = 200


class Range(TypedDict):
    """The commits after a good run's, up to a bad run's."""

    good: str
    bad: str
    count: int
    commits: list[dict[str, Any]]  # the first `MOST_LISTED`
    link: str | None


class Sources:
    """Reads the `source` of a project's benchmarks. Whatever it cannot tell raises `BadInput` with the reason."""

    def __init__(self, services: Services, timeout_s: float = 600) -> None:
        self._services = services
        self._timeout_s = timeout_s
        self._repositories: dict[str, Repository] = {}

    def repository(self, source: Source) -> Repository:
        """Open a source's repository."""
        if source.repo not in self._repositories:
            project = self._services.project
            self._repositories[source.repo] = Repository(
                expand(source.repo),
                project.root,
                project.state / "sources",
                with_files=False,
                timeout_s=self._timeout_s,
            )
        return self._repositories[source.repo]

    def version_of(self, source: Source, attempt: Attempt) -> str:
        """Give the text that names a run's commit: from its log, else its image's label, else its own variable."""
        question = [attempt.run_id, source.version, source.env]
        version: str | None = self._kept(question, lambda: self._read_version(source, attempt))
        if version:
            return version
        if not source.version:
            raise BadInput("The benchmark's `source` has no `version`, to say where a run states its commit.")
        raise BadInput(
            f"The run {attempt.run_id} has no {source.version!r} in its log's versions or config, "
            "or among its image's labels."
        )

    def commit_of(self, source: Source, attempt: Attempt) -> str:
        """Give the whole hash of the commit that a run was of."""
        version = self.version_of(source, attempt)
        repository = self.repository(source)
        if commit := repository.commit_named_by(version):
            return commit
        raise BadInput(f"The run {attempt.run_id} was of {version!r}, which is no commit or tag of {repository.name}.")

    def between(self, source: Source, good: Attempt, bad: Attempt, may_fetch: bool) -> Range | None:
        """List the commits between two runs. Without `may_fetch`, give only a list that was made before."""
        repository = self.repository(source)

        def read() -> Range:
            ends = [self.commit_of(source, each) for each in (good, bad)]
            _, *commits = repository.first_parents(*ends)
            link = repository.site.between(*ends) if repository.site and commits else None
            listed = [asdict(each) for each in commits[:MOST_LISTED]]
            return Range(good=ends[0], bad=ends[1], count=len(commits), commits=listed, link=link)

        question = [good.run_id, bad.run_id, repository.name, source.version, source.env]
        found: Range | None = self._kept(question, read if may_fetch else None)
        return found

    def _read_version(self, source: Source, attempt: Attempt) -> str | None:
        services = self._services
        version = None
        if source.version and attempt.logs:
            version = version_in(services.attempts.log(attempt), source.version)
        if source.version and not version and attempt.image_ref and attempt.image_digest:
            image = f"{attempt.image_ref.partition('@')[0]}@{attempt.image_digest}"
            version = services.registry.labels(image).get(source.version)
        if not version and source.env:
            variables = attempt.recipe[attempt.stage].get("env", {}) | attempt.recipe["sweep"]
            version = variables.get(source.env)
        return version and one_line(services.project.hide_secrets(version))

    def _kept(self, question: object, answer: Callable[[], object] | None) -> Any:
        store = self._services.artifacts.store
        key = keys.source_fact(question)
        with suppress(ValueError, LookupError, TypeError):
            return json.loads(store.read(key) or b"")["answer"]
        if answer is None:
            return None
        found = answer()
        with suppress(StoreError, OSError):  # someone who may only read asks again the next time
            store.write(key, [json.dumps({"answer": found}).encode()])
        return found
