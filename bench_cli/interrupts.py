"""Run an experiment or a bisection in the foreground, so that a signal ends its workloads first."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from bench_cli.options import INTERRUPTED
from bench_cli.output import plain
from bench_core.project import Project
from bench_engine.investigation.arm import Watcher
from bench_engine.launch.cancel_requests import cancel_requested_by
from resources.services import Services


def interrupted_line(project: Project, what: str) -> str:
    """Say that a command was interrupted, and name any workload that it could not end."""
    attempts = Services.of(project).attempts
    still_open = (each for each in attempts.open_attempts() if each.status == "running")
    left = " ".join(each.run_id for each in still_open if cancel_requested_by(attempts.store, each))
    if not left:
        return f"Interrupted. The workloads of this {what} were ended."
    return f"Interrupted. A workload may still run. Try `bench cancel {left}`."


@contextmanager
def watched(project: Project, what: str) -> Iterator[Watcher]:
    """Give a watcher that prints a line for each news. `what` names the work in the line about an interrupt."""

    def say(message: str) -> None:
        with suppress(OSError):  # the runs go on when nobody reads
            click.echo(plain(project.hide_secrets(message)), err=True)

    def interrupt(*_: object) -> None:
        if not stop.is_set():  # a second one must not cut the tidying short
            raise KeyboardInterrupt

    stop = threading.Event()
    numbers = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, *numbers)}
    try:
        yield Watcher(None, say, stop=stop)
    except KeyboardInterrupt:
        say(interrupted_line(project, what))
        raise click.exceptions.Exit(INTERRUPTED) from None
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
