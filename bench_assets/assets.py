"""The asset graph. These assets share one partition for each cell, so one launch runs a cell's whole chain."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import dagster as dg

from bench_assets import checks, metadata, tags
from bench_assets.cell_run import CellRun, cell_run
from bench_assets.dagster_internals import data_version_tags, partitioned_checks
from bench_assets.io_manager import IO_MANAGER
from bench_assets.partitions import partitions_of
from bench_assets.scope import Scope
from bench_core.attempts.attempt import Attempt
from bench_core.cell import Cell
from bench_core.config.suite_file import StageName
from bench_core.mfu.explain import compile_summary
from bench_engine.launch.preflight import preflight
from bench_engine.launch.profiling import collect_profile
from bench_engine.records.restore import AROUND_A_LAUNCH_S
from resources.errors import Unreachable
from resources.storage.checkpoints import Checkpoint

Events = Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]


def recipe(run: CellRun) -> Events:
    """All that the suite and its Helm recipes say about the cell. An edit to either makes the cell stale."""
    if not run.asked.ingested_run_id:
        with suppress(Unreachable):  # the stages wait for a cluster far longer
            preflight(run.ledger, [run.cell])
        run.ledger.catch_up(run.say, AROUND_A_LAUNCH_S)
    made = run.made_by_another()
    if made and made.recipe_hash != run.resolved.recipe_hash:  # so the old row does not pass for today's recipe
        yield _made(made.recipe_hash, {"recipe_hash": made.recipe_hash, "run_id": made.run_id})
    else:
        yield _made(run.resolved.recipe_hash, metadata.of_recipe(run.resolved))


def converted_checkpoint(run: CellRun) -> Events:
    """The checkpoint that the training starts from. Cells with one model, image and `convert` stage share it."""
    if "convert" not in run.cell.stages:
        yield _absent("The cell has no convert stage.")
    elif measured := run.made_by_another():
        yield _served(measured, (measured.checkpoint_uri or "none").rpartition("/")[2])
    elif reason := run.needs_no_row():
        yield _absent(reason)
    elif isinstance(made := run.already_made("convert") or run.stages.convert(), Checkpoint):
        run.say(f"reusing the checkpoint of {made.run_id}")
        reused = {"reused": True, "run_id": made.run_id, "converted_for": made.cell}
        yield _made(made.run_id, reused | {"checkpoint_uri": dg.MetadataValue.path(made.uri)})
    else:
        yield _made(made.run_id, _require_success(run, made) | {"reused": False})


def compile_report(run: CellRun) -> Events:
    """An ahead-of-time compilation. If it fails, the training does not start."""
    if "compile" not in run.cell.stages:
        yield _absent("The cell has no compile stage.")
        return
    if measured := run.made_by_another():
        yield _served(measured, measured.compile_run_id or measured.run_id)
        return
    attempt, reason = _unless_needless(run, lambda: run.already_made("compile") or run.stages.compile())
    if not attempt:
        yield _absent(reason)
        return
    shown = _require_success(run, attempt)
    figures = run.services.attempts.log(attempt).compile_figures
    yield _made(attempt.run_id, {"memory": compile_summary(figures)} | shown)


def training_log(run: CellRun) -> Events:
    """The raw output of the training, kept unchanged in the artifact store."""
    if "train" not in run.cell.stages:
        yield from checks.nothing_to_check("training_log", "The cell only compiles.")
        yield _absent("The cell only compiles.")
        return
    attempt, reason = _unless_needless(
        run, lambda: run.made_by_another() or run.already_made("train") or run.stages.train(run.own_attempt("convert"))
    )
    if not attempt:
        yield from checks.nothing_to_check("training_log", reason)
        yield _absent(reason)
        return
    if attempt.status != "missed":
        yield from checks.check_log(run.services.attempts.log(attempt), attempt.declared, run.services.project)
    yield _made(attempt.run_id, _require_success(run, attempt))


def step_metrics(run: CellRun) -> Events:
    """The time and loss of each step, and which steps are steady. Stored in the warehouse's `steps` table."""
    if "train" not in run.cell.stages:
        yield _absent("The cell only compiles.")
        return
    if reason := run.needs_no_row():
        yield _absent(reason)
        return
    derived = run.store_rows()
    yield _made(derived.attempt.run_id, metadata.of_steps(derived))


def training_profile(run: CellRun) -> Events:
    """Where the devices' time went, from the files that the stage's `profile` names."""
    reason = run.needs_no_row() if "train" in run.cell.stages else "The cell only compiles."
    attempt = None if reason else run.measured_attempt()
    if attempt and not run.has_its_own_attempt and collect_profile(run.services, attempt, run.say, again=True):
        run.ledger.store_again(attempt)
    if attempt and (kept := run.services.attempts.profiles(attempt)):
        yield checks.check_profiles(kept)
        yield _made(attempt.run_id, metadata.of_profiles(attempt, kept))
        return
    reason = reason or "The run has no profile. To collect one, give its train stage a `profile`."
    yield from checks.nothing_to_check("training_profile", reason)
    yield _absent(reason)


