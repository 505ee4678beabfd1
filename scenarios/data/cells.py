"""What a column holds: the SQL that converts and checks its cells, and what to say of a bad one.

The user's text reaches DuckDB only as bound parameters and variables, never as SQL.
"""

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from bidsim.scenarios.data.dates import DIGITS, ZONE

Content = Literal["id", "text", "number", "positive", "probability", "date"]

PER_HOUR = {
    "microseconds": 3.6e9,
    "milliseconds": 3.6e6,
    "seconds": 3600.0,
    "minutes": 60.0,
    "hours": 1.0,
    "days": 1 / 24,
}

NONE = ("", "-", "--", "–", "—")  # how reports write an empty cell
NULLS = ("NULL", "null", r"\N")  # and how databases do; but an id may be any text
NO_RESULT = "#FORMULA!"  # stands for a workbook's formula that was never worked out
SPACES = " \t\u00a0\u202f"
_CODES = (
    "USD EUR GBP JPY CNY INR CAD AUD NZD CHF SEK NOK DKK PLN CZK BRL MXN SGD HKD KRW ZAR TRY AED"
)
CURRENCY = rf"[A-Z]{{0,2}}[$€£¥￥₹₩₺₪₽₫₱฿]|zł|Kč|kr|{_CODES.replace(' ', '|')}"
UNIT = f"^({CURRENCY})[{SPACES}]*|[{SPACES}]*({CURRENCY}|%)$"
MARKED = r"[-+]?\d*[.,][\d.,]*([eE][-+]?\d+)?"  # a number with a point or a comma
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUP = "[ \u00a0\u202f’\\x27{}]"


class Column(NamedTuple):
    """A column to read, by its header or position."""

    key: int | str
    holds: Content = "number"
    blanks: bool = False  # whether a cell may be empty
    if_present: bool = False  # whether the table may lack it
    is_ratio: bool = False  # its numbers may be percentages; all others may have a currency
    labels_totals: bool = False  # "Total" here marks a row of totals, and is no id
    aliases: tuple[str, ...] = ()  # other headers that surely mean it, the likeliest first
    like: str = ""  # a pattern of other headers that seem to mean it
    otherwise: str = ""  # another hint for a bad cell

    @property
    def is_numeric(self) -> bool:
        return self.holds in ("number", "positive", "probability")


