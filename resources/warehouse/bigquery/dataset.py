"""Make the dataset, its tables and its views, or bring them up to this release's schema. Nothing is dropped."""

from functools import partial

from google.cloud import bigquery

from bench_core.errors import BadInput
from resources.warehouse import schema
from resources.warehouse.bigquery.connection import ONE_TRY, Connection, Missing
from resources.warehouse.bigquery.statements import TYPES
from resources.warehouse.views import view_queries

VERSION_LABEL = "bench_schema"  # on each table and view, so a migration that is cut short goes on where it stopped


def require_current(connection: Connection, dataset: str) -> None:
    """Refuse a dataset that does not have this release's schema. It changes nothing."""
    version = (_versions(connection, dataset) or {}).get(schema.ATTEMPTS.name, "")
    if not version.isdigit():
        raise BadInput(f"There is no warehouse of bench-assets in {dataset}.")
    schema.require_readable(dataset, int(version))
    if int(version) < schema.VERSION:
        raise BadInput(f"{dataset} has the earlier schema version {version}. Upgrade the project that owns it first.")


def migrate(connection: Connection, dataset: str) -> None:
    """Create or update the dataset, its tables and its views. Refuse if another's table has one of our names."""
    if (versions := _versions(connection, dataset)) is None:
        connection.call(
            lambda client: client.create_dataset(dataset, exists_ok=True, **ONE_TRY),
            "bigquery.datasets.create, or someone to make the dataset",
        )
        versions = {}
    wanted = {each.table_id: each for each in (*_tables(dataset), *_views(dataset))}
    if foreign := [name for name in wanted if name in versions and not versions[name].isdigit()]:
        raise BadInput(
            f"The dataset {dataset} already has {', '.join(foreign)}, which bench-assets did not make and will not "
            "touch. Name a new dataset, and bring old runs along with `bench import`."
        )
    schema.require_readable(dataset, max((int(each) for each in versions.values() if each.isdigit()), default=0))
    for name, table in wanted.items():
        table.labels = {VERSION_LABEL: str(schema.VERSION)}
        if name not in versions:
            connection.call(partial(_create, table), "bigquery.tables.create")
        elif int(versions[name]) < schema.VERSION:
            connection.call(partial(_update, table), "bigquery.tables.get and bigquery.tables.update")


def _versions(connection: Connection, dataset: str) -> dict[str, str] | None:
    try:
        found = connection.call(lambda client: list(client.list_tables(dataset, **ONE_TRY)), "bigquery.tables.list")
    except Missing:
        return None
    return {each.table_id: each.labels.get(VERSION_LABEL, "") for each in found}


def _tables(dataset: str) -> list[bigquery.Table]:
    tables = []
    for table in schema.TABLES:
        fields = [bigquery.SchemaField(c.name, TYPES[c.kind], description=c.description) for c in table.columns]
        made = bigquery.Table(f"{dataset}.{table.name}", fields)
        made.time_partitioning = bigquery.TimePartitioning(field="night")
        made.clustering_fields = ["cell"]
        made.description = table.description
        tables.append(made)
    return tables


def _views(dataset: str) -> list[bigquery.Table]:
    views = []
    for name, query in view_queries(lambda table: f"`{dataset}.{table}`", TYPES).items():
        view = bigquery.Table(f"{dataset}.{name}")
        view.view_query = query
        view.description = f"The Airflow system's table {name}, as a view."
        views.append(view)
    return views


def _create(table: bigquery.Table, client: bigquery.Client) -> None:
    client.create_table(table, exists_ok=True, **ONE_TRY)


def _update(table: bigquery.Table, client: bigquery.Client) -> None:
    if not table.view_query:  # new columns go last, and any that a user has added stay
        present = client.get_table(table.reference, **ONE_TRY).schema
        table.schema = [*present, *(field for field in table.schema if field.name not in {f.name for f in present})]
    client.update_table(table, ["view_query" if table.view_query else "schema", "labels"], **ONE_TRY)
