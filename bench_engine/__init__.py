"""The workflows that join the core to the clients. Nothing here imports Dagster."""
