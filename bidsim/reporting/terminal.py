"""A summary as terminal text, or as JSON for other programs."""

import json
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import rich.box
import rich.table
from rich.console import Console

from bidsim.reporting.summary import Summary, Table
from bidsim.studies.formatting import printable, shortened

_MOST_ROWS, _LONGEST_CELL = 60, 32


def console(stderr: bool = False) -> Console:
    """A console on which users' text stays text."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def show(summary: Summary) -> None:
    print(printable(f"{summary.title}: {summary.subtitle}"))
    for table in summary.tables:
        if table.rows:
            _show_table(table)
    if summary.facts:
        print(f"\n{aligned([(label, printable(text)) for label, text in summary.facts])}")
    for lines in (summary.notes, [summary.finding]):
        if any(lines):
            print("", *map(printable, lines), sep="\n")


def aligned(pairs: Sequence[tuple[str, str]], width: int = 0) -> str:
    """Labels with their texts beside them, wrapped if they are for a terminal."""
    width, out = max(width, *(len(label) for label, _ in pairs)) + 2, console()
    room = max(out.width - width, 30) if out.is_terminal else 10_000
    wrap = f"\n{' ' * width}".join
    lines = (f"{label:{width}}{wrap(textwrap.wrap(text, room))}" for label, text in pairs)
    return "\n".join(line.rstrip() for line in lines)


def _show_table(table: Table) -> None:
    title, columns = table.as_text(_MOST_ROWS)
    grid = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for key, first in table.rows[0].items():
        grid.add_column(printable(key), justify="left" if isinstance(first, str) else "right")
    for cells in zip(*columns.values(), strict=True):
        grid.add_row(*(shortened(cell, _LONGEST_CELL) for cell in cells))
    out = console()
    out.width = 10_000  # so that no number is cut short
    out.print(f"\n{printable(title)}")
    out.print(grid)


def to_json(data: Any) -> str:
    """Strict JSON, with null for whatever is infinite or undefined. A DataFrame gives its rows."""
    return json.dumps(_plain(data), indent=2, allow_nan=False)


def _plain(data: Any) -> Any:
    if hasattr(data, "columns"):
        data = data.to_dict("records")
    elif hasattr(data, "tolist"):
        data = data.tolist()
    if isinstance(data, Mapping):
        return {key: _plain(part) for key, part in data.items()}
    if isinstance(data, list | tuple):
        return [_plain(part) for part in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
