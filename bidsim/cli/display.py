"""Tables and aligned lines for a terminal."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from bidsim.cli.shared import console, decimals, number, printable

Row = Mapping[str, Any]

MOST_ROWS = 32
_LONGEST_NAME = 32
_HEADINGS = {"name": "bidder", "exhausted": "ran out at"}


def aligned(pairs: Sequence[tuple[str, str]], width: int = 0) -> str:
    """Labels with their texts beside them, wrapped if they are for a terminal."""
    width, out = max(width, *(len(label) for label, _ in pairs)) + 2, console()
    room = max(out.width - width, 30) if out.is_terminal else 10_000
    wrap = f"\n{' ' * width}".join
    lines = (f"{label:{width}}{wrap(textwrap.wrap(text, room))}" for label, text in pairs)
    return "\n".join(line.rstrip() for line in lines)


def show_table(rows: Sequence[Row], title: str = "") -> None:
    """Print rows with the same keys. It is as wide as it needs, so that no number is cut short."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    columns = [_cells([row.get(key) for row in rows]) for key in rows[0]]
    for key, first in rows[0].items():
        heading = Text(printable(_HEADINGS.get(key, key.replace("_", " ").replace("roi", "ROI"))))
        table.add_column(heading, justify="left" if isinstance(first, str) else "right")
    for cells in zip(*columns, strict=True):
        table.add_row(*map(Text, cells))
    out = console()
    out.width = 10_000
    out.print(f"\n{title}" if title else "")
    out.print(table)


def _cells(column: Sequence[Any]) -> list[str]:
    """A column's entries, with its amounts to the same decimal places."""
    sizes = [abs(each) for each in column if isinstance(each, float) and 0 < abs(each) < math.inf]
    places = max(decimals(max(sizes), 5), decimals(min(sizes), 2)) if sizes else 0
    places = min(places, decimals(max(sizes), 8)) if sizes else 0
    places = 0 if all(size.is_integer() for size in sizes) else places

    def cell(entry: Any) -> str:
        if isinstance(entry, float):
            usual = math.isfinite(entry) and places < 10 and abs(entry) < 1e15
            return f"{entry:,.{places}f}" if usual else number(entry, 5)
        if isinstance(entry, int):
            return f"{entry:,}"
        text = "-" if entry is None else printable(entry)
        return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 9]}…{text[-8:]}"

    return list(map(cell, column))