def mfu_row(run: CellRun) -> Events:
    """One row for each training, from the median steady step. Stored in the warehouse's `results` table."""
    if reason := run.needs_no_row():
        yield from checks.nothing_to_check("mfu_row", reason)
        yield _absent(reason)
        return
    derived = run.store_rows()
    yield from checks.check_rows(derived.measurements)
    yield checks.check_expectations(run.cell, derived.results)
    yield from checks.check_history(run.services, derived.attempt)
    if not derived.results:
        reason = (
            f"The run is excluded: {derived.row['excluded']}" if derived.row["excluded"] else derived.row["message"]
        )
        raise dg.Failure(f"No row was stored. {reason}", metadata.of_rows(derived), allow_retries=False)
    yield _made(derived.attempt.run_id, metadata.of_rows(derived))


@dataclass(frozen=True)
class _Node:
    """An asset's place in the graph. Its name and description are those of its body."""

    body: Callable[[CellRun], Events]
    parents: tuple[str, ...] = ()
    stage: StageName | None = None  # the one that it launches
    stores_rows: bool = False  # so the UI shows the warehouse among its kinds


# Dagster calls an asset stale only when a direct parent has changed, so those that use the recipe name it.
_GRAPH = (
    _Node(recipe),
    _Node(converted_checkpoint, ("recipe",), stage="convert"),
    _Node(compile_report, ("recipe",), stage="compile"),
    _Node(training_log, ("recipe", "converted_checkpoint", "compile_report"), stage="train"),
    _Node(step_metrics, ("training_log",), stores_rows=True),
    _Node(mfu_row, ("recipe", "step_metrics"), stores_rows=True),
    _Node(training_profile, ("training_log",), stores_rows=True),
)


def cell_assets(scope: Scope) -> list[dg.AssetsDefinition]:
    """Define the assets that have a partition for each cell."""
    cells = partitions_of(scope.project)
    with partitioned_checks():
        return [_asset(scope, node, cells) for node in _GRAPH]


def recipe_materialization(scope: Scope, cell: Cell) -> dg.AssetMaterialization:
    """Make what `recipe` records, for use outside a run."""
    return dg.AssetMaterialization(
        scope.asset_key("recipe"),
        partition=cell.key,
        metadata=metadata.of_recipe(cell),
        tags=data_version_tags(cell.recipe_hash),
    )


def _asset(scope: Scope, node: _Node, cells: dg.StaticPartitionsDefinition) -> dg.AssetsDefinition:
    key = scope.asset_key(node.body.__name__)

    @dg.asset(
        key=key,
        description=node.body.__doc__,
        deps=[scope.asset_key(parent) for parent in node.parents],
        partitions_def=cells,
        check_specs=checks.specs(key, cells),
        group_name=scope.name("benchmarks"),
        kinds=_kinds(scope, node),
        op_tags=scope.step_tags | ({tags.STAGE: node.stage} if node.stage else {}),
        required_resource_keys=scope.resource_keys,
        io_manager_key=scope.name(IO_MANAGER),
        config_schema={},  # with no schema, Dagster would take any config and ignore it
    )
    def asset(context: dg.AssetExecutionContext):  # type: ignore[no-untyped-def]  # noqa: ANN202
        with cell_run(scope, context, node.stage) as run:
            yield from node.body(run)

    return asset


def _kinds(scope: Scope, node: _Node) -> set[str]:
    """The UI shows these as the systems that an asset uses."""
    project = scope.project
    if node.stores_rows:
        return {project.settings.warehouse.kind, "pandas"}
    if not node.stage:
        return {"yaml"}
    benchmarks = (benchmark for suite in project.suites.values() for benchmark in suite.benchmarks)
    used = {stage.cluster for benchmark in benchmarks if (stage := benchmark.stage(node.stage))}
    clusters = project.settings.clusters
    return {cluster.kind for name, cluster in clusters.items() if name in used or None in used or not used}


def _made(version: str, shown: metadata.Metadata) -> dg.MaterializeResult[None]:
    return dg.MaterializeResult(metadata=shown, data_version=dg.DataVersion(version))


def _absent(reason: str) -> dg.MaterializeResult[None]:
    return _made("none", {"skipped": reason})


def _served(measured: Attempt, run_id: str) -> dg.MaterializeResult[None]:
    """A stage that `only_if_missing` spares still materialises, or a backfill would count it as failed."""
    return _made(run_id, {"skipped": f"{measured.night} already has its row, from {measured.run_id}."})


def _unless_needless(run: CellRun, make: Callable[[], Attempt]) -> tuple[Attempt | None, str]:
    """Give a stage's attempt, or why its point of a search needs none: it is skipped, or has just proved too large."""
    if reason := run.needs_no_row():
        return None, reason
    attempt = make()
    run.hand_over(attempt)
    if reason := run.needs_no_row():
        return None, reason
    return attempt, ""


def _require_success(run: CellRun, attempt: Attempt) -> metadata.Metadata:
    """Hand the attempt over, and give its metadata. Unless it succeeded, fail the asset with that metadata."""
    run.hand_over(attempt)
    shown = metadata.of_attempt(attempt, run.services.attempts)
    if attempt.status == "succeeded":
        return shown
    outcome = f"failed ({attempt.failure})" if attempt.failure else f"was {attempt.status}"
    message = f"{attempt.stage} {outcome}. {attempt.message}"
    if attempt.logs:
        message += f"\nLog: {shown['log_uri'].value}"
    raise dg.Failure(message, shown, allow_retries=False)
