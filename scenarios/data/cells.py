"""What a column holds: the SQL that converts and checks its cells, and what to say of a bad one.

The user's text reaches DuckDB only as bound parameters and variables, never as SQL.
"""

import math
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

Content = Literal["id", "text", "number", "positive", "date", "zone"]

PER_HOUR = {
    "microseconds": 3.6e9,
    "milliseconds": 3.6e6,
    "seconds": 3600.0,
    "minutes": 60.0,
    "hours": 1.0,
    "days": 1 / 24,
}

MARKED = r" *[-+]?\d*[.,][\d.,]*([eE][-+]?\d+)? *"  # a number with a point or a comma
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
ZONE = r"(:\d\d(?:\.\d+)?(?: ?[AP]M)?) *(?:[-+]\d[\d:]*|Z|[A-Z][\w/:+-]{2,}) *$"  # after a time
_GROUP = "[ \u00a0\u202f’{}]"


class Column(NamedTuple):
    """A column to read, by its header or position."""

    key: int | str
    holds: Content = "number"
    blanks: bool = False  # whether a cell may be empty
    if_present: bool = False  # whether the table may lack it
    like: str = ""  # a pattern of other headers that seem to mean it
    otherwise: str = ""  # another hint for a bad cell

    @property
    def is_numeric(self) -> bool:
        return self.holds in ("number", "positive")


class Notation(NamedTuple):
    """How a file writes its numbers and dates."""

    decimal: str = "."
    named: bool = False  # only once the user has named the mark can 1,234 be a thousand
    date_format: str | None = None

    def convert(self, column: Column, cell: str, is_text: bool) -> str:
        """SQL for the cell's value, which is NULL for an unreadable number or date."""
        if column.holds == "zone":  # a date's offset from UTC
            local = f"regexp_replace({cell}, '{ZONE}', '\\1')"
            if self.date_format:
                form = "regexp_replace(getvariable('date_format'), ' *%[zZ]$', '')"
                local = f"try_strptime(trim({local}), {form})"
            instant = self.convert(column._replace(holds="date"), cell, is_text)
            return f"coalesce(epoch_us(TRY_CAST({local} AS TIMESTAMP)) - {instant}, 0)"
        if column.holds == "date":
            if self.date_format and is_text:
                cell = f"try_strptime(trim({cell}), getvariable('date_format'))"
            zoned = f"epoch_us(TRY_CAST({cell} AS TIMESTAMPTZ))"
            if self.date_format or not is_text:
                return zoned
            # The plain cast is three times as fast, but would drop a zone such as -05:00 or CET.
            plain = f"{cell}[-1] <= '9' AND {cell} NOT LIKE '%:%-%' AND NOT contains({cell}, '+')"
            plain += f" AND NOT suffix({cell}, ' ')"
            return (
                f"CASE WHEN {plain} THEN epoch_us(TRY_CAST({cell} AS TIMESTAMP)) ELSE {zoned} END"
            )
        if not column.is_numeric:
            # Trimming is slow, and few cells need it.
            cell = f"{cell}::VARCHAR"
            padded = f"prefix({cell}, ' ') OR suffix({cell}, ' ')"
            return f"CASE WHEN {padded} THEN trim({cell}, ' ') ELSE {cell} END"
        if not is_text:
            return f"TRY_CAST({cell} AS DOUBLE)"
        group = _GROUP.format("," if self.decimal == "." else ".")
        form = rf" *[1-9]\d?\d?({group}\d\d\d)+([{self.decimal}]\d*)? *"
        grouped = f"regexp_full_match({cell}, '{form}')"
        if not self.named:
            grouped += f" AND NOT regexp_full_match(trim({cell}), '{_EITHER_WAY.pattern}')"
        ungrouped = f"replace(regexp_replace({cell}, '{group}', '', 'g'), ',', '.')"
        if self.decimal == ",":
            cell = f"CASE WHEN NOT contains({cell}, '.') THEN replace({cell}, ',', '.') END"
        return f"""coalesce(TRY_CAST({cell} AS DOUBLE),
            CASE WHEN {grouped} THEN TRY_CAST({ungrouped} AS DOUBLE) END)"""

    def complaint(self, column: Column, text: str) -> str:
        """Why a cell is refused, and what to do about it."""
        if not text:
            zero = ", with 0 for none" if column.holds == "number" else ""
            return f"the cell is empty; fill it in{zero}"
        shown = f"{text!r:.60}"
        if column.holds == "date":
            if not self.date_format and re.fullmatch(r"[-+]?[\d.,e+]+", text):
                units = ", ".join(PER_HOUR)
                return f"{shown} is a number, not a date; set time_unit to one of {units}"
            return not_a_date(text, self.date_format)
        try:
            number = float(text.replace(self.decimal, "."))
        except ValueError:
            number = None
        if number is not None and not 0 < number < math.inf:
            least = "above 0" if column.holds == "positive" else "not negative"
            return f"{shown} is out of range; numbers here must be finite and {least}"
        if _EITHER_WAY.fullmatch(text):
            return either_way(text)
        marked = re.fullmatch(rf"\d+({_GROUP.format('.,')}\d+)+", text) and re.search("[.,]", text)
        if marked and (mark := decimal_mark([text])) != self.decimal:
            return (
                f"{shown} has the decimal mark {mark!r}, but the file is read with "
                f'{self.decimal!r}; set decimal = "{mark}" if all its numbers are written so'
            )
        if re.search(r"\d", text) and re.search("[$€£¥%]", text):
            return f"{shown} has a unit; write plain numbers, such as 1.5 for $1.50 or for 150%"
        return f"{shown} is not a number; correct it or remove the row"


def valid(column: Column, value: str) -> str:
    """SQL that is true if a converted cell is acceptable. DuckDB sorts NaN above infinity."""
    if column.is_numeric:
        return (
            f"{value} {'>' if column.holds == 'positive' else '>='} 0 AND {value} < 'inf'::DOUBLE"
        )
    if column.holds == "zone":
        return "true"
    if column.holds == "date":  # 01-02-03 would be read as a day in the year 1
        return f"{value} BETWEEN -2.3e15 AND 3.3e16"
    return f"{value} <> ''"


def not_a_date(text: str, date_format: str | None) -> str:
    """The complaint, with a format that would read this text if it is three numbers and a time."""
    form = "%d/%m/%Y %H:%M"
    if found := re.fullmatch(r"\d\d?(\D)(\d\d?)\D\d{4}( \d+:\d+)?(:\d+)?( [AP]M)?", text):
        mark, middle, clock, seconds, half = found.groups()
        form = mark.join(("%m", "%d", "%Y") if int(middle) > 12 else ("%d", "%m", "%Y"))
        parts = [(clock, " %I:%M" if half else " %H:%M"), (seconds, ":%S"), (half, " %p")]
        form += "".join(code for written, code in parts if written)
    like = f"of the form {date_format!r}" if date_format else "like 2024-01-31 23:59:00"
    return (
        f"{text!r:.60} is not a date {like}; say how this file writes day and month, as in "
        f'date_format = "{form}"'
    )


def either_way(text: str) -> str:
    return (
        f"{text!r} may mean {re.sub('[.,]', '', text)} or a number with three decimals; "
        'set decimal = "." or decimal = "," to name the decimal mark'
    )


def decimal_mark(marked: Iterable[str]) -> str | None:
    """The decimal mark that these numbers prove, unless all of them read either way."""
    for text in map(str.strip, marked):
        if not _EITHER_WAY.fullmatch(text):
            mark = re.findall("[.,]", text)[-1]
            return mark if text.count(mark) == 1 else ".,".replace(mark, "")
    return None
