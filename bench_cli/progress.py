"""What `bench run` shows on standard error while it works."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from bench_cli.output import plain
from bench_cli.run_pool import Task


class _Console(Console):
    """A console that outlives its reader."""

    def on_broken_pipe(self) -> None:
        """The cells go on when nobody reads. Exiting here would leave them with nobody to cancel them."""
        self.quiet = True


@contextmanager
def progress_display(tasks: Sequence[Task], live: bool) -> Iterator[Callable[[Task | None], None]]:
    """Give the function that shows progress: on a terminal a moving line for each cell, else a line for each news."""
    console, spinner = _Console(stderr=True, soft_wrap=True), Spinner("dots")
    live = live and console.is_interactive
    several_nights = len({task.night for task in tasks}) > 1
    running: dict[Task, None] = {}
    ended: list[Task] = []

    def name(task: Task) -> str:
        return plain(f"{task.cell.key} {task.night}" if several_nights else task.cell.key)

    def show(task: Task | None) -> None:
        if task and task.ended_at:
            running.pop(task, None)
            ended.append(task)
            outcome = ("done", "green") if not task.failure else ("cancelled" if task.cancelled else "failed", "red")
            seconds = task.ended_at - (task.started_at or task.ended_at)
            console.print(Text.assemble(f"[{len(ended)}/{len(tasks)}] ", outcome, f" {name(task)} in {seconds:.0f} s"))
        elif task:
            running[task] = None
            if not live:
                console.print(Text(f"{name(task)}: {plain(task.news)}"))
        elif live:
            spinner.update(text=f"{len(ended)} of {len(tasks)} ended")
            lines = (Text.assemble(f"  {name(each)}  ", (plain(each.news), "dim")) for each in running)
            display.update(Group(spinner.render(time.monotonic()), *lines), refresh=True)

    # Without a refresh thread, since the workers are forked from this process.
    display = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False)
    if live:
        display.start()
    try:
        yield show
    finally:
        display.stop()
