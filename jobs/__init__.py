"""The definitions, each sensor beside the job that it launches, and the Dagster instance."""
