"""Choose the best of some results of one model on one kind of hardware."""

from collections.abc import Sequence

from bench_core.rows import ResultRow

MAY_NOT_BE_BEST = "It has the shortest step. Whether it is the best is unknown, since a point's batch is."


def best_of(points: Sequence[ResultRow]) -> ResultRow:
    """Pick by the first figure that all of them have. An MFU would favour the precision with the lower peak.

    If only their step times can be compared, the result has `MAY_NOT_BE_BEST` among its warnings.
    """
    if all(row["tflops_per_chip"] for row in points):
        return max(points, key=lambda row: row["tflops_per_chip"] or 0)
    if all(row["tokens_per_s"] for row in points):
        return max(points, key=lambda row: row["tokens_per_s"] or 0)
    if all(row["global_batch"] for row in points):
        return max(points, key=lambda row: (row["global_batch"] or 0) / (row["step_time_s"] or 1))
    fastest = min(points, key=lambda row: row["step_time_s"] or 0)
    return {**fastest, "warnings": [*fastest["warnings"], MAY_NOT_BE_BEST]}
