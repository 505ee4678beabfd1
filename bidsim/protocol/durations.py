"""Lengths and points of time, as users write them."""

import math
import re
from datetime import timedelta
from typing import Annotated

import pydantic

from bidsim.protocol.errors import InputError

_HOURS = {"second": 1 / 3600, "minute": 1 / 60, "hour": 1.0, "day": 24.0, "week": 168.0}
_WORDS = {"hourly": "1 hour", "daily": "1 day", "weekly": "1 week"}


def parse(duration: float | str) -> tuple[float, str | None]:
    """An amount and its unit: "rounds", "hours", or None for a bare number."""
    if not isinstance(duration, str):
        if not 0 <= duration < math.inf:
            raise InputError(f"a time must be finite and not negative, not {duration}")
        return float(duration), None
    text = _WORDS.get(duration.strip().lower(), duration.strip().lower())
    match = re.fullmatch(r"(\d[\d_]*\.?\d*)\s*([a-z]+?)s?", text)
    if match and match[2] == "round":
        return float(match[1]), "rounds"
    for unit, length in _HOURS.items():
        if match and unit.startswith(match[2]):
            return float(match[1]) * length, "hours"
    raise InputError(f'cannot read the time {duration!r}; write "3 days", "30 min" or "500 rounds"')


def hours(duration: float | str) -> float:
    amount, unit = parse(duration)
    if unit == "rounds":
        raise InputError(f"give {duration!r} in hours, since this market's auctions have times")
    return amount


def _readable(duration: float | str) -> float | str:
    parse(duration)
    return duration


def _as_text(given: object) -> object:
    return f"{given.total_seconds() / 3600:.17f} hours" if isinstance(given, timedelta) else given


# A number in the market's unit of time, a timedelta, or text such as "3 days" or "500 rounds".
Duration = Annotated[
    float | str, pydantic.BeforeValidator(_as_text), pydantic.AfterValidator(_readable)
]
