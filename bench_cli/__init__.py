"""The `bench` command. Each command imports what it needs when it runs, so `bench mfu` never waits for Dagster."""
