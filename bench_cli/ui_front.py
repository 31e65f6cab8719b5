"""The port of `bench ui`. It serves the report, and relays all else to Dagster, so that one tunnel reaches both."""

import socket
import subprocess
import sys
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from bench_core.config.locate import state_folder
from bench_core.errors import BadInput
from bench_core.report.page import SERVED_AT
from bench_engine.monitoring.state import monitored_state
from bench_engine.records.ledger import Ledger
from resources.errors import ServiceError
from resources.services import Services

_CHUNK_BYTES = 1 << 16


class Front(ThreadingHTTPServer):
    """Listens where the user asked. Dagster has no place for a page of ours, so it listens on another port."""

    request_queue_size = 128

    def __init__(self, address: tuple[str, int], root: Path) -> None:
        super().__init__(address, _Request)
        with socket.create_server((address[0], 0)) as free:
            self.dagster_address: tuple[str, int] = free.getsockname()
        self._root = root
        self._making = threading.Lock()
        self._made: tuple[str, bytes] | None = None

    def current_report(self) -> bytes:
        """Give the page, and make it first if rows or files have changed. Raise `BadInput` if that fails."""
        with self._making:
            state = monitored_state(Ledger(Services.load(self._root)))
            if not self._made or self._made[0] != state:
                self._made = state, self._make_report()
            return self._made[1]

    def _make_report(self) -> bytes:
        """In a process of its own, which gives its memory back and does not hold up the relay."""
        out = state_folder(self._root) / "served-report.html"
        command = [sys.executable, "-P", "-m", "bench_cli", "--project", str(self._root), "report", "--out", str(out)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            raise BadInput(done.stderr.strip().removeprefix("error: ") or f"It ended with status {done.returncode}.")
        return out.read_bytes()


class _Request(BaseHTTPRequestHandler):
    server: Front

    def do_GET(self) -> None:
        with suppress(OSError):  # the reader has left, or Dagster is not up yet
            if self.command == "GET" and urlsplit(self.path).path == SERVED_AT:
                self._serve_report()
            else:
                self._relay()

    do_HEAD = do_POST = do_OPTIONS = do_GET

    def log_message(self, format: str, *args: object) -> None:
        """Keep requests out of the terminal."""

    def _serve_report(self) -> None:
        try:
            status, kind, body = HTTPStatus.OK, "html", self.server.current_report()
        except (BadInput, ServiceError, OSError) as error:
            status, kind, body = HTTPStatus.SERVICE_UNAVAILABLE, "plain", f"The report cannot be made. {error}".encode()
        self.send_response(status)
        self.send_header("Content-Type", f"text/{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)

    def _relay(self) -> None:
        if "Upgrade" not in self.headers:  # or the browser might ask for the report on this connection
            del self.headers["Connection"]
            self.headers["Connection"] = "close"
        head = [self.requestline, *(f"{name}: {value}" for name, value in self.headers.items()), "", ""]
        with socket.create_connection(self.server.dagster_address) as dagster:
            dagster.sendall("\r\n".join(head).encode("latin-1"))
            sender = threading.Thread(target=self._send_on, args=[dagster], daemon=True)
            sender.start()
            try:
                while chunk := dagster.recv(_CHUNK_BYTES):
                    self.wfile.write(chunk)
            finally:
                with suppress(OSError):
                    self.connection.shutdown(socket.SHUT_RD)
                sender.join()

    def _send_on(self, dagster: socket.socket) -> None:
        with suppress(OSError):
            while chunk := self.rfile.read1(_CHUNK_BYTES):
                dagster.sendall(chunk)
        with suppress(OSError):
            dagster.shutdown(socket.SHUT_WR)