class Notation(NamedTuple):
    """How a file writes its numbers and dates."""

    decimal: str = "."
    is_certain: bool = False  # only then can 1,234 be a thousand
    date_format: str | None = None

    def plain(self, column: Column, cell: str, is_text: bool, offsets: bool = False) -> str:
        """Quick SQL for the value of a cell that is written plainly. It is NULL for the others.

        With `offsets`, a plain date may end in one.
        """
        if column.holds == "date":
            text = f"trim({cell}::VARCHAR)"
            if self.date_format:
                spelt = f"epoch_us(try_strptime({text}, getvariable('date_format')))"
            else:
                digits = f"rpad(split_part({text}, '.', 1), 17, '0')"
                spelt = f"""CASE WHEN regexp_full_match({cell}::VARCHAR, '{DIGITS}')
                    THEN epoch_us(try_strptime({digits}, '%Y%m%d%H%M%S%g')) END"""
            if not is_text:
                return f"coalesce(epoch_us(TRY_CAST({cell} AS TIMESTAMPTZ)), {spelt})"
            if self.date_format:
                return spelt
            # A zone's name is left to Python: the casts would drop it, or mistake BST.
            local = f"epoch_us(TRY_CAST({cell} AS TIMESTAMP))"
            zoned = f"""CASE WHEN NOT contains({cell}, 'GMT') AND NOT contains({cell}, 'UTC')
                THEN epoch_us(TRY_CAST({cell} AS TIMESTAMPTZ)) END"""
            return f"""CASE WHEN suffix({cell}, ' ') THEN NULL
                WHEN {cell}[-1] > '9'
                    THEN CASE WHEN suffix({cell}, 'Z') OR suffix({cell}, ' UTC') THEN {local} END
                WHEN {_has_offset(cell)} THEN {zoned if offsets else "NULL"}
                ELSE coalesce({local}, {spelt}) END"""
        if not column.is_numeric:
            # Trimming is slow, and few cells need it.
            cell = f"{cell}::VARCHAR"
            padded = f"prefix({cell}, ' ') OR suffix({cell}, ' ')"
            return f"CASE WHEN {padded} THEN trim({cell}, ' ') ELSE {cell} END"
        if is_text and self.decimal == ",":
            cell = f"CASE WHEN NOT contains({cell}, '.') THEN replace({cell}, ',', '.') END"
        return f"TRY_CAST({cell} AS DOUBLE)"

    def formatted_number(self, column: Column, cell: str) -> str:
        """SQL for a number that may have a unit and grouped thousands."""
        cell = trimmed(cell)
        bare = f"regexp_replace({cell}, '{UNIT}', '')"
        group = _GROUP.format("," if self.decimal == "." else ".")
        form = rf"[1-9]\d?\d?(({group}\d\d)*|({group}\d\d\d)*){group}\d\d\d([{self.decimal}]\d*)?"
        grouped = f"regexp_full_match({bare}, '{form}')"
        if not self.is_certain:
            grouped += f" AND NOT regexp_full_match({bare}, '{_EITHER_WAY.pattern}')"
        ungrouped = self.plain(column, f"regexp_replace({bare}, '{group}', '', 'g')", True)
        number = (
            f"coalesce({self.plain(column, bare, True)}, CASE WHEN {grouped} THEN {ungrouped} END)"
        )
        if column.is_ratio:
            return f"CASE WHEN suffix({cell}, '%') THEN {number} / 100 ELSE {number} END"
        return f"CASE WHEN NOT suffix({cell}, '%') THEN {number} END"

    def hour_and_rest(self, cell: str) -> tuple[str, str]:
        """SQL that splits a date into text without its minutes, and the microseconds past that.

        A log has few different hours, so Python can read those, however they are written.
        """
        if self.date_format:  # it gets here if it ends in a zone, which `date_format` then omits
            local = f"trim(regexp_replace({cell}, '{ZONE}', '\\1'))"
            local = f"try_strptime({local}, getvariable('date_format'))"
            zone = f"regexp_extract({cell}, '{ZONE}', 2)"
            hour = f"strftime({local}, '%Y-%m-%d %H:00 ') || {zone}"
            return hour, f"epoch_us({local}) - epoch_us(date_trunc('hour', {local}))"
        colon = f"strpos({cell}, ':')"
        after = f"substr({cell}, {colon} + 1)"
        tail = f"""CASE WHEN {cell} LIKE '%:__' AND NOT {_has_offset(cell)} THEN ''
            ELSE ltrim({after}, '0123456789:.') END"""
        minutes = f"substr({cell}, {colon} + 1, length({cell}) - {colon} - length({tail}))"
        hour = f"CASE WHEN {colon} > 0 THEN left({cell}, {colon}) || '00' || {tail} ELSE {cell} END"
        rest = f"epoch_us(TRY_CAST('1970-01-01 00:' || {minutes} AS TIMESTAMP))"
        return hour, f"CASE WHEN {colon} > 0 THEN {rest} ELSE 0 END"

    def complaint(self, column: Column, text: str) -> str:
        """Why a cell is refused, and what to do about it."""
        if text.strip(SPACES) in NONE + NULLS:
            zero = ", with 0 for none" if column.holds == "number" else ""
            return f"the cell is empty; fill it in{zero}"
        if text == NO_RESULT:
            return (
                "its formula has no saved result; open the workbook in a spreadsheet program, "
                "recalculate it and save it, or write values in place of formulas"
            )
        shown = f"{text!r:.60}"
        if column.holds == "date":
            if not self.date_format and re.fullmatch(r"[-+]?[\d.,e+]+", text):
                units = ", ".join(PER_HOUR)
                return (
                    f"{shown} is a number, not a date; if it counts time, set time_unit to one of "
                    f'{units}; if its digits spell a date, say how, as in date_format = "%y%m%d%H"'
                )
            form = f"of the form {self.date_format!r}" if self.date_format else "from 1900 to 2999"
            return f"{shown} is not a date {form}; correct it, or set date_format"
        if text.endswith("%") and not column.is_ratio:
            return f"{shown} is a percentage, but this column holds amounts"
        text = re.sub(UNIT, "", text.strip(SPACES))
        if _EITHER_WAY.fullmatch(text) and self.decimal not in text and not self.is_certain:
            return either_way(text)
        marked = re.fullmatch(rf"\d+({_GROUP.format('.,')}\d+)+", text) and re.search("[.,]", text)
        if marked and (mark := decimal_mark([text])) not in (None, self.decimal):
            return (
                f"{shown} has the decimal mark {mark!r}, but the file is read with "
                f'{self.decimal!r}; set decimal = "{mark}" if all its numbers are written so'
            )
        try:
            number = float(text.replace(self.decimal, ".").replace("−", "-"))
        except ValueError:
            return f"{shown} is not a number; correct it or remove the row"
        if column.holds == "probability":
            return f"{shown} is out of range; a rate is from 0 to 1, or a percentage such as 2.5%"
        if 0 < number < math.inf:
            return f"{shown} is not a number; write it with the digits 0 to 9"
        least = "above 0" if column.holds == "positive" else "not negative"
        return f"{shown} is out of range; numbers here must be finite and {least}"


