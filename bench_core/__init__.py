"""Suites, the catalogue, log readers and MFU, in plain Python: no Dagster and no network."""
