"""`python -m bench_cli` is `bench`, for a process that cannot count on its PATH."""

from bench_cli.main import start

start()
