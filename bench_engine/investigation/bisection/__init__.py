"""Bisection: plan it, and run its probes. `bench_core.bisection` makes the decisions."""
