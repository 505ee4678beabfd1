"""A log's own clock, on which time is the hours since the midnight before its first auction."""

import re
from datetime import UTC, datetime, timedelta, timezone
from typing import Any

import numpy as np

from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats
from bidsim.scenarios.data.cells import PER_HOUR

_HOUR = 3600 * 10**6  # in microseconds, as dates and offsets are


def from_midnight(times: Any, offsets: Any, unit: str | None) -> tuple[Floats, datetime | None]:
    """Sorted `times` on that clock, and its first midnight, which has a zone unless it is UTC.

    Without a `unit` they are dates, which may have `offsets` from UTC.
    """
    origin = datetime(1970, 1, 1)
    if offsets is not None:
        offsets = _own_offsets(times, offsets)
        times = np.maximum.accumulate(times + offsets)  # it waits out the hour that autumn repeats
        if offsets[0]:
            origin = origin.replace(tzinfo=timezone(timedelta(microseconds=int(offsets[0]))))
    per_hour = PER_HOUR[unit or "microseconds"]
    day = round(24 * per_hour)
    days = int(times[0] // day)
    # Seconds and their fractions are taken for Unix time once they pass the year 1980.
    dated = not unit or (per_hour >= 3600 and 3652 <= days < 400_000)
    hours = (times - days * day) / per_hour
    if unit == "days":  # or 7/24 of a day would fall just short of 7 o'clock
        hours = hours.round(9)
    return hours, origin + timedelta(days) if dated else None


def _own_offsets(times: Any, offsets: Any) -> Any:
    """The offsets from UTC, if they change only as summer time does; else the commonest for all."""
    changes = times[np.flatnonzero(np.diff(offsets))]
    if np.ptp(offsets) <= _HOUR and (np.diff(changes) > 28 * 24 * _HOUR).all():
        return offsets
    distinct, counts = np.unique(offsets, return_counts=True)
    return distinct[[counts.argmax()]]


def stray(times: Floats, allowed: float | None) -> tuple[int, float] | None:
    """One of the sorted `times`, in hours, that lies far from most, and the pause that parts them.

    Far is more than `allowed`. By default it is twice the time in which there is traffic, and at
    least two days; or, where more than 1% of the times lie beyond the pause, at least a year.
    """
    pauses = np.diff(times)
    least = max(2 * np.minimum(pauses, 24).sum(), 48) if allowed is None else allowed
    for k in np.flatnonzero(pauses > least):
        before, after = k + 1, len(times) - k - 1
        if allowed is not None or pauses[k] > 365 * 24 or min(before, after) <= len(times) / 100:
            return int(k if before <= after else k + 1), float(pauses[k])
    return None


def hours_at(text: str, origin: datetime | None, is_end: bool = False) -> float | None:
    """The time of a date in ISO's form, or None if the text is not one."""
    try:
        date = datetime.fromisoformat(text.replace("/", "-"))
    except ValueError:
        return None
    return hours_since(origin, date, text, is_end)


def hours_since(origin: datetime | None, date: datetime, text: str, is_end: bool) -> float:
    """The time of a `date` that is written as `text`. An end without a time includes its day."""
    if origin is None:
        raise InputError(
            f"{text!r} is a date, but the auctions have none; map a column of dates or Unix times "
            'to the log\'s `time`, or write a time such as "3 days"'
        )
    whole_day = is_end and not re.search(r":|\d{10}", text) and date.hour == date.minute == 0
    zone = origin.tzinfo or UTC
    since = date.replace(tzinfo=date.tzinfo or zone) - origin.replace(tzinfo=zone)
    if whole_day:
        since += timedelta(days=1)
    return since / timedelta(hours=1)
