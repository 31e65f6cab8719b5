"""Clients of outside systems, and the Dagster resources that configure them. No workflow is here."""
