"""CSV files in which users' text stays text, written whole or not at all."""

import contextlib
import csv
import errno
import io
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    import pandas as pd

Location = str | os.PathLike[str]

# What a spreadsheet would run. A leading apostrophe is marked too, so that the mark can be undone.
_FORMULA = re.compile(r"['\t\r]|\s*[=+\-@]")


@contextlib.contextmanager
def draft_of(path: Location) -> Iterator[Path]:
    """Where to write a file that takes the place of `path` only once all of it is written."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield draft
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: Location) -> Iterator[TextIO]:
    """The same as an open text file."""
    with draft_of(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        yield file


def write_rows(header: Sequence[str], rows: Iterable[Iterable[Any]], path: Location) -> None:
    """Text that a spreadsheet would run gets a leading apostrophe. NaN and None are left empty."""
    with replacing(path) as file:
        writer = csv.writer(file)
        writer.writerow(map(_marked, header))
        writer.writerows(
            [_marked(x) if isinstance(x, str) else x if x == x else None for x in row]
            for row in rows
        )


def write_csv(frame: "pd.DataFrame", path: Location) -> None:
    """Write a table, without its index, so that a name such as `=1+1` is not a formula."""
    import duckdb
    import pandas as pd

    columns = {}
    for at, (_, column) in enumerate(frame.items()):
        if column.dtype.kind not in "biuf":
            codes, texts = column.factorize()
            marked = [_marked(str(text)) for text in texts] or [""]
            column = pd.Series(pd.Categorical.from_codes(codes, pd.Index(marked)), frame.index)
        columns[f"c{at}"] = column
    header = io.StringIO()  # DuckDB would rename columns that differ only in case
    csv.writer(header).writerow(_marked(str(name)) for name in frame.columns)
    with draft_of(path) as draft, duckdb.connect(config={"threads": 1}) as database:
        database.register("rows", pd.DataFrame(columns, copy=False))
        target, first = (
            "'{}'".format(text.replace("'", "''"))
            for text in (str(draft.absolute()), header.getvalue())
        )
        try:
            database.execute(
                f"SET enable_progress_bar = false; COPY rows TO {target} (FORMAT csv, HEADER false,"
                f" USE_TMP_FILE false, PREFIX {first}, SUFFIX '\r\n', NEW_LINE '\r\n')"
            )
        except duckdb.IOException as error:
            raise OSError(errno.EIO, str(error)) from None


def read_csv(path: Location, text: Iterable[str] = ("name",)) -> "pd.DataFrame":
    """What `write_csv` was given. Columns in `text` stay text even if they look like numbers."""
    import pandas as pd

    # From 3.1 on, pandas reads floats exactly by itself, and warns about this option.
    early = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
    exact: dict[str, Any] = {"float_precision": "round_trip"} if early else {}
    frame: pd.DataFrame = pd.read_csv(
        path,
        dtype={_marked(name): str for name in text},
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
        **exact,
    )
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].map(_unmarked)
    return frame.rename(columns=_unmarked)


def _marked(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _unmarked(cell: Any) -> Any:
    return cell.removeprefix("'") if isinstance(cell, str) else cell
