"""Read a log's regular lines as arrays, without running Python for each.

Where every host prints every step, 63 lines in 64 may say nothing new. The result must be that of reading them all. So
a line is passed over only if its shape is that of a healthy step, its host is steadily in the one training, and its
figures would change nothing but what is worked out here. Every other line that holds a marker goes to the rules.
"""

from bench_core.logs.formats.huggingface.history import TRAINER
from bench_core.logs.registry import PARSERS
from bench_core.logs.run_findings import RunFindings

_FORMATS = {parser.repeated_step.format for parser in PARSERS if parser.repeated_step}
# From these on, the time that is saved makes up for importing NumPy.
_MANY_FRAMES = 2000
_MANY_STEPS = 10_000
_DENSE_BYTES = 1000  # of a log for each step. Other lines are passed over faster by their lack of markers


def is_worthwhile(run: RunFindings, bytes_read: int) -> bool:
    """Whether a run has shown many repeats, a long progress bar, or many steps and little else."""
    if run.has_many_repeats:
        return True
    frames = sum(len(training.steps) for training in run.trainings if training.format is TRAINER)
    steps = sum(len(training.steps) for training in run.trainings if training.format in _FORMATS)
    return frames >= _MANY_FRAMES or steps >= max(_MANY_STEPS, bytes_read / _DENSE_BYTES)
