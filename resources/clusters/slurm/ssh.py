"""One ssh connection to a login node, over which a process makes all its calls."""

import subprocess
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from resources.clusters.slurm.remote import commands, files, leases, server

_ANSWER_S = 300
# After the user's own, which win. The host's key must already be known, since nobody is there to be asked.
_OPTIONS = ("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=5", "ServerAliveCountMax=3")
# A login shell, since that is often what puts Slurm on the PATH. All else goes through standard input.
_COMMAND = """bash -lc 'exec python3 -I -c "exec(eval(input()))"'"""


class Disconnected(Exception):
    """A connection has ended. The message is the last that ssh or the login node said."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status  # 255 if ssh itself failed


class Connection:
    """Starts `remote/server.py` on a login node and calls it, from any thread. It ends with this process."""

    def __init__(self, host: str, options: Sequence[str], folder: Path) -> None:
        """Relative paths in `options` are in `folder`."""
        ours = [f"-o{option}" for option in (*_OPTIONS, "ClearAllForwardings=yes", "RemoteCommand=none")]
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            ["ssh", *options, "-T", *ours, "--", host, _COMMAND],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            cwd=folder,
            start_new_session=True,  # after Ctrl-C, we still need it to cancel the job
        )
        self._numbers = count()
        self._waiting: dict[int, Future[dict[str, Any]]] = {}
        self._writing = threading.Lock()
        self._end: Disconnected | None = None
        threading.Thread(target=self._listen, daemon=True).start()
        sources = {module.__name__: Path(str(module.__file__)).read_text() for module in (commands, files, leases)}
        self._send(f"{Path(server.__file__).read_text()!a}\n{server.encode(sources)}")

    @property
    def has_ended(self) -> bool:
        """Whether another is needed."""
        return self._end is not None

    def call(self, module: str, function: str, arguments: Sequence[object]) -> dict[str, Any]:
        """Give the server's reply to one call, or raise `Disconnected`."""
        number = next(self._numbers)
        reply = self._waiting[number] = Future()
        try:
            if self._end:
                raise self._end
            self._send(server.encode([number, module, function, arguments]))
            return reply.result(_ANSWER_S)
        except TimeoutError:
            self._process.kill()
            raise Disconnected(f"It gave no answer for {_ANSWER_S} s.", 255) from None
        finally:
            del self._waiting[number]

    def _send(self, text: str) -> None:
        assert self._process.stdin
        with self._writing, suppress(BrokenPipeError):  # the listener says why
            self._process.stdin.write(text.encode())
            self._process.stdin.flush()

    def _listen(self) -> None:
        assert self._process.stdout
        mark = server.MARK.encode()
        for line in self._process.stdout:
            if line.startswith(mark) and line.endswith(b"\n"):
                number, reply = server.decode(line.removeprefix(mark).decode())
                if waiting := self._waiting.get(number):
                    waiting.set_result(reply)
        status = self._process.wait()
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip().splitlines()
        self._end = Disconnected(" ".join(said[-2:])[-500:] or "The connection ended.", status)
        for waiting in list(self._waiting.values()):
            if not waiting.done():
                waiting.set_exception(self._end)
