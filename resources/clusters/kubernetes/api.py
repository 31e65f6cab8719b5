"""One cluster's API server, as plain JSON. It rides out throttling, server errors and dropped connections."""

import json
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakSet

import tenacity
import urllib3
from kubernetes import client

from resources.errors import ClusterError, Unreachable
from resources.google import GoogleCredentialsError

RETRY_TIMEOUT_S = 600
# For the requests of a look or a renewal, which soon comes round again. With one try each, a server that throttles
# would never let all of them through in a row.
BRIEF_RETRY_S = 1.5
BAD_CERTIFICATE = re.compile(r"CERTIFICATE_VERIFY_FAILED|hostname .* doesn't match")
JOBS = "apis/batch/v1/jobs"
JOBSETS = "apis/jobset.x-k8s.io/v1alpha2/jobsets"
PODS = "api/v1/pods"
SERVICES = "api/v1/services"
EVENTS = "api/v1/events"
LEASES = "apis/coordination.k8s.io/v1/leases"
CONFIG_MAPS = "api/v1/configmaps"
SECRETS = "api/v1/secrets"
# The kinds that we make ourselves, or that older releases left with no anchor. The cluster is asked about any other.
BY_KIND = {"JobSet": JOBSETS, "Job": JOBS, "Service": SERVICES, "ConfigMap": CONFIG_MAPS, "Secret": SECRETS}

_CONNECTIONS = 2048  # one for each pod's log
_CONNECT_S = 10
_READ_S = 30
_BACKOFF = tenacity.wait_exponential(multiplier=0.1, max=5) + tenacity.wait_random(0, 0.2)

Object = dict[str, Any]
T = TypeVar("T")

# Once a TLS socket is shut down, it gives what is left on it still encrypted.
_interrupted: WeakSet[urllib3.BaseHTTPResponse] = WeakSet()


