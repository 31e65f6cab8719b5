"""Summarise an attempt's profile, and keep the summary beside its record. Nothing here fails a run."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from bench_core.attempts.attempt import Attempt
from bench_core.errors import BadInput
from bench_core.mfu.training_names import training_names
from bench_core.profiles.files import without_companions
from bench_core.profiles.kept import KeptProfiles
from bench_core.profiles.model import Profile
from resources.errors import StoreError
from resources.services import Services
from resources.storage.store import Found

if TYPE_CHECKING:
    from bench_core.profiles.summary import Reading

MOST_FILES = 64
MOST_BYTES = 8 << 30  # since the row waits for them

_MOST_PROBLEMS = 5


def summarise_files(services: Services, attempt: Attempt, files: Sequence[Found]) -> KeptProfiles:
    """Read an attempt's profile files. One that cannot be read becomes a problem, and the others still count."""
    from bench_core.profiles.summary import summarise  # NumPy and protobuf are slow to import

    problems: list[str] = []
    readings: dict[str, list[Reading]] = defaultdict(list)
    for training, file in _with_trainings(services, attempt, _within_limits(files, problems), problems):
        try:
            readings[training] += _read(file)
        except (BadInput, StoreError) as error:
            problems.append(f"Its profile cannot be read: {error}")
        except OSError as error:
            problems.append(f"Its profile cannot be read: {file.uri}: {error.strerror or 'it is gone'}.")
        except Exception as error:  # a fault of ours, or no memory. Neither may cost the row
            problems.append(f"Reading its profile {file.uri} failed: {error!r}")
    profiles: dict[str, Profile] = {}
    for training, own in readings.items():
        try:
            profiles |= {training: summarise(own)} if own else {}
        except BadInput as error:
            problems.append(f"Its profile cannot be read: {error}")
    if len(problems) > _MOST_PROBLEMS:
        problems[_MOST_PROBLEMS:] = [f"So it is with {len(problems) - _MOST_PROBLEMS} more files."]
    return KeptProfiles(profiles, [services.project.hide_secrets(each) for each in problems])


def _read(file: Found) -> list["Reading"]:
    from bench_core.profiles.reader import read_file

    with file.open() as opened:
        return read_file(opened, file.uri)


def _within_limits(files: Sequence[Found], problems: list[str]) -> list[Found]:
    wanted = without_companions(each.uri for each in files)
    chosen: list[Found] = []
    for file in (each for each in files if each.uri in wanted):
        if chosen and (len(chosen) == MOST_FILES or sum(each.size for each in (*chosen, file)) > MOST_BYTES):
            limits = f"The limits are {MOST_FILES} files and {MOST_BYTES >> 30} GiB."
            problems.append(f"Only {len(chosen)} of its {len(wanted)} profile files were read. {limits}")
            break
        chosen.append(file)
    return chosen


def _with_trainings(
    services: Services, attempt: Attempt, files: Sequence[Found], problems: list[str]
) -> Iterator[tuple[str, Found]]:
    """Give each file with its training's name. Of several, it is the one whose run name is a folder above the file."""
    trainings = services.attempts.log(attempt).trainings
    names = training_names(trainings, (attempt.run_name, attempt.run_id))
    for file in files:
        owners = [
            name
            for name, training in zip(names, trainings, strict=True)
            if len(names) == 1 or (training.setup.name and re.search(f"/{re.escape(training.setup.name)}/", file.uri))
        ]
        if len(owners) == 1:
            yield owners[0], file
        else:
            problems.append(
                f"The profile {file.uri} is left out, since no folder above it is the run name of just one of the "
                f"{len(names)} trainings. `bench profile` reads the file."
            )
