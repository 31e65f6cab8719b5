"""Ask an image registry which digest a tag stands for and what labels it has, by the OCI distribution protocol."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import ProtocolError
from urllib3.util import Retry

from bench_core.config.project_file import RegistrySettings
from bench_core.errors import BadInput
from bench_core.image import Reference
from resources.google import GoogleCredentialsError, GoogleToken
from resources.registry import Lookup

_MANIFESTS = ", ".join(
    f"application/vnd.{kind}+json"
    for kind in (
        "oci.image.index.v1",
        "oci.image.manifest.v1",
        "docker.distribution.manifest.list.v2",
        "docker.distribution.manifest.v2",
    )
)
_FAULTS = (requests.RequestException, GoogleCredentialsError, ValueError, KeyError, TypeError)
_REASON_CHARS = 300
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_GOOGLE = re.compile(r"(?:.+\.)?gcr\.io|.+\.pkg\.dev")
_LOOPBACK = re.compile(r"(?:localhost|127\.0\.0\.1)(?::\d+)?")


def look_up(reference: Reference, settings: RegistrySettings | None, retry: bool = True) -> Lookup:
    """Find the digest of an image. Without `retry` it makes one short try, for a caller that will soon ask again."""
    if reference.digest:
        return Lookup(reference.digest)
    try:
        with _asking(reference, settings, retry) as ask:
            manifest = partial(ask, f"manifests/{reference.tag}")
            # Docker Hub counts a GET of a manifest as a pull, and a HEAD not.
            return _by_head(manifest, reference) or _from_body(manifest("GET"), reference)
    except _FAULTS as error:
        return Lookup(problem=f"The registry {reference.host} could not be asked for the image's digest: {error}")


def labels(reference: Reference, settings: RegistrySettings | None) -> dict[str, str]:
    """Read an image's labels, over its annotations. Of an index, they are those of its first image for Linux."""
    try:
        with _asking(reference, settings, retry=False) as ask:

            def read(path: str) -> Any:
                if not (reply := ask(path, "GET")).ok:
                    raise ValueError(f"it answered {reply.status_code} {_reason(reply)}")
                return reply.json()

            manifest = read(f"manifests/{reference.digest or reference.tag}")
            found = manifest.get("annotations") or {}
            if "manifests" in manifest:  # an attestation is listed there too, for the platform `unknown`
                images = [
                    each for each in manifest["manifests"] if each.get("platform", {}).get("os") in (None, "linux")
                ]
                manifest = read(f"manifests/{images[0]['digest']}")
            config = read(f"blobs/{manifest['config']['digest']}").get("config") or {}
            found = found | (manifest.get("annotations") or {}) | (config.get("Labels") or {})
            return {name: str(value) for name, value in found.items()}
    except (*_FAULTS, AttributeError, IndexError) as error:
        raise BadInput(f"The registry {reference.host} could not be asked for the image's labels: {error}") from None


@contextmanager
def _asking(
    reference: Reference, settings: RegistrySettings | None, retry: bool
) -> Iterator[Callable[[str, str], requests.Response]]:
    """Give a function that asks for a path below the image's repository, by a method, and logs in if it must."""
    settings = settings or RegistrySettings()
    plain = bool(_LOOPBACK.fullmatch(reference.host)) if settings.plain_http is None else settings.plain_http
    host = "registry-1.docker.io" if reference.host == "docker.io" else reference.host
    base = f"{'http' if plain else 'https'}://{host}/v2/{reference.repository}"
    timeout_s = (5, 20) if retry else (3, 5)
    policy = Retry(
        3 if retry else 0,
        backoff_factor=0.3,
        status_forcelist=(429, 500, 502, 503, 504),
        respect_retry_after_header=False,
        raise_on_status=False,
    )
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=policy))
        session.headers["Accept"] = _MANIFESTS

        def ask(path: str, method: str) -> requests.Response:
            reply = session.request(method, f"{base}/{path}", timeout=timeout_s)
            if reply.status_code == 401 and (challenge := reply.headers.get("WWW-Authenticate")):
                _log_in(session, challenge, reference, settings, timeout_s)
                reply = session.request(method, f"{base}/{path}", timeout=timeout_s)
            return reply

        yield ask


def _by_head(ask: Callable[[str], requests.Response], reference: Reference) -> Lookup | None:
    """Ask with HEAD, and give None if a GET may tell more. Not every registry gives the digest, or serves a HEAD."""
    try:
        reply = ask("HEAD")
    except requests.ConnectionError as error:
        if any(isinstance(getattr(cause, "reason", cause), ProtocolError) for cause in error.args):  # it hung up
            return None
        raise
    if reply.status_code == 429:
        raise ValueError(f"it answered 429 {reply.reason}")
    digest = reply.headers.get("Docker-Content-Digest", "")
    if reply.status_code == 200 and _DIGEST.fullmatch(digest):
        return Lookup(digest)
    is_json = "json" in reply.headers.get("Content-Type", "")
    if reply.status_code == 404 and is_json and "Docker-Distribution-Api-Version" in reply.headers:  # and no proxy's
        return _missing(reference)
    return None


def _from_body(reply: requests.Response, reference: Reference) -> Lookup:
    if reply.status_code == 404 and b"_UNKNOWN" in reply.content:  # a proxy's 404 has no such error code
        return _missing(reference)
    if not reply.ok:
        raise ValueError(f"it answered {reply.status_code} {_reason(reply)}")
    if "schemaVersion" not in reply.json():
        raise ValueError("its answer is no manifest")
    return Lookup(f"sha256:{hashlib.sha256(reply.content).hexdigest()}")


def _missing(reference: Reference) -> Lookup:
    return Lookup(missing=True, problem=f"The registry {reference.host} has no {reference.repository}:{reference.tag}.")


def _reason(reply: requests.Response) -> str:
    with suppress(ValueError, LookupError, TypeError):
        error = reply.json()["errors"][0]
        return " ".join(f"{error['code']}: {error['message']}".split())[:_REASON_CHARS]
    return reply.reason


def _log_in(
    session: requests.Session,
    challenge: str,
    reference: Reference,
    settings: RegistrySettings,
    timeout_s: tuple[int, int],
) -> None:
    account = (settings.username, settings.password or "") if settings.username else None
    if account is None and _GOOGLE.fullmatch(reference.host):
        try:
            account = ("oauth2accesstoken", GoogleToken().current())
        except GoogleCredentialsError:
            account = None  # the image may be public
    if not challenge.lower().startswith("bearer"):
        session.auth = account
        return
    parts = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    query = {"service": parts.get("service"), "scope": f"repository:{reference.repository}:pull"}
    session.headers.pop("Authorization", None)  # a token that the registry has just refused
    reply = session.get(parts["realm"], params=query, auth=account, timeout=timeout_s)
    reply.raise_for_status()
    granted = reply.json()
    session.headers["Authorization"] = f"Bearer {granted.get('token') or granted['access_token']}"
