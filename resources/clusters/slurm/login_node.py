"""Call the functions of `remote/` on a cluster's login node, and ride out its outages."""

import os
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple, cast

import tenacity

from bench_core.config.project_file import SlurmSettings
from resources.clusters.slurm.remote import commands
from resources.clusters.slurm.ssh import Connection, Disconnected
from resources.errors import ClusterError, Unreachable

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

RETRY_TIMEOUT_S = 600
GLANCE_S = 10

_FIRST_CONTACT_S = 15  # a host that has never answered may be mistyped
_SSH_FAILED = 255
_REFUSES_US = re.compile(r"Host key verification failed|Permission denied|Bad configuration|Can't open user config")
_AT_A_LIMIT = re.compile(r"\w*(?:MaxSubmitJob|SubmitJobsLimit)\w*")
_BUSY = re.compile(
    r"Unable to contact slurm controller|timed out|Zero Bytes were transmitted|temporarily un|Connection refused"
    r"|Communication connection failure|Unexpected missing socket|in standby mode|rate limit"
    r"|Unexpected message received",
    re.IGNORECASE,
)

# By process, since a forked worker must not share one. A project's clients come and go, and these stay.
_connections: dict[tuple[object, ...], Connection] = {}
_have_answered: set[tuple[object, ...]] = set()
_connecting = threading.Lock()


class FileFault(ClusterError):
    """The login node's file system has refused something."""

    def __init__(self, cluster: str, error: OSError) -> None:
        super().__init__(f"On the cluster {cluster}, {error.filename or 'a file'}: {error.strerror}.")
        self.is_missing = isinstance(error, FileNotFoundError | NotADirectoryError)


class Refused(ClusterError):
    """One of Slurm's commands has failed in a way that trying again will not mend."""


class AtItsLimit(Unreachable):
    """Slurm takes no further job of this user or account until another has ended."""


def patiently(once: Callable[[], T], retry_timeout_s: float) -> T:
    """Try something again for as long as the cluster cannot be reached, up to a time."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Unreachable) & tenacity.retry_if_not_exception_type(AtItsLimit),
        stop=tenacity.stop_after_delay(retry_timeout_s),
        wait=tenacity.wait_exponential(multiplier=0.5, max=10) + tenacity.wait_random(0, 0.5),
        reraise=True,
    )(once)


class LoginNode:
    """The machine on which Slurm's commands run: this one, or one that ssh reaches on the first call."""

    def __init__(self, name: str, settings: SlurmSettings, root: Path, withheld: set[str]) -> None:
        """No job inherits a variable of this process whose value is in `withheld`."""
        self.name = name
        self._settings = settings
        self._root = root
        self._withheld = [] if settings.ssh else sorted(withheld)
        self._route = (settings.ssh, *settings.ssh_options, root)

    def call(
        self, function: Callable[[*Arguments], T], *arguments: *Arguments, retry_timeout_s: float = RETRY_TIMEOUT_S
    ) -> T:
        """Call a function there. A tuple in its result may come back as a list."""
        if self._route not in _have_answered:
            retry_timeout_s = min(retry_timeout_s, _FIRST_CONTACT_S)
        try:
            if not self._settings.ssh:
                return function(*arguments)
            return cast(T, patiently(lambda: self._through_ssh(function, arguments), retry_timeout_s))
        except OSError as error:
            raise FileFault(self.name, error) from None

    def run(self, *argv: str, retry_timeout_s: float = RETRY_TIMEOUT_S) -> str:
        """Run one of Slurm's commands, and give its output. Raises `Refused`, or `Unreachable` while Slurm is busy."""

        def once() -> str:
            status, output, errors = self.call(commands.run, [*argv], self._withheld, retry_timeout_s=0)
            self.check(argv[0], status, errors)
            return output

        return patiently(once, retry_timeout_s)

    def check(self, command: str, status: int, errors: str) -> None:
        """Raise for a command that has failed, in Slurm's own words."""
        if not status:
            return
        lines = (re.sub(r"^\w+: error: ", "", line).strip() for line in errors.splitlines())
        said = "; ".join(filter(None, lines))[:1000].rstrip(".") or f"it exited with {status}"
        if limit := _AT_A_LIMIT.search(errors):
            raise AtItsLimit(f"Slurm on {self.name} takes no further job of ours for now: {limit[0]}.")
        if _BUSY.search(errors):
            raise Unreachable(f"Slurm on {self.name} is down or busy. {command} says: {said}.")
        raise Refused(f"On the cluster {self.name}, {command} says: {said}.")

    def _through_ssh(self, function: Callable[..., object], arguments: tuple[object, ...]) -> Any:
        host = self._settings.ssh
        try:
            reply = self._connection().call(function.__module__, function.__name__, arguments)
        except Disconnected as error:
            message = f"The cluster {self.name} cannot be reached by ssh to {host}: {error}"
            if self._route in _have_answered:
                raise Unreachable(message) from None
            if _REFUSES_US.search(str(error)):
                raise ClusterError(f"{message} `ssh {host} true` must work without asking anything.") from None
            if error.status == _SSH_FAILED:
                raise Unreachable(message) from None
            raise ClusterError(f"{message} The login node needs bash, and Python 3.6 or later as python3.") from None
        _have_answered.add(self._route)
        if "os_error" in reply:
            raise OSError(*reply["os_error"])
        if "error" in reply:
            raise ClusterError(f"On the cluster {self.name}, {function.__name__} failed: {reply['error']}")
        return reply["result"]

    def _connection(self) -> Connection:
        key = (os.getpid(), *self._route)
        with _connecting:
            if key not in _connections or _connections[key].has_ended:
                try:
                    _connections[key] = Connection(self._settings.ssh or "", self._settings.ssh_options, self._root)
                except FileNotFoundError:
                    raise ClusterError(f"The cluster {self.name} needs ssh, which is not on the PATH.") from None
            return _connections[key]
