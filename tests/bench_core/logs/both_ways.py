"""Read a short log in bulk and line by line, to hold the first against the second."""

import pytest

from bench_core.logs import bulk, reader, run_findings
from bench_core.logs.bulk import columns, pieces
from bench_core.logs.model import SAME_PACE
from bench_core.logs.reader import LogReader

_CHUNK_BYTES = 20_011  # so that pieces end anywhere in a host's lines


def findings(texts, keeps_scalars):
    """All that a reader has found in some files, and the last step of each of its streams."""
    reading = LogReader(keeps_scalars=keeps_scalars, hide=str)
    for index, text in enumerate(texts):
        data = text.encode()
        for start in range(0, len(data), _CHUNK_BYTES):
            reading.feed(str(index), data[start : start + _CHUNK_BYTES])
        reading.close(str(index))
    log = reading.log()
    for training in log.trainings:  # a ratio within the tolerance counts only as such
        ratios = training.repeat_ratios.items()
        training.repeat_ratios = {n: ratio if max(ratio, 1 / ratio) > SAME_PACE else 1.0 for n, ratio in sorted(ratios)}
        training.steps = dict(sorted(training.steps.items()))
        training.scalars = {tag: sorted(values.items()) for tag, values in sorted(training.scalars.items())}
    return log, [each.last_step for each in reading.streams]


def read_both_ways(*texts, keeps_scalars=False, passed_over=30):
    """Check that both ways agree and that so many lines were passed over, and give the log."""
    lines_read = []
    read_line = LogReader._read_line
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_findings, "_COMPARED_REPEATS", 20)
        patch.setattr(bulk, "_MANY_FRAMES", 40)
        patch.setattr(bulk, "_MANY_STEPS", 40)
        patch.setattr(reader, "_PART_BYTES", 2000)
        patch.setattr(reader, "_BULK_BYTES", 1000)
        patch.setattr(pieces, "_WORTHWHILE_LINES", 16)
        patch.setattr(columns, "_LINES_FOR_EACH_TRIAL", 1)
        patch.setattr(LogReader, "_read_line", lambda *given: lines_read.append(read_line(*given)))
        in_bulk, last_steps = findings(texts, keeps_scalars)
        bulk_lines = len(lines_read)
        patch.setattr(reader, "_BULK_BYTES", 1 << 40)
        in_full, true_last_steps = findings(texts, keeps_scalars)
    assert repr(in_bulk) == repr(in_full)  # as text, since a NaN does not equal itself
    assert last_steps == true_last_steps
    assert bulk_lines < len(lines_read) - bulk_lines - passed_over
    return in_bulk
