"""A suite's cap on the chip-hours of one night. A workload that still runs counts at its timeout."""

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.workload import Workload
from resources.clusters import Lease
from resources.services import Services


class OverCap(Exception):
    pass


class Budget:
    def __init__(self, services: Services, workload: Workload) -> None:
        self._services, self._attempt = services, workload.attempt
        self._cap, self._asked = services.project.suites[workload.attempt.suite].chip_hours_cap, workload.worst_case

    @property
    def applies(self) -> bool:
        return bool(self._cap and self._asked)

    def try_reserve(self) -> Lease | None:
        """None while others must end first. Open the attempt before releasing the lease."""
        services, ours = self._services, self._attempt
        first = next(cell for cell in services.project.cells.values() if cell.suite_name == ours.suite)
        meeting_place = services.cluster(services.project.cluster_name(first, first.measured_stage))
        if not (lease := meeting_place.try_lease(f"cap-{ours.suite_hash}")):
            return None
        try:
            running = [
                a for a in services.attempts.open_attempts() if a.status == "running" and _folder(a) == _folder(ours)
            ]
            ended = dict(name.split("_") for name in services.artifacts.store.names(_folder(ours)))
            spent = sum(map(float, ended.values()))
            held = sum(Workload.of(a, services.project.catalogue).worst_case for a in running if a.run_id not in ended)
            if spent + self._asked > (self._cap or 0):
                raise OverCap(
                    f"The suite has used {spent:.4g} of its {self._cap:g} chip-hours for {ours.night}, "
                    f"and this stage could take {self._asked:.4g} before its timeout."
                )
        except BaseException:
            lease.release()
            raise
        if spent + held + self._asked <= (self._cap or 0):
            return lease
        lease.release()
        return None


def record_spending(services: Services, attempt: Attempt) -> None:
    """In the name, so that one listing gives the sum."""
    suite = services.project.suites.get(attempt.suite)
    if suite and suite.chip_hours_cap and attempt.chip_hours:
        services.artifacts.store.write(f"{_folder(attempt)}/{attempt.run_id}_{attempt.chip_hours!r}", [])


def _folder(attempt: Attempt) -> str:
    return f"spending/{attempt.night}/{attempt.suite_hash}"
