"""Rows of totals, which reports put among their data."""

from collections.abc import Mapping

from bidsim.scenarios.data.cells import Column, is_empty, trimmed

# As faults of a row. A cell's fault is its column's number.
CERTAIN, LIKELY = -2, -3

_WORDS = "(grand |sub)?totals?|total général|total general|totale|totaal|sum|summe|gesamt(summe)?"
_INITIALS = tuple(map(ord, "tTgGsS"))  # a test that spares most cells the pattern


def _is_label(cell: str, then: str = ":") -> str:
    matches = f"regexp_full_match({cell}, '(?i)({_WORDS}) *({then}.*)?')"
    return f"CASE WHEN ascii({cell}) IN {_INITIALS} THEN {matches} ELSE false END"


def fault(columns: Mapping[int, Column], text_columns: list[int]) -> str:
    """Branches of a SQL CASE that tell such a row, given the `columns` that are read, by position.

    A labelled row that lacks an id is certain. One that could be data is only likely, and a bidder
    or keyword called Total in a table of bids is neither.
    """
    ids = [k for k, column in columns.items() if column.holds == "id"]
    labels = [k for k in text_columns if k < 3 or k in ids]
    firsts = [k for k in labels if k in ids and columns[k].labels_totals]
    # A table of campaigns may well start with a column of budget types, one of which is "total".
    if 0 in labels and 0 not in ids and not (firsts and len(ids) == 1):
        firsts.append(0)
    branches = ""
    if ids and labels:
        nameless = " OR ".join(is_empty(f"c{k}") for k in ids if k in text_columns) or "false"
        labelled = " OR ".join(_is_label(trimmed(f"c{k}"), "[-–—:( ]") for k in labels)
        branches += f"WHEN CASE WHEN {nameless} THEN {labelled} END THEN {CERTAIN} "
    return branches + "".join(f"WHEN {_is_label(f'c{k}')} THEN {LIKELY} " for k in firsts)


# A likely row is taken for totals only above or below all the data.
REMOVAL = f"""DELETE FROM file WHERE fault = {CERTAIN} OR fault = {LIKELY} AND rowid NOT BETWEEN
    (SELECT min(rowid) FROM file WHERE coalesce(fault, 0) > {CERTAIN})
    AND (SELECT max(rowid) FROM file WHERE coalesce(fault, 0) > {CERTAIN})"""
