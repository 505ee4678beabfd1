"""A user's table, read and checked by DuckDB."""

import glob
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.protocol.errors import InputError, unknown
from bidsim.scenarios.data import cells, currencies, dates, formats, layout, scan
from bidsim.scenarios.data.amounts import AMOUNTS
from bidsim.scenarios.data.cells import Column, Notation
from bidsim.scenarios.data.conversion import LIKELY_TOTALS, RAGGED, REMOVE_TOTALS, Conversion
from bidsim.scenarios.data.layout import Row, TextFile, TextLayout, fold, fold_header

if TYPE_CHECKING:
    from bidsim.scenarios.data.file import DataFile

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_FIRST_FAULT = "SELECT place, fault FROM data WHERE fault NOT NULL LIMIT 1"
_PROBED = 100_000  # rows of a comma-separated file that may show its decimal mark


@contextmanager
def opened(path: Path, options: "DataFile") -> Iterator["FileTable"]:
    """The file, in a database of its own that loads no extension and spills to a scratch folder."""
    import duckdb  # slow to import, and most scenarios read no file

    with (
        TemporaryDirectory(prefix="bidsim-") as scratch,
        duckdb.connect(config={**_OFFLINE, "temp_directory": scratch}) as database,
    ):
        database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        # It would turn a long IN into a join, after which the rows lose their order.
        database.execute("SET disabled_optimizers = 'in_clause'")
        copy, decimal = Path(scratch, "table"), options.decimal or "."
        source = formats.readable(path, copy, options.encoding, options.sheet, decimal)
        try:
            yield FileTable(path, source, options, database)
        except (duckdb.Error, UnicodeDecodeError) as error:  # its message may quote damaged bytes
            problem = str(error).splitlines()[0].replace(str(copy), str(path))
            raise InputError(f"cannot read {path}: {problem:.300}") from None


def note_on(path: Path | str, message: str) -> None:
    """Tell the user something about her file."""
    logging.getLogger("bidsim").warning("%s: %s", path, message)


