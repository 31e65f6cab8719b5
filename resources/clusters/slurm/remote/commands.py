"""Run Slurm's commands, and share one answer of `squeue` among all the launches of a project."""

import json
import os
import re
import subprocess
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

_TIMEOUT_S = 90
# These would change what a command does or prints, or come from a job that we are inside.
_INTERFERING = re.compile(
    r"S(BATCH|QUEUE|CANCEL|ACCT|INFO|RUN)_|SLURM_(?!CONF$|CONF_SERVER$|JWT$|MPI_TYPE$)|BENCH_CHECKPOINT$"
)


def run(argv: "list[str]", withheld: "list[str]") -> "tuple[int, str, str]":
    """Give a command's exit status, output and errors. It does not inherit a variable whose value is `withheld`."""
    env = {name: value for name, value in os.environ.items() if not _INTERFERING.match(name) and value not in withheld}
    if argv[0] != "sbatch":  # whose variables the job inherits
        env["SLURM_TIME_FORMAT"] = "%s"
    pipe = subprocess.PIPE
    try:
        done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, timeout=_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return 124, "", f"{argv[0]} timed out after {_TIMEOUT_S} s."
    except FileNotFoundError:
        return 127, "", f"{argv[0]} is not on the PATH."
    return done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")


def queue(folder: str, argv: "list[str]", max_age_s: float) -> "dict[str, Any]":
    """Give what `squeue` said at most `max_age_s` ago, or a little more while another launch is asking it again.

    `covered` names the workloads that had been submitted when it was asked, and `submitted` those that are by now.
    With no answer, `status` is None.
    """
    path = Path(folder, "queue.json")
    answer: dict[str, Any] = {"status": None, "at": 0}
    with suppress(FileNotFoundError, ValueError):
        answer = json.loads(path.read_text())
    age_s = abs(time.time() - answer["at"])
    if age_s >= max_age_s and _is_our_turn(folder, max_age_s):
        covered = _submitted(folder)
        status, output, errors = run(argv, [])
        marks = [folder, *(each.name for each in Path(folder).glob("jobs/*"))]
        ours = [line for line in output.splitlines() if any(mark in line for mark in marks)]
        answer = {"status": status, "lines": ours, "errors": errors, "covered": covered, "at": time.time()}
        with suppress(OSError):  # a full disk must not hide how the jobs stand
            draft = path.with_name(f".{uuid.uuid4().hex}")
            try:
                draft.write_text(json.dumps(answer))
                draft.replace(path)
            finally:
                draft.unlink()
    elif age_s > 3 * max_age_s:
        answer = {"status": None}
    return dict(answer, submitted=_submitted(folder))


def _is_our_turn(folder: str, max_age_s: float) -> bool:
    """Of the launches that find the answer old at one time, let only the first ask."""
    if not max_age_s:
        return True
    mark = Path(folder, f"asked-{int(time.time() / max_age_s)}")
    try:
        mark.touch(exist_ok=False)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    for earlier in set(Path(folder).glob("asked-*")) - {mark}:
        with suppress(FileNotFoundError):
            earlier.unlink()
    return True


def _submitted(folder: str) -> "list[str]":
    found = []
    with suppress(FileNotFoundError):
        for workload in Path(folder, "jobs").iterdir():
            with suppress(FileNotFoundError):
                if any(each.name == "id.note" for each in workload.iterdir()):
                    found.append(workload.name)
    return found
