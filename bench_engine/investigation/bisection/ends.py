"""Work out what ran, or is to run, at the two ends of a bisection."""

import re
from dataclasses import replace

from bench_core.attempts.attempt import Attempt
from bench_core.attempts.ids import ANY_RUN_ID
from bench_core.bisection.record import End
from bench_core.cell import Cell
from bench_core.config.project_file import LOCAL_IMAGE
from bench_core.errors import BadInput
from bench_core.image import Reference
from bench_core.nights import parse_night
from bench_engine.investigation.bisection.lineups import Lineups
from resources.services import Services

_DATE = re.compile(r"\d{4}-\d\d?-\d\d?")

Ends = tuple[End, End]


class EndFinder:
    """Finds the ends of one cell's bisection. What it could not learn, it says in `notes`."""

    def __init__(self, services: Services, cell: Cell, lineups: Lineups) -> None:
        self.notes: list[str] = []
        self._services = services
        self._cell = cell
        self._lineups = lineups

    def named(self, good: str, bad: str, image: str | None, of_recipe: bool) -> Ends:
        """Read two dates, two run ids, or two commits. `image` is the one in which to run commits."""
        if good == bad:
            raise BadInput(f"--good and --bad are both {good!r}.")
        forms = {
            "date" if _DATE.fullmatch(each) else "run" if ANY_RUN_ID.fullmatch(each) else "ref" for each in (good, bad)
        }
        if len(forms) > 1:
            raise BadInput("--good and --bad must be two dates, two run ids or two commits.")
        if forms == {"ref"}:
            return self._of_commits(good, bad, image, of_recipe)
        if image or of_recipe:
            raise BadInput("--image and --recipe are for commits, and these ends are none.")
        if forms == {"run"}:
            return self.of_runs(good, bad)
        if parse_night(good) > parse_night(bad):
            raise BadInput(f"The bad night, {bad}, is before the good one, {good}.")
        images = [self._services.project.image_ref(self._cell, night) for night in (good, bad)]
        if images[0] == images[1]:
            return self.of_runs(self._run_of(good), self._run_of(bad))
        held = End(recipe_commit=self._todays_recipe_commit())
        return replace(held, night=good, image=images[0]), replace(held, night=bad, image=images[1])

    def of_runs(self, good_id: str, bad_id: str) -> Ends:
        """Give what two of the cell's runs were of."""
        attempts = [self._attempt(run_id) for run_id in (good_id, bad_id)]
        good, bad = map(self._end_of, attempts)
        if not bad.recipe_commit or attempts[0].recipe.get("files") == attempts[1].recipe.get("files"):
            held = bad.recipe_commit or self._todays_recipe_commit()
            good, bad = replace(good, recipe_commit=held), replace(bad, recipe_commit=held)
        if attempts[0].recipe_hash != attempts[1].recipe_hash and good.recipe_commit == bad.recipe_commit:
            self.notes.append(
                "The recipe was edited between the two runs. Every probe has today's, so that edit is not tried."
            )
        if source := self._cell.benchmark.source:
            try:
                commits = [self._lineups.sources.commit_of(source, each) for each in attempts]
            except BadInput as error:
                self.notes.append(f"The commits of its two runs are unknown. {error}")
            else:
                good, bad = replace(good, commit=commits[0]), replace(bad, commit=commits[1])
                if commits[0] != commits[1] and not source.can_be_probed:
                    self.notes.append("Its commits cannot be run, since its `source` has neither `env` nor `image`.")
        return good, bad

    def _end_of(self, attempt: Attempt) -> End:
        return End(
            night=attempt.night,
            run_id=attempt.run_id,
            image=attempt.image_ref or self._services.project.image_ref(self._cell, attempt.night),
            digest=attempt.image_digest,
            recipe_commit=attempt.recipe_commit if self._lineups.recipe_repository else None,
        )

    def _of_commits(self, good: str, bad: str, image: str | None, of_recipe: bool) -> Ends:
        source = self._cell.benchmark.source
        recipes = self._lineups.recipe_repository
        held = self._held_image(image)
        if source and source.can_be_probed and not of_recipe:
            if image and source.image:
                raise BadInput("Each commit has an image of its own, from `source`, so --image would change nothing.")
            try:
                commits = [self._lineups.sources.repository(source).resolve(each) for each in (good, bad)]
                held = replace(held, recipe_commit=self._todays_recipe_commit())
                return replace(held, commit=commits[0]), replace(held, commit=commits[1])
            except BadInput:
                if not recipes:  # else they may be the recipe's commits
                    raise
        if recipes:
            return replace(held, recipe_commit=recipes.resolve(good)), replace(held, recipe_commit=recipes.resolve(bad))
        lacks = (
            "no Helm recipe from a repository"
            if of_recipe
            else "no `source` with `env` or `image`, and no Helm recipe from a repository"
        )
        raise BadInput(
            f"{self._cell.key} has {lacks}, so it cannot run a commit. For images, give dates as YYYY-MM-DD."
        )

    def _held_image(self, given: str | None) -> End:
        """Choose the image for every commit. Today's may not be built yet, so a dated one is the latest that ran."""
        project = self._services.project
        if given:
            given = project.image_template(given).replace("{date}", self._cell.night_at())
            if given != LOCAL_IMAGE:
                Reference.parse(given)
            return End(image=given)
        for attempt in self._services.attempts.newest_first(self._cell.key):
            if attempt.gives_rows:
                return End(image=project.image_ref(self._cell, attempt.night))
        return End(image=project.image_ref(self._cell, self._cell.night_at()))

    def _todays_recipe_commit(self) -> str | None:
        chart = self._services.recipes.resolve(self._cell).charts.get(self._cell.measured_stage)
        return chart.commit if chart else None

    def _attempt(self, run_id: str) -> Attempt:
        if attempt := self._services.attempts.get(self._cell.key, run_id):
            return attempt
        raise BadInput(f"{self._cell.key} has no attempt {run_id}. `bench runs` lists them.")

    def _run_of(self, night: str) -> str:
        for attempt in self._services.attempts.newest_first(self._cell.key):
            if attempt.night == night and (attempt.gives_rows or attempt.status == "failed"):
                return attempt.run_id
        raise BadInput(f"The image of {self._cell.key} has no {{date}}, and the cell has no run for {night}.")
