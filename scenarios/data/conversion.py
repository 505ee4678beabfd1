"""SQL that turns a file's cells into the table `file`.

That has a column for each role, the currency `signs` of each row, and the row's first `fault`: one
of those below, or the number of the role whose cell is bad.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from bidsim.scenarios.data import cells
from bidsim.scenarios.data.cells import Column, Notation, is_empty, trimmed
from bidsim.scenarios.data.layout import Row

RAGGED, TOTALS, LIKELY_TOTALS = -1, -2, -3

# A likely row is taken for totals only above or below all the data.
REMOVE_TOTALS = f"""DELETE FROM file WHERE fault = {TOTALS} OR fault = {LIKELY_TOTALS}
    AND rowid NOT BETWEEN (SELECT min(rowid) FROM file WHERE coalesce(fault, 0) > {TOTALS})
    AND (SELECT max(rowid) FROM file WHERE coalesce(fault, 0) > {TOTALS})"""

_LABELS = "(grand |sub)?totals?|total général|total general|totale|totaal|sum|summe|gesamt(summe)?"
_INITIALS = tuple(map(ord, "tTgGsS"))  # a test that spares most cells the pattern
_PLAIN = re.compile(r"(\d*\.?\d*(e[-+]?\d+)?|\d{4}-\d\d-[\d:.T ]*(Z|UTC)?)", re.IGNORECASE)


class Conversion(NamedTuple):
    columns: Mapping[str, Column]  # by role, with positions as their keys
    header: Sequence[str]
    is_text: Sequence[bool]  # by position
    currency_columns: Sequence[int]
    is_composed: bool  # whether ids are known to encode accents in one way

    def seems_plain(self, head: Sequence[Row]) -> bool:
        """Whether these first rows have only bare numbers and ISO dates."""
        converted = [int(c.key) for c in self.columns.values() if c.holds not in ("id", "text")]
        found = (cell for row in head for k in converted for cell in row.cells[k : k + 1])
        return all(map(_PLAIN.fullmatch, found))

    def sql(self, rows: str, notation: Notation, formatted: bool) -> str:
        """Unless `formatted`, which is slower, a cell that is not plain counts as a fault.

        With it, a date that is not plain leaves its hour as text in `hour`, for Python to read,
        and one with an offset gives that as `zone`.
        """
        plain, values, kept, faults = [], [], list(self.columns), []
        signs = [trimmed(f"c{k}") for k in self.currency_columns]
        for number, (role, column) in enumerate(self.columns.items()):
            k = int(column.key)
            cell, value, is_text = f"c{k}", f"plain{number}", self.is_text[k]
            if column.holds == "id" and is_text and not formatted:
                plain.append(f"{cell} AS {value}")
                untidy = f"{cell} < '!' OR suffix({cell}, ' ') OR {cell} = '--'"
                faults.append(f"WHEN {untidy} THEN {number}")
            else:
                plain.append(f"{notation.plain(column, cell, is_text, formatted)} AS {value}")
            if formatted and is_text and column.is_numeric:
                # Not `coalesce`, from which DuckDB would lift the slow parts to run on every row.
                if_formatted = f"CASE WHEN {value} IS NULL AND {cell} <> '' THEN"
                if not column.is_ratio:
                    signs.append(f"{if_formatted} regexp_extract({cell}, '{cells.CURRENCY}') END")
                value = f"{if_formatted} {notation.formatted_number(column, cell)} ELSE {value} END"
            elif formatted and is_text and column.holds == "date":
                (hour, rest), is_plain = notation.hour_and_rest(cell), cells.valid(column, value)
                kept.append(f"CASE WHEN {is_plain} THEN NULL ELSE {hour} END AS hour")
                kept.append(f"{cells.offset(cell, value)} AS zone")
                value = f"CASE WHEN {is_plain} THEN {value} ELSE {rest} END"
            elif column.holds == "id" and not self.is_composed:
                value = f"nfc_normalize({value})"
            if column.is_ratio and self.header and "%" in self.header[k]:
                value = f"{value} / CASE WHEN contains({cell}::VARCHAR, '%') THEN 1 ELSE 100 END"
            values.append(f"{value} AS {role}")
            excused = f" AND NOT {is_empty(cell)}" if column.blanks else ""
            faults.append(f"WHEN ({cells.valid(column, role)}) IS NOT true{excused} THEN {number}")
        kept.append(
            f"concat_ws(chr(9), {', '.join(signs)}) AS signs" if signs else "NULL::VARCHAR AS signs"
        )
        faults = [*self._totals(formatted), f"WHEN ragged THEN {RAGGED}", *faults]
        return f"""CREATE OR REPLACE TABLE file AS
            SELECT {", ".join(kept)}, CASE {" ".join(faults)} END::INTEGER AS fault
            FROM (SELECT *, {", ".join(values)}
                FROM (SELECT *, {", ".join(plain)} FROM ({rows})))"""

    def _totals(self, formatted: bool) -> Iterator[str]:
        """Branches of a CASE that tell a row of totals.

        A labelled row that lacks an id is certain. One that could be data is only likely, and a
        bidder or keyword called Total in a table of bids is neither.
        """
        ids = {int(each.key): each for each in self.columns.values() if each.holds == "id"}
        labels = [k for k, is_text in enumerate(self.is_text) if is_text and (k < 3 or k in ids)]
        if formatted and (nameless := " OR ".join(is_empty(f"c{k}") for k in labels if k in ids)):
            labelled = " OR ".join(_is_label(trimmed(f"c{k}"), "[-–—:( ]") for k in labels)
            yield f"WHEN CASE WHEN {nameless} THEN {labelled} END THEN {TOTALS}"
        firsts = [k for k in labels if k in ids and ids[k].labels_totals]
        # A table of campaigns may well start with its budget types, one of which is "total".
        if 0 in labels and 0 not in ids and not (firsts and len(ids) == 1):
            firsts.append(0)
        for k in firsts:
            yield f"WHEN {_is_label(f'c{k}', ':')} THEN {LIKELY_TOTALS}"


def _is_label(cell: str, then: str) -> str:
    matches = f"regexp_full_match({cell}, '(?i)({_LABELS}) *({then}.*)?')"
    return f"CASE WHEN ascii({cell}) IN {_INITIALS} THEN {matches} ELSE false END"
