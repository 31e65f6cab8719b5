"""Time that does not jump when this machine's clock is set."""

import time

# Unlike `time.monotonic`, these go on while a laptop sleeps, as a workload on a cluster does.
_SINCE_BOOT = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def uptime_s() -> float:
    """Give the seconds since this machine started. All its processes agree on them."""
    return time.clock_gettime(_SINCE_BOOT)


class SteadyClock:
    """Tells the time as this machine's clock would, had nobody set it since this was made."""

    def __init__(self) -> None:
        self._booted_at = time.time() - uptime_s()

    def now(self) -> float:
        """Give the seconds since the epoch."""
        return self._booted_at + uptime_s()
