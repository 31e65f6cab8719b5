"""Stay with a workload until it ends: pass its output on, and end it once it only wastes its chips."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.progress import Progress
from bench_core.attempts.verdict import CANCELLED, Ending
from bench_core.attempts.workload import Workload
from bench_core.config.suite_file import StageName
from bench_core.errors import BadInput
from bench_core.logs.whole_lines import WholeLines
from resources.clusters import Follower, Lease, State
from resources.clusters.growing_file import new_output
from resources.errors import Unreachable

POLL_S = 0.1
_FIRST_REPORT_GAP_S = 1.0
_LONGEST_REPORT_GAP_S = 60.0


class Observer(Protocol):
    """The launch that a workload runs for, which is told what happens to it."""

    dagster_run_id: str | None

    def say(self, message: str) -> None:
        """Show a line about how the launch is going."""

    def output(self, data: bytes) -> None:
        """Show the next lines that the workload has printed. They are whole, so that no secret is split."""

    def owns(self, attempt: Attempt, previous_owner: str | None, wanted: bool) -> None:
        """Note that the launch has opened this attempt, or adopted it from a launch that died.

        One that is not `wanted` has other inputs. It is only seen to its end, and is not this launch's outcome.
        """

    def own_outcome(self, stage: StageName) -> Attempt | None:
        """Give the attempt that this launch has ended, if any. Asked with the lease, just before starting one."""

    def pinned(self, image_digest: str) -> None:
        """Note the digest that the launch's image has been resolved to."""

    def will_be_retried(self, error: BaseException) -> bool:
        """Say whether a retry follows this error. If so, the workload is left running for it to adopt."""

    def raise_if_stopped(self) -> None:
        """Raise `KeyboardInterrupt` if the launch is to end. One in the main thread gets that from its signal."""


@dataclass
class Bystander:
    """The observer of a workload that is adopted on behalf of a launch which has not come back yet."""

    dagster_run_id: str | None
    relay: Callable[[str], None] = lambda message: None
    check_stop: Callable[[], None] = lambda: None

    def say(self, message: str) -> None:
        self.relay(message)

    def output(self, data: bytes) -> None: ...

    def owns(self, attempt: Attempt, previous_owner: str | None, wanted: bool) -> None: ...

    def own_outcome(self, stage: StageName) -> Attempt | None:
        return None

    def pinned(self, image_digest: str) -> None: ...

    def will_be_retried(self, error: BaseException) -> bool:
        return True  # it is not ours to cancel

    def raise_if_stopped(self) -> None:
        self.check_stop()


def supervise(
    workload: Workload, follower: Follower, log: Path, lease: Lease, observer: Observer, cancelled: threading.Event
) -> State:
    """Follow a workload to its end, and give its last state. A training that stalls or has a NaN loss is stopped."""
    progress = progress_of(workload, None)
    pods = None
    reported = None
    report_at = 0.0
    gap_s = _FIRST_REPORT_GAP_S
    with log.open("rb") as shown, log.open("rb") as watched, WholeLines(observer.output) as output:
        while True:
            state = follower.state()
            now = time.monotonic()
            if state.pods != pods:  # a new pod's lines count, and an evicted pod's do not
                progress = progress_of(workload, state.pods)
                pods = state.pods
                watched.seek(0)
            for chunk in new_output(shown):
                output.write(chunk)
            try:
                if workload.attempt.stage == "train":
                    for chunk in new_output(watched):
                        progress.feed(chunk, now)
            except BadInput as too_large:
                return _stop(follower, observer, Ending(failure="incomplete", message=str(too_large)))
            if state.ending:
                return state
            observer.raise_if_stopped()
            if cancelled.is_set():
                return _stop(follower, observer, CANCELLED)
            if not lease.is_certain() or state.note:
                progress.ignore_silence(now)
            if ending := progress.reason_to_end(now):
                return _stop(follower, observer, ending)
            news = state.note or progress.describe()
            if news and news != reported and now >= report_at:
                observer.say(news)
                reported = news
                report_at = now + gap_s
                gap_s = min(gap_s * 1.1, _LONGEST_REPORT_GAP_S)
            time.sleep(POLL_S)


def _stop(follower: Follower, observer: Observer, ending: Ending) -> State:
    """End a workload, however long its cluster is away. Giving up would leave it running, and lose the reason."""
    while True:
        try:
            return follower.stop(ending)
        except Unreachable as error:
            observer.say(f"It is to be ended. {error} Trying again.")
            observer.raise_if_stopped()
            time.sleep(_FIRST_REPORT_GAP_S)


def progress_of(workload: Workload, pods: frozenset[str] | None) -> Progress:
    """Begin to follow a workload's steps. With `pods`, only their lines count."""
    attempt = workload.attempt
    return Progress(attempt.declared, workload.stage.stall_timeout, time.monotonic(), pods, attempt.step_pattern)
