"""The moments that a cron expression means in a time zone, as whole seconds since the epoch.

`cronsim` reads the expression, and treats daylight saving as Debian's cron does. A fixed time that the clocks
skip fires when they have jumped, and one that they repeat fires the first time. With `*` in its minute or its
hour, an expression goes by whatever the clocks show.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from retoma._common.reporting import nearest

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_ANY_DAY, _ANY_WEEKDAY = range(1, 32), range(7)


class Calendar(NamedTuple):
    """The times of a zone's clocks that match in every field. Weekday 0 is Sunday."""

    second: Collection[int]
    minute: Collection[int]
    hour: Collection[int]
    day_of_month: Collection[int]
    month: Collection[int]
    day_of_week: Collection[int]


class Schedule:
    def __init__(self, expression: str, timezone: str | None = None, end: float | None = None) -> None:
        """Raises ValueError. `end` is the last moment at which it may fire."""
        self.zone, self._end = _zone(timezone or "UTC"), end
        fields = _NICKNAMES.get(expression.strip().lower(), expression).replace("?", "*").split()
        try:
            self._fields = CronSim(" ".join(fields), datetime.now(UTC))
            next(self._fields)
        except (CronSimError, StopIteration) as error:
            raise ValueError(
                f"Cannot use the schedule {expression!r}: {error.args[0] if error.args else 'No such date'}. "
                "It has a minute, hour, day, month and weekday, as in '30 9 * * MON-FRI', "
                "and may have seconds before them."
            ) from None
        # cronsim minds daylight saving only without seconds, so those are added afterwards.
        self._by_the_minute = " ".join(fields[-5:])

    def after(self, moment: float) -> Iterator[int]:
        """In order. It ends only with the schedule."""
        seconds = sorted(self._fields.seconds)
        for minute in CronSim(self._by_the_minute, datetime.fromtimestamp(moment - 60, self.zone)):
            for firing in (int(minute.timestamp()) + second for second in seconds):
                if self._end is not None and firing > self._end:
                    return
                if firing > moment:  # in a repeated hour, cronsim also gives times of its first pass
                    yield firing

    def next(self, moment: float) -> int | None:
        return next(self.after(moment), None)

    def calendar(self) -> Calendar:
        """For another scheduler. It has every day if the days are such as "the last Friday"."""
        fields = self._fields
        weekdays = {day % 7 for day in fields.weekdays if isinstance(day, int)}
        are_plain = min(fields.days) > 0 and all(isinstance(day, int) for day in fields.weekdays)
        days, on = (fields.days, weekdays) if are_plain and fields.day_and else (_ANY_DAY, _ANY_WEEKDAY)
        return Calendar(fields.seconds, fields.minutes, fields.hours, days, fields.months, on)


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        known = {zone.lower(): zone for zone in available_timezones()}
    if name.strip().lower() in known:
        return ZoneInfo(known[name.strip().lower()])
    advice = nearest(name, known.values()) or " Give an IANA name, such as 'America/New_York'."
    raise ValueError(f"There is no time zone {name!r}.{advice}")
