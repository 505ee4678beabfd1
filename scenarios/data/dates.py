"""Dates as people write them. A file's dates are read together, if just one reading fits all."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import dateutil.parser

ZONE = r"(:\d\d(?:\.\d+)?(?: ?[AP]M)?) *([-+]\d[\d:]*|Z|[A-Z][\w/:+-]{2,}) *$"  # after a time
TIME_OF_DAY = r"(?i)\d\d?(:[\d:.]+|\.0)?\s*([AP]M)?( - .*| ?Z| UTC)?"  # or a bare hour
# From 20240314 to 20240314093000500. As Unix times, the longer ones would lie in 2033 or later.
DIGITS = r"(19\d{6}|20\d{6}(\d\d(\d\d(\d\d(\d{3})?)?)?)?)(\.0+)?"
_NUMBERS = re.compile(r"(?<![\d:])(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})(?![\d:])")
_ORDERS = ("Ymd", "dmY", "mdY")

# Hours ahead of UTC. Libraries take abbreviations from the machine's zone, or BST for Bangladesh.
_OFFSETS = {
    **{"Z": 0, "UTC": 0, "GMT": 0, "BST": 1, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2},
    **{"EET": 2, "EEST": 3, "MSK": 3, "IST": 5.5, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9},
    **{"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "BRT": -3, "EST": -5, "EDT": -4},
    **{"CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
}
# These name several zones. That is harmless alone, and settled by their other season's name.
_SHARED = {"BST": "GMT", "CST": "CDT", "IST": "IST"}


class BadDate(Exception):
    """The date at `index` cannot be read. With an `order` of its numbers, a format would help."""

    def __init__(self, index: int, problem: str, order: str = "") -> None:
        self.index, self.problem, self.order = index, problem, order

    def about(self, cell: str) -> str:
        """The complaint about a cell that holds this date."""
        hint = f', as in date_format = "{_format(cell, self.order)}"' if self.order else ""
        return f"{cell!r:.60} {self.problem}{hint}"


def read_dates(texts: Sequence[str], date_format: str | None = None) -> list[datetime]:
    """The dates, with their zones where they have any. A `date_format` is as for `strptime`."""
    if date_format:
        return [_formatted(text, date_format, index) for index, text in enumerate(texts)]
    found = [re.search(ZONE, text) for text in texts]
    local = [re.sub(ZONE, r"\1", text).strip() for text in texts]
    names = [each[2] if each else "" for each in found]
    distinct = set(names)
    zones = {name: _zone(name, distinct, names.index(name)) for name in dict.fromkeys(names)}
    dates = _only_reading(local)
    return [date.replace(tzinfo=zones[name]) for date, name in zip(dates, names, strict=True)]


def _formatted(text: str, date_format: str, index: int) -> datetime:
    try:
        return datetime.strptime(text, date_format)
    except ValueError:
        raise BadDate(index, f"is not a date of the date_format {date_format!r}") from None


def _zone(name: str, others: set[str], index: int) -> tzinfo | None:
    if not name:
        return None
    if name in _OFFSETS and (name not in _SHARED or others <= {name, _SHARED[name]}):
        return timezone(timedelta(hours=_OFFSETS[name]))
    try:
        if offset := re.fullmatch(r"(?:UTC|GMT)?([-+])(\d\d?):?(\d\d)?", name):
            size = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
            return timezone(size if offset[1] == "+" else -size)
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise BadDate(
            index,
            f"has the time zone {name!r}, which is unknown or names several; write an offset "
            "such as +01:00, or a name such as Europe/London",
        ) from None


def _only_reading(texts: Sequence[str]) -> list[datetime]:
    readings = {order: _read_while_valid(texts, order) for order in _ORDERS}
    order = max(readings, key=lambda each: len(readings[each]))
    dates = readings[order]
    if len(dates) < len(texts):
        text = texts[len(dates)]
        if any(_read_while_valid([text], other) for other in _ORDERS):
            raise BadDate(
                len(dates), "orders its day and month unlike the dates above; use one way"
            )
        raise BadDate(
            len(dates),
            "is not a date like 2024-01-31 23:59; correct it, or say how this file writes dates, "
            'as in date_format = "%d/%m/%Y %H:%M"',
        )
    for other in readings.values():
        if len(other) == len(dates) and other != dates:
            k = next(k for k, date in enumerate(dates) if date != other[k])
            raise BadDate(
                k,
                f"may be {dates[k]:%d %B %Y} or {other[k]:%d %B %Y}; say how dates are written",
                order,
            )
    return dates


def _read_while_valid(texts: Sequence[str], order: str) -> list[datetime]:
    """The dates up to the first that is none, where three numbers come in this `order`."""
    dates = []
    for text in texts:
        try:
            date = _parse(_NUMBERS.sub(lambda found: _as_iso(found, order), text))
        except (ValueError, ArithmeticError):
            break
        if not 1900 <= date.year < 3000 or date.tzinfo not in (None, UTC):
            break
        dates.append(date)
    return dates


def _as_iso(found: re.Match[str], order: str) -> str:
    first, _, second, third = found.groups()
    fields = dict(zip("Ymd" if len(first) == 4 else order, (first, second, third), strict=True))
    year = "%y" if len(fields["Y"]) == 2 else "%Y"
    return datetime.strptime("{Y} {m} {d}".format(**fields), f"{year} %m %d").date().isoformat()


def _parse(text: str) -> datetime:
    if re.fullmatch(DIGITS, text):
        digits = text.partition(".")[0].ljust(17, "0")
        return datetime.fromisoformat(f"{digits[:8]}T{digits[8:14]}.{digits[14:]}")
    if text.isdecimal():  # ISO's reader would take the ninth digit for a separator
        raise ValueError(text)
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        if not re.search(r"[A-Za-z]{3}|\d{4}-\d\d-", text) or len(text) > 60:
            raise
    # dateutil takes what is missing from a default, which two different ones give away.
    first, second = (
        dateutil.parser.parse(text, default=default, tzinfos=_refuse_zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
    )
    if first != second:
        raise ValueError(text)
    return first


def _refuse_zone(name: str | None, offset: int | None) -> None:
    if name or offset:
        raise ValueError(name)


def _format(text: str, order: str) -> str:
    """The `date_format` that reads this date, which has three numbers, in this `order`."""
    found = _NUMBERS.search(text)
    assert found
    is_short = len(found[1]) < 4 and len(found[4]) < 4
    day = found[2].join(f"%{field}" for field in order).replace("Y", "y" if is_short else "Y")
    form = re.sub(ZONE, r"\1 %z", text[: found.start()] + day + text[found.end() :])
    form = re.sub(r"\d+:\d+", "%I:%M" if re.search("(?i)[AP]M", text) else "%H:%M", form, count=1)
    return re.sub("(?i)[AP]M", "%p", re.sub(r"\.\d+", ".%f", re.sub(r":\d+", ":%S", form)))