class FileTable:
    """After `load`, the view `data` has a column for each role, and `place`, the rows' order."""

    def __init__(
        self, path: Path, source: formats.Readable, options: "DataFile", database: Any
    ) -> None:
        self.path, self.source, self.options, self.database = path, source, options, database
        self.is_typed = source.format != "text"
        self.text = TextFile(source.paths[0], path, options.quoted is not False)
        self.positions: dict[str, int] = {}
        self.currencies: list[str] = []  # the signs and codes with which it writes its amounts
        self.units: dict[str, str] = {}  # for each role of money, its header; empty if converted
        patterns = [glob.escape(str(each.absolute())) for each in source.paths]
        self.set("path", patterns[0])
        self.set("date_format", re.sub(" *%[zZ]$", "", options.date_format or ""))
        if source.format == "parquet":
            by_folder = any(
                "=" in str(each.parent.relative_to(path.parent)) for each in source.paths
            )
            database.read_parquet(
                patterns, union_by_name=True, hive_partitioning=by_folder
            ).create_view("source")
        elif source.format == "json":
            plainly = {"records": "true", "compression": "uncompressed", "hive_partitioning": False}
            keys = database.read_json(
                patterns[0], sample_size=-1, maximum_depth=1, map_inference_threshold=-1, **plainly
            ).columns
            # As text, or DuckDB would guess at dates and drop their zones.
            as_text = dict.fromkeys(keys, "VARCHAR")
            database.read_json(patterns[0], columns=as_text, **plainly).create_view("source")

    def set(self, name: str, text: str) -> None:
        """Make text available to queries as `getvariable(name)`."""
        # Hexadecimal is safe to splice in. A bound parameter would make DuckDB import pandas.
        self.database.execute(f"SET VARIABLE {name} = decode(unhex('{text.encode().hex()}'))")

    def rows(self, query: str) -> list[Any]:
        return list(self.database.execute(query).fetchall())

    def arrays(self, query: str) -> dict[str, Any]:
        return dict(self.database.sql(query).fetchnumpy())

    def find_layout(
        self, columns: Mapping[str, Column] | None, delimiter: str | None = None
    ) -> None:
        """Find the header and the size of a table with these columns, or with numbers in all."""
        if self.is_typed:
            described = self.rows("DESCRIBE source")
            self.layout = TextLayout("", [row[0] for row in described], 0, len(described), [])
            self.is_text = [row[1] == "VARCHAR" for row in described]
            return
        wanted = list((columns or {}).values())
        names = [each.key for each in wanted if isinstance(each.key, str) and not each.if_present]
        numeric = [c.key for c in wanted if isinstance(c.key, int) and c.holds != "id"]
        delimiter = delimiter or self.source.delimiter or self.options.delimiter
        self.layout = layout.find_layout(
            self.text, names, numeric or None, delimiter, self.options.header
        )
        self.is_text = [True] * self.layout.width

    def load(self, columns: Mapping[str, Column]) -> None:
        """Read and check these columns, by role. Roles are names in SQL, so never the user's."""
        if not hasattr(self, "layout"):
            self.find_layout(columns)
        self._find_columns(columns)
        conversion = Conversion(
            {role: each._replace(key=self.positions[role]) for role, each in self.columns.items()},
            self.layout.header or (),
            self.is_text,
            [k for name in currencies.HEADERS for k in self._matching(name)],
            self.source.is_composed,
        )
        if not conversion.seems_plain(self.layout.head) or self._convert(conversion, False):
            if self._convert(conversion, formatted=True):
                self.note_totals(self.rows(REMOVE_TOTALS)[0][0])
                if faults := self.rows(_FIRST_FAULT):
                    self._report(*faults[0])
            for role, column in list(self.columns.items()):
                if column.holds == "date" and self.is_text[self.positions[role]]:
                    self._read_hours(role)
                    if self.rows("FROM data WHERE zone <> 0 LIMIT 1"):
                        self.columns["zone"] = column
        if not self.rows("FROM data LIMIT 1"):
            raise InputError(f"{self.path} has no rows of data")
        self._check_currencies()
        for role, column in self.columns.items():  # any text is a valid id, so no fault shows it
            if self.source.is_workbook and column.holds in ("id", "text"):
                query = f"SELECT place FROM data WHERE {role} = '{cells.NO_RESULT}' LIMIT 1"
                if found := self.rows(query):
                    raise self._complaint(self.row(found[0][0]), role)

    def divide(self, divisors: Mapping[str, float]) -> None:
        """Convert the money or multipliers of some roles, and note the `units` of all money."""
        amounts = [role for role in self.columns if role in AMOUNTS]
        known = [role for role in self.columns if role in (*AMOUNTS, "multiplier")]
        if others := sorted(divisors.keys() - known):
            raise InputError(f"{self.path}: divide_by: {unknown('amount', others[0], known)}")
        self.units = {role: "" if role in divisors else self.header_of(role) for role in amounts}
        for role, divisor in divisors.items():
            self.rows(f"UPDATE file SET {role} = {role} / {float(divisor)!r}::DOUBLE")

    def note(self, message: str) -> None:
        note_on(self.path, message)

    def note_totals(self, count: int) -> None:
        if count:
            self.note(f"skipped {count:,} {'row' if count == 1 else 'rows'} of totals")

    def error(self, place: int, role: str | None, problem: str) -> InputError:
        """An error that points to a row of `data`, and to one of its cells."""
        return self._error(self.row(place), role, problem)

    def header_of(self, role: str) -> str:
        header = self.layout.header
        return header[self.positions[role]] if header and role in self.positions else ""

    def row(self, place: int) -> Row:
        """A row of `data` as the file has it."""
        if not self.is_typed:
            found = next(islice(self._lines(), place - self.layout.skipped, None), None)
            if found is None:
                raise InputError(f"{self.path}: {layout.BAD_QUOTES}")
            return found
        (typed,) = self.rows(f"SELECT COLUMNS(*)::VARCHAR FROM source LIMIT 1 OFFSET {place}")
        return Row(place + 1, [cell or "" for cell in typed])

    def first_cells(self, position: int) -> list[str]:
        """Some cells from the top of a column, without the empty ones."""
        if self.is_typed:
            rows = self.rows(f"SELECT #{position + 1}::VARCHAR FROM source LIMIT 200")
        else:
            rows = [row.cells[position : position + 1] for row in self.layout.head]
        found = (cell.strip(cells.SPACES) for row in rows for cell in row if cell)
        return [cell for cell in found if cell not in cells.NONE + cells.NULLS]

    def one_for_each(self, key: str, role: str) -> dict[str, Any]:
        """The one `role` of each `key`, which may stand on any of its rows."""
        self.check_agreement(key, role)
        return dict(self.rows(f"SELECT {key}, min({role}) FROM data GROUP BY {key}"))

    def check_agreement(self, key: str, role: str) -> None:
        if self.rows(f"SELECT 1 FROM data GROUP BY {key} HAVING min({role}) < max({role}) LIMIT 1"):
            ((place, name, now, before),) = self.rows(
                f"""SELECT place, {key}, {role},
                    first({role} IGNORE NULLS) OVER (PARTITION BY {key} ORDER BY place) AS before
                FROM data QUALIFY {role} <> before ORDER BY place LIMIT 1"""
            )
            problem = f"{key} {name!r} has {now!r} here and {before!r} above; give it one {role}"
            raise self.error(place, role, problem)

    def _find_columns(self, columns: Mapping[str, Column]) -> None:
        """Find the columns that must be there, then those that may be, among the rest."""
        found = {r: self._position(each.key) for r, each in columns.items() if not each.if_present}
        for role, column in columns.items():
            for key in (column.key, *column.aliases):
                if role not in found and set(self._matching(key)) - set(found.values()):
                    found[role] = self._position(key)
        self.positions = {role: found[role] for role in columns if role in found}
        self.columns = {role: columns[role] for role in self.positions}

    def _matching(self, key: int | str) -> list[int]:
        header = self.layout.header or []
        exact = [k for k, name in enumerate(header) if name == key]
        return exact or [
            k for k, name in enumerate(header) if fold_header(name) == fold_header(str(key))
        ]

    def _position(self, key: int | str) -> int:
        width = self.layout.width
        if isinstance(key, int):
            if key < width:
                return key
            problem = f"there is no column {key}; its {width} columns are counted from 0"
        elif len(found := self._matching(key)) == 1:
            return found[0]
        elif found:
            problem = f"columns {found} are all named {key!r}; choose one by its position"
        elif self.layout.header is None:
            problem = f"no header names a column {key!r}; give columns by position, from 0"
        else:
            names = [fold(name)[:40] for name in self.layout.header[:50] if name]
            problem = f"{unknown('column', key, names)} (`columns` says which to use)"
        raise InputError(f"{self.path}: {problem}")

    def _convert(self, conversion: Conversion, formatted: bool) -> bool:
        """Make the table `file` and its view `data`. Returns whether any row has a fault."""
        import duckdb

        def create(rows: str) -> None:
            self.notation = self._notation(rows)
            self.rows(conversion.sql(rows, self.notation, formatted))

        if self.is_typed:
            create(scan.typed(self.layout.width))
        else:
            quoted = self.text.quoted and self.layout.delimiter not in (layout.WHOLE_LINES, " ")
            check_quotes = quoted and self.source.has_quotes and self.options.quoted is None
            try:
                create(scan.text(self.layout, quoted, check_quotes, strict=True))
            except duckdb.Error:
                # DuckDB's strict reader also refuses harmless things, such as mixed line ends.
                for row in self._lines(strict=True):
                    if row.width > self.layout.width:  # the other reader would drop the rest
                        raise self._wrong_size(row) from None
                create(scan.text(self.layout, quoted, check_quotes, strict=False))
        self.rows(f"DELETE FROM file WHERE rowid < {self.layout.skipped}")
        self.rows("CREATE OR REPLACE VIEW data AS SELECT rowid AS place, * FROM file")
        return bool(self.rows(_FIRST_FAULT))

    def _notation(self, rows: str) -> Notation:
        decimal, date_format = self.options.decimal, self.options.date_format
        numeric = [f"c{self.positions[r]}" for r, each in self.columns.items() if each.is_numeric]
        # Between commas, a decimal comma has to be quoted.
        by_commas = self.layout.delimiter == ","
        if decimal or not numeric or self.is_typed or (by_commas and not self.source.has_quotes):
            return Notation(decimal or ".", bool(decimal), date_format)
        found = self.rows(
            f"""SELECT cell, regexp_replace({cells.trimmed("cell")}, '{cells.UNIT}', '') AS bare
            FROM (SELECT unnest([{", ".join(numeric)}]) AS cell FROM (
                {rows} {f"LIMIT {_PROBED}" if by_commas else ""} OFFSET {self.layout.skipped}))
            WHERE CASE WHEN contains(cell, '.') OR contains(cell, ',')
                THEN regexp_full_match(bare, '{cells.MARKED}') END LIMIT 10000"""
        )
        marked = [bare for _, bare in found]
        mark = cells.decimal_mark(marked)
        if by_commas and not mark and any(re.match(r"[$£]\d+,", cell) for cell, _ in found):
            mark = "."
        points_only = self.layout.delimiter in (",", " ") and "," not in "".join(marked)
        if found and not mark and not points_only:
            cell, bare = next((pair for pair in found if "," in pair[1]), found[0])
            row = next((row for row in self._lines() if cell.strip(" ") in row.cells), Row(1, []))
            raise self._error(row, None, cells.either_way(bare))
        is_grouped = any(len(re.findall("[.,]", each)) > 1 for each in marked)
        return Notation(mark or ".", is_grouped or (by_commas and mark == "."), date_format)

    def _check_currencies(self) -> None:
        places: dict[str, int] = {}
        query = (
            "SELECT signs, min(place) FROM data WHERE signs <> '' GROUP BY 1 ORDER BY 2 LIMIT 100"
        )
        for signs, place in self.rows(query):
            for sign in signs.split("\t"):
                if sign not in cells.NONE:
                    places.setdefault(sign, place)
        self.currencies = list(places)
        if pair := currencies.clash(places):
            problem = (
                f"its currency is {pair[1]!r}, but that of row {self.row(places[pair[0]]).line} is "
                f"{pair[0]!r}; convert all amounts to one currency"
            )
            raise self.error(places[pair[1]], None, problem)

    def _read_hours(self, role: str) -> None:
        """Complete the dates that DuckDB left to Python, and their offsets in `zone`."""
        self.rows(
            """CREATE TABLE hours AS SELECT hour, min(place) AS place FROM data
            WHERE hour NOT NULL GROUP BY hour ORDER BY place"""
        )
        hours = self.arrays("FROM hours")
        if not len(hours["hour"]):
            return
        try:
            read = dates.read_dates([text.strip(cells.SPACES) for text in hours["hour"]])
        except dates.BadDate as bad:
            row = self.row(hours["place"][bad.index])
            text = row.cells[self.positions[role]]
            is_number = not re.search(r"[^-+\d.,e]", text) and text.count("-") + text.count(".") < 2
            if is_number or text == cells.NO_RESULT:
                raise self._complaint(row, role) from None
            problem = bad.about(text)
            if re.fullmatch(dates.TIME_OF_DAY, text):
                problem = (
                    f"{text!r} is a time of day; in `columns`, map this column to time_of_day, and "
                    "that of the dates to time"
                )
            raise self._error(row, role, problem) from None
        epoch, unit = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
        starts = [(date.replace(tzinfo=date.tzinfo or UTC) - epoch) // unit for date in read]
        offsets = [(date.utcoffset() or timedelta()) // unit for date in read]
        found = {"place": hours["place"], "start": np.array(starts), "ahead": np.array(offsets)}
        self.database.register("found", found)
        self.rows(
            f"""UPDATE file SET {role} = {role} + start, zone = ahead
            FROM hours JOIN found USING (place) WHERE file.hour = hours.hour"""
        )

    def _lines(self, strict: bool = False) -> Iterator[Row]:
        return islice(self.text.rows(self.layout.delimiter, strict), self.layout.skipped, None)

    def _error(self, row: Row, role: str | None, problem: str) -> InputError:
        where = f"{self.path}, row {row.line}"
        if role:
            where += f", column {self.header_of(role) or self.positions[role]!r}"
        return InputError(f"{where}: {problem}")

    def _report(self, place: int, fault: int) -> None:
        row, width = self.row(place), self.layout.width
        if fault == LIKELY_TOTALS:
            raise self._error(row, None, "this seems a row of totals amid the data; remove it")
        if len(row.cells) < width or (fault == RAGGED and row.width > width):
            raise self._wrong_size(row)
        if fault == RAGGED:
            problem = f"{layout.BAD_QUOTES} (or quoted = true if a cell does span several lines)"
            raise self._error(row, None, problem)
        may_be_header = self.layout.header is None and place == self.layout.skipped
        hint = " (if this row is a header, set header = true)" if may_be_header else ""
        raise self._complaint(row, list(self.columns)[fault], hint)

    def _wrong_size(self, row: Row) -> InputError:
        problem = (
            f"it has {len(row.cells)} cells where the table has {self.layout.width} columns, "
            f"separated by {self.layout.delimiter!r}; correct the row, or set `delimiter`"
        )
        return self._error(row, None, problem)

    def _complaint(self, row: Row, role: str, hint: str = "") -> InputError:
        column = self.columns[role]
        problem = self.notation.complaint(column, row.cells[self.positions[role]]) + hint
        return self._error(
            row, role, f"{problem} ({column.otherwise})" if column.otherwise else problem
        )
