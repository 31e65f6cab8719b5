"""Name each training of a log so that it has the same name every night."""

import re
from collections.abc import Iterable, Sequence

from bench_core.logs.model import Training
from bench_core.logs.stream import without_generated


def training_names(trainings: Sequence[Training], generated: Iterable[str] = ()) -> list[str]:
    """Name each training of a log.

    A lone one is `main`. Others get their run name without dates and what we generated, or else their position, from 1.
    """
    if len(trainings) == 1:
        return ["main"]
    ours = sorted(generated, key=len, reverse=True)
    names = [_stable(training.setup.name or "", ours) for training in trainings]
    # A name of digits alone could be taken for a position.
    usable = {name for name in names if name and names.count(name) == 1 and not name.isdigit()}
    return [name if name in usable else str(position) for position, name in enumerate(names, start=1)]


def _stable(name: str, generated: Sequence[str]) -> str:
    for part in generated:
        name = name.replace(part, "")
    return re.sub(r"([-_.])[-_.]+", r"\1", without_generated(name)).strip("-_./ ")
