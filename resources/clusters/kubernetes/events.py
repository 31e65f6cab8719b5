"""Read the Events about a workload, its Jobs and its pods."""

import math
import re

from resources.clusters.kubernetes.api import BRIEF_RETRY_S, EVENTS, Api, Object
from resources.clusters.kubernetes.parts import parts_of
from resources.clusters.kubernetes.pods import moment

_POD_SUFFIX = re.compile(r"(?:-\d+)?-[a-z0-9]{5}")  # after its Job's name: its index, if it has one, and random letters


def events_during(api: Api, workload: Object, reason: str) -> list[Object]:
    """List the namespace's Events of one reason, oldest first.

    They outlive their objects, and a chart may give every run one name. So those from before this run are left out.
    """
    listing = api.unless(403)("GET", api.path(EVENTS), retry_timeout_s=BRIEF_RETRY_S, fieldSelector=f"reason={reason}")
    created_at = moment(workload["metadata"]["creationTimestamp"]) or 0
    events = listing["items"] if listing else []
    return sorted((each for each in events if (moment(time_of(each)) or math.inf) >= created_at), key=time_of)


def events_about(api: Api, workload: Object, reason: str) -> list[Object]:
    """Pick those that are about the workload, its Jobs and its pods."""
    names = {workload["metadata"]["name"], *(job for part in parts_of(workload) for job in part.jobs if job)}
    return [each for each in events_during(api, workload, reason) if _is_one_of(names, each["involvedObject"])]


def messages_about(api: Api, workload: Object, reason: str) -> list[str]:
    """List the messages of those Events."""
    return [event.get("message", "") for event in events_about(api, workload, reason)]


def time_of(event: Object) -> str:
    """Give the latest time at which an Event happened. Older and newer controllers put it in different fields."""
    repeated_at = (event.get("series") or {}).get("lastObservedTime")
    return str(repeated_at or event.get("lastTimestamp") or event.get("eventTime") or "")


def _is_one_of(names: set[str], about: Object) -> bool:
    """Say whether an object has one of these names, or is a pod of a Job that has."""
    name = about.get("name", "")
    if about.get("kind") != "Pod":
        return name in names
    return any(name.startswith(job) and _POD_SUFFIX.fullmatch(name, len(job)) for job in names)
