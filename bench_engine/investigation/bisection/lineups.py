"""List the candidates between two ends of a cell, and make the project that runs one."""

from dataclasses import replace

from bench_core.bisection.legs import Candidate, Lineup, images_between
from bench_core.bisection.record import End
from bench_core.cell import Cell
from bench_core.change import Change
from bench_core.config.environment import expand
from bench_core.config.project_file import LOCAL_IMAGE
from bench_core.project import Project
from bench_engine.monitoring.sources import Sources
from resources.git import Repository
from resources.helm.source import recipe_repository
from resources.services import Services


class Lineups:
    """The lineups of candidates of one cell. Each is listed once."""

    def __init__(self, services: Services, cell: Cell) -> None:
        self.sources = Sources(services)
        source, convert = cell.benchmark.source, cell.benchmark.convert
        # Only if it may matter there, since every commit then converts afresh.
        self.commit_reaches_convert = bool(
            source and source.env and convert and source.env in convert.model_dump_json()
        )
        self._services = services
        self._cell = cell
        self._of_commits: dict[tuple[End, End], list[Lineup]] = {}

    @property
    def recipe_repository(self) -> Repository | None:
        """The repository of the measured stage's Helm recipe, if it has one."""
        helm = self._cell.stages[self._cell.measured_stage].helm
        return recipe_repository(self._services.project, helm.repo) if helm and helm.repo else None

    def of_images(self, good: End, bad: End) -> Lineup | None:
        """List the images between two ends, if they differ."""
        if LOCAL_IMAGE in (good.image, bad.image):
            return None
        services = self._services
        takes_digests = services.clusters.digest_decides(
            services.recipes.resolve_if_possible(self._cell), self._cell.measured_stage
        )
        return images_between(services.project.image_ref(self._cell, "{date}"), good, bad, takes_digests)

    def of_commits(self, good: End, bad: End) -> list[Lineup]:
        """List the commits in which two ends differ: the recipe's, and then the source's. All else is as at `bad`."""
        if (good, bad) not in self._of_commits:
            self._of_commits[good, bad] = list(filter(None, (self._of_recipe(good, bad), self._of_source(good, bad))))
        return self._of_commits[good, bad]

    def project_for(self, candidate: Candidate) -> Project:
        """Give the project with the cell changed to run a candidate."""
        source = self._cell.benchmark.source
        change = Change(
            image=None if candidate.image == LOCAL_IMAGE else candidate.image,
            env=[f"{source.env}={candidate.commit}"] if source and candidate.commit else [],
            ref=candidate.recipe_commit,
            reaches_convert=self.commit_reaches_convert,
        )
        return change.applied(self._services.project, [self._cell])

    def note_the_bad_run(self, run_id: str | None) -> None:
        """Let the commit reach the conversion if that is what failed."""
        attempt = self._services.attempts.get(self._cell.key, run_id) if run_id else None
        self.commit_reaches_convert |= attempt is not None and attempt.stage == "convert"

    def _of_recipe(self, good: End, bad: End) -> Lineup | None:
        repository = self.recipe_repository
        if not repository or not good.recipe_commit or bad.recipe_commit in (None, good.recipe_commit):
            return None
        held = Candidate(over="recipe", name="", image=bad.image or LOCAL_IMAGE, digest=bad.digest)
        commits = repository.first_parents(good.recipe_commit, bad.recipe_commit or "")
        return Lineup(
            [replace(held, name=c.commit, recipe_commit=c.commit, subject=c.subject, link=c.link) for c in commits],
            repository.site,
        )

    def _of_source(self, good: End, bad: End) -> Lineup | None:
        source = self._cell.benchmark.source
        if not source or not source.can_be_probed or not good.commit or bad.commit in (None, good.commit):
            return None
        repository = self.sources.repository(source)
        held = Candidate(
            over="commit", name="", image=bad.image or LOCAL_IMAGE, digest=bad.digest, recipe_commit=bad.recipe_commit
        )
        candidates = []
        for each in repository.first_parents(good.commit, bad.commit or ""):
            candidate = replace(held, name=each.commit, subject=each.subject, link=each.link)
            if source.image:
                image = expand(source.image, {"commit": each.commit, "short_commit": each.commit[:7]})
                candidates.append(replace(candidate, image=image, digest=None))
            else:
                candidates.append(replace(candidate, commit=each.commit))
        return Lineup(candidates, repository.site)
