"""Group the episodes that have one cause, by which other cells slowed with them and which did not."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cache
from itertools import groupby, islice
from math import sqrt
from statistics import median
from typing import Literal

from bench_core.cell import Cell, hardware_in, image_in
from bench_core.incidents.bad_runs import PAST_NIGHTS, is_lone, usual_count
from bench_core.incidents.nodes import SharedNode, shared_node
from bench_core.incidents.series import Episode, Series
from bench_core.rows import SeriesRun

Blame = Literal["image", "cluster", "node", "recipe", "undecided"]
NodesOf = Callable[[list[list[SeriesRun]]], Mapping[str, Sequence[str]]]  # of the runs in some groups, by run id

_SAMPLES_BEFORE = 7  # nights with a result
_SAMPLES_AFTER = 5
_NIGHTS_AFTER = 7
_RUNS_WITH_NODES = 20  # of each side
_EPISODES_WITH_NODES = 3  # of a cause
_INGESTED = "Some runs were ingested, so that they ran there rests on their suite alone."
_SWITCHING_ADVICE = "Its runs may land on two kinds of host: give a fast run and a slow one to `bench compare`."


@dataclass(frozen=True)
class Cause:
    """Episodes that began together, and what is to blame for them."""

    blame: Blame
    culprit: str | None
    reason: str
    episodes: list[Episode]
    rests_on_timing: bool = False  # a node is blamed only for having come with the first slow run
    is_usual: bool = False  # they are lone slow runs, and about as many as on any night

    @property
    def switches(self) -> bool:
        """Whether it is a series that switches between two levels, and so no slowdown."""
        return any(each.switches for each in self.episodes)


class Inquiry:
    """Decides whether an image, a cluster, a node or a recipe is to blame for each episode, from the other series."""

    def __init__(self, series: Sequence[Series], cells: Mapping[str, Cell], declared: Callable[[str], str]) -> None:
        """`declared` gives the cluster of a cell's key, for the runs that were ingested."""
        self._cells = cells
        self._declared = declared
        self._movement = cache(_movement)  # many episodes share an onset
        self._series_on: dict[str, list[Series]] = defaultdict(list)
        for each in series:
            for cluster in set(each.runs.column("cluster")):
                self._series_on[self._cluster(each, cluster)].append(each)

    def causes(self, episodes: Sequence[Episode], nodes_of: NodesOf) -> list[Cause]:
        """Group the episodes that began together and have the same culprit. One that switches stands alone."""
        causes = list(self._without_nodes(episodes))
        asked = [each for cause in causes for each in _worth_asking_for_nodes(cause)]
        nodes = nodes_of([[*good, *slow] for good, slow in map(_both_sides, asked)])
        return [self._with_any_node(cause, nodes, nodes_of) for cause in causes]

    def _with_any_node(self, cause: Cause, nodes: Mapping[str, Sequence[str]], nodes_of: NodesOf) -> Cause:
        """Blame a node that every episode points to, unless a new image explains them as well."""
        episodes = _worth_asking_for_nodes(cause)
        suspects = [shared_node(*_both_sides(each), nodes) for each in episodes]
        if not suspects or not (node := suspects[0]) or any(not each or each.names != node.names for each in suspects):
            return cause
        if self._ran_steadily_on(node, episodes[0], nodes_of, on_any_hardware=cause.blame == "image"):
            return cause
        is_new_image = cause.blame != "cluster" and not cause.switches and _changed(episodes[0], "image_digest")
        if is_new_image and not node.placement_varies:
            reason = f"Its image and its nodes changed in the same run. {node.evidence}"
            return replace(cause, blame="undecided", culprit=None, reason=reason)
        return replace(
            cause,
            blame="node",
            culprit=", ".join(node.names),
            reason=node.evidence,
            rests_on_timing=not node.placement_varies,
        )

    def _ran_steadily_on(self, node: SharedNode, episode: Episode, nodes_of: NodesOf, on_any_hardware: bool) -> bool:
        """Tell whether another series has used a node since the episode began, and did not slow."""
        hardware = hardware_in(episode.series.cell)  # a fault of its network spares a job on one host
        others = (each for each in self._series_on[self._cluster_of(episode)] if each is not episode.series)
        alike = (each for each in others if on_any_hardware or hardware_in(each.cell) == hardware)
        steady = (each for each in alike if self._held_steady(each, episode))
        nights = {run["night"] for run in episode.slow_runs[:_SAMPLES_AFTER]}
        runs = [
            run for each in islice(steady, _RUNS_WITH_NODES) for run in each.runs.having("night", nights.__contains__)
        ]
        return any({*node.names} <= {*used} for used in nodes_of([runs]).values())

    def _without_nodes(self, episodes: Sequence[Episode]) -> Iterator[Cause]:
        for episode in episodes:
            if episode.switches:
                yield Cause("undecided", None, _SWITCHING_ADVICE, [episode])
        usual = list(self._usual_bad_runs(episodes))
        yield from usual
        set_aside = {each for cause in usual for each in cause.episodes}
        for together in _at_one_time([each for each in episodes if not each.switches and each not in set_aside]):
            groups: dict[tuple[Blame, str | None], tuple[str, list[Episode]]] = {}
            for episode in together:
                blame, culprit, reason = self._verdict(episode, together)
                groups.setdefault((blame, culprit), (reason, []))[1].append(episode)
            for (blame, culprit), (reason, members) in groups.items():
                yield Cause(blame, None if blame == "undecided" else culprit, reason, members)

    def _usual_bad_runs(self, episodes: Sequence[Episode]) -> Iterator[Cause]:
        """Gather each night's lone slow runs, of each image and cluster that has no more of them than usual."""
        lone: dict[str, dict[tuple[str, str], list[Episode]]] = defaultdict(lambda: defaultdict(list))
        for each in filter(is_lone, episodes):
            lone[each.first_slow["night"]][self._cluster_of(each), _image(each.series)].append(each)
        for groups in lone.values():
            members = []
            expected = 0.0
            for (cluster, image), own in groups.items():
                peers = [each for each in self._series_on[cluster] if _image(each) == image]
                if usual := usual_count(peers, own):
                    members += own
                    expected += usual
            if len(members) > 1:
                reason = (
                    f"On each of the {PAST_NIGHTS} nights before, about {expected:.0f} had a slow run that did not "
                    "last. So these may be unrelated bad runs, and each one's next run will tell."
                )
                yield Cause("undecided", None, reason, members, is_usual=True)

    def _verdict(self, episode: Episode, together: list[Episode]) -> tuple[Blame, str | None, str]:
        image = _image(episode.series)
        cluster = self._cluster_of(episode)
        unedited = [each for each in together if not _changed(each, "recipe_hash")]
        if episode not in unedited:
            if shared := next((each for each in unedited if _image(each.series) == image), None):
                return self._verdict(shared, together)
            return self._after_an_edit(episode, together)
        images = sorted({_image(each.series) for each in unedited if self._cluster_of(each) == cluster})
        steady = (
            [each for each in self._series_on[cluster] if self._held_steady(each, episode)] if len(images) > 1 else []
        )
        if len(images) > 1 and all(_image(each) in images for each in steady):
            return self._of_several_images(episode, unedited, images, len(steady))
        if bool(episode.last_good["cluster"]) != bool(episode.first_slow["cluster"]):
            return "undecided", cluster, "Its runs on one side were ingested, and may be from another cluster."
        if episode.last_good["cluster"] != episode.first_slow["cluster"]:
            return "undecided", cluster, f"It moved to the cluster {cluster} with that run."
        if episode.first_slow["image_digest"] and not _changed(episode, "image_digest"):
            return (
                "undecided",
                f"{cluster} {image}",
                "Its image and its recipe did not change, and no other image slowed.",
            )
        clusters = {self._cluster_of(each) for each in unedited if _image(each.series) == image}
        for witness in (each for name in sorted(clusters) for each in self._series_on[name] if _image(each) != image):
            if self._held_steady(witness, episode):
                reason = f"It slowed while {witness.cell} did not, on the same cluster."
                is_known = episode.first_slow["cluster"] and witness.runs[-1]["cluster"]
                return "image", image, reason if is_known else f"{reason} {_INGESTED}"
        where = f"on the cluster {cluster}" if episode.first_slow["cluster"] else "beside its ingested runs"
        return "undecided", image, f"No image but {image} ran steadily enough {where} to tell image from cluster."

    def _of_several_images(
        self, episode: Episode, slowed: list[Episode], images: list[str], steady: int
    ) -> tuple[Blame, str | None, str]:
        cluster = self._cluster_of(episode)
        images_on = defaultdict(list)
        for each in slowed:
            images_on[self._cluster_of(each)].append(_image(each.series))
        if steady >= len(images_on[cluster]):
            reason = f"Several images slowed on {cluster}, but as many cells there did not. Look at what these share."
            return "undecided", f"part of {cluster}", reason
        alike = {name for name, there in images_on.items() if len(set(there)) > 1}
        others = (each for name, there in self._series_on.items() if name not in alike for each in there)
        if len(alike) > 1 and not any(self._held_steady(each, episode) for each in others):
            return "undecided", None, "Several images slowed on every cluster, so look at what those share."
        reason = f"The images {' and '.join(images)} slowed together on it."
        if not episode.first_slow["cluster"]:
            reason += f" {_INGESTED}"
        return "cluster", cluster, reason

    def _after_an_edit(self, episode: Episode, together: list[Episode]) -> tuple[Blame, str | None, str]:
        suite = self._benchmark_of(episode)[0]
        image = _image(episode.series)
        siblings = (each for each in together if self._benchmark_of(each) == self._benchmark_of(episode))
        if _changed(episode, "image_digest") and all(_image(each.series) == image for each in siblings):
            return "undecided", f"{suite} {image}", "Its recipe and its image changed in the same run."
        return (
            "recipe",
            suite,
            "Its recipe changed with the first slow run, and no cell without an edit slowed.",
        )

    def _held_steady(self, series: Series, episode: Episode) -> bool:
        """Tell whether a series shows that it did not slow with the episode.

        It must have run on both sides of the onset, and be quiet enough for a slowdown of that size to have shown.
        """
        onset = since = episode.first_slow["night"]
        if episode.change.is_drift:
            since = sorted(set(episode.runs.column("night")))[-_SAMPLES_AFTER:][0]
        if not (movement := self._movement(series, onset, since)):
            return False
        moved, doubt = movement
        return bool(moved < episode.change.size / 2 and max(moved, 0) + doubt < episode.change.size)

    def _benchmark_of(self, episode: Episode) -> tuple[str | None, int | None]:
        """Give a cell's suite and its benchmark's place there. Of a cell that is gone, only the suite is known."""
        cell = self._cells.get(episode.series.cell)
        return (cell.suite_name, cell.index) if cell else (episode.first_slow["suite"], None)

    def _cluster_of(self, episode: Episode) -> str:
        return self._cluster(episode.series, episode.first_slow["cluster"])

    def _cluster(self, series: Series, recorded: str | None) -> str:
        return recorded or self._declared(series.cell)


