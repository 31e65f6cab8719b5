"""Where people reach Dagster's UI, for links to it."""

from contextlib import suppress

from bench_core.project import Project
from bench_core.whole_file import write_whole

_NOTE = "ui-address"


def ui_address(project: Project) -> str | None:
    """Give the `ui_url` that bench.yaml states, else where `bench ui` last listened, else None."""
    if "ui_url" in project.settings.model_fields_set:
        return project.settings.ui_url.rstrip("/")
    with suppress(FileNotFoundError):
        return (project.state / _NOTE).read_text(errors="replace")
    return None


def note_ui_address(project: Project, address: str) -> None:
    """Note where `bench ui` listens."""
    project.state.mkdir(exist_ok=True)
    write_whole(project.state / _NOTE, [address.encode()])
