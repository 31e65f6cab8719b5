"""Emulators of BigQuery and Cloud Storage on loopback, and a relay that fails in the ways that the real ones do."""

import http.client
import json
import os
import secrets
import socket
import subprocess
import sys
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.projects import REPOSITORY, free_port, wait_for

TOOLS = REPOSITORY / ".tools/gcp"
PROJECT = "test-project"


class _Emulator:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        with (self.folder / "log").open("a") as log:
            environment = os.environ | {"HOME": str(TOOLS / "home")}
            self._process = subprocess.Popen(self.command(), cwd=self.folder, stdout=log, stderr=log, env=environment)
        wait_for(self._answers)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class StorageEmulator(_Emulator):
    def command(self):
        options = ["--host", "127.0.0.1", "--port", str(self.port), "--default-bucket", "bucket"]
        return [sys.executable, "-m", "gcp_storage_emulator", "start", *options]


class BigQueryEmulator(_Emulator):
    def __init__(self, folder):
        if not (TOOLS / "installed").exists():
            pytest.skip("The emulator is not installed. Run make test-gcp.")
        super().__init__(folder)
        self.requests = []  # the bodies of all that any test has sent

    def command(self):
        ports = ["--host", "127.0.0.1", "--port", str(self.port), "--grpc-port", str(free_port())]
        serve = [TOOLS / "bin/python", "-I", REPOSITORY / "tests/gcp/serve.py"]
        return [*serve, *ports, "--project", PROJECT, "--data-dir", self.folder / "data"]


class Dataset:
    def __init__(self, server):
        from google.auth.credentials import AnonymousCredentials
        from google.cloud import bigquery

        self.server, self.relay, name = server, Relay(server.port, server.requests), f"d{secrets.token_hex(4)}"
        self.settings = {"kind": "bigquery", "project": PROJECT, "dataset": name, "endpoint": self.relay.url}
        self.name = f"{PROJECT}.dev_{name}"
        self.client = bigquery.Client(PROJECT, AnonymousCredentials(), client_options={"api_endpoint": server.url})
        self._config = bigquery.QueryJobConfig(default_dataset=self.name)

    def query(self, sql):
        return [row.values() for row in self.client.query(sql, self._config).result()]

    def close(self):
        """Each table that is left slows every later statement of the emulator."""
        self.relay.close()
        for each in self.client.list_datasets():
            if self.settings["dataset"] in each.dataset_id:
                self.client.delete_dataset(each, delete_contents=True)


class Relay:
    def __init__(self, port, requests=None):
        self.port, self.requests = port, [] if requests is None else requests
        # Or (status, reason, message), "refuse", "lose the reply", or a function that edits the reply's JSON.
        self.fault = lambda method, path, body: None
        self.lock = threading.Lock()  # BigQuery gives a job id to one request, and the emulator may not
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.relay, self.url = self, f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def relay(self):
        relay, body = self.server.relay, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        relay.requests.append(body)
        fault = relay.fault(self.command, self.path, body.decode(errors="replace"))
        if isinstance(fault, tuple):
            status, reason, message = fault
            error = {"code": status, "message": message, "errors": [{"reason": reason, "message": message}]}
            self._answer(status, {"Content-Type": "application/json"}, json.dumps({"error": error}).encode())
        elif fault != "refuse":
            upstream = http.client.HTTPConnection("127.0.0.1", relay.port)
            try:
                with relay.lock if b"jobReference" in body else nullcontext():
                    upstream.request(
                        self.command, self.path, body, dict(self.headers) | {"Accept-Encoding": "identity"}
                    )
                    reply = upstream.getresponse()
                data = reply.read()
            except OSError:
                return
            finally:
                upstream.close()
            if fault != "lose the reply":
                data = json.dumps(fault(json.loads(data))).encode() if callable(fault) else data
                self._answer(reply.status, dict(reply.getheaders()), data)

    def _answer(self, status, headers, data):
        self.send_response(status)
        for name, value in headers.items():
            if name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def log_message(self, *arguments):
        pass
