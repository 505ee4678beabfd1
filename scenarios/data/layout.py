"""Where the table lies in a text file: its delimiter, its header and its first row of data.

DuckDB's sniffer is not asked, because it takes rows of data for titles when a later row is longer,
and splits `1,5;2,5` at the commas. Here nothing that could be data is ever passed over.
"""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bidsim.protocol.errors import InputError

DELIMITERS = "\t;|, "  # the later ones also occur inside cells, so they are tried last
WHOLE_LINES = "\x1f"  # a delimiter for files of one column, which no text contains
_HEAD = 200  # rows that decide the layout

# What people and programs leave where a number or a date belongs.
_DATUM = re.compile(
    r"[-+−$€£(]*\.?\d[-+\d.,:/ etz%$€£)]*|-?inf(inity)?|nan|n/?a|null|none|[-?]|#[a-z/0]+[!?]?",
    re.IGNORECASE,
)


class Row(NamedTuple):
    line: int  # from 1, as an editor counts
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def width(self) -> int:
        """The number of cells, without the empty ones at the end."""
        return max(k for k, cell in enumerate(self.cells, 1) if cell)


class Layout(NamedTuple):
    delimiter: str
    header: list[str] | None
    skipped: int  # rows above the data that are not empty
    width: int
    head: list[Row]  # the first rows of data
    longest: int = 0  # the most cells in any of the first rows, titles and empty cells included


def fold(name: str) -> str:
    """A header, whatever its letter case and spacing."""
    return " ".join(name.casefold().split())


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def rows(path: Path, delimiter: str, strict: bool = False) -> Iterator[Row]:
    """The rows that are not empty. Only a file's head, and a faulty file, are read this way."""
    opener = gzip.open if is_gzipped(path) else open
    line = 1
    try:
        with opener(path, "rt", encoding="utf-8-sig") as text:
            if delimiter == " ":
                for line, words in enumerate(text, 1):
                    if cells := re.findall(r"[^ \t\n]+", words.replace('"', "")):
                        yield Row(line, cells)
                return
            reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=strict)
            for record in reader:
                if any(cells := [cell.strip(" ") for cell in record]):
                    yield Row(line, cells)
                line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {line}: check its quotation marks ({error})") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def survey(
    path: Path,
    names: Sequence[str],
    numeric: Sequence[int] | None,
    delimiter: str | None,
    header: bool | None,
) -> Layout:
    """The layout of a table that has these column `names`, or numbers at these positions.

    `numeric` is None if every column holds numbers. The last two are the user's word, if given.
    """
    heads = {each: list(islice(rows(path, each), _HEAD)) for each in delimiter or DELIMITERS}
    heads = {each: head for each, head in heads.items() if head}
    if not heads:
        raise InputError(f"{path} is empty")
    wanted = set(map(fold, names))

    def matches(row: Row) -> int:
        return len(wanted.intersection(map(fold, row.cells)))

    def promise(each: str) -> tuple[int, bool]:
        found = max(map(matches, heads[each]))
        return found, _usual_size(heads[each]) > 1 and (each != " " or _has_numbers(heads[each]))

    best = max(heads, key=promise)
    delimiter = delimiter or (best if promise(best)[1] or promise(best)[0] > 1 else ",")
    head = heads.get(delimiter) or heads[best]
    if any(map(matches, head)) and header is not False:
        top, header = max(range(len(head)), key=lambda k: matches(head[k])), True
    else:
        top, header = _top_row(head, numeric, delimiter, header)
    data = head[top + header :]
    if not data:
        raise InputError(f"{path} has a header but no rows of data")
    longest = max(len(row.cells) for row in head)
    if header:
        width = head[top].width
        return Layout(delimiter, head[top].cells[:width], top + 1, width, data, longest)
    size = _usual_size(data)
    width = max(row.width for row in data if len(row.cells) == size)
    return Layout(delimiter, None, top, width, data, longest)


def _usual_size(head: list[Row]) -> int:
    """The commonest number of cells, among the rows with a digit if there are any."""
    likely = [row for row in head if re.search(r"\d", "".join(row.cells))] or head
    sizes = Counter(len(row.cells) for row in likely)
    return max(sizes, key=lambda size: (sizes[size], size > 1))


def _has_numbers(head: list[Row]) -> bool:
    return any(_DATUM.fullmatch(cell) for row in head for cell in row.cells)


def _top_row(
    head: list[Row], numeric: Sequence[int] | None, delimiter: str, header: bool | None
) -> tuple[int, bool]:
    """The table's first row, and whether it is a header, when no column's name shows the way."""
    size = _usual_size(head)

    def is_data(row: Row) -> bool:
        if len(row.cells) < size and not _DATUM.fullmatch(row.cells[0]) and delimiter == " ":
            return False  # a title with a number in it
        cells = [cell for k, cell in enumerate(row.cells) if numeric is None or k in numeric]
        return any(map(_DATUM.fullmatch, cells)) or (row.filled > 1 and not any(cells))

    first = next((k for k, row in enumerate(head) if is_data(row)), len(head))
    # A title fills one cell. The header fills the most, so a row of units below it is reported.
    above = [k for k in range(first) if head[k].filled > 1 or size <= 2]
    above = [k for k in above if len(head[k].cells) == size or delimiter != " "]
    above = [k for k in above if len(head[k].cells) > 1 or size == 1]
    if header is False:
        return min(above, default=min(first, len(head) - 1)), False
    if above:
        return max(above, key=lambda k: head[k].filled), True
    return min(first, len(head) - 1), bool(header)
