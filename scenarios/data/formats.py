"""From a file as it was saved to one that DuckDB reads: Parquet, JSON, or plain UTF-8 text.

Compressed files are unpacked here, because DuckDB does not verify their checksums.
"""

import codecs
import csv
import functools
import gzip
import re
import sys
import unicodedata
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import webencodings

from bidsim.protocol.errors import InputError, unknown
from bidsim.scenarios.data.cells import CURRENCY, NO_RESULT

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_LINE = 2_000_000  # characters; DuckDB reads no longer ones
_BLOCK = 2**16  # bytes; few enough to stay in the processor's cache
_UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".zst": zstd.open}
_PARQUET, _JSON = (".parquet", ".pq"), (".jsonl", ".ndjson", ".json")
_WORKBOOKS, _OTHER_WORKBOOKS = (".xlsx", ".xlsm"), (".xlsb", ".xls", ".ods", ".numbers")


class Readable(NamedTuple):
    format: Literal["text", "json", "parquet"]
    paths: list[Path]  # several only for Parquet
    delimiter: str | None = None  # if it is known
    has_quotes: bool = False
    is_composed: bool = True  # whether each accent is known to be one character with its letter
    is_workbook: bool = False


def parts(path: Path) -> list[Path]:
    """A file itself, or a folder's Parquet files without a warehouse's markers such as _SUCCESS."""
    if not path.is_dir():
        return [path]
    found = (each for each in path.rglob("*") if each.suffix.lower() in (*_PARQUET, ""))
    return sorted(
        each
        for each in found
        if each.is_file() and not any(name[0] in "._" for name in each.relative_to(path).parts)
    )


def readable(path: Path, copy: Path, encoding: str, sheet: str | None, decimal: str) -> Readable:
    """The table at `path`, converted into the file `copy` if it has to be."""
    if not path.is_file() and not path.is_dir():
        raise InputError(f"{path} does not exist; give a path relative to the scenario file")
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in _PARQUET:
        if not (found := parts(path)):
            raise InputError(f"{path} is a folder without Parquet files; give one file's path")
        return Readable("parquet", found)
    if suffix in _OTHER_WORKBOOKS:
        raise InputError(
            f"{path} is a kind of workbook that bidsim does not read; save it as .xlsx"
        )
    try:
        if suffix in _WORKBOOKS:
            _convert_workbook(path, copy, sheet, decimal)
            return Readable(
                "text", [copy], ",", has_quotes=True, is_composed=False, is_workbook=True
            )
        text = _as_utf8(path, copy, encoding)
    except UnicodeError:
        raise InputError(
            f'{path} is not {encoding} text; save it as "CSV UTF-8", or name its encoding, such as '
            'encoding = "cp1252" for plain CSV from Excel on Windows'
        ) from None
    except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    inner = Path(path.stem).suffix.lower() if suffix in _UNPACKERS else suffix
    return text._replace(format="json", is_composed=False) if inner in _JSON else text


def _as_utf8(path: Path, copy: Path, encoding: str) -> Readable:
    unpack = _UNPACKERS.get(path.suffix.lower())
    codec = codecs.lookup(encoding)
    has_quotes, is_composed = False, True
    length = 0  # of the line so far
    with (unpack or open)(path, "rb") as file, copy.open("w", encoding="utf-8", newline="") as out:
        blocks = iter(functools.partial(file.read, _BLOCK), b"")
        texts, used = webencodings.iter_decode(
            blocks, webencodings.Encoding(codec.name, codec), "strict"
        )
        is_plain = not unpack and used.name == "utf-8"
        for text in texts:
            if "\0" in text:  # a binary file, or UTF-16 without its byte-order mark
                raise UnicodeError
            ends = [end for end in "\n\r" if end in text]
            if length + min(map(text.find, ends), default=len(text)) > MAX_LINE:
                raise InputError(f"{path} has a line above the limit of {MAX_LINE:,} characters")
            length = len(text) - 1 - max(map(text.rfind, ends)) if ends else length + len(text)
            has_quotes = has_quotes or '"' in text
            is_composed = is_composed and unicodedata.is_normalized("NFC", text)
            if not is_plain:
                out.write(text)
    return Readable("text", [path if is_plain else copy], None, has_quotes, is_composed)


