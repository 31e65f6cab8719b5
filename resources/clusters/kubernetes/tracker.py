"""Decide, from one look at a Job or JobSet after another, whether it waits, runs or has ended."""

import re
from dataclasses import replace

from bench_core.attempts.verdict import Ending
from bench_core.attempts.workload import Workload
from bench_core.config.project_file import KubernetesSettings
from bench_core.config.values import duration_text
from bench_core.manifests.objects import QUEUE_LABEL
from bench_core.manifests.pod import PULL_ALLOWANCE_S
from resources.clusters import State
from resources.clusters.kubernetes.api import Api, Object, condition
from resources.clusters.kubernetes.endings import ending_of, success_of
from resources.clusters.kubernetes.kueue import eviction_of, queue_obstacle
from resources.clusters.kubernetes.obstacles import Obstacle, job_obstacle, pod_obstacle
from resources.clusters.kubernetes.parts import Shortfall, parts_of, pods_by_turn, server_pods, shortfall_of
from resources.clusters.kubernetes.pods import finished_at, is_deleted, main_status, moment, started_at
from resources.clusters.kubernetes.unwatched import EarlierStarts, Vanished, earlier_starts, vanished_pods

_DIAGNOSE_S = 2.0
_KILLING_S = 600
_LATE_STAMP_S = 5  # a busy node may stamp a container's start after the end of a command that ends at once
_LATE_STOP_S = 20  # for a controller to delete a pod, or a node to report it killed


