"""A study's folder. Runs go into an SQLite file, which neither a kill nor a full disk can tear.

`study.json` says which study it is. The CSV files are written from the journal.
"""

import contextlib
import errno
import itertools
import json
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bidsim.compiler.digest import file_digest
from bidsim.protocol.errors import InputError
from bidsim.studies.sweeps.study import FORMAT, FORMAT_VERSION
from bidsim.studies.sweeps.work import Result
from bidsim.studies.tables import replacing, write_rows

RECORD, JOURNAL = "study.json", "journal.sqlite"
TABLES = ("runs", "bidders", "failures")
FILES = (RECORD, JOURNAL, *(f"{table}.csv" for table in TABLES))

# A folder whose seeds were extended has this version, and its earlier `seed_counts` in its record.
_EXTENDED_VERSION = 2

# What must be as it was for a folder to be resumed.
_IDENTITY = {
    "keys": "other varied keys",
    "cells": "other varied values",
    "scenarios": "another scenario",
    "changes": "other changes to the scenario",
    "seeds": "other seeds",
    "poa": "another choice of whether to compute the PoA",
    "warmup": "another warmup",
    "settings": "other settings",
    "data_files": "other contents in its data files",
    "plugins": "other plug-in code",
    "python_objects": "other markets or Python code",
    "bidsim_version": "another version of bidsim",
    "bidsim_source": "other bidsim source code",
}

_DISK_ERRORS = tuple(
    f"SQLITE_{x}" for x in ("BUSY", "CANTOPEN", "FULL", "IOERR", "PERM", "READONLY")
)

Rows = tuple[list[str], Iterator[list[Any]]]  # with their header


def read_record(folder: Path) -> dict[str, Any]:
    path = folder / RECORD
    if not path.is_file():
        raise InputError(f"{folder} holds no study, since it has no {RECORD}; check the path")
    try:
        record = json.loads(path.read_bytes())
    except ValueError:
        record = None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise InputError(f"{path} is not the record of a bidsim study; choose another folder")
    if record.get("format_version") not in (FORMAT_VERSION, _EXTENDED_VERSION):
        raise InputError(
            f"{path} has format version {record.get('format_version')}, and this bidsim reads "
            f"up to {_EXTENDED_VERSION}; open it with bidsim {record.get('bidsim_version')}"
        )
    record = {"warmup": None, "settings": None} | record  # a study may leave these out
    if missing := sorted(_IDENTITY.keys() - record.keys()):
        raise InputError(f"{path} is damaged: {missing[0]!r} is missing; restore it or start anew")
    return record


