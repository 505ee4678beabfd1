"""A user's table, read and checked by DuckDB."""

import glob
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from bidsim.protocol.errors import InputError, unknown
from bidsim.scenarios.data import cells, layout, scan
from bidsim.scenarios.data.cells import Column, Notation
from bidsim.scenarios.data.layout import TOTALS, Row, fold, fold_header

if TYPE_CHECKING:
    from bidsim.scenarios.data.file import DataFile

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_RAGGED, _TOTAL = -1, -2  # faults of a whole row; a cell's fault is its column's number


@contextmanager
def opened(path: Path, options: "DataFile") -> Iterator["FileTable"]:
    """The file, in a database of its own that loads no extension and spills to a scratch folder."""
    import duckdb  # slow to import, and most scenarios read no file

    if not path.is_file():
        found = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {found}; give a file's path, relative to the scenario file")
    if path.suffix.lower() in _WORKBOOKS:
        raise InputError(
            f'{path} is a workbook, which bidsim does not read; save it as "CSV UTF-8"'
        )
    with (
        TemporaryDirectory(prefix="bidsim-") as scratch,
        duckdb.connect(config={**_OFFLINE, "temp_directory": scratch}) as database,
    ):
        database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        try:
            yield FileTable(path, options, database)
        except duckdb.Error as error:
            raise InputError(f"cannot read {path}: {str(error).splitlines()[0]}") from None


