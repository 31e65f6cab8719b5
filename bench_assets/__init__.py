"""Partitions, assets, checks, the IO manager and DataFrames. They only join the engine to Dagster."""
