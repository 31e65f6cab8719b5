"""What differs between two runs, leaving out what differs between any two."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from bench_core.attempts.ids import RUN_ID
from bench_core.commits import hashes_in
from bench_core.logs.stream import without_generated
from bench_core.rows import Difference, ResultRow
from bench_core.secrecy import without_secrets

MOST = 40

_NAMES = re.compile(r"(?:^|[/.])(?:run_name|job_name|version|hostname|master_addr|\w*_id)$", re.IGNORECASE)
_COMMITS = re.compile(
    r"commit(?!_(?:time|date))(?![a-z])|git_?(?:hash|sha|rev)|(?:^|[_./])(?:sha|revision)$", re.IGNORECASE
)
_FLAG = re.compile(r"""--(\w+)(?:=([^\s'"]*))?""")
_OURS = re.compile(rf"{RUN_ID.pattern}(?:-\d+-\w{{4}}|-\w{{4}}\b)?")


@dataclass(frozen=True)
class RunFacts:
    """What is known of one training of a run, for comparing it with another."""

    result: ResultRow
    config: Mapping[str, str] = field(default_factory=dict)
    recipe: Mapping[str, Any] = field(default_factory=dict)
    nodes: list[str] = field(default_factory=list)
    commit_entry: str | None = None  # of its versions or config, as its benchmark's `source` names it


def differences(before: RunFacts, after: RunFacts, earlier: RunFacts | None = None) -> list[Difference]:
    """List what differs between two runs, with the likeliest causes of a slowdown first.

    A config value that also changed between `earlier` and `before` is taken to change in every run, and is left out.
    A commit may do that too, but is never left out, and comes first.
    """
    old, new = _comparable(before), _comparable(after)
    older = _comparable(earlier) if earlier else old
    if before.result["image_digest"] and after.result["image_digest"]:  # they tell more, and tags can be moved
        del old["image", "reference"], new["image", "reference"]
    commits: list[Difference] = []
    found: list[Difference] = []
    for key in old | new:
        kind, name = key
        is_a_commit = kind in ("version", "config") and _is_a_commit(after, name, new.get(key) or "")
        if is_a_commit and new.get(key) and old.get(key) not in (None, new[key]):
            commits.append({"kind": kind, "name": name, "before": old[key], "after": new[key]})
            continue
        one, other = (_steady(kind, side.get(key)) for side in (old, new))
        is_unknown = kind in ("image", "cluster", "version") and None in (one, other)
        always_changes = kind == "config" and older.get(key) is not None and _steady(kind, older[key]) != one
        if one != other and not is_unknown and not always_changes:
            found.append({"kind": kind, "name": name, "before": old.get(key), "after": new.get(key)})
    if before.nodes and after.nodes and (gone := sorted({*before.nodes} - {*after.nodes})):
        come = sorted({*after.nodes} - {*before.nodes})
        found.append(
            {"kind": "nodes", "name": f"{len(gone)} of {len(before.nodes)}", "before": _few(gone), "after": _few(come)}
        )
    order = ["version", "recipe", "flag", "image", "cluster", "nodes", "config"]
    return [*commits, *sorted(found, key=lambda each: order.index(each["kind"]))][:MOST]


def describe(difference: Difference) -> str:
    """Describe a difference in one line."""
    return f"{difference['kind']} {difference['name']}: {_shown(difference['before'])} → {_shown(difference['after'])}"


def _shown(value: str | None) -> str:
    """Shorten a value for display, and a hash in it to twelve digits."""
    if value is None:
        return "unset"
    return re.sub(r"(?<=[0-9a-f]{12})[0-9a-f]{28,}", "", value)[:100]


def _comparable(run: RunFacts) -> dict[tuple[str, str], str | None]:
    result = run.result
    values: dict[tuple[str, str], str | None] = {
        ("version", library): version for library, version in (result["versions"] or {}).items()
    }
    values |= {("image", "digest"): result["image_digest"], ("cluster", "name"): result["cluster"]}
    values["image", "reference"] = result["image_ref"]
    values["recipe", "commit"] = result["recipe_commit"]
    for kind, entries in (("config", run.config.items()), ("recipe", _flat(run.recipe))):
        for name, value in entries:
            if "--xla" in value and "command" not in name:
                values |= {("flag", flag): setting or "true" for flag, setting in _FLAG.findall(value)}
            elif kind == "recipe" or not _NAMES.search(name) or _is_a_commit(run, name, value):
                values[kind, name] = value
    return values


def _is_a_commit(run: RunFacts, name: str, value: str) -> bool:
    return name == run.commit_entry or bool(_COMMITS.search(name) and hashes_in(value))


def _steady(kind: str, value: str | None) -> str | None:
    """Strip the dates and run names from a config value. A number that only looks like a date stays."""
    is_text = kind == "config" and value and not value.isdigit()
    return without_generated(_OURS.sub("", value or "")) if is_text else value


def _flat(node: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(node, Mapping):
        for key, value in node.items():
            yield from _flat(value, f"{path}.{key}" if path else key)
    else:
        yield path, without_secrets({path.rpartition(".")[2]: str(node)}).popitem()[1]


def _few(names: list[str]) -> str:
    shown = ", ".join(names[:3])
    return f"{shown} and {len(names) - 3} more" if len(names) > 3 else shown
