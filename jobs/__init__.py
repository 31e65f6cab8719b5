"""Jobs, the Dagster instance, and `jobs.definitions:defs`, which `workspace.yaml` loads."""
