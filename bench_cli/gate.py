"""The options that `try`, `run` and `compare` share, to gate a pull request and to tell it what was found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from bench_cli.output import plain
from bench_core.errors import BadInput

if TYPE_CHECKING:
    from bench_core.config.project_file import GitHubNotifier
    from bench_core.incidents.findings import Finding
    from bench_core.incidents.gate import Gate
    from bench_core.project import Project

_OPTIONS = (
    click.option("--fail-if-slower", metavar="2%", help="Exit with 1 if it is slower by more, or its loss changes."),
    click.option("--allow-loss-change", is_flag=True, help="A changed loss does not fail --fail-if-slower."),
    click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request's comment."),
    click.option("--comment", type=click.IntRange(min=1), metavar="NUMBER", help="Post that on this pull request."),
    click.option("--notifier", metavar="NAME", help="The GitHub notifier for --comment, if there are several."),
)


@dataclass(frozen=True)
class Gating:
    """What the gate's options ask of a command."""

    gate: "Gate"
    as_markdown: bool
    pull_request: int | None
    notifier: str | None

    def check(self, project: "Project") -> None:
        """Refuse a comment that could not be posted, before anything runs."""
        if self.pull_request:
            self._github(project)

    def conclude(self, project: "Project", findings: Sequence["Finding"], name: Sequence[str], subject: str) -> bool:
        """Print and post what the options ask for, and say whether all passed. A later push edits the same `name`."""
        from bench_core.incidents.finding_text import markdown, name_of

        text = plain(project.hide_secrets(markdown(findings, self.gate, subject)))
        if self.as_markdown:
            click.echo(text, nl=False)
        objections = {name_of(each): reason for each in findings if (reason := self.gate.objection(each))}
        if self.gate.limit_pct is not None:
            lines = [f"{what} does not pass: {reason}." for what, reason in objections.items()]
            click.echo(plain("\n".join([*lines, f"{self.gate.headline(findings)}."])), err=True)
        if self.pull_request:
            self._post(project, self.pull_request, name, text)
        return not objections

    def _post(self, project: "Project", pull_request: int, name: Sequence[str], text: str) -> None:
        from bench_core.hashing import short_hash
        from resources.errors import NotifierError
        from resources.notifiers.github import GitHub
        from resources.notifiers.web import Sender

        try:
            GitHub(self._github(project), Sender()).comment(pull_request, f"gate {short_hash(list(name))}", text)
        except NotifierError as error:
            raise NotifierError(f"The comment was not posted: {project.hide_secrets(str(error))}.") from None

    def _github(self, project: "Project") -> "GitHubNotifier":
        known = {name: each for name, each in project.settings.notifiers.items() if each.kind == "github"}
        name = self.notifier or (next(iter(known)) if len(known) == 1 else "")
        if name not in known:
            fix = f"Choose one with --notifier: {', '.join(known)}." if known else "Add one to bench.yaml."
            raise BadInput(f"--comment needs a notifier of the kind `github`. {fix}")
        project.require("notifiers", name)
        return known[name]


def gate_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the gate's options, as its one argument `gating`."""

    @wraps(command)
    def with_gating(
        fail_if_slower: str | None,
        allow_loss_change: bool,
        markdown: bool,
        comment: int | None,
        notifier: str | None,
        **others: Any,
    ) -> None:
        from bench_core.incidents.gate import Gate, parse_limit

        if markdown and others["as_json"]:
            raise BadInput("Give --json or --markdown, not both.")
        if (allow_loss_change and fail_if_slower is None) or (notifier and not comment):
            raise BadInput("--allow-loss-change needs --fail-if-slower, and --notifier needs --comment.")
        gate = Gate(None if fail_if_slower is None else parse_limit(fail_if_slower), allow_loss_change)
        command(gating=Gating(gate, markdown, comment, notifier), **others)

    decorated: Callable[..., None] = with_gating
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
