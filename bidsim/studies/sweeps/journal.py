"""A study's folder. Runs go into an SQLite file, which neither a kill nor a full disk can tear.

`study.json` says which study it is. The CSV files are written from the journal, and never read.
"""

import contextlib
import errno
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bidsim.protocol.errors import InputError
from bidsim.studies.sweeps.study import FORMAT, FORMAT_VERSION
from bidsim.studies.sweeps.work import Result
from bidsim.studies.tables import write_rows

RECORD, JOURNAL = "study.json", "journal.sqlite"
TABLES = ("runs", "bidders", "failures")
FILES = (RECORD, JOURNAL, *(f"{table}.csv" for table in TABLES))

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
    if record.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {record.get('format_version')}, and this bidsim reads "
            f"{FORMAT_VERSION}; open it with bidsim {record.get('bidsim_version')}"
        )
    record = {"warmup": None, "settings": None} | record  # a study may leave these out
    if missing := sorted(_IDENTITY.keys() - record.keys()):
        raise InputError(f"{path} is damaged: {missing[0]!r} is missing; restore it or start anew")
    return record


def claim(folder: Path, record: dict[str, Any]) -> None:
    """Make `folder` this study's, unless it is another's or some file in it would be lost."""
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
        if old != new:
            raise InputError(
                f"{folder} holds a different study, with {difference}; it is left as it is. "
                "Choose another folder, or delete this one"
            )


def _write_record(folder: Path, record: dict[str, Any]) -> None:
    """Only if there is none, so that of two studies that start at once, one is refused."""
    lines = [f"  {json.dumps(key)}: {json.dumps(part)}" for key, part in record.items()]
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError), (folder / RECORD).open("x") as file:
        try:
            file.write("{\n" + ",\n".join(lines) + "\n}\n")
            file.flush()
        except BaseException:
            (folder / RECORD).unlink()
            raise


class Journal:
    """The finished and the failed runs. Without a folder, they are kept in a temporary file."""

    def __init__(self, record: dict[str, Any], folder: Path | None, writing: bool = True) -> None:
        self.record, self.folder = record, folder
        path = folder / JOURNAL if folder and (writing or (folder / JOURNAL).exists()) else ""
        with self._explained():
            self._db = sqlite3.connect(path, timeout=600, check_same_thread=False)
            fields = ", ".join(Result._fields[1:])
            self._db.execute(
                f"CREATE TABLE IF NOT EXISTS runs (number INTEGER PRIMARY KEY, {fields})"
            )

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        path = str(self.folder / JOURNAL) if self.folder else "the temporary journal"
        try:
            yield
        except sqlite3.OperationalError as error:
            hint = "the runs saved before are kept, so make room or allow writing, and run it again"
            raise OSError(errno.EIO, f"{error}; {hint}", path) from None
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} is damaged ({error}); delete it to run all again") from None

    def close(self) -> None:
        self._db.close()

    def discard(self) -> None:
        """Leave the folder free for another study."""
        self.close()
        for name in reversed(FILES):
            if self.folder:
                (self.folder / name).unlink(missing_ok=True)

    def add(self, results: list[Result]) -> None:
        with self._explained(), self._db:
            self._db.executemany("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?)", results)

    def finished(self) -> NDArray[np.bool_]:
        """By cell and seed. A failed run is not finished, so resuming tries it again."""
        done = np.zeros((len(self.record["cells"]), len(self.record["seeds"])), bool)
        for (number,) in self._select("number FROM runs WHERE error IS NULL"):
            done.flat[number] = True
        return done

    def metrics(self, cell: int) -> dict[int, dict[str, float]]:
        """Of one cell's finished runs, by seed."""
        seeds = self.record["seeds"]
        first = cell * len(seeds)
        span = f"number >= {first} AND number < {first + len(seeds)}"
        found = self._select(f"number, layout, metrics FROM runs WHERE error IS NULL AND {span}")
        return {
            seeds[number - first]: dict(zip(json.loads(layout)[0], json.loads(text), strict=True))
            for number, layout, text in found
        }

    def _select(self, query: str) -> Iterator[Any]:
        with self._explained():
            yield from self._db.execute(f"SELECT {query}")

    def rows(self, table: str) -> Rows:
        """One of `TABLES`, in the order of the grid whatever the order of the work."""
        start = [*self.record["keys"], "seed"]
        cells, seeds = self.record["cells"], self.record["seeds"]

        def place(number: int) -> list[Any]:
            return [*cells[number // len(seeds)], seeds[number % len(seeds)]]

        if table == "failures":
            failed = self._select("number, error FROM runs WHERE error NOT NULL ORDER BY number")
            return _header(start, ["error"], "run"), ([*place(n), error] for n, error in failed)
        side, column = (0, "metrics") if table == "runs" else (1, "bidders")
        found = self._select("layout FROM runs WHERE error IS NULL GROUP BY 1 ORDER BY min(number)")
        layouts = {text: json.loads(text)[side] for (text,) in found}
        names = list(dict.fromkeys(name for each in layouts.values() for name in each))

        def lines() -> Iterator[list[Any]]:
            query = f"number, layout, {column} FROM runs WHERE error IS NULL ORDER BY number"
            for number, layout, text in self._select(query):
                if layout not in layouts:
                    continue  # a sweep that is still running has saved it since
                own, parts, first = layouts[layout], json.loads(text), place(number)
                for row in zip(*parts, strict=True) if side else [parts]:
                    if own != names:  # cells differ in their columns, as when some have ROI targets
                        row = map(dict(zip(own, row, strict=True)).get, names)
                    yield [*first, *row]

        return _header(start, names, table.removesuffix("s")), lines()

    def export(self) -> None:
        assert self.folder
        write_rows(*self.rows("runs"), self.folder / "runs.csv")
        write_rows(*self.rows("bidders"), self.folder / "bidders.csv")
        header, failures = self.rows("failures")
        if failed := list(failures):
            write_rows(header, failed, self.folder / "failures.csv")
        else:
            (self.folder / "failures.csv").unlink(missing_ok=True)


def _header(keys: list[str], names: list[str], owner: str) -> list[str]:
    """A varied key keeps its name. If that is `budget`, a bidder's own is `bidder_budget`."""
    return [*keys, *(f"{owner}_{name}" if name in keys else name for name in names)]
