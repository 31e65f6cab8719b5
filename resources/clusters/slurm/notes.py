"""What a job and its launches have written in its folder. It outlasts Slurm's memory, and needs no accounting."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass


@dataclass(frozen=True)
class TaskFailure:
    """The first task whose command failed."""

    status: int
    task: str
    node: str


@dataclass(frozen=True, kw_only=True)
class Notes:
    """A job's own account of itself. Times are seconds since the epoch, by its first node's clock."""

    has_a_folder: bool = True
    job_id: str | None = None  # of the job that started, or else of the one that was submitted
    restarts: int = 0  # before it first reached its script
    nodes: tuple[str, ...] = ()
    started_at: float | None = None
    signalled_at: float | None = None  # when Slurm told it to end
    ended_at: float | None = None
    status: int | None = None  # of srun
    tasks_begun: int = 0
    failure: TaskFailure | None = None
    ended_as: str | None = None  # the failure for which a launch has cancelled it

    @classmethod
    def parse(cls, files: Mapping[str, str] | None) -> "Notes":
        """Read the files `*.note`, by name. A line that is cut short counts as not written."""
        if files is None:
            return cls(has_a_folder=False)
        whole_lines = files.get("job", "").split("\n")[:-1]
        job = {key: value for key, _, value in (line.partition("=") for line in whole_lines)}
        status = _number(job.get("status"))
        failure = None
        with suppress(ValueError):
            code, task, node = files.get("failure", "").split()
            failure = TaskFailure(int(code), task, node)
        return cls(
            job_id=job.get("id") or files.get("id") or None,
            restarts=int(_number(job.get("restarts")) or 0),
            nodes=tuple(job.get("nodes", "").split()),
            started_at=_number(job.get("started_at")),
            signalled_at=_number(job.get("signalled_at")),
            ended_at=_number(job.get("ended_at")),
            status=None if status is None else int(status),
            tasks_begun=sum(name.startswith("began-") for name in files),
            failure=failure,
            ended_as=files.get("ended-as"),
        )


def _number(text: str | None) -> float | None:
    with suppress(ValueError):
        return float(text or "")
    return None