class FileTable:
    """After `load`, the view `data` has a column for each role, and `place`, the rows' order."""

    def __init__(self, path: Path, options: "DataFile", database: Any) -> None:
        self.path, self.options, self.database = path, options, database
        self.is_parquet = path.suffix.lower() in (".parquet", ".pq")
        self.positions: dict[str, int] = {}
        self.set("path", glob.escape(str(path.absolute())))
        self.set("date_format", options.date_format or "")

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
        if self.is_parquet:
            described = self.rows(f"DESCRIBE FROM {scan.PARQUET}")
            self.layout = layout.TextLayout(
                "", [row[0] for row in described], 0, len(described), []
            )
            self.is_text = [row[1] == "VARCHAR" for row in described]
            return
        wanted = list((columns or {}).values())
        names = [each.key for each in wanted if isinstance(each.key, str) and not each.if_present]
        numeric = [c.key for c in wanted if isinstance(c.key, int) and c.holds != "id"]
        options = self.options
        self.layout = layout.find_layout(
            self.path, names, numeric or None, delimiter or options.delimiter, options.header
        )
        self.is_text = [True] * self.layout.width

    def load(self, columns: Mapping[str, Column]) -> None:
        """Read and check these columns, by role. Roles are names in SQL, so never the user's."""
        import duckdb

        if not hasattr(self, "layout"):
            self.find_layout(columns)
        named = {r: self._position(each.key) for r, each in columns.items() if not each.if_present}
        for role, column in columns.items():
            if role in named or set(self._matching(column.key)) - set(named.values()):
                self.positions[role] = self._position(column.key)
        self.columns = {role: columns[role] for role in self.positions}
        for role, k in list(self.positions.items()):
            if columns[role].holds == "date" and self._has_zones(k):
                self.positions["zone"], self.columns["zone"] = k, Column(k, "zone")
        try:
            self._convert(strict=True)
        except duckdb.Error:
            if self.is_parquet:
                raise
            # DuckDB's strict reader also refuses harmless things, such as mixed line ends.
            for row in self._lines(strict=True):
                self._check_size(row)
            self._convert(strict=False)
        self.rows(f"DELETE FROM file WHERE rowid < {self.layout.skipped}")
        self.rows("CREATE VIEW data AS SELECT rowid AS place, * FROM file")
        if faults := self.rows("SELECT place, fault FROM data WHERE fault NOT NULL LIMIT 1"):
            self._report(*faults[0])
        if not self.rows("FROM data LIMIT 1"):
            raise InputError(f"{self.path} has no rows of data")

    def error(self, place: int, role: str | None, problem: str) -> InputError:
        """An error that points to a row of `data`, and to one of its cells."""
        return self._error(self._row(place), role, problem)

    def header_of(self, role: str) -> str:
        header = self.layout.header
        return header[self.positions[role]] if header and role in self.positions else ""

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

    def _has_zones(self, k: int) -> bool:
        """Whether a column's dates may carry offsets. Looking for them in every row is slow."""
        first = [cell for row in self.layout.head for cell in row.cells[k : k + 1]]
        return self.is_text[k] and (self.is_parquet or any(re.search(cells.ZONE, c) for c in first))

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

    def _convert(self, strict: bool) -> None:
        if self.is_parquet:
            rows = scan.parquet(self.layout.width)
        else:
            rows = scan.text(self.layout, layout.is_gzipped(self.path), strict)
        self.notation = self._notation(rows)
        values, faults = [], [f"WHEN ragged THEN {_RAGGED}"]
        if 0 not in self.positions.values() and self.is_text[0]:
            spelt = [case(word) for word in TOTALS for case in (str, str.title, str.upper)]
            faults.append(f"WHEN c0 IN {tuple(spelt)} THEN {_TOTAL}")
        for number, (role, column) in enumerate(self.columns.items()):
            k = self.positions[role]
            values.append(f"{self.notation.convert(column, f'c{k}', self.is_text[k])} AS {role}")
            filled = f" AND trim(c{k}::VARCHAR) <> ''" if column.blanks else ""
            faults.append(f"WHEN ({cells.valid(column, role)}) IS NOT true{filled} THEN {number}")
        self.rows(
            f"""CREATE TABLE file AS
            SELECT {", ".join(self.columns)}, (CASE {" ".join(faults)} END)::INTEGER AS fault
            FROM (SELECT *, {", ".join(values)} FROM ({rows}))"""
        )

    def _notation(self, rows: str) -> Notation:
        decimal, date_format = self.options.decimal, self.options.date_format
        numeric = [f"c{self.positions[r]}" for r, each in self.columns.items() if each.is_numeric]
        if decimal or not numeric or self.layout.delimiter in ("", ","):
            return Notation(decimal or ".", bool(decimal), date_format)
        marked = f"""SELECT cell FROM (SELECT unnest([{", ".join(numeric)}]) AS cell
            FROM ({rows} OFFSET {self.layout.skipped}))
            WHERE regexp_full_match(cell, '{cells.MARKED}') LIMIT 10000"""
        found = [cell.strip() for (cell,) in self.rows(marked)]
        mark = cells.decimal_mark(found)
        if found and not mark and (self.layout.delimiter != " " or "," in "".join(found)):
            row = next(row for row in self._lines() if found[0] in row.cells)
            raise self._error(row, None, cells.either_way(found[0]))
        return Notation(mark or ".", False, date_format)

    def _lines(self, strict: bool = False) -> Iterator[Row]:
        rows = layout.rows(self.path, self.layout.delimiter, strict)
        return islice(rows, self.layout.skipped, None)

    def _row(self, place: int) -> Row:
        if not self.is_parquet:
            return next(islice(self._lines(), place - self.layout.skipped, None))
        (found,) = self.rows(
            f"SELECT COLUMNS(*)::VARCHAR FROM {scan.PARQUET} LIMIT 1 OFFSET {place}"
        )
        return Row(place + 1, [cell or "" for cell in found])

    def _error(self, row: Row, role: str | None, problem: str) -> InputError:
        where = f"{self.path}, row {row.line}"
        if role:
            where += f", column {self.header_of(role) or self.positions[role]!r}"
        return InputError(f"{where}: {problem}")

    def _check_size(self, row: Row) -> None:
        width = self.layout.width
        if len(row.cells) < width or row.width > width:
            problem = (
                f"it has {len(row.cells)} cells where the table has {width} columns, separated by "
                f"{self.layout.delimiter!r}; correct the row, or set `delimiter`"
            )
            raise self._error(row, None, problem)

    def _report(self, place: int, fault: int) -> None:
        row = self._row(place)
        if fault == _TOTAL or fold(row.cells[0]) in TOTALS:
            raise self._error(row, None, "this is a row of totals; remove it")
        if fault == _RAGGED:
            self._check_size(row)
            raise self._error(row, None, "check its quotation marks")
        role = list(self.columns)[fault]
        text = row.cells[self.positions[role]]
        problem = self.notation.complaint(self.columns[role], text)
        if self.layout.header is None and place == self.layout.skipped:
            problem += " (if this row is a header, set header = true)"
        if self.columns[role].otherwise:
            problem += f" ({self.columns[role].otherwise})"
        raise self._error(row, role, problem)
