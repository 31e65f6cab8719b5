"""Decide which of a suite's cells are due."""
