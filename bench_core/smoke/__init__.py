"""The `smoke` suite's workload: a small transformer that really converts, trains and times itself, on NumPy alone."""