def _worth_asking_for_nodes(cause: Cause) -> list[Episode]:
    """Give the episodes whose nodes could tell. An edit, a move or a drift is no node's doing."""
    for each in cause.episodes:
        has_moved = each.last_good["cluster"] != each.first_slow["cluster"]
        if not each.switches and (has_moved or each.change.is_drift or _changed(each, "recipe_hash")):
            return []
    return [each for each in cause.episodes if len(each.slow_runs) > 1][:_EPISODES_WITH_NODES]


def _both_sides(episode: Episode) -> tuple[list[SeriesRun], list[SeriesRun]]:
    """Give some good runs and some slow ones. The latest of each count too, since one run can clear a node."""
    half = _RUNS_WITH_NODES // 2
    slow = episode.slow_runs
    recovered = [run for run in episode.series.runs[episode.end :][:half] if run["step_time_s"] <= episode.recovery_s]
    return [*episode.good_runs[:_RUNS_WITH_NODES], *recovered], [*slow[:half], *slow[half:][-half:]]


def _at_one_time(episodes: Sequence[Episode]) -> Iterator[list[Episode]]:
    """Group the episodes that may have begun at the same time.

    A step began between its last good run and its first slow one. Drifts need only overlap.
    """
    for are_drifts in (False, True):
        groups: list[list[Episode]] = []
        alike = (each for each in episodes if each.change.is_drift == are_drifts)
        for episode in sorted(alike, key=lambda each: each.first_slow["night"]):
            fits = groups and episode.last_good["night"] <= groups[-1][0].runs[-1 if are_drifts else 0]["night"]
            if fits and all(each.series is not episode.series for each in groups[-1]):
                groups[-1].append(episode)
            else:
                groups.append([episode])
        yield from groups


