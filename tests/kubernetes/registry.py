"""Debian's real docker-registry on loopback, with a token service of our own in front of it."""

import base64
import datetime
import hashlib
import json
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.kubernetes.cluster import cluster_folder
from tests.projects import free_port, wait_for

ACCOUNT = {"username": "bench", "password": "s3cret"}


def sha256(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Registry:
    """Anyone may pull from public/, and only the account from elsewhere."""

    def __init__(self, folder):
        self._key = rsa.generate_private_key(65537, 2048)
        name, now = x509.Name.from_rfc4514_string("CN=tokens"), datetime.datetime.now(datetime.UTC)
        day = datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(name, name, self._key.public_key(), 1, now - day, now + day)
        self._certificate = builder.sign(self._key, hashes.SHA256())
        (folder / "tokens.pem").write_bytes(self._certificate.public_bytes(serialization.Encoding.PEM))
        self._tokens = HTTPServer(("127.0.0.1", 0), _Tokens)
        self._tokens.registry = self
        threading.Thread(target=self._tokens.serve_forever, daemon=True).start()
        self.host = f"127.0.0.1:{free_port()}"
        realm = f"http://127.0.0.1:{self._tokens.server_port}/token"
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
            "http": {"addr": self.host},
            "auth": {
                "token": {
                    "realm": realm,
                    "service": "test",
                    "issuer": "tokens",
                    "rootcertbundle": str(folder / "tokens.pem"),
                }
            },
        }
        (folder / "config.yml").write_text(json.dumps(config))
        command = [cluster_folder() / "registry/usr/bin/docker-registry", "serve", folder / "config.yml"]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(self._demands_a_token)

    def token(self, repository, actions):
        def encoded(data):
            return base64.urlsafe_b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).rstrip(b"=")

        chain = [base64.b64encode(self._certificate.public_bytes(serialization.Encoding.DER)).decode()]
        access = [{"type": "repository", "name": repository, "actions": actions}]
        claims = {"iss": "tokens", "aud": "test", "nbf": 0, "exp": int(time.time()) + 600, "access": access}
        body = encoded({"alg": "RS256", "typ": "JWT", "x5c": chain}) + b"." + encoded(claims)
        return (body + b"." + encoded(self._key.sign(body, padding.PKCS1v15(), hashes.SHA256()))).decode()

    def push(self, repository, tag, content, as_index=False, labels=None):
        """Returns the digest that the registry itself gives the tag."""
        session, base = requests.Session(), f"http://{self.host}/v2/{repository}"
        session.headers["Authorization"] = f"Bearer {self.token(repository, ['pull', 'push'])}"
        blob = json.dumps(
            {"architecture": "amd64", "os": "linux", "comment": content, "config": {"Labels": labels}}
        ).encode()
        upload = session.post(f"{base}/blobs/uploads/").headers["Location"]
        session.put(upload, data=blob, params={"digest": sha256(blob)}).raise_for_status()

        def put(kind, **parts):
            media_type = f"application/vnd.oci.image.{kind}.v1+json"
            data = json.dumps({"schemaVersion": 2, "mediaType": media_type, **parts}).encode()
            reply = session.put(f"{base}/manifests/{tag}", data=data, headers={"Content-Type": media_type})
            reply.raise_for_status()
            return {"mediaType": media_type, "size": len(data), "digest": reply.headers["Docker-Content-Digest"]}

        config = {"mediaType": "application/vnd.oci.image.config.v1+json", "size": len(blob), "digest": sha256(blob)}
        image = put("manifest", config=config, layers=[])
        return (put("index", manifests=[image]) if as_index else image)["digest"]

    def close(self):
        self._process.terminate()
        self._process.wait()
        self._tokens.shutdown()

    def _demands_a_token(self):
        with suppress(requests.ConnectionError):
            return requests.get(f"http://{self.host}/v2/", timeout=5).status_code == 401
        return False


class _Tokens(BaseHTTPRequestHandler):
    def do_GET(self):
        repository = parse_qs(urlsplit(self.path).query)["scope"][0].split(":")[1]
        known = (
            self.headers.get("Authorization")
            == "Basic " + base64.b64encode(":".join(ACCOUNT.values()).encode()).decode()
        )
        token = self.server.registry.token(repository, ["pull"] if known or repository.startswith("public/") else [])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"token": token}).encode())

    def log_message(self, *arguments):
        pass