def _has_offset(cell: str) -> str:
    return f"({cell} LIKE '%:%-%' OR contains({cell}, '+'))"


def offset(cell: str, instant: str) -> str:
    """SQL for the microseconds by which a plain date is ahead of UTC."""
    local = f"epoch_us(TRY_CAST({cell} AS TIMESTAMP))"
    return f"CASE WHEN {_has_offset(cell)} THEN coalesce({local} - {instant}, 0) ELSE 0 END"


def trimmed(cell: str) -> str:
    return f"trim({cell}::VARCHAR, '{SPACES}')"


def is_empty(cell: str) -> str:
    """SQL that is true if a cell says nothing. Trimming is slow, so most are spared it."""
    blanks = ", ".join(f"'{word}'" for word in ("", *NULLS))
    return f"""CASE WHEN {cell} IS NULL OR {cell}::VARCHAR IN ({blanks}) THEN true
        WHEN {cell}::VARCHAR BETWEEN '0' AND '~' THEN false ELSE {trimmed(cell)} IN {NONE} END"""


def valid(column: Column, value: str) -> str:
    """SQL that is true if a converted cell is acceptable. DuckDB sorts NaN above infinity."""
    return {
        "number": f"{value} >= 0 AND {value} < 'inf'::DOUBLE",
        "positive": f"{value} > 0 AND {value} < 'inf'::DOUBLE",
        "probability": f"{value} BETWEEN 0 AND 1",
        "date": f"{value} BETWEEN -2.3e15 AND 3.3e16",
    }.get(column.holds, f"{value} <> ''")


def either_way(text: str) -> str:
    return (
        f"{text!r} may mean {re.sub('[.,]', '', text)} or a number with three decimals; "
        'set decimal = "." or decimal = "," to name the decimal mark'
    )


def decimal_mark(marked: Sequence[str]) -> str | None:
    """The decimal mark that these numbers prove, unless all of them read either way."""
    for text in marked:
        if not _EITHER_WAY.fullmatch(text):
            mark = re.findall("[.,]", text)[-1]
            return mark if text.count(mark) == 1 else ".,".replace(mark, "")
    return None
