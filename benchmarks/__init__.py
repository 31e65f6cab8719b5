"""Speed goals, each measured as a ratio against its baseline in one run."""
