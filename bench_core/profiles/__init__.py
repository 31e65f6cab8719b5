"""Read profilers' traces, say where a device's time went, and what differs between runs. See `docs/profiles.md`."""
