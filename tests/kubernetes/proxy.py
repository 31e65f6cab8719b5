"""A relay on loopback in front of the test cluster's real API server, which can fail in the ways that one does."""

import http.client
import json
import socket
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import yaml


class Proxy:
    def __init__(self, kubeconfig):
        config = yaml.safe_load(kubeconfig.read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        self.upstream = urlsplit(cluster["server"])
        self.tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
        self.tls.load_cert_chain(user["client-certificate"], user["client-key"])
        self.fault = lambda method, path: None  # or a status, "refuse", "lose the reply" or "tear"
        self.created, self.connections = [], set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Relay)
        self._server.proxy = self
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def kubeconfig(self):
        cluster = {"name": "test", "cluster": {"server": f"http://127.0.0.1:{self._server.server_port}"}}
        context = {"name": "test", "context": {"cluster": "test", "user": "nobody"}}
        return json.dumps({"clusters": [cluster], "contexts": [context], "users": [{"name": "nobody", "user": {}}]})

    def cut(self):
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self.cut()


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        proxy, self.close_connection = self.server.proxy, True
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = proxy.fault(self.command, self.path)
        if isinstance(fault, int):
            self.send_error(fault)
        elif fault != "refuse":
            upstream = http.client.HTTPSConnection(proxy.upstream.hostname, proxy.upstream.port, context=proxy.tls)
            proxy.connections.add(self.connection)
            with suppress(OSError, http.client.HTTPException):
                upstream.request(self.command, self.path, body, {"Content-Type": "application/json"})
                self._answer(upstream.getresponse(), fault)
            proxy.connections.discard(self.connection)
            upstream.close()

    def _answer(self, reply, fault):
        if reply.status == 201 and "/jobs?" in self.path and "dryRun" not in self.path:
            self.server.proxy.created.append(self.path)
        if fault == "lose the reply":
            return
        self.send_response(reply.status)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()
        sent = 0
        while chunk := reply.read1(1 << 16):
            sent += len(chunk)
            torn = fault == "tear" and "follow=true" in self.path and sent > 2000
            chunk = chunk[:-7] if torn else chunk  # in the middle of a line
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk) if chunk else b"")
            if torn:
                return
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_DELETE = relay

    def log_message(self, *arguments):
        pass