class Tracker:
    """Keeps what must be remembered between looks at one workload. Times are seconds since the epoch.

    Kueue evicts by suspending, and would later start the pods again in the same folders, without those that had
    finished. So an eviction of pods that had started ends the workload, and the launch begins a new attempt.
    """

    def __init__(self, api: Api, settings: KubernetesSettings, workload: Workload, logged: set[str]) -> None:
        """`logged` names the pods whose output an earlier launch saved."""
        self._api = api
        self._settings = settings
        self._workload = workload
        self._logged = logged
        self._generation: int | None = None  # the workload's at the last look. Each suspension and admission raises it
        self._first_seen_in: dict[str, int] = {}  # the generation, for each pod
        self._past: set[str] = set()  # pods that `_earlier` accounts for
        self._earlier: EarlierStarts | None = None
        self._vanished = Vanished()
        self._eviction: Ending | None = None
        self._evicted_at = 0.0
        self._stopped_at: float | None = None  # when the evicted pods had all gone
        self._obstacle = Obstacle("")
        self._pods_obstacle = ""  # what its pods last waited for
        self._obstacle_since = 0.0
        self._diagnosed_at = 0.0

    def look(self, live: Object, seen: list[Object], now: float, has_gap: bool) -> State:
        """Say where the workload stands. `seen` is every pod so far, and `has_gap` says that some may be missing."""
        generation = live["metadata"].get("generation", 1)
        if has_gap and not self._eviction and self._missed_a_suspension(live, generation):
            self._catch_up(live, seen, now)
        # Without a status it has made no pod. And an Event may have told of a new pod before the watch did.
        may_lack_pods = has_gap and live.get("status")
        has_appeared = any(pod["metadata"]["name"] in self._vanished.names for pod in seen)
        if (may_lack_pods or has_appeared) and not self._eviction and not self._earlier:
            self._vanished = vanished_pods(self._api, live, seen, self._logged)
        self._generation = generation
        for pod in seen:
            self._first_seen_in.setdefault(_uid(pod), generation)
        current = [pod for pod in seen if _uid(pod) not in self._past]
        pods = [pod for pod in current if started_at(pod) or not self._is_evicted(live, pod)]
        if any(self._is_evicted(live, pod) for pod in pods) and not success_of(live, pods):
            self._note_eviction(live, now)
        state = _described(live, pods, self._vanished)
        state = replace(state, was_evicted=bool(self._earlier and state.started_at))
        if self._eviction:
            return self._after_eviction(live, pods, state, now)
        servers = server_pods(live, pods)
        deciding = [pod for pod in pods if pod not in servers]
        if replaced := self._vanished.replaced_among(deciding):
            message = f"The pod {replaced} was deleted from outside, and made again in the same folders."
            return replace(state, ending=Ending(failure="lost", message=message, retryable=True))
        if ending := ending_of(live, pods, self._workload.out_of_time()):
            return self._ended(replace(state, ending=ending), deciding)
        return self._under_way(live, pods, state, now)

    def timed(self, state: State, now: float) -> State:
        """Fill in the end and the running time of a workload that has ended, or that is being ended now."""
        ended_at = state.ended_at or now
        if state.run_s_doubt:
            return replace(state, ended_at=ended_at, run_s=None)
        run_s = ended_at - (state.started_at or ended_at)
        earlier = self._earlier or EarlierStarts(0.0)
        longest_s = self._workload.stage.timeout + PULL_ALLOWANCE_S + _KILLING_S  # the pods' own deadline
        is_possible = -_LATE_STAMP_S <= run_s <= longest_s
        total_s = max(0, run_s) + earlier.run_s if is_possible and earlier.run_s is not None else None
        return replace(state, ended_at=ended_at, run_s=total_s, run_s_doubt=earlier.doubt)

    def _ended(self, state: State, deciding: list[Object]) -> State:
        """Add when the deciding pods ended, unless one still runs."""
        vanished = self._vanished
        if not deciding:
            if vanished.started_at and vanished.ended_at:
                return replace(state, ended_at=vanished.ended_at)
            doubt = "Its run_s is unknown: its pods went while no launch watched, and no record says when they ran."
            return replace(state, run_s_doubt=doubt)
        ends = [finished_at(pod) for pod in deciding]
        if not all(ends):
            return state
        return replace(state, ended_at=max(filter(None, [*ends, vanished.ended_at])))

    def _is_evicted(self, live: Object, pod: Object) -> bool:
        """Say whether a suspension has ended a pod or is about to, even if the workload has been resumed since."""
        return _is_suspended(live) or (is_deleted(pod) and self._first_seen_in[_uid(pod)] != self._generation)

    def _missed_a_suspension(self, live: Object, generation: int) -> bool:
        changes = generation - (self._generation or 1)
        if _is_suspended(live):
            return changes > 0
        if QUEUE_LABEL in live["metadata"].get("labels", {}):
            return changes > 1  # one is its admission
        return changes > 0 and bool(condition(live, "Suspended", "False"))

    def _catch_up(self, live: Object, seen: list[Object], now: float) -> None:
        """Account for the pods that were evicted while nobody watched, and decide whether the new start may go on."""
        # Pods of an earlier turn have finished in any case, and so show no eviction by themselves.
        old = [pod for part in parts_of(live) for pod in _of_an_earlier_start(part.own(seen))]
        if earlier_starts(self._api, live, old, [pod for pod in seen if pod not in old], self._logged, now):
            old = _of_an_earlier_start(seen)
            self._earlier = earlier_starts(self._api, live, old, [p for p in seen if p not in old], self._logged, now)
        present = [pod for pod in seen if pod not in old]
        self._past = {_uid(pod) for pod in old if self._earlier or is_deleted(pod)}
        # What a training prints can be told from the earlier start's. What it writes to files cannot.
        only_prints = self._workload.attempt.stage == "train" and not self._workload.stage.metrics
        is_whole = all(map(is_deleted, old)) and not shortfall_of(live, present)
        if self._earlier and (_is_suspended(live) or not is_whole or not only_prints):
            self._note_eviction(live, now)

    def _note_eviction(self, live: Object, now: float) -> None:
        if not self._eviction:
            self._eviction = eviction_of(self._api, live)
            self._evicted_at = now
            self._diagnosed_at = 0.0

    def _after_eviction(self, live: Object, pods: list[Object], state: State, now: float) -> State:
        """End the workload once its pods have let go of their chips, unless somebody holds it on purpose."""
        assert self._eviction
        started = [pod for pod in pods if started_at(pod)]
        if any(not finished_at(pod) and now < self._must_stop_by(pod) for pod in started):
            self._stopped_at = None
        elif started and not self._stopped_at:
            self._stopped_at = max(finished_at(pod) or now for pod in started)
        state = replace(state, ended_at=self._stopped_at)
        obstacle = self._diagnose(live, [], None, now) if _is_suspended(live) else Obstacle("")
        runs_again = not _is_suspended(live) and any(not is_deleted(pod) and not finished_at(pod) for pod in started)
        if started and not self._stopped_at and not runs_again:
            return replace(state, note=f"{self._eviction.message} Its pods are stopping.")
        if obstacle.is_hold:
            ending = self._lasting_obstacle() or self._out_of_patience(self._evicted_at, now)
            return replace(state, ending=ending, note=obstacle.message)
        ending = eviction_of(self._api, live)  # asked again, since Kueue may say why only late
        if not ending.evicted and self._pods_obstacle:
            ending = replace(ending, message=f"{ending.message} It was held up by this: {self._pods_obstacle}")
        return replace(state, ending=ending)

    def _must_stop_by(self, pod: Object) -> float:
        if not is_deleted(pod):
            return self._evicted_at + _LATE_STOP_S
        return (moment(pod["metadata"]["deletionTimestamp"]) or 0) + _LATE_STOP_S

    def _under_way(self, live: Object, pods: list[Object], state: State, now: float) -> State:
        """Hold a workload that has not ended to its deadlines, and say what it waits for."""
        shortfall = shortfall_of(live, pods)
        waiting = [pod for pod in pods if not started_at(pod)]
        ending = None
        if shortfall or waiting:
            state = replace(state, note=self._diagnose(live, waiting, shortfall, now).message)
            ending = self._lasting_obstacle()
        if shortfall and not ending:
            queued_at = max(shortfall.due_at, moment(live["metadata"]["creationTimestamp"]) or now)
            ending = self._broken_gang(shortfall, now) or self._out_of_patience(queued_at, now)
        if not ending and state.started_at and now - state.started_at > self._workload.stage.timeout:
            ending = self._workload.out_of_time()
        return replace(state, ending=ending)

    def _diagnose(self, live: Object, waiting: list[Object], shortfall: Shortfall | None, now: float) -> Obstacle:
        if now - self._diagnosed_at < _DIAGNOSE_S:
            return self._obstacle
        lacks_pods = bool(shortfall and shortfall.uncreated)
        if lacks_pods and live["kind"] == "JobSet" and (refused := job_obstacle(self._api, live)):
            found = refused
        elif _is_suspended(live):
            found = queue_obstacle(self._api, live)
        else:
            found = pod_obstacle(self._api, live, waiting, lacks_pods)
            self._pods_obstacle = found.message
        if found.failure != self._obstacle.failure:
            self._obstacle_since = now
        self._obstacle = found
        self._diagnosed_at = now
        return found

    def _lasting_obstacle(self) -> Ending | None:
        obstacle = self._obstacle
        has_lasted = self._diagnosed_at - self._obstacle_since >= self._settings.start_grace
        if obstacle.failure and (obstacle.certain or has_lasted):
            return Ending(failure=obstacle.failure, message=obstacle.message.strip())
        return None

    def _broken_gang(self, shortfall: Shortfall, now: float) -> Ending | None:
        limits = {"gang_timeout": self._settings.gang_timeout, "timeout": self._workload.stage.timeout}
        key = min(limits, key=limits.__getitem__)
        if shortfall.held_since is None or now - shortfall.held_since <= limits[key]:
            return None
        message = (
            f"Some pods held their chips for the `{key}` of {duration_text(limits[key])} "
            f"while {shortfall.pods} did not start: {self._obstacle.message}"
        )
        return Ending(failure="unschedulable", message=message, retryable=True)

    def _out_of_patience(self, queued_at: float, now: float) -> Ending | None:
        if now - queued_at <= self._settings.queue_timeout:
            return None
        limit = duration_text(self._settings.queue_timeout)
        message = f"It did not start within the `queue_timeout` of {limit}: {self._obstacle.message}"
        return Ending(failure="queue_timeout", message=message)


