"""What a cron expression means, above all when the clocks change."""

from datetime import UTC, datetime
from itertools import islice

import pytest

from retoma._runs.crons.schedule import Schedule

YORK = "America/New_York"  # in 2027: 02:00 becomes 03:00 on 14 March, and 01:00 on 7 November


@pytest.mark.parametrize(
    ("expression", "zone", "after", "expected"),
    [
        ("0 9 * * *", YORK, "03-13 00:00", "03-13 14:00:00, 03-14 13:00:00"),
        ("30 2 * * *", YORK, "03-13 12:00", "03-14 07:00:00, 03-15 06:30:00"),
        ("15 30 2 * * *", YORK, "03-13 12:00", "03-14 07:00:15, 03-15 06:30:15"),
        ("0,30 2,3 * * *", YORK, "03-13 12:00", "03-14 07:00:00, 03-14 07:30:00"),
        ("30 1 * * *", YORK, "11-06 12:00", "11-07 05:30:00, 11-08 06:30:00"),
        ("15 30 1 * * *", YORK, "11-06 12:00", "11-07 05:30:15, 11-08 06:30:15"),
        ("30 1 * * *", YORK, "11-07 06:10", "11-08 06:30:00"),
        ("@hourly", YORK, "11-07 04:30", "11-07 05:00:00, 11-07 06:00:00, 11-07 07:00:00"),
        ("*/20 * * * * *", None, "01-01 00:00:20", "01-01 00:00:40, 01-01 00:01:00"),
        (" 0  9 ? * mon ", "asia/kolkata", "01-01 00:00", "01-04 03:30:00"),
        ("0 0 13 * 5", None, "01-07 00:00", "01-08 00:00:00, 01-13 00:00:00"),
        ("0 0 L * *", None, "02-01 00:00", "02-28 00:00:00"),
    ],
)
def test_firings_in_utc(expression, zone, after, expected):
    schedule, expected = Schedule(expression, zone), expected.split(", ")
    start = datetime.fromisoformat(f"2027-{after}Z").timestamp()
    firings = list(islice(schedule.after(start), len(expected)))
    assert [f"{datetime.fromtimestamp(firing, UTC):%m-%d %X}" for firing in firings] == expected
    assert [schedule.next(moment) for moment in [start, *firings[:-1]]] == firings


def test_it_fires_up_to_its_end():
    assert list(Schedule("* * * * *", end=1200).after(1079.5)) == [1080, 1140, 1200]


@pytest.mark.parametrize("expression", ["0 0 13 * 5", "0 0 L * *", "0 9 * * 7", "5 4 * 2 5L", "0 0 */2 * 1"])
def test_its_calendar_has_every_firing(expression):
    schedule = Schedule(expression)
    for firing in islice(schedule.after(0), 30):
        at = datetime.fromtimestamp(firing, UTC)
        parts = at.second, at.minute, at.hour, at.day, at.month, at.isoweekday() % 7
        assert all(part in values for part, values in zip(parts, schedule.calendar(), strict=True))
