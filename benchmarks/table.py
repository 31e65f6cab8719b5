"""Print results as the Markdown table that the docs hold."""

from collections.abc import Iterable

Line = tuple[str, str, str, bool]  # what was measured, the result, the goal, and whether it was met


def print_table(lines: Iterable[Line]) -> int:
    """Returns the exit status: 1 if a goal was missed."""
    print("| Measure | Result | Goal, at most | Met |\n|---|---|---|---|")
    all_met = True
    for name, result, goal, met in lines:
        print(f"| {name} | {result} | {goal} | {'yes' if met else 'no'} |", flush=True)
        all_met &= met
    return 0 if all_met else 1
