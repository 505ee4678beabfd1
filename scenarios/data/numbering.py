"""From a column of ids to the rows and columns of a matrix."""

import itertools
import re
import unicodedata
from typing import Any

import numpy as np
from scipy import sparse

from bidsim.compiler.functions import kernel
from bidsim.market.values.base import csr
from bidsim.protocol.plugin import Floats
from bidsim.scenarios.data.layout import fold
from bidsim.scenarios.data.table import FileTable

_STRAY_MARKS = " .,;:!?*'\"\u200b\ufeff"


def by_name(table: FileTable, role: str, rows: str = "data") -> tuple[list[str], Any]:
    """A column's distinct ids, with b2 before b10, and each row's place among them."""
    ids = _distinct(table, role, f"DISTINCT {role} FROM {rows}")
    check_distinct(table, role, ids)
    order = sorted(range(len(ids)), key=lambda code: _naturally(ids[code]))
    return [ids[code] for code in order], places(table, role, "ids", rows, order)


def by_appearance(table: FileTable, role: str) -> tuple[list[str], Any]:
    """A column's distinct ids in the order of their first rows, and each row's place among them."""
    ids = _distinct(table, role, f"{role} FROM data GROUP BY {role} ORDER BY min(place)")
    return ids, places(table, role, "ids")


def _distinct(table: FileTable, role: str, selection: str) -> list[str]:
    table.rows(f"CREATE OR REPLACE TABLE ids AS SELECT {selection}")
    check_unrounded(table, role, "ids")
    return list(table.arrays("FROM ids")[role])


def check_distinct(table: FileTable, role: str, ids: list[str]) -> None:
    """Refuse ids that differ only in letter case, spacing or the encoding of an accent.

    Bidders who differ only in other punctuation or in accents are refused if one of them is rare.
    """
    seen: dict[str, list[str]] = {}
    for name in ids:
        twins = seen.setdefault(_letters(name) if role == "bidder" else fold(name), [])
        for twin in twins[:10]:
            if _seem_one(table, role, twin, name):
                table.set("name", name)
                ((place,),) = table.rows(
                    f"SELECT min(place) FROM data WHERE {role} = getvariable('name')"
                )
                both = " and ".join(sorted(map(ascii, (twin, name))))
                problem = f"the {role}s {both} look the same; spell them alike, or rename one"
                raise table.error(place, role, problem)
        twins.append(name)


def _letters(name: str) -> str:
    """A name without accents and marks, but for those that tell C from C++ or 15 from 1.5."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", fold(name)))
    return re.sub(r"(?<!\d)[^\w+#]|[^\w+#](?!\d)|_", "", plain) or plain


def _seem_one(table: FileTable, role: str, one: str, other: str) -> bool:
    if fold(one).strip(_STRAY_MARKS) == fold(other).strip(_STRAY_MARKS):
        return True
    table.rows(f"CREATE TABLE IF NOT EXISTS counts AS SELECT {role}, count() FROM data GROUP BY 1")
    table.set("one", one)
    table.set("other", other)
    found = table.rows(f"FROM counts WHERE {role} IN (getvariable('one'), getvariable('other'))")
    fewer, more = sorted(count for _, count in found)
    return bool(fewer == 1 < more or 100 * fewer < more)


def check_unrounded(table: FileTable, role: str, distinct: str) -> None:
    """Refuse ids such as 1.23457E+15, as spreadsheets save numbers of 12 digits or more."""
    rounded = rf"regexp_full_match({role}, '\d([.,]\d+)?[eE]\+(1[1-9]|[2-9]\d)')"
    if table.rows(f"SELECT 1 FROM {distinct} WHERE contains({role}, '+') AND {rounded} LIMIT 1"):
        ((place, name),) = table.rows(f"SELECT place, {role} FROM data WHERE {rounded} LIMIT 1")
        problem = (
            f"{name!r} is an id that was rounded, as spreadsheets do, which merges different "
            f"{role}s; export the file again with the ids as text"
        )
        raise table.error(place, role, problem)


def _naturally(name: str) -> tuple[list[str | tuple[int, str]], str]:
    parts = re.split(r"([0-9]+)", name.casefold())
    digits = [part.lstrip("0") for part in parts]
    return [(len(digits[k]), digits[k]) if k % 2 else part for k, part in enumerate(parts)], name


def places(
    table: FileTable, role: str, distinct: str, rows: str = "data", order: list[int] | None = None
) -> Any:
    """For each of `rows`, the place of its id in a table of the `distinct` ones, taken in `order`.

    This is a join that keeps the rows' order. It is exact: the ids' hashes are checked to differ.
    On a large shuffled log, pandas' `get_indexer` makes loading 13% slower, and DuckDB's join 20%.
    """
    for salt in itertools.count():
        query = f"SELECT hash({f'{role} || {salt}' if salt else role}) AS key FROM "
        keys, wanted = (table.arrays(query + t)["key"].view(np.int64) for t in (distinct, rows))
        found = np.empty(len(wanted), np.int32)
        slots = np.full(2 << len(keys).bit_length(), -1, np.int32)
        if _look_up(keys[order] if order else keys, wanted, slots, found):
            return found


@kernel
def _look_up(keys: Any, wanted: Any, slots: Any, found: Any) -> bool:
    mask = len(slots) - 1
    for k in range(len(keys)):
        slot = keys[k] & mask
        while slots[slot] >= 0:
            if keys[slots[slot]] == keys[k]:
                return False
            slot = (slot + 1) & mask
        slots[slot] = k
    # Two passes, since the first has no branch to stop the processor from fetching ahead.
    for k in range(len(wanted)):
        found[k] = slots[wanted[k] & mask]
    for k in range(len(wanted)):
        slot = wanted[k] & mask
        while keys[found[k]] != wanted[k]:
            slot = (slot + 1) & mask
            found[k] = slots[slot]
    return True


def highest(values: Floats, rows: Any, bidders: Any, shape: tuple[int, int]) -> tuple[Any, Any]:
    """A sparse matrix of the highest value for each row and bidder, and each entry's index."""
    entries = sparse.coo_array((np.arange(len(values), dtype=rows.dtype), (rows, bidders)), shape)
    entries.has_canonical_format = True  # or SciPy would add up a bidder's repeated bids
    grid = entries.tocsr()
    grid.has_sorted_indices = False
    grid.sort_indices()
    values = values[grid.data]
    kept = _keep_highest(values, grid.data, grid.indices, grid.indptr)
    return csr(values[:kept], grid.indices[:kept], grid.indptr, shape[1]), grid.data[:kept]


@kernel
def _keep_highest(values: Floats, indices: Any, bidders: Any, starts: Any) -> int:
    """Merge each bidder's entries in sorted rows and drop the zeros, in place."""
    kept = start = 0
    for row in range(len(starts) - 1):
        for k in range(start, starts[row + 1]):
            is_repeat = kept > starts[row] and bidders[kept - 1] == bidders[k]
            if values[k] > (values[kept - 1] if is_repeat else 0):
                kept += not is_repeat
                values[kept - 1], indices[kept - 1] = values[k], indices[k]
                bidders[kept - 1] = bidders[k]
        start, starts[row + 1] = starts[row + 1], kept
    return kept
