"""The `matrix` kind: a row for each auction and a column for each bidder."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import pydantic

from bidsim.market.values import Recorded
from bidsim.protocol.errors import InputError
from bidsim.scenarios.data.cells import Column
from bidsim.scenarios.data.file import Key
from bidsim.scenarios.data.layout import fold
from bidsim.scenarios.data.source import Dataset, Source

if TYPE_CHECKING:
    from bidsim.scenarios.data.table import Table

_ROW_LABELS = {"", "unnamed: 0", "__index_level_0__", "index", "id", "row", "round", "t", "time"}
_ROW_LABELS |= {"auction", "auction_id", "auction id", "timestamp"}


class Matrix(Source):
    """A table of values, with a row for each auction and a column for each bidder.

    A header gives the bidders' names. Zero means that a bidder is not eligible. `columns` lists
    the columns to use, in the bidders' order; by default, all.
    """

    columns: Annotated[list[Key], pydantic.Field(min_length=1)] | None = None

    def read(self, folder: Path = Path()) -> Dataset:
        with self._open(folder / self.path) as table:
            table.survey(_roles(self.columns) if self.columns else None)
            if self.header is None:
                _check_header(table)
            if not self.columns:
                _check_labels(table)
            table.load(_roles(self.columns or list(range(table.layout.width))))
            found = table.arrays(f"SELECT {', '.join(table.columns)} FROM data")
        header = table.layout.header
        names = [header[k].strip() for k in table.positions.values()] if header else None
        for name, count in Counter(names or ()).most_common(1):
            if count > 1:
                raise InputError(f"{table.path}: {count} columns are named {name!r}; rename them")
        values = np.column_stack(list(found.values()))
        return Dataset(Recorded(values=values, resample=self.resample), names, {})


def _roles(keys: list[int | str]) -> dict[str, Column]:
    return {f"bidder{i}": Column(key) for i, key in enumerate(keys)}


def _check_header(table: "Table") -> None:
    """Refuse a first row that may be the bidders' numbers, as pandas writes them by default."""
    if table.layout.header is None:
        first, *rest = table.layout.head
        ids = [cell for cell in first.cells if cell]
        counts = any(ids == [str(k + i) for i in range(len(ids))] for k in (0, 1))
        whole = any(all(cell.isdigit() for cell in row.cells if cell) for row in rest)
        if (
            rest
            and len(ids) > 1
            and ((counts and not whole) or (ids[0] == "0" and counts and len(ids) > 2))
        ):
            raise InputError(
                f"{table.path}, row {first.line}: these may be the bidders' numbers or the first "
                "auction's values; set header = true or header = false"
            )


def _check_labels(table: "Table") -> None:
    for k, name in enumerate(table.layout.header or ()):
        if fold(name) in _ROW_LABELS and (k == 0 or len(name) != 1):
            raise InputError(
                f"{table.path}: column {k}, {name!r}, seems to label the rows, not to hold a "
                "bidder's values; list the bidders' columns in `columns`"
            )
