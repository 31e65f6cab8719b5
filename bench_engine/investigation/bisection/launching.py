"""Launch a bisection's probes, and see through those that a dead process has left."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from bench_core.attempts.attempt import Attempt
from bench_core.bisection.legs import Candidate
from bench_core.bisection.record import Bisection
from bench_core.cell import Cell
from bench_core.commits import one_line, version_in
from bench_core.errors import BadInput
from bench_core.project import Project
from bench_engine.investigation.arm import Watcher
from bench_engine.investigation.bisection.lineups import Lineups
from bench_engine.investigation.bisection.probes import Probes
from bench_engine.launch.launcher import Launcher
from bench_engine.launch.ownership import is_ours
from bench_engine.launch.plan import plan_stage
from bench_engine.launch.preflight import preflight
from bench_engine.launch.request import LaunchRequest
from bench_engine.launch.stages import Stages
from bench_engine.records.ledger import Ledger
from resources.services import Services

T = TypeVar("T")

_POLL_S = 0.5


class CannotRun(Exception):
    """A candidate has no image, or its recipe does not render."""


@dataclass(frozen=True)
class Ready:
    """A candidate that can be launched."""

    candidate: Candidate
    project: Project
    request: LaunchRequest


@dataclass
class Prober:
    """Runs the candidates of one bisection."""

    services: Services
    bisection: Bisection
    cell: Cell
    lineups: Lineups
    probes: Probes
    watcher: Watcher
    trigger: str | None
    _is_checked: bool = False

    def prepare(self, candidate: Candidate) -> Ready:
        """Pin a candidate's image and read its recipe, or raise `CannotRun`. Neither costs a run."""
        project = self.lineups.project_for(candidate)
        services = Services.of(project)
        night = self.cell.night_at()
        try:
            cell = services.recipes.resolve(project.cells[self.cell.key])
            for stage in cell.stages:
                plan_stage(services, cell, stage, night)
        except BadInput as error:
            if candidate.over != "recipe":
                raise
            raise CannotRun(str(error)) from None
        if not self._is_checked:
            preflight(Ledger(services), [cell])
            self._is_checked = True
        digest = None
        if services.clusters.digest_decides(cell, cell.measured_stage):
            digest = candidate.digest or self.probes.digest_of(candidate.image) or _look_up(services, cell, candidate)
        request = LaunchRequest(
            cell=cell,
            night=night,
            image_digest=digest,
            trigger=self.trigger,
            purpose="probe",
            experiment=self.bisection.id,
            arm=candidate.arm,
        )
        return Ready(candidate, project, request)

    def run(self, ready: Sequence[Ready]) -> list[Attempt]:
        """Run candidates side by side, and give the last attempt of each. An interrupt ends them, and is raised."""
        return self._side_by_side([partial(self._run, each) for each in ready])

    def adopt(self) -> None:
        """See through the probes whose process has died. Call it with the lease on the bisection."""
        left = {each.run_id: each for each in self.probes.attempts.values() if each.status == "running"}
        left |= {
            each.run_id: each for each in self.services.attempts.open_attempts() if each.experiment == self.bisection.id
        }
        for attempt in left.values():
            if attempt.status == "running" and not is_ours(self.services, attempt):
                raise BadInput(f"Its probe {attempt.run_id} is open in another project's folder. Go on with it there.")
        self._side_by_side([partial(self._see_through, attempt) for attempt in left.values()])

    def other_commit(self, candidate: Candidate) -> str | None:
        """Say so if a candidate's latest probe states that it ran another commit than it was given."""
        source = self.cell.benchmark.source
        attempt = self.probes.success(candidate, self.cell.measured_stage)
        if candidate.over != "commit" or not source or not source.version or not attempt:
            return None
        version = version_in(self.services.attempts.log(attempt), source.version)
        if not version or self.lineups.sources.repository(source).commit_named_by(version) in (None, candidate.name):
            return None
        mend = f"Its command must run the commit in ${source.env}" if source.env else f"{candidate.image} must hold it"
        return (
            f"The probe {attempt.run_id} was to run {candidate.short_name}, but its log says that {source.version} is "
            f"{one_line(version)}. {mend}. Once it does, give --afresh."
        )

    def _run(self, ready: Ready) -> Attempt:
        candidate, cell = ready.candidate, ready.request.cell
        services = Services.of(ready.project)  # a warehouse's connection belongs to one thread
        services.recipes.keep(cell)
        watcher = replace(self.watcher, relay=lambda message: self.watcher.say(f"{candidate.short_name}: {message}"))
        stages = Stages(Ledger(services), ready.request, watcher)
        converted = None
        if "convert" in cell.stages and isinstance(made := stages.convert(), Attempt):
            if made.status != "succeeded":
                return made
            converted = made
        if "train" not in cell.stages:
            return stages.compile()
        compiled = None
        if "compile" in cell.stages:
            compiled = self.probes.success(candidate, "compile") or stages.compile()
            if compiled.status != "succeeded":
                return compiled
        return stages.train(converted, compiled)

    def _see_through(self, attempt: Attempt) -> None:
        launcher = Launcher(Ledger(Services.of(self.services.project)), attempt, self.watcher)
        while not launcher.rescue():
            self.watcher.raise_if_stopped()
            time.sleep(_POLL_S)

    def _side_by_side(self, work: Sequence[Callable[[], T]]) -> list[T]:
        with ThreadPoolExecutor(max(1, len(work))) as pool:
            futures = [pool.submit(each) for each in work]
            self.watcher.wait_for(futures)
        return [future.result() for future in futures]


def _look_up(services: Services, cell: Cell, candidate: Candidate) -> str | None:
    """Ask the registry for an image's digest. If it cannot tell, the probe runs as any launch then would."""
    found = services.registry.look_up(
        candidate.image, services.clusters.kind_for(cell, cell.measured_stage).runs_images
    )
    if found.missing:
        raise CannotRun(found.problem)
    return found.digest
