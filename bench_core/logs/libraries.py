"""Make one training of steps that both a trainer and a library under it report, as DeepSpeed does under Megatron.

Alone in a log, a library's lines are a training like any other. Beside a trainer's they only add what those lack.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from bench_core.logs.model import Config, Format, Setup, Step, Training
from bench_core.logs.run_findings import RunFindings
from bench_core.logs.stream import HOST_SKEW_STEPS, MAX_STEPS, Stream, agree


@dataclass
class _Reports:
    """What the libraries in one stream have stated, whether or not it became a training."""

    configs: dict[Format, dict[str, str]] = field(default_factory=dict)
    furthest_step: int | None = None  # since the last restart, in a stream whose trainer prints elsewhere


def configure(stream: Stream, format: Format, values: Config, line: str) -> None:
    """Take a part of a library's config."""
    stream.state(_Reports).configs.setdefault(format, {}).update(values)
    stream.configure(format.setup, values, line)


def stated(stream: Stream, format: Format) -> Config:
    """The latest value of each key that a library has stated in a stream."""
    return stream.state(_Reports).configs.get(format, {})


def step(stream: Stream, format: Format, reported: Step, line: str) -> None:
    """Take a library's report of a step."""
    if has_way(format, stream.run):
        stream.step(format, reported, line)
    else:
        stream.hold(reported.memory_bytes)
        if reported.diverged:
            stream.diverge(line)
        elif stream.training is None or not has_way(stream.training.format, stream.run):
            _go_on(stream, reported.number)  # the trainer prints elsewhere, so only this line shows that
    if len(stream.run.library_steps) < MAX_STEPS:
        stream.run.library_steps.add(stream.position, reported)


def _go_on(stream: Stream, number: int) -> None:
    """Drop a stream's signs of failure, unless a library's step is only the report of a host that trails."""
    reports = stream.state(_Reports)
    furthest = reports.furthest_step
    if furthest is None or not furthest - HOST_SKEW_STEPS <= number <= furthest:
        reports.furthest_step = number
        stream.evidence = []


def give_way(run: RunFindings, streams: Sequence[Stream]) -> None:
    """Remove the trainings that a library's lines began before the trainer's own showed.

    A NaN, a count or a peak of memory stands.
    """
    kept = [training for training in run.trainings if has_way(training.format, run)]
    for training in run.trainings:
        if training not in kept:
            kept[-1].failure = kept[-1].failure or training.failure
            kept[-1].memory_bytes = max(kept[-1].memory_bytes, training.memory_bytes)
            kept[-1].setup = kept[-1].setup.filled_from(Setup(counts=training.setup.counts))
    run.trainings = kept
    for stream in streams:
        if stream.training not in kept:
            stream.training = None


def completed(training: Training, streams: Sequence[Stream]) -> Training:
    """A copy of a training with what only the libraries under it state.

    In a log of several trainings, nothing tells which of them a library spoke of, so nothing is added.
    """
    if len(streams[0].run.trainings) > 1:
        return training
    setup = training.setup
    for stream in streams:
        for format, config in stream.state(_Reports).configs.items():
            if format.depth > training.format.depth:
                setup = _filled(setup, format.setup(config))
    own = training.steps
    steps = streams[0].run.library_steps
    if not steps or any(each.time_s or each.rate for each in own.values()):
        return replace(training, setup=setup)
    paced = {
        number: own.get(number, each)._replace(time_s=each.time_s, samples_per_s=each.samples_per_s)
        for number, each in steps.by_number().items()
        if each.time_s or each.samples_per_s
    }
    return replace(training, setup=setup, steps=own | paced)


def _filled(setup: Setup, library: Setup) -> Setup:
    """Fill a trainer's setup from a library's. Where they disagree, only a reason not to count is taken."""
    if agree(setup, library):
        return setup.filled_from(replace(library, total_steps=None))
    return setup.filled_from(Setup(uncountable=library.uncountable))


def has_way(format: Format, run: RunFindings) -> bool:
    """Whether a format's steps count, since no trainer above it has shown any."""
    return all(format.depth <= training.format.depth for training in run.trainings)
