"""The `keywords` kind: standing bids on keywords, and a stream of queries."""

from pathlib import Path
from typing import ClassVar

import numpy as np

from bidsim.market.values import Recorded
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Ints
from bidsim.scenarios.data.cells import Column
from bidsim.scenarios.data.file import Key, LocalPath, MappedFile
from bidsim.scenarios.data.layout import WHOLE_LINES, fold
from bidsim.scenarios.data.numbering import by_appearance, check_distinct, highest
from bidsim.scenarios.data.source import BUDGET, Dataset, Source, budgets
from bidsim.scenarios.data.table import opened

_HEADERS = {"keyword", "keywords", "query", "queries", "search term"}


class Keywords(Source, MappedFile):
    """A table of each bidder's value for each keyword, and a file of the keywords as they arrive.

    `columns` maps `bidder`, `keyword` and `value`, and optionally `budget`, which may stand on any
    of a bidder's rows. Bidders keep the order of their first rows, and keywords are the market's
    segments, whatever their letter case. `arrivals` has a keyword on each line, or in its
    `arrivals_column`. A keyword that nobody bids on makes an auction without bidders.
    """

    roles: ClassVar = {
        "bidder": Column("bidder", "id"),
        "keyword": Column("keyword", "id"),
        "value": Column("value"),
        "budget": BUDGET,
    }

    path_keys = ("path", "arrivals")

    arrivals: LocalPath
    arrivals_column: Key | None = None

    def read(self, folder: Path = Path()) -> Dataset:
        with opened(folder / self.path, self) as table:
            self._load(table)
            bids = table.arrays("SELECT value FROM data")["value"]
            names, bidders = by_appearance(table, "bidder")
            check_distinct(table, "bidder", names)
            spellings, rows = by_appearance(table, "keyword")
            parameters = budgets(table, names)
        places: dict[str, int] = {}
        merged = np.array([places.setdefault(_plain(each), len(places)) for each in spellings])
        keywords = [spellings[k] for k in np.unique(merged, return_index=True)[1]]
        unsold, segments = self._queries(folder / self.arrivals, places)
        keywords += unsold
        by_keyword, _ = highest(
            bids, merged.astype(np.int32)[rows], bidders, (len(keywords), len(names))
        )
        values = Recorded(
            values=by_keyword[segments],
            segments=segments,
            segment_names=tuple(keywords),
            resample=self.resample,
        )
        return Dataset.of(table, values, names, parameters)

    def _queries(self, path: Path, places: dict[str, int]) -> tuple[list[str], Ints]:
        """The keywords that nobody bids on, and each query's place after the known `places`."""
        key = self.arrivals_column
        columns = {"query": Column(key or 0, "id")}
        with opened(path, self.replace(header=isinstance(key, str), delimiter=None)) as table:
            table.find_layout(columns, WHOLE_LINES if key is None else None)
            table.load(columns)
            queries, stream = by_appearance(table, "query")
        codes = np.array([places.get(_plain(query), -1) for query in queries])
        if codes.max() < 0:
            raise InputError(
                f"{path}: nobody bids on any of its keywords, such as {queries[0]!r:.60}; give one "
                "keyword on each line, or set arrivals_column"
            )
        # Queries are numbered as they first appear, so these came before the first known keyword.
        leading = queries[: np.argmax(codes >= 0)]
        headers = _HEADERS | {fold(str(self.columns.get("keyword", "keyword")))}
        if titles := [k for k, query in enumerate(leading) if _plain(query) in headers]:
            stream = stream[np.argmax(stream == titles[0]) + 1 :]
        unsold = np.unique(stream[codes[stream] < 0])
        codes[unsold] = len(places) + np.arange(len(unsold))
        return [queries[k] for k in unsold], codes[stream]


def _plain(keyword: str) -> str:
    return fold(keyword.strip('"'))
