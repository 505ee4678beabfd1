"""`Sweep`: a study's tables, from a run or from its folder."""

import functools
import itertools
import math
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bidsim.market.tables import notebook_html
from bidsim.studies.intervals import OWN_COLUMNS, shown_metrics, summarise
from bidsim.studies.notes import data_notes, only_replays, poa_notes
from bidsim.studies.sweeps.journal import Journal, read_record
from bidsim.studies.tables import Location

if TYPE_CHECKING:
    import pandas as pd

_ROWS_AT_ONCE = 2**11  # as Python lists, they take ten times the room that they do in a frame


class Sweep:
    """Each table starts with the varied `keys` and `seed`, and is read when first used.

    `record` says what was run: the scenario, the grid, the seeds and bidsim's version. `limits`
    says what recorded data cannot show of the grid's changes.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.record: dict[str, Any] = journal.record
        self.keys: list[str] = self.record["keys"]
        self.limits: list[str] = self.record.get("limits", [])
        self.planned = len(self.record["cells"]) * len(self.record["seeds"])
        weakref.finalize(self, journal.close)

    @functools.cached_property
    def runs(self) -> "pd.DataFrame":
        """A row for each finished run."""
        return self._frame("runs")

    @functools.cached_property
    def bidders(self) -> "pd.DataFrame":
        """A row for each bidder in each finished run."""
        return self._frame("bidders")

    @functools.cached_property
    def failures(self) -> "pd.DataFrame":
        """A row for each run that failed, with its `error`."""
        return self._frame("failures")

    @functools.cached_property
    def complete_seeds(self) -> list[int]:
        """Those under which every cell's run finished."""
        counts = self.runs["seed"].value_counts()
        return [x for x in self.record["seeds"] if counts.get(x) == len(self.record["cells"])]

    def summary(self) -> "pd.DataFrame":
        """A row for each cell of the grid: each metric's mean over the seeds, and 95% interval.

        Seeds that all replay the same data miss its sampling error, so their intervals are NaN.
        """
        return self._summary(None)

    def _summary(self, metrics: list[str] | None) -> "pd.DataFrame":
        cells = summarise(self.runs, metrics, self.keys)
        if only_replays(self.record):
            ends = cells.columns[len(self.keys) + 1 :].to_numpy().reshape(-1, 3)[:, 1:]
            cells[ends.ravel()] = math.nan
        return cells

    def _frame(self, table: str) -> "pd.DataFrame":
        import pandas as pd

        header, rows = self._journal.rows(table)
        chunks = iter(lambda: list(itertools.islice(rows, _ROWS_AT_ONCE)), [])
        parts = [pd.DataFrame(chunk, columns=header) for chunk in chunks]
        if not parts:
            return pd.DataFrame(columns=header)
        frame = pd.concat(parts, ignore_index=True).infer_objects()
        frame.attrs[OWN_COLUMNS] = header
        return frame

    def __repr__(self) -> str:
        failed = f", {len(self.failures):,} failed" if len(self.failures) else ""
        return f"Sweep({self.record['name']}: {len(self.runs):,} of {self.planned:,} runs{failed})"

    def _repr_html_(self) -> str:
        cells = self._summary(shown_metrics(self.runs))
        tables = [cells, self.failures] if len(self.failures) else [cells]
        notes = self.limits + poa_notes(self.runs) + data_notes(self.record)
        return notebook_html(repr(self), tables, notes)


def load_sweep(folder: Location) -> Sweep:
    """The runs that a folder holds so far, also of a sweep that was killed or is still running."""
    return Sweep(Journal(read_record(Path(folder)), Path(folder), writing=False))
