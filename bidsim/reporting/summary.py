"""`Summary`: all that a result has to say, before it is laid out for a terminal or a page."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from bidsim.studies.formatting import decimals, heading, number

Row = Mapping[str, Any]


class Table(NamedTuple):
    """The first row's keys are the headings. Entries are text, numbers or None."""

    title: str
    rows: Sequence[Row]

    def as_text(self, most: int) -> tuple[str, dict[str, list[str]]]:
        """The title and the columns of the first `most` rows."""
        title, rows = self.title, self.rows[:most]
        if len(self.rows) > most:
            title += f": the first {most:,} of {len(self.rows):,} (--json or --out gives all)"
        return title, {key: _cells([row.get(key) for row in rows]) for key in rows[0]}


class Chart(NamedTuple):
    caption: str
    draw: Callable[..., object]  # takes matplotlib axes as `ax`


class Summary(NamedTuple):
    """A terminal leaves out `charts`, `page_tables` and `sources`, and JSON holds only `data`."""

    title: str
    subtitle: str
    finding: str = ""
    tables: Sequence[Table] = ()
    facts: Sequence[tuple[str, str]] = ()  # each with its label
    notes: Sequence[str] = ()
    charts: Iterable[Chart] = ()  # a generator spares the terminal from importing matplotlib
    page_tables: Iterable[Table] = ()  # and from working these out
    sources: Sequence[str] = ()  # the text of scenarios, and the digests of their data
    data: Any = None  # may hold arrays and DataFrames


def headed(rows: Iterable[Mapping[Any, Any]]) -> list[Row]:
    """The rows, with headings in place of the columns' names."""
    return [{heading(key): entry for key, entry in row.items()} for row in rows]


def _cells(column: Sequence[Any]) -> list[str]:
    """A column's entries, with its amounts to the same decimal places."""
    sizes = [abs(each) for each in column if isinstance(each, float) and 0 < abs(each) < math.inf]
    places = 0
    if not all(size.is_integer() for size in sizes):
        wanted = max(decimals(max(sizes), 5), decimals(min(sizes), 2))
        places = min(wanted, decimals(max(sizes), 8))

    def cell(entry: Any) -> str:
        if isinstance(entry, float):
            return number(entry, places)
        if isinstance(entry, bool):
            return "yes" if entry else "no"
        if isinstance(entry, int):
            return f"{entry:,}"
        return "-" if entry is None else str(entry)

    return list(map(cell, column))