def _convert_workbook(path: Path, copy: Path, sheet: str | None, decimal: str) -> None:
    """Save a sheet as CSV, with a line for each of its rows so that messages can name them."""
    with copy.open("w", encoding="utf-8", newline="") as out:
        writer, width = csv.writer(out), 0
        for row in _sheet_rows(path, sheet, decimal):
            while row and not row[-1]:
                row.pop()
            width = max(width, len(row))  # a workbook leaves out the empty cells at a row's end
            writer.writerow(row + [""] * (width - len(row)) if row else [])


def _sheet_rows(path: Path, name: str | None, decimal: str) -> Iterator[list[str]]:
    import openpyxl  # slow to import

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets: dict[str, Any] = {sheet.title: sheet for sheet in book.worksheets}
            for sheet in sheets.values():
                sheet.reset_dimensions()  # some programs state them wrongly
            if name is None:
                shown = [each for each in sheets.values() if each.sheet_state == "visible"]
                filled = [each.title for each in shown if _has_table(each)]
                if len(filled) > 1:
                    raise InputError(
                        f"{path} has the sheets {', '.join(map(repr, filled))}; choose one, as in "
                        f'sheet = "{filled[0]}"'
                    )
                name = filled[0] if filled else shown[0].title
            if name not in sheets:
                raise InputError(f"{path}: {unknown('sheet', name, sheets)}")
            lacks_result = _lacking_results(path, name)
            for row in sheets[name].iter_rows():
                yield [NO_RESULT if lacks_result(cell) else _as_text(cell, decimal) for cell in row]
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(f"cannot read {path} as a workbook: {error!r:.200}") from None


def _lacking_results(path: Path, name: str) -> Callable[[Any], bool]:
    """A test for the sheet's cells whose formula a program wrote, and no spreadsheet worked out."""
    import openpyxl
    from openpyxl.cell.read_only import EMPTY_CELL

    @functools.cache
    def formulas() -> set[tuple[int, int]]:  # openpyxl gives results or formulas, but not both
        with path.open("rb") as file:
            sheet: Any = openpyxl.load_workbook(file, read_only=True)[name]
            sheet.reset_dimensions()
            return {(c.row, c.column) for row in sheet.rows for c in row if c.data_type == "f"}

    # Some programs write 0 for each result, and ask that all be worked out when the book is opened.
    with zipfile.ZipFile(path) as book:
        settings = (book.read(part) for part in book.namelist() if part.endswith("workbook.xml"))
        is_stale = any(re.search(b'fullCalcOnLoad="(1|true)"', each) for each in settings)
    placeholders = (None, 0) if is_stale else (None,)

    def lacks_result(cell: Any) -> bool:
        # A result of "" has no value either, but has the type "str".
        is_doubtful = cell.value in placeholders and cell.data_type == "n"
        return is_doubtful and cell is not EMPTY_CELL and (cell.row, cell.column) in formulas()

    return lacks_result


@functools.lru_cache(maxsize=256)
def _currency(number_format: str) -> str:
    """The sign or code that a format shows. "[$-407]" is only a language, and "_€" a space."""
    shown = re.sub(r'\[\$([^-\]]*)[^\]]*\]|\[[^\]]*\]|[_*].|["\\]', r"\1", number_format)
    found = re.search(rf"(?<![A-Za-z])({CURRENCY})(?![A-Za-z])", shown)
    return found[0] if found else ""


def _has_table(sheet: Any) -> bool:
    """Whether a sheet has two rows of several cells, and a number, which a page of notes lacks."""
    rows = [row for row in islice(sheet.values, 200) if len(row) - row.count(None) > 1]
    return len(rows) > 1 and any(re.fullmatch(r"\W*[\d., ]+\W*", str(c)) for r in rows for c in r)


def _as_text(cell: Any, decimal: str) -> str:
    """A cell's whole value, in the manner in which the sheet shows it."""
    value = cell.value
    if type(value) in (int, float):
        form = cell.number_format
        text = f"{100 * value:.15g}%" if "%" in form else f"{_currency(form)}{value}"
        return text.replace(".", decimal)
    if isinstance(value, datetime) and "h" not in cell.number_format.lower():
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else " ".join(str(value).splitlines())
