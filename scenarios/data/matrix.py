"""The `matrix` kind: a row for each auction and a column for each bidder."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import numpy as np
import pydantic

from bidsim.market.values import Recorded
from bidsim.protocol.errors import InputError
from bidsim.scenarios.data.cells import Column
from bidsim.scenarios.data.file import Key
from bidsim.scenarios.data.layout import fold_header
from bidsim.scenarios.data.source import Dataset, Source
from bidsim.scenarios.data.table import FileTable, opened

_ROW_LABELS = {"", "unnamed: 0", "index level 0", "index", "id", "row", "round", "time"}
_ROW_LABELS |= {"auction", "auction id", "timestamp"}


class Matrix(Source):
    """A table of values, with a row for each auction and a column for each bidder.

    A header gives the bidders' names. Zero means that a bidder is not eligible. `columns` lists
    the columns to use, in the bidders' order; by default, all.
    """

    columns: Annotated[list[Key], pydantic.Field(min_length=1)] | None = None

    def read(self, folder: Path = Path()) -> Dataset:
        with opened(folder / self.path, self) as table:
            table.find_layout(_roles(self.columns) if self.columns else None)
            if self.header is None and table.layout.header is None:
                _check_header(table)
            if not self.columns:
                _check_labels(table)
            table.load(_roles(self.columns or list(range(table.layout.width))))
            found = table.arrays(f"SELECT {', '.join(table.columns)} FROM data")
        header = table.layout.header
        names = [header[k].strip() for k in table.positions.values()] if header else None
        for name, count in Counter(names or ()).items():
            if count > 1:
                raise InputError(f"{table.path}: {count} columns are named {name!r}; rename them")
        values = np.column_stack(list(found.values()))
        return Dataset.of(table, Recorded(values=values, resample=self.resample), names, {})


def _roles(keys: list[int | str]) -> dict[str, Column]:
    otherwise = "if the column is no bidder's, list theirs in `columns`"
    return {f"bidder{i}": Column(key, otherwise=otherwise) for i, key in enumerate(keys)}


def _check_header(table: FileTable) -> None:
    """Refuse a table without a header whose first rows have another likely reading."""
    first, *rest = table.layout.head
    ids = first.cells[: table.layout.width]
    whole = [all(cell.isdigit() for cell in row.cells if cell) for row in rest]
    from_zero, from_one = (ids == [str(k + i) for i in range(len(ids))] for k in (0, 1))
    # pandas numbers columns from 0. Small examples often start with 1, 2, 3 in earnest.
    stands_out = len(ids) > 1 and len(whole) > (9 if from_one else 0) and not any(whole)
    if (from_zero and rest and len(ids) > 2) or ((from_zero or from_one) and stands_out):
        raise InputError(
            f"{table.path}, row {first.line}: these may be the bidders' numbers or the first "
            "auction's values; set header = true or header = false"
        )
    if table.layout.skipped and table.layout.delimiter == "," and len(ids) == 2 and all(whole):
        raise InputError(
            f"{table.path}, row {first.line}: {','.join(ids)!r} may be two values, or one with a "
            'decimal comma; set header = false for two, or delimiter = ";" for one'
        )


def _check_labels(table: FileTable) -> None:
    for k, name in enumerate(table.layout.header or ()):
        if fold_header(name) in _ROW_LABELS:
            raise InputError(
                f"{table.path}: column {k}, {name!r}, seems to label the rows, not to hold a "
                "bidder's values; list the bidders' columns in `columns` or, if each row is one "
                'bid, set kind = "log"'
            )
