"""A suite's cap on the chip-hours of one night. A workload that still runs counts at its timeout."""

import math
import time
from datetime import datetime

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.ids import RUN_ID
from bench_core.attempts.workload import Workload
from bench_core.errors import BadInput
from bench_engine.launch.orphans import live_workload
from bench_engine.launch.ownership import is_copied, is_ours
from resources.clusters import Lease
from resources.services import Services
from resources.storage import keys


class OverCap(Exception):
    """The workload would not fit under its suite's cap even if all the others had ended."""


class Budget:
    """Decides whether one workload fits under its suite's cap for the night."""

    def __init__(self, services: Services, workload: Workload) -> None:
        self._services = services
        self._attempt = workload.attempt
        self._cap = services.project.suites[workload.attempt.suite].chip_hours_cap or 0
        self._asked = workload.worst_case
        self._why_unbounded = workload.hardware.why_unbounded

    @property
    def applies(self) -> bool:
        """Whether the suite has a cap, and the workload uses chips."""
        return bool(self._cap and self._asked)

    def try_reserve(self) -> Lease | None:
        """Take the lease on the suite's cap if the workload fits now. Open the attempt before releasing it.

        Gives None while others must end first, and raises `OverCap` if it cannot fit even then.
        """
        if self._why_unbounded:
            raise OverCap(f"Its suite has a `chip_hours_cap`. {self._why_unbounded}")
        project = self._services.project
        attempt = self._attempt
        # The suite's cells may run on several clusters, so they all take the lease on that of its first cell.
        first = next(cell for cell in project.cells.values() if cell.suite_name == attempt.suite)
        cluster = self._services.cluster(project.cluster_name(first, first.measured_stage))
        if not (lease := cluster.try_lease(f"cap-{attempt.suite_hash}")):
            return None
        try:
            spent, held = self._spent_and_held()
            if spent + self._asked > self._cap:
                raise OverCap(
                    f"The suite has used {spent:.4g} of its {self._cap:g} chip-hours for {attempt.night}, "
                    f"and this stage could take {self._asked:.4g} before its timeout."
                )
        except BaseException:
            lease.release()
            raise
        if spent + held + self._asked <= self._cap:
            return lease
        lease.release()
        return None

    def _spent_and_held(self) -> tuple[float, float]:
        """Total the night's chip-hours in this environment: those that are used, and the worst case of running ones."""
        services = self._services
        pointers = list(services.attempts.pointers.read())  # first, since an attempt that ends moves to the other list
        ended = self._ended()
        spent = sum(ended.values())
        held = 0.0
        for pointer in pointers:
            attempt = pointer.attempt
            if pointer.damage and live_workload(services.cluster(self._attempt.cluster or ""), pointer):
                held = math.inf  # what it may take is unknown, so it must end first
            elif attempt and attempt.run_id not in ended and self._counts_as_running(attempt):
                workload = Workload.of(attempt, services.project.catalogue)
                if _is_overdue(workload) and not is_ours(services, attempt):
                    spent += workload.worst_case  # we cannot close it, and would wait for ever
                else:
                    held += workload.worst_case
        return spent, held

    def _counts_as_running(self, other: Attempt) -> bool:
        return (
            other.status == "running"
            and (other.suite, other.night) == (self._attempt.suite, self._attempt.night)
            and other.belongs_to(self._services.attempts.environment)
            and not is_copied(self._services, other)
        )

    def _ended(self) -> dict[str, float]:
        """Give the chip-hours of each ended workload, by run id."""
        ended = {}
        for environment in (None, self._services.attempts.environment):
            for name in self._services.artifacts.store.names(keys.spending_folder(self._attempt, environment)):
                run_id, chip_hours = keys.parse_spending(name)
                if RUN_ID.fullmatch(run_id):
                    ended[run_id] = self._from_its_record(run_id) if chip_hours is None else chip_hours
        return ended

    def _from_its_record(self, run_id: str) -> float:
        if not (attempt := self._services.attempts.find(run_id)):
            folder = self._services.artifacts.store.uri(keys.spending_folder(self._attempt))
            raise BadInput(f"What {run_id} spent is unknown, since it has no record. Delete its file in {folder}*.")
        if attempt.chip_hours is not None and attempt.chip_hours >= 0:
            return attempt.chip_hours
        return Workload.of(attempt, self._services.project.catalogue).worst_case


def record_spending(services: Services, attempt: Attempt) -> None:
    """Record the attempt's chip-hours in a file name, so one listing totals the night.

    If it ran for a time that the clocks could not tell, the name holds no figure, and it counts at its timeout.
    """
    suite = services.project.suites.get(attempt.suite)
    is_unmeasured = attempt.run_s is None and attempt.failure != "lost"
    if suite and suite.chip_hours_cap and (attempt.chip_hours or is_unmeasured):
        services.artifacts.store.write(keys.spending(attempt, attempt.environment), [])


def _is_overdue(workload: Workload) -> bool:
    return time.time() > datetime.fromisoformat(workload.attempt.created_at).timestamp() + workload.stage.timeout
