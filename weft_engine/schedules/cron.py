"""Computes when a cron expression is next due, in a named time zone."""

from __future__ import annotations

import os
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from weft_engine.errors import UsageError, in_field, suggest
from weft_engine.hints import Hint

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_HINT = 'Write minute, hour, day, month and weekday, as in "30 2 * * mon-fri", or @hourly, @daily, @weekly or @monthly.'


@in_field("cron")
def next_due(cron: str, tz: str, after: float) -> float:
    """Return the first time later than `after` at which `cron` is due, in seconds since the epoch.

    A time of day that daylight saving skips is due when the clocks jump. One that it repeats is due only once.
    """
    expression = _NICKNAMES.get(cron.strip().lower(), cron)
    try:
        if len(expression.split()) != 5:  # with a sixth field, cronsim would not treat daylight saving so
            raise CronSimError("It needs five fields")
        times = (time.timestamp() for time in CronSim(expression, datetime.fromtimestamp(after, zone(tz))))
        # Within a repeated hour, cronsim offers that hour's first pass, which is over.
        return next(time for time in times if time > after)
    except CronSimError as error:
        raise UsageError(f"The cron expression {cron!r:.80} cannot be read: {error}.", _HINT) from None
    except StopIteration:
        raise UsageError(f"The cron expression {cron!r:.80} never comes due.", _HINT) from None


@in_field("tz")
def zone(name: str) -> ZoneInfo:
    """Look up a time zone such as "Europe/Paris". For an unknown one, raise `UsageError` with the closest name."""
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UsageError(
            f"Unknown time zone {name!r:.80}.{suggest(name, available_timezones())}",
            Hint.NAME_TIME_ZONE,
        ) from None


def local_zone() -> str:
    """Return the name of this machine's time zone. A fixed offset would be wrong for half of the year."""
    setting = os.environ.get("TZ", "").removeprefix(":") or "/etc/localtime"
    if not setting.startswith("/"):
        return setting
    _, found, name = os.path.realpath(setting).partition("/zoneinfo")
    if not found:
        raise UsageError("This machine's time zone has no name.", Hint.NAME_TIME_ZONE)
    return name.partition("/")[2]
