"""Join what a workload printed to what its `metrics` files hold."""

from dataclasses import replace

from bench_core.logs.failures import most_telling
from bench_core.logs.model import Log
from bench_core.logs.stream import agree


def with_metrics(printed: Log, metrics: Log) -> Log:
    """One log whose steps come from the metrics files alone. A failure stands, whichever of the two shows it."""
    for training, output in zip(metrics.trainings, printed.trainings, strict=False):
        if agree(training.setup, output.setup):
            training.setup = training.setup.filled_from(output.setup)
            training.startup_s = output.startup_s or training.startup_s
            training.failure = most_telling(filter(None, (training.failure, output.failure)))
            training.memory_bytes = max(training.memory_bytes, output.memory_bytes)
            training.config = output.config | training.config
    if not printed.trainings and len(metrics.trainings) == 1:
        metrics.trainings[0].setup = metrics.trainings[0].setup.filled_from(printed.setup)
        metrics.trainings[0].memory_bytes = max(metrics.trainings[0].memory_bytes, printed.memory_bytes)
    failures = (printed.non_finite_loss, printed.first_failure, metrics.first_failure)
    return replace(
        printed,
        trainings=metrics.trainings,
        failure=most_telling(filter(None, failures)),
        late_failure=most_telling(filter(None, (printed.late_failure, metrics.late_failure))),
        memory_bytes=max(printed.memory_bytes, metrics.memory_bytes),
        versions=printed.versions | metrics.versions,
        left_out=" ".join(filter(None, (metrics.left_out, printed.left_out))) or None,
        last_error=printed.last_error or metrics.last_error,
    )
