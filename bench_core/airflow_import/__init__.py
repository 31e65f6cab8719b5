"""The Airflow system's `run_summary` table: its columns, and how to read an export of it."""
