"""dagster-gcp's BigQuery resource, with an endpoint for emulators."""

from collections.abc import Iterator
from contextlib import contextmanager

from dagster_gcp import BigQueryResource
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery
from pydantic import Field


class BigQuery(BigQueryResource):
    """Makes BigQuery clients, for Google's service or for an emulator."""

    endpoint: str | None = Field(default=None, description="An emulator's address. It is sent no credentials.")

    @contextmanager
    def get_client(self) -> Iterator[bigquery.Client]:
        """Give a client. With an `endpoint`, it is anonymous."""
        if self.endpoint:
            anonymous = AnonymousCredentials()  # type: ignore[no-untyped-call]
            options = {"api_endpoint": self.endpoint.rstrip("/")}
            yield bigquery.Client(self.project, anonymous, location=self.location, client_options=options)
        else:
            with super().get_client() as client:
                yield client
