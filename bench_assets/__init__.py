"""Partitions, assets and asset checks. They only join the core to the resources."""
