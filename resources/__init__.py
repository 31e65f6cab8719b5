"""The outside world: clusters, the artifact store and the warehouse. The assets take these as Dagster resources."""