def _of_an_earlier_start(pods: list[Object]) -> list[Object]:
    """Pick the pods that are deleted, or had finished before the newest was made."""
    newest = max((moment(pod["metadata"]["creationTimestamp"]) or 0 for pod in pods), default=0)
    return [pod for pod in pods if is_deleted(pod) or (finished_at(pod) or newest) < newest]


def _described(live: Object, pods: list[Object], vanished: Vanished) -> State:
    servers = server_pods(live, pods)
    images = (main_status(pod).get("imageID", "") for pod in pods if pod not in servers)
    digests = (re.search(r"sha256:[0-9a-f]{64}", image) for image in images)
    turns, server_names = pods_by_turn(live, vanished.names | {pod["metadata"]["name"] for pod in pods})
    latest = next(filter(None, reversed(turns)), frozenset())
    return State(
        started_at=min(filter(None, [vanished.started_at, *map(started_at, pods)]), default=None),
        pods=latest | server_names,
        turns=tuple(turns),
        servers=server_names,
        vanished=vanished.names,
        image_digest=next((found[0] for found in digests if found), None),
        nodes=tuple(sorted({node for pod in pods if (node := pod["spec"].get("nodeName"))})),
    )


def _is_suspended(workload: Object) -> bool:
    return bool(workload["spec"].get("suspend"))


def _uid(pod: Object) -> str:
    return str(pod["metadata"]["uid"])
