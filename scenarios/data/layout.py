"""Where the table lies in a text file: its delimiter, its header and its first row of data.

DuckDB's sniffer is not asked, because it takes rows of data for titles when a later row is longer,
and splits `1,5;2,5` at the commas. Here nothing that could be data is ever passed over.
"""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bidsim.protocol.errors import InputError
from bidsim.scenarios.data.cells import CURRENCY

DELIMITERS = "\t;|, "  # the later ones also occur inside cells, so they are tried last
WHOLE_LINES = "\x1f"  # a delimiter for files of one column, which no text contains
MAX_COLUMNS = 20_000
BAD_QUOTES = "check its quotation marks, or set quoted = false if they are part of the text"
_HEAD = 200  # rows that decide the layout

# What people and programs leave where a number or a date belongs.
_DATUM = re.compile(
    rf"(?-i:{CURRENCY})? ?[-+−$€£(]*\.?\d[-+\d.,:/ etz%$€£)]*(?-i:{CURRENCY})?"
    r"|-?inf(inity)?|nan|n/?a|null|none|--?|\?|#[a-z/0]+[!?]?",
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


class TextLayout(NamedTuple):
    delimiter: str
    header: list[str] | None
    skipped: int  # rows above the data that are not empty
    width: int
    head: list[Row]  # the first rows of data
    longest: int = 0  # the most cells in any of the first rows, titles and empty cells included


def fold(name: str) -> str:
    """A header or keyword, whatever its letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def fold_header(name: str) -> str:
    return fold(re.sub("[_-]", " ", name))


class TextFile(NamedTuple):
    """Plain UTF-8 text at `path`, which messages call by the user's own file's `name`."""

    path: Path
    name: Path
    quoted: bool  # whether quotation marks enclose cells

    def rows(self, delimiter: str, strict: bool = False) -> Iterator[Row]:
        """The rows that are not empty. Only a file's head, and a faulty file, are read this way."""
        line = 1
        with self.path.open(encoding="utf-8-sig") as text:
            if delimiter == " ":
                for line, words in enumerate(text, 1):
                    if cells := re.findall(r"[^ \t\n]+", words.replace('"', "")):
                        yield Row(line, cells)
                return
            quote = '"' if self.quoted and delimiter != WHOLE_LINES else None
            reader = csv.reader(
                text, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=strict
            )
            try:
                for record in reader:
                    if any(cells := [cell.strip(" ") for cell in record]):
                        yield Row(line, cells)
                    line = reader.line_num + 1
            except csv.Error as error:
                raise InputError(f"{self.name}, row {line}: {BAD_QUOTES} ({error})") from None


def find_layout(
    file: TextFile,
    names: Sequence[str],
    numeric: Sequence[int] | None,
    delimiter: str | None,
    header: bool | None,
) -> TextLayout:
    """The layout of a table that has these column `names`, or numbers at these positions.

    `numeric` is None if every column holds numbers. The last two are the user's word, if given.
    """
    heads = _heads(file, delimiter or DELIMITERS)
    wanted = set(map(fold_header, names))

    def matches(row: Row) -> int:
        return len(wanted.intersection(map(fold_header, row.cells))) if wanted else 0

    def evidence(each: str) -> tuple[int, bool]:
        head, size = heads[each], _usual_size(heads[each])
        if each != " ":
            return max(map(matches, head)), size > 1
        # Titles, headers and cells all have spaces in them, so these need more to speak for them.
        if any(_usual_size(heads[other]) > 1 for other in heads.keys() & set("\t;|")):
            return 0, False
        whole = [row for row in head if len(row.cells) == size and "," not in "".join(row.cells)]
        return max(map(matches, whole), default=0), size > 1 and _has_numbers(head)

    best = max(heads, key=evidence)
    delimiter = delimiter or (best if evidence(best)[1] or evidence(best)[0] > 1 else ",")
    head = heads.get(delimiter) or heads[best]
    if any(map(matches, head)) and header is not False:
        top, header = max(range(len(head)), key=lambda k: (matches(head[k]), head[k].filled)), True
    else:
        top, header = _top_row(head, numeric, delimiter, header)
    data = head[top + 1 :] if header else head[top:]
    if not data:
        raise InputError(f"{file.name} has no rows of data")
    longest = max(len(row.cells) for row in head)
    if header:
        width = head[top].width
        return TextLayout(delimiter, head[top].cells[:width], top + 1, width, data, longest)
    size = _usual_size(data)
    width = max(row.width for row in data if len(row.cells) == size)
    return TextLayout(delimiter, None, top, width, data, longest)


def _heads(file: TextFile, delimiters: str) -> dict[str, list[Row]]:
    """The first rows under each delimiter that can split them."""
    heads, problem = {}, InputError(f"{file.name} is empty")
    for delimiter in delimiters:
        try:
            heads[delimiter] = list(islice(file.rows(delimiter), _HEAD))
        except InputError as error:  # under the wrong one, a wide row is one overlong cell
            problem = error
        if any(len(row.cells) > MAX_COLUMNS for row in heads.get(delimiter, ())):
            raise InputError(f"{file.name} has more than the limit of {MAX_COLUMNS:,} columns")
    if not any(heads.values()):
        raise problem
    return {delimiter: head for delimiter, head in heads.items() if head}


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

    def is_data(k: int) -> bool:
        cells = head[k].cells
        if len(cells) < size and not _DATUM.fullmatch(cells[0]) and delimiter == " ":
            return False  # a title with a number in it
        numbers = [cell for i, cell in enumerate(cells) if numeric is None or i in numeric]
        if any(map(_DATUM.fullmatch, numbers)) or (head[k].filled > 1 and not any(numbers)):
            return True
        if head[k].filled < size:
            return False
        # A row of data whose numbers are all spoilt gives itself away by its other cells.
        recurs = any(
            a == b for row in head[k + 1 :] for a, b in zip(cells, row.cells, strict=False)
        )
        spoilt = numeric is not None and any(
            re.search(r"^\W?\d|\d[.,]\d", cell) for cell in numbers
        )
        return recurs or spoilt or any(map(_DATUM.fullmatch, cells))

    def is_title(row: Row) -> bool:
        if delimiter == " " or len(row.cells) == 1:
            return len(row.cells) != size
        return row.filled == 1 and size > 2

    first = next(filter(is_data, range(len(head))), len(head) - 1)
    above = [k for k in range(first) if not is_title(head[k])]
    if header is False or not above:
        return min(above, default=first), not is_data(first) if header is None else header
    # The header is the fullest of them, so that a row of units below it is reported.
    return max(above, key=lambda k: head[k].filled), True