def claim(folder: Path, record: dict[str, Any]) -> "Journal":
    """Make `folder` this study's, unless it is another's or some file in it would be lost.

    A study may add seeds after the folder's, unless it has `settings`: a search's cells follow from
    its seeds.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; choose a folder for the results")
    if not (folder / RECORD).exists():
        for name in FILES:
            if (folder / name).exists():
                raise InputError(
                    f"{folder / name} is not part of a study, and would be lost; "
                    "move it, or choose another folder"
                )
        _write_record(folder, record)
    found = read_record(folder)
    for key, difference in _IDENTITY.items():
        old, new = found[key], record[key]
        if key == "data_files":  # a study may move, with its data
            changed = [path for path, digest in new.items() if digest not in old.values()]
            old, new = list(old.values()), list(new.values())
            if changed:
                difference += f" ({', '.join(changed)})"
        if key == "seeds" and record["settings"] is None:
            new = new[: len(old)]
        if old != new:
            raise InputError(
                f"{folder} holds a different study, with {difference}; it is left as it is. "
                "Choose another folder, or delete this one"
            )
    journal = Journal(found, folder)
    with contextlib.closing(journal):
        journal.check_tables()
    counts = found.get("seed_counts", [])
    if grows := len(record["seeds"]) > len(found["seeds"]):
        counts = [*counts, len(found["seeds"])]
    if counts:
        record = record | {"format_version": _EXTENDED_VERSION, "seed_counts": counts}
    if grows:
        with replacing(folder / RECORD) as file:
            file.write(_as_text(record))
    return Journal(record, folder)


def _as_text(record: dict[str, Any]) -> str:
    lines = [f"  {json.dumps(key)}: {json.dumps(part)}" for key, part in record.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _write_record(folder: Path, record: dict[str, Any]) -> None:
    """Only if there is none, so that of two studies that start at once, one is refused."""
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        file = (folder / RECORD).open("x", encoding="utf-8")
        try:
            with file:
                file.write(_as_text(record))
        except BaseException:
            (folder / RECORD).unlink()
            raise


class Journal:
    """The finished and the failed runs. Without a folder, they are kept in a temporary file.

    The table `runs` numbers them by cell and then seed, but those of added seeds come after all the
    earlier ones, so that no number ever changes. The view `grid` numbers them as a `Study` does.
    """

    def __init__(self, record: dict[str, Any], folder: Path | None, writing: bool = True) -> None:
        self.record, self.folder = record, folder
        self._cells, self._seeds = len(record["cells"]), len(record["seeds"])
        self._spans = list(itertools.pairwise([0, *record.get("seed_counts", []), self._seeds]))
        path = folder / JOURNAL if folder else None
        if path and not (path.exists() and path.stat().st_size):
            if _has_rows(path.with_name("runs.csv")):
                raise self._damaged("it is missing or empty")
            path = path if writing else None
        with self._explained():
            self._db = sqlite3.connect(path or "", timeout=600, check_same_thread=False)
            fields = ", ".join(Result._fields[1:])
            self._db.execute(
                f"CREATE TABLE IF NOT EXISTS runs (number INTEGER PRIMARY KEY, {fields})"
            )
            if writing:
                self._db.execute("CREATE TABLE IF NOT EXISTS exports (name PRIMARY KEY, digest)")
            parts = (self._span_of_grid(first, end, fields) for first, end in self._spans)
            self._db.execute(f"CREATE TEMP VIEW grid AS {' UNION ALL '.join(parts)}")
            (verdict,), (page,) = (
                self._db.execute(f"PRAGMA {name}").fetchone()
                for name in ("quick_check", "page_size")
            )
        if verdict != "ok" or (path and path.stat().st_size % page):
            self.close()
            raise self._damaged("it is cut short or overwritten")

    def _span_of_grid(self, first: int, end: int, fields: str) -> str:
        """The query for the runs of the seeds from `first` up to `end`."""
        place, count = f"(number - {self._cells * first})", end - first
        number = f"{place} / {count} * {self._seeds} + {first} + {place} % {count}"
        if count == self._seeds:
            number = "number"  # which SQLite can search and sort by
        within = f"runs.number >= {self._cells * first} AND runs.number < {self._cells * end}"
        return f"SELECT {number} AS number, {fields} FROM runs WHERE {within}"

    def _stored_number(self, number: int) -> int:
        cell, seed = divmod(number, self._seeds)
        first, end = next(span for span in self._spans if seed < span[1])
        return self._cells * first + cell * (end - first) + seed - first

    @property
    def _name(self) -> str:
        return str(self.folder / JOURNAL) if self.folder else "the temporary journal"

    def _damaged(self, cause: object) -> InputError:
        return InputError(
            f"{self._name} is damaged ({cause}); the CSV files beside it are left as they are. "
            "Restore it, or run the study again in another folder"
        )

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            if not getattr(error, "sqlite_errorname", "").startswith(_DISK_ERRORS):
                raise self._damaged(error) from None
            hint = "the runs saved before are kept, so make room or allow writing, and run it again"
            raise OSError(errno.EIO, f"{error}; {hint}", self._name) from None
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise self._damaged(error) from None

    def close(self) -> None:
        self._db.close()

    def discard(self) -> None:
        """Leave the folder free for another study."""
        self.close()
        if self.folder:
            for name in reversed(FILES):
                (self.folder / name).unlink(missing_ok=True)

    def add(self, results: list[Result]) -> None:
        stored = [each._replace(number=self._stored_number(each.number)) for each in results]
        with self._explained(), self._db:
            self._db.executemany("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?)", stored)

    def finished(self) -> NDArray[np.bool_]:
        """By cell and seed. A failed run is not finished, so resuming tries it again."""
        done = np.zeros((len(self.record["cells"]), len(self.record["seeds"])), bool)
        for (number,) in self._select("number FROM grid WHERE error IS NULL"):
            done.flat[number] = True
        return done

    def metrics(self, cell: int) -> dict[int, dict[str, float]]:
        """Of one cell's finished runs, by seed."""
        found = {}
        for first, end in self._spans:  # not through `grid`, where SQLite would read every run
            start = self._stored_number(cell * self._seeds + first)
            span = f"error IS NULL AND number >= {start} AND number < {start + end - first}"
            for number, layout, text in self._select(
                f"number, layout, metrics FROM runs WHERE {span}"
            ):
                seed = self.record["seeds"][first + number - start]
                found[seed] = dict(zip(self._parsed(layout)[0], self._parsed(text), strict=True))
        return found

    def _select(self, query: str) -> Iterator[Any]:
        with self._explained():
            yield from self._db.execute(f"SELECT {query}")

    def _parsed(self, text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, TypeError) as error:
            raise self._damaged(error) from None

    def rows(self, table: str) -> Rows:
        """One of `TABLES`, in the order of the grid whatever the order of the work."""
        start = [*self.record["keys"], "seed"]
        cells, seeds = self.record["cells"], self.record["seeds"]

        def place(number: int) -> list[Any]:
            return [*cells[number // len(seeds)], seeds[number % len(seeds)]]

        if table == "failures":
            failed = self._select("number, error FROM grid WHERE error NOT NULL ORDER BY number")
            return _header(start, ["error"], "run"), ([*place(n), error] for n, error in failed)
        side, column = (0, "metrics") if table == "runs" else (1, "bidders")
        found = self._select("layout FROM grid WHERE error IS NULL GROUP BY 1 ORDER BY min(number)")
        layouts = {text: self._parsed(text)[side] for (text,) in found}
        names = list(dict.fromkeys(name for each in layouts.values() for name in each))

        def lines() -> Iterator[list[Any]]:
            query = f"number, layout, {column} FROM grid WHERE error IS NULL ORDER BY number"
            for number, layout, text in self._select(query):
                if layout not in layouts:
                    continue  # a sweep that is still running has saved it since
                own, parts, first = layouts[layout], self._parsed(text), place(number)
                for row in zip(*parts, strict=True) if side else [parts]:
                    if own != names:  # cells differ in their columns, as when some have ROI targets
                        row = map(dict(zip(own, row, strict=True)).get, names)
                    yield [*first, *row]

        return _header(start, names, table.removesuffix("s")), lines()

    def check_tables(self) -> None:
        """Refuse a CSV file that someone has changed, since `export` would write over it."""
        assert self.folder
        written = dict(self._select("name, digest FROM exports"))
        for table in TABLES:
            path = self.folder / f"{table}.csv"
            if not path.exists() or (digest := file_digest(path)) == written.get(table):
                continue
            with tempfile.TemporaryDirectory() as scratch:  # a kill may have come before its digest
                write_rows(*self.rows(table), fresh := Path(scratch, path.name))
                if digest != file_digest(fresh):
                    raise InputError(
                        f"{path} is not as the study left it, and would be lost; move it, and it "
                        "will be written again"
                    )
            self._note_export(table, digest)

    def export(self) -> None:
        assert self.folder
        self.check_tables()
        for table in TABLES:
            path = self.folder / f"{table}.csv"
            if table == "failures" and not list(self._select("1 FROM grid WHERE error NOT NULL")):
                path.unlink(missing_ok=True)
            else:
                write_rows(*self.rows(table), path)
                self._note_export(table, file_digest(path))

    def _note_export(self, table: str, digest: str) -> None:
        with self._explained(), self._db:
            self._db.execute("INSERT OR REPLACE INTO exports VALUES (?, ?)", (table, digest))


def _has_rows(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return len(list(itertools.islice(file, 2))) == 2


def _header(keys: list[str], names: list[str], owner: str) -> list[str]:
    """A varied key keeps its name. If that is `budget`, a bidder's own is `bidder_budget`."""
    return [*keys, *(f"{owner}_{name}" if name in keys else name for name in names)]
