"""Run requests and statements against BigQuery: retry transient errors, and never let two writes of a run overlap.

BigQuery lets two MERGEs that only insert both commit, which would store a row twice. So the writes of one subject
take the job ids `…_0`, `…_1` and so on, and each takes its id only after the job before it has ended.
"""

import os
import re
import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

import requests
import tenacity
from dagster import DagsterInvalidDefinitionError
from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud import bigquery

from resources.errors import WarehouseDown, WarehouseError
from resources.warehouse.bigquery.resource import BigQuery
from resources.warehouse.bigquery.statements import Statement

T = TypeVar("T")

REQUEST_S = 30
ONE_TRY: dict[str, Any] = {"retry": None, "timeout": REQUEST_S}

_JOB_S = 600
_POLL_S = 0.5
_UNSEEN_JOB_S = 10
_LABEL = "bench_request"
_BACKOFF = tenacity.wait_random_exponential(multiplier=0.25, max=15)
_TRANSIENT_REASONS = {
    "rateLimitExceeded",
    "jobRateLimitExceeded",
    "backendError",
    "internalError",
    "stopped",
    "timeout",
}
_TRANSIENT_WORDS = re.compile("Too many DML statements|Could not serialize access|concurrent update|Job timed out")
_FAULTS = (exceptions.GoogleAPIError, GoogleAuthError, requests.RequestException, TimeoutError)


class Missing(WarehouseError):
    """The project, dataset or table is not there."""


class Connection:
    """Sends requests to BigQuery, and turns its errors into ours. Transient ones are retried for `retry_timeout_s`."""

    def __init__(self, resource: BigQuery, name: str, retry_timeout_s: float) -> None:
        self._resource = resource
        self._name = name
        self._retry_timeout_s = retry_timeout_s
        self._clients: dict[int, bigquery.Client] = {}  # by process, since a forked worker must not share connections

    def call(self, request: Callable[[bigquery.Client], T], needs: str) -> T:
        """Make a request with the client, and retry it if it fails transiently.

        `needs` names its permissions, for the message if it is refused.
        """
        retry = tenacity.retry_if_exception(_is_transient)
        stop = tenacity.stop_after_delay(self._retry_timeout_s)
        try:
            return tenacity.Retrying(retry=retry, stop=stop, wait=_BACKOFF, reraise=True)(request, self._client())
        except _FAULTS as error:
            detail = str(getattr(error, "message", error)).partition("\n\n")[0][:600].rstrip(".")
            detail = re.sub(r"^(?:GET|POST|PUT|PATCH) \S+: ", "", detail)
            if _is_transient(error):
                raise WarehouseDown(f"The warehouse {self._name} is down or busy: {detail}.") from None
            fix = f" This needs {needs}." if isinstance(error, exceptions.Forbidden) else ""
            kind = Missing if isinstance(error, exceptions.NotFound) else WarehouseError
            raise kind(f"The warehouse {self._name} refuses: {detail}.{fix}") from None

    def read(self, statement: Statement) -> list[Any]:
        """Run a query, and return its rows."""
        needs = "bigquery.jobs.create and bigquery.tables.getData"
        return self._run(statement, f"bench_read_{secrets.token_hex(16)}", needs)

    def write(self, statement: Statement) -> None:
        """Run a statement that changes rows, after every earlier write of its subject has ended."""
        # With the day in the id, a batch that is rebuilt every night does not walk past all its earlier jobs.
        needs = "bigquery.jobs.create, bigquery.tables.getData and bigquery.tables.updateData"
        self._run(statement, f"bench_{statement.subject}_{datetime.now(UTC):%Y%m%d}", needs)

    def _run(self, statement: Statement, series: str, needs: str) -> list[Any]:
        config = _config(statement)
        config.labels = {_LABEL: secrets.token_hex(8)}  # tells our job from another's with the same id
        turn = 0

        def request(client: bigquery.Client) -> list[Any]:
            nonlocal turn
            while not (job := _submit(client, statement, config, f"{series}_{turn}")):
                turn += 1
            try:
                rows = job.result(retry=None, job_retry=None, timeout=_JOB_S)
                return [] if statement.subject else list(rows)
            except exceptions.GoogleAPICallError:
                job.reload(**ONE_TRY)  # did the job fail, or only our question?
                if job.error_result is not None:
                    turn += 1
                raise

        return self.call(request, needs)

    def _client(self) -> bigquery.Client:
        if os.getpid() not in self._clients:
            try:
                with self._resource.get_client() as client:
                    self._clients[os.getpid()] = client
            except (GoogleAuthError, DagsterInvalidDefinitionError, ValueError) as error:
                raise WarehouseError(
                    f"The warehouse {self._name} has no usable credentials: {error} Give `credentials` as a key "
                    "file in base64, or run: gcloud auth application-default login"
                ) from None
        return self._clients[os.getpid()]


def _submit(client: bigquery.Client, statement: Statement, config: bigquery.QueryJobConfig, job_id: str) -> Any:
    """Start the job under this id, and return it. If another's job has the id, wait for that and return None."""
    try:
        return client.query(statement.sql, config, job_id, job_retry=None, **ONE_TRY)
    except exceptions.Conflict:  # it may be ours, whose reply was lost
        pass
    try:
        while (job := client.get_job(job_id, **ONE_TRY)).labels.get(_LABEL) != config.labels[_LABEL]:
            if job.state == "DONE":
                return None
            time.sleep(_POLL_S)
    except exceptions.Forbidden as error:
        if _is_transient(error):
            raise
        time.sleep(_UNSEEN_JOB_S)  # another account's job, which only bigquery.jobs.get would let us watch
        return None
    return job


def _config(statement: Statement) -> bigquery.QueryJobConfig:
    return bigquery.QueryJobConfig(
        use_legacy_sql=False, query_parameters=statement.parameters, job_timeout_ms=_JOB_S * 1000
    )


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, exceptions.GoogleAPICallError):
        reasons = {each.get("reason") for each in error.errors if isinstance(each, dict)}
        is_busy = error.code in (408, 429) or isinstance(error, exceptions.ServerError)
        return is_busy or bool(reasons & _TRANSIENT_REASONS or _TRANSIENT_WORDS.search(str(error.message)))
    return isinstance(error, requests.RequestException | TransportError | TimeoutError | exceptions.RetryError)
