"""A suite's cap on the chip-hours of one night. A workload that still runs counts at its timeout."""

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.workload import Workload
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

    @property
    def applies(self) -> bool:
        """Whether the suite has a cap, and the workload uses chips."""
        return bool(self._cap and self._asked)

    def try_reserve(self) -> Lease | None:
        """Take the lease on the suite's cap if the workload fits now. Open the attempt before releasing it.

        Gives None while others must end first, and raises `OverCap` if it cannot fit even then.
        """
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
        """Total the night's chip-hours: those of ended workloads, and the worst case of running ones."""
        services = self._services
        folder = keys.spending_folder(self._attempt)
        running = [
            attempt
            for attempt in services.attempts.open_attempts()
            if attempt.status == "running" and keys.spending_folder(attempt) == folder
        ]
        ended = dict(map(keys.parse_spending, services.artifacts.store.names(folder)))
        held = (
            Workload.of(each, services.project.catalogue).worst_case for each in running if each.run_id not in ended
        )
        return sum(ended.values()), sum(held)


def record_spending(services: Services, attempt: Attempt) -> None:
    """Record the attempt's chip-hours in a file name, so one listing totals the night."""
    suite = services.project.suites.get(attempt.suite)
    if suite and suite.chip_hours_cap and attempt.chip_hours:
        services.artifacts.store.write(keys.spending(attempt), [])
