"""Follow one Job or JobSet: its queue and run deadlines, its evictions, its logs and its end."""

import re
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from bench_core.attempts.verdict import Ending
from bench_core.attempts.workload import Workload
from bench_core.clock import SteadyClock
from bench_core.config.project_file import KubernetesSettings
from bench_core.config.values import duration_text
from bench_core.manifests.objects import WORKLOAD_LABEL
from bench_core.manifests.pod import PULL_ALLOWANCE_S
from resources.clusters import Lease, State
from resources.clusters.kubernetes.api import Api, Object, condition
from resources.clusters.kubernetes.endings import ending_of, is_over, main_status
from resources.clusters.kubernetes.logs import PodLogs
from resources.clusters.kubernetes.obstacles import Obstacle, pod_obstacle, queue_obstacle
from resources.clusters.kubernetes.pods import STARTING, PodWatch, container_statuses, is_deleted, sidecars
from resources.errors import ClusterError

_LOOK_S = 2.0
_LEAST_GAP_S = 0.1
_DIAGNOSE_S = 2.0
_KILLING_S = 600
_LAST_LOGS_S = 20
_LAST_LOGS_OF_AN_ENDED_WORKLOAD_S = 600


class KubernetesFollower:
    """Watches one Job or JobSet. A thread looks at the cluster, so that `state` never waits for it."""

    def __init__(
        self,
        api: Api,
        settings: KubernetesSettings,
        workload: Workload,
        log: Path,
        lease: Lease,
        read: Callable[[], Object | None],
    ) -> None:
        self._api = api
        self._settings = settings
        self._workload = workload
        self._read = read
        self._logs = PodLogs(api, log, lease)
        self._changed = threading.Event()
        self._closed = threading.Event()
        self._state = State(note=STARTING, pods=frozenset())
        self._crash: Exception | None = None
        self._clock = SteadyClock()  # so that setting ours passes no deadline
        self._heard_at = self._clock.now()
        self._queued_at: float | None = None
        self._spent_s: list[float] = []  # in each admission that an eviction ended
        self._evicted: set[str] = set()
        self._obstacle = Obstacle("")
        self._obstacle_since = 0.0
        self._diagnosed_at = 0.0
        self._watch = PodWatch(api, f"{WORKLOAD_LABEL}={workload.name}", self._pod_changed)
        self._thread = threading.Thread(target=self._keep_looking, daemon=True)
        self._thread.start()

    def state(self) -> State:
        if self._crash:
            raise self._crash
        state = self._state
        if self._logs.write_error:  # a verdict on a log with a gap would be wrong
            raise self._logs.write_error
        return state

    def stop(self, ending: Ending) -> State:
        """Stop watching, and save the logs. The pods end only when the workload is removed, which must come next."""
        self._closed.set()
        self._changed.set()
        self._thread.join(_LAST_LOGS_S)
        return self._state if self._state.ending else self._ended(self._state, ending, _LAST_LOGS_S)

    def close(self) -> None:
        """End the threads, and close the log."""
        self._closed.set()
        self._watch.close()
        self._logs.close()

    def _pod_changed(self, pod: Object) -> None:
        for status in container_statuses(pod):
            if status["name"] not in sidecars(pod) and status["state"].keys() & {"running", "terminated"}:
                self._logs.follow(pod["metadata"]["name"], status["name"])
        self._changed.set()

    def _keep_looking(self) -> None:
        while not self._closed.is_set() and not self._state.ending:
            self._changed.clear()
            try:
                self._look()
                self._heard_at = self._clock.now()
            except ClusterError as error:
                self._state = replace(self._state, note=f"{error} Trying again.")
                if (
                    self._clock.now() - self._heard_at
                    > self._settings.queue_timeout + self._workload.stage.timeout + PULL_ALLOWANCE_S
                ):
                    self._state = self._ended(self._state, Ending(failure="lost", message=str(error)), 0)
            except Exception as error:
                self._crash = error
                return
            self._closed.wait(_LEAST_GAP_S)
            self._changed.wait(_LOOK_S)

    def _look(self) -> None:
        # The pods before the workload, so that those deleted by a suspension find it suspended.
        trouble = self._watch.trouble
        seen = self._watch.pods
        live = self._read()
        now = self._clock.now()
        if live is None or is_deleted(live):
            gone = Ending(failure="lost", message="The workload is no longer on the cluster.")
            self._state = self._ended(self._state, gone, _LAST_LOGS_S)
            return
        if is_over(live):  # the watch may be behind, and no log may be missed
            self._watch.refresh()
            seen = self._watch.pods
        elif trouble:
            self._state = replace(self._state, note=trouble)
            return
        self._queued_at = self._queued_at or _queued_since(live)
        pods = self._current(live, seen, now)
        state = self._described(pods)
        if _is_suspended(live):
            ending = None
        elif ending := ending_of(live, pods, self._workload.out_of_time()):
            self._end(state, ending, pods)
            return
        elif state.started_at and now - state.started_at > self._workload.stage.timeout:
            ending = self._workload.out_of_time()
        waiting = [pod for pod in pods if not is_deleted(pod) and not _started_at(pod)]
        if not ending and (waiting or not state.started_at):
            ending = self._wait(live, waiting, state.started_at, now)
            state = replace(state, note=self._obstacle.message)
        elif trouble := next(iter(self._logs.trouble.copy().values()), None):
            state = replace(state, note=f"a log cannot be read: {trouble}")
        self._state = self._ended(state, ending, _LAST_LOGS_S) if ending else state

    def _current(self, live: Object, seen: list[Object], now: float) -> list[Object]:
        """Pick the pods of this admission. Kueue evicts by suspending, and makes new pods when it admits again."""
        pods = [pod for pod in seen if pod["metadata"]["uid"] not in self._evicted]
        deleted = [pod for pod in pods if is_deleted(pod)]
        newest = max((pod["metadata"]["creationTimestamp"] for pod in pods if not is_deleted(pod)), default="")
        replaced = deleted and all(pod["metadata"]["creationTimestamp"] < newest for pod in deleted)
        places = [_place(pod) for pod in pods]
        evicted = []
        if _is_suspended(live):
            evicted = pods
        elif replaced and len(set(places)) < len(places):  # a new pod has the place of a deleted one
            evicted = deleted
        if evicted:
            self._evicted |= {pod["metadata"]["uid"] for pod in evicted}
            self._spent_s.append(now - min(filter(None, map(_started_at, evicted)), default=now))
            self._queued_at = now
        return [pod for pod in pods if pod not in evicted]

    def _described(self, pods: list[Object]) -> State:
        digests = (re.search(r"sha256:[0-9a-f]{64}", main_status(pod).get("imageID", "")) for pod in pods)
        return State(
            started_at=min(filter(None, map(_started_at, pods)), default=None),
            pods=frozenset(pod["metadata"]["name"] for pod in pods),
            was_evicted=bool(self._evicted),
            image_digest=next((found[0] for found in digests if found), self._state.image_digest),
            nodes=tuple(sorted({node for pod in pods if (node := pod["spec"].get("nodeName"))})),
        )

    def _wait(self, live: Object, waiting: list[Object], started_at: float | None, now: float) -> Ending | None:
        if now - self._diagnosed_at >= _DIAGNOSE_S:
            suspended = _is_suspended(live)
            found = (
                queue_obstacle(self._api, live)
                if suspended
                else pod_obstacle(self._api, live["metadata"]["name"], waiting)
            )
            if found.failure != self._obstacle.failure:
                self._obstacle_since = now
            self._obstacle = found
            self._diagnosed_at = now
        obstacle = self._obstacle
        if obstacle.failure and (
            obstacle.certain or self._diagnosed_at - self._obstacle_since >= self._settings.start_grace
        ):
            return Ending(failure=obstacle.failure, message=obstacle.message.strip())
        if started_at and now - started_at > self._settings.gang_timeout:
            limit = duration_text(self._settings.gang_timeout)
            message = f"Some pods held their chips for the `gang_timeout` of {limit} while {len(waiting)} did not start"
            return Ending(failure="unschedulable", message=f"{message}: {obstacle.message}", retryable=True)
        if now - (self._queued_at or now) > self._settings.queue_timeout:
            limit = duration_text(self._settings.queue_timeout)
            return Ending(
                failure="queue_timeout",
                message=f"It did not start within the `queue_timeout` of {limit}: {obstacle.message}",
            )
        return None

    def _end(self, state: State, ending: Ending, pods: list[Object]) -> None:
        exits = [main_status(pod)["state"].get("terminated") for pod in pods]
        idle = bool(exits) and all(exits)
        ended_at = max(_moment(each.get("finishedAt")) or self._clock.now() for each in exits) if idle else None
        retry_timeout_s = _LAST_LOGS_OF_AN_ENDED_WORKLOAD_S if idle else _LAST_LOGS_S
        self._state = self._ended(replace(state, ended_at=ended_at), ending, retry_timeout_s)

    def _ended(self, state: State, ending: Ending, retry_timeout_s: float) -> State:
        ended_at = state.ended_at or self._clock.now()
        deadline = time.monotonic() + retry_timeout_s
        while not (whole := self._logs.finish()) and time.monotonic() < deadline:
            time.sleep(0.02)
        if not whole and ending.exit_code == 0:
            ending = Ending(0, "lost", f"Its logs could not be read: {next(iter(self._logs.trouble.values()), '')}")
        admissions_s = [*self._spent_s, ended_at - (state.started_at or ended_at)]
        longest_s = self._workload.stage.timeout + PULL_ALLOWANCE_S + _KILLING_S  # the pods' own deadline
        run_s = sum(admissions_s) if all(0 <= each <= longest_s for each in admissions_s) else None
        return replace(state, ending=ending, ended_at=ended_at, run_s=run_s, note=None)


def _is_suspended(workload: Object) -> bool:
    """Say whether a workload waits to be admitted. One that was evicted just as it ended does not."""
    return bool(workload["spec"].get("suspend")) and not is_over(workload)


def _queued_since(workload: Object) -> float | None:
    """Give the time of its creation or its latest suspension, which may have been before we adopted it."""
    suspension = condition(workload, "Suspended") or condition(workload, "Suspended", "False") or {}
    return _moment(max(workload["metadata"]["creationTimestamp"], suspension.get("lastTransitionTime", "")))


def _place(pod: Object) -> tuple[str | None, ...]:
    labels = pod["metadata"].get("labels", {})
    return labels.get("batch.kubernetes.io/job-name"), labels.get("batch.kubernetes.io/job-completion-index")


def _started_at(pod: Object) -> float | None:
    state = main_status(pod)["state"]
    return _moment((state.get("running") or state.get("terminated") or {}).get("startedAt"))


def _moment(text: str | None) -> float | None:
    """Parse a time. A container that could not start is stamped with 1970, which gives None."""
    if not text:
        return None
    return datetime.fromisoformat(text).timestamp() or None