class Refused(ClusterError):
    """The API server understood a request and refused it, so trying again will not help."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Api:
    """Sends requests to one cluster's API server, for one namespace. It connects on the first request."""

    def __init__(self, name: str, namespace: str, configure: Callable[[], Any]) -> None:
        self.name = name
        self.namespace = namespace
        self._configure = configure
        self._clients: dict[int, Any] = {}  # by process, since a forked worker must not share connections
        self._lock = threading.Lock()
        self._has_answered = False

    def path(self, collection: str, name: str = "") -> str:
        """Give the path of a collection in our namespace, or of one object in it."""
        group, _, plural = collection.rpartition("/")
        return f"/{group}/namespaces/{self.namespace}/{plural}" + (f"/{name}" if name else "")

    def call(
        self, method: str, path: str, body: Any = None, *, retry_timeout_s: float = RETRY_TIMEOUT_S, **query: Any
    ) -> Object:
        """Send a request and parse its reply, trying again after transient faults for up to `retry_timeout_s`."""

        def once() -> Object:
            reply = self.open(method, path, body, _READ_S, **query)
            try:
                found: Object = json.loads(b"".join(self.chunks(reply)))
            except ValueError:
                raise Unreachable(f"The cluster {self.name} sent a reply that was cut short.") from None
            return found

        return patiently(once, retry_timeout_s)

    def unless(self, *statuses: int) -> Callable[..., Object | None]:
        """Make a version of `call` that gives None, and does not raise, for these HTTP statuses."""

        def call(*arguments: Any, **options: Any) -> Object | None:
            try:
                return self.call(*arguments, **options)
            except Refused as error:
                if error.status in statuses:
                    return None
                raise

        return call

    def get(self, collection: str, name: str, **options: Any) -> Object | None:
        """Read one object, or give None if it does not exist."""
        return self.unless(404)("GET", self.path(collection, name), **options)

    def lacks(self, path: str) -> bool:
        """Say whether the server is sure that nothing is at this path. It is not if we may not look."""
        try:
            self.unless(403)("GET", path, retry_timeout_s=BRIEF_RETRY_S)
        except Refused as error:
            if error.status == 404:
                return True
            raise
        return False

    def items(self, collection: str, **options: Any) -> list[Object]:
        """List a collection. It is empty also where the cluster lacks that kind of object."""
        return list((self.get(collection, "", **options) or {}).get("items") or [])

    def open(self, method: str, path: str, body: Any, read_timeout_s: float, **query: Any) -> urllib3.BaseHTTPResponse:
        """Send a request once, and give the reply with its body unread."""
        try:
            reply: urllib3.BaseHTTPResponse = self._client().call_api(
                path,
                method,
                query_params=list(query.items()),
                header_params={"Accept": "application/json, */*", "Content-Type": "application/json"},
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _return_http_data_only=True,
                _request_timeout=(_CONNECT_S, read_timeout_s),
            )
        except client.ApiException as error:
            raise self._problem(error) from None
        except AttributeError as error:  # on a fault of TLS, the client trips over its own exception's missing body
            if not isinstance(error.__context__, client.ApiException):
                raise
            raise self._problem(error.__context__) from None
        except (urllib3.exceptions.HTTPError, OSError, GoogleCredentialsError) as error:
            raise Unreachable(f"The cluster {self.name} cannot be reached: {error}") from None
        self._has_answered = True
        return reply

    def chunks(self, reply: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
        """Stream a reply's body until it ends or is interrupted, and then close it."""
        try:
            while (chunk := reply.read1(1 << 16)) and reply not in _interrupted:
                yield chunk
        except (urllib3.exceptions.HTTPError, OSError, ValueError, AttributeError) as error:
            raise Unreachable(f"The connection to the cluster {self.name} broke: {error}") from None
        finally:
            reply.close()
            reply.release_conn()

    def _client(self) -> Any:
        with self._lock:
            if os.getpid() not in self._clients:
                try:
                    configuration = self._configure()
                except ClusterError as error:
                    raise type(error)(f"The cluster {self.name} cannot be used: {error}") from None
                configuration.connection_pool_maxsize = _CONNECTIONS
                configuration.retries = False
                self._clients[os.getpid()] = client.ApiClient(configuration)
            return self._clients[os.getpid()]

    def _problem(self, error: Any) -> ClusterError:
        detail = error.body.decode(errors="replace") if isinstance(error.body, bytes) else error.body or error.reason
        with suppress(ValueError, KeyError, TypeError):
            detail = json.loads(detail)["message"]
        if error.status == 0 and BAD_CERTIFICATE.search(str(detail)):
            self._clients.pop(os.getpid(), None)  # its CA may have been rotated, so read the credentials again
            # One that used to verify may again, and a workload that runs must not lose its supervision for that.
            problem = Unreachable if self._has_answered else ClusterError
            return problem(f"The certificate of the cluster {self.name} does not verify: {detail.splitlines()[-1]}")
        message = f"The cluster {self.name} answered {error.status}: {str(detail).strip()[:1000]}"
        if error.status == 401:  # a token may have been rotated, so read the credentials again
            self._clients.pop(os.getpid(), None)
        elif error.status not in (0, 408, 429) and error.status < 500:
            return Refused(message, error.status)
        retry_after = (error.headers or {}).get("Retry-After", "")
        return Unreachable(message, min(int(retry_after), 30) if retry_after.isdigit() else 0)


def patiently(once: Callable[[], T], retry_timeout_s: float) -> T:
    """Try a request again after transient faults, for up to `retry_timeout_s`. No wait costs it its second try."""

    def wait(state: tenacity.RetryCallState) -> float:
        asked_s = getattr(state.outcome and state.outcome.exception(), "retry_after_s", 0)
        return float(min(max(asked_s, _BACKOFF(state)), retry_timeout_s))

    retry = tenacity.retry_if_exception_type(Unreachable)
    would_be_late = tenacity.stop_before_delay(retry_timeout_s) & tenacity.stop_after_attempt(2)
    stop = tenacity.stop_after_delay(retry_timeout_s) | would_be_late
    return tenacity.Retrying(retry=retry, stop=stop, wait=wait, reraise=True)(once)


def interrupt(reply: urllib3.BaseHTTPResponse | None) -> None:
    """Wake the thread that is blocked in reading this reply."""
    with suppress(ValueError, RuntimeError, OSError, AttributeError):
        if reply is not None:
            _interrupted.add(reply)
            reply.shutdown()


def condition(item: Object, kind: str, status: str = "True") -> Object | None:
    """Find an object's condition of some type, if it has this status."""
    conditions = (item.get("status") or {}).get("conditions") or []
    return next((each for each in conditions if each["type"] == kind and each["status"] == status), None)