def _movement(series: Series, onset: str, since: str) -> tuple[float, float] | None:
    """Give how much slower a series is from `since` than before `onset`, and the doubt of that, if it can tell."""
    until = str(date.fromisoformat(since) + timedelta(_NIGHTS_AFTER))
    at, later = (bisect_left(series.nights, night) for night in (onset, since))
    before = _nightly_times(series, reversed(range(at)), _SAMPLES_BEFORE)
    after = _nightly_times(series, range(later, bisect_right(series.nights, until)), _SAMPLES_AFTER)
    if not before or not after or series.analysis.noise is None:
        return None
    moved = median(after) / median(before) - 1
    doubt = 2 * series.analysis.noise * sqrt(1 / len(before) + 1 / len(after))
    return moved, doubt


def _nightly_times(series: Series, indices: Iterable[int], most: int) -> list[float]:
    """Give the median step time of the first nights of some runs, since the runs of one night count as one sample."""
    nights = islice(groupby(indices, key=series.nights.__getitem__), most)
    return [median(series.times_s[index] for index in own) for _, own in nights]


def _image(series: Series) -> str:
    return image_in(series.cell)


def _changed(episode: Episode, column: Literal["recipe_hash", "image_digest"]) -> bool:
    before, after = episode.last_good[column], episode.first_slow[column]
    return bool(before and after and before != after)
