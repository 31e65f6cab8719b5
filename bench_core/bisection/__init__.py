"""Find the first bad image or commit. Each decision is a pure function of the probes so far."""
