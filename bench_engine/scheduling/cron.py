"""When a suite is due."""

from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim

from bench_core.config.suite_file import Suite
from bench_core.config.values import CRON_NAMES


def cron_times(suite: Suite, after: datetime) -> Iterator[datetime]:
    """Give the times at which a suite is due after a moment, in UTC.

    A time that the clocks skip comes at the change, and one that they repeat comes once.
    """
    if not suite.schedule:
        return
    expression = CRON_NAMES.get(suite.schedule, suite.schedule)
    for local in CronSim(expression, after.astimezone(ZoneInfo(suite.timezone))):
        if (moment := local.astimezone(UTC)) > after:
            after = moment
            yield moment
