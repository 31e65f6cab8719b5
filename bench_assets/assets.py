"""The asset graph. These six assets share one partition for each cell, so one launch runs a cell's whole chain."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress

import dagster as dg

from bench_assets import checks, metadata
from bench_assets.cell_run import Launch, launch_of
from bench_core.attempts.attempt import Attempt
from bench_core.cell import Cell
from bench_core.mfu.explain import compile_summary
from bench_core.project import Project
from bench_engine.launch.preflight import preflight
from resources.errors import Unreachable
from resources.services import Services
from resources.storage.checkpoints import Checkpoint

_CATCH_UP_S = 60

Events = Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]


def recipe(launch: Launch) -> Events:
    """All that the suite and its Helm recipes say about the cell. An edit to either makes the cell stale."""
    if not launch.is_ingest:
        with suppress(Unreachable):  # the stages wait for a cluster far longer
            preflight(launch.ledger, [launch.cell])
        launch.ledger.catch_up(launch.say, _CATCH_UP_S)
    yield _made(launch.resolved.recipe_hash, metadata.of_recipe(launch.resolved))


def converted_checkpoint(launch: Launch) -> Events:
    """The checkpoint that the training starts from. Cells with one model, image and `convert` stage share it."""
    if "convert" not in launch.cell.stages:
        yield _absent("The cell has no convert stage.")
    elif isinstance(made := launch.already_made("convert") or launch.stages.convert(), Checkpoint):
        launch.say(f"reusing the checkpoint of {made.run_id}")
        reused = {"reused": True, "run_id": made.run_id, "converted_for": made.cell}
        yield _made(made.run_id, reused | {"checkpoint_uri": dg.MetadataValue.path(made.uri)})
    else:
        yield _made(made.run_id, _succeeded(launch, made) | {"reused": False})


def compile_report(launch: Launch) -> Events:
    """An ahead-of-time compilation. If it fails, the training does not start."""
    if "compile" not in launch.cell.stages:
        yield _absent("The cell has no compile stage.")
        return
    attempt = launch.already_made("compile") or launch.stages.compile()
    shown = _succeeded(launch, attempt)
    figures = launch.services.attempts.log(attempt).compile_figures
    yield _made(attempt.run_id, {"memory": compile_summary(figures)} | shown)


def training_log(launch: Launch) -> Events:
    """The raw output of the training, kept unchanged in the artifact store."""
    if "train" not in launch.cell.stages:
        yield from checks.nothing_to_check("training_log", "The cell only compiles.")
        yield _absent("The cell only compiles.")
        return
    attempt = launch.already_made("train") or launch.stages.train(launch._attempt("bench/convert_attempt"))
    if attempt.status != "missed":
        yield from checks.check_log(launch.services.attempts.log(attempt), attempt.declared, launch.services.project)
    yield _made(attempt.run_id, _succeeded(launch, attempt))


def step_metrics(launch: Launch) -> Events:
    """The time and loss of each step, and which steps are steady. Stored in the warehouse's `steps` table."""
    if "train" not in launch.cell.stages:
        yield _absent("The cell only compiles.")
        return
    derived = launch.store_rows()
    yield _made(derived.attempt.run_id, metadata.of_steps(derived))


def mfu_row(launch: Launch) -> Events:
    """One row for each training, from the median steady step. Stored in the warehouse's `results` table."""
    derived = launch.store_rows()
    yield from checks.check_rows(derived.measurements)
    yield checks.check_speed(launch.services, derived.attempt)
    if not derived.results:
        reasons = " ".join(warning for row in derived.measurements if row.impossible for warning in row.warnings)
        raise dg.Failure(f"No row was stored. {reasons}", metadata.of_rows(derived), allow_retries=False)
    yield _made(derived.attempt.run_id, metadata.of_rows(derived))


# Dagster calls an asset stale only when a direct parent has changed, so those that use the recipe name it.
_GRAPH: dict[Callable[[Launch], Events], tuple[str, ...]] = {
    recipe: (),
    converted_checkpoint: ("recipe",),
    compile_report: ("recipe",),
    training_log: ("recipe", "converted_checkpoint", "compile_report"),
    step_metrics: ("training_log",),
    mfu_row: ("recipe", "step_metrics"),
}


def build_assets(project: Project) -> list[dg.AssetsDefinition]:
    cells = dg.StaticPartitionsDefinition(list(project.cells))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)  # partitioned checks; the lock file pins their behaviour
        return [_asset(body, parents, cells) for body, parents in _GRAPH.items()]


def recipe_materialization(cell: Cell) -> dg.AssetMaterialization:
    """What `recipe` records, for use outside a run."""
    tags = {"dagster/data_version": cell.recipe_hash, "dagster/data_version_is_user_provided": "true"}
    return dg.AssetMaterialization("recipe", partition=cell.key, metadata=metadata.of_recipe(cell), tags=tags)


def _asset(
    body: Callable[[Launch], Events], parents: tuple[str, ...], cells: dg.StaticPartitionsDefinition
) -> dg.AssetsDefinition:
    @dg.asset(
        name=body.__name__,
        description=body.__doc__,
        deps=parents,
        partitions_def=cells,
        check_specs=checks.specs(body.__name__, cells),
        group_name="benchmarks",
        output_required=False,
    )
    def asset(context: dg.AssetExecutionContext, services: dg.ResourceParam[Services]):  # type: ignore[no-untyped-def]  # noqa: ANN202
        with launch_of(context, services) as launch:
            yield from body(launch)

    return asset


def _made(version: str, shown: metadata.Metadata) -> dg.MaterializeResult[None]:
    return dg.MaterializeResult(metadata=shown, data_version=dg.DataVersion(version))


def _absent(reason: str) -> dg.MaterializeResult[None]:
    return _made("none", {"skipped": reason})


def _succeeded(launch: Launch, attempt: Attempt) -> metadata.Metadata:
    """The attempt's metadata. Fails the asset, with the same metadata, unless the attempt succeeded."""
    launch.remember(attempt)
    shown = metadata.of_attempt(attempt, launch.services.attempts)
    if attempt.status != "succeeded":
        outcome = f"failed ({attempt.failure})" if attempt.failure else f"was {attempt.status}"
        message = f"{attempt.stage} {outcome}. {attempt.message}" + (
            f"\nLog: {shown['log_uri'].value}" if attempt.logs else ""
        )
        raise dg.Failure(message, shown, allow_retries=False)
    return shown
