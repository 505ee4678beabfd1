"""A table of campaigns: each bidder's budget, target, quality and flight."""

import difflib
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from bidsim.protocol.durations import parse
from bidsim.protocol.errors import InputError
from bidsim.scenarios.data.cells import NAME_THE_FORMAT, Column, Content
from bidsim.scenarios.data.file import MappedFile
from bidsim.scenarios.data.layout import TOTALS, fold, fold_header

if TYPE_CHECKING:
    from bidsim.scenarios.data.table import Table

_PARAMETERS: dict[str, Content] = {
    "budget": "number",
    "budget_per_round": "number",
    "roi_target": "positive",
    "cpa_target": "positive",
    "quality": "positive",
    "flight_start": "text",
    "flight_end": "text",
}
_FLIGHT = ("flight_start", "flight_end")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)


class Campaigns(MappedFile):
    """A table with a row for each bidder.

    `columns` maps `bidder`, and any of `budget`, `budget_per_round`, `roi_target`, `cpa_target`,
    `quality`, `flight_start` and `flight_end`; a column with one of these names needs no mapping.
    An empty cell leaves the parameter alone. A flight's ends are numbers in the market's unit of
    time, text such as "3 days", or dates. A `flight_end` without a time of day includes that day.
    """

    roles: ClassVar = {"bidder": Column("bidder", "id")} | {
        role: Column(role, holds, blanks=True, if_present=True)
        for role, holds in _PARAMETERS.items()
    }

    def read(
        self, folder: Path = Path(), origin: datetime | None = None
    ) -> dict[str, dict[str, Any]]:
        """Each bidder's parameters, in the rows' order. Dates need the dataset's `origin`."""
        campaigns: dict[str, dict[str, Any]] = {}
        with self._open(folder / self.path) as table:
            table.load(self.roles | self._wanted())
            roles = [role for role in table.columns if role != "bidder"]
            if self.columns.keys() <= {"bidder"}:
                self._check_unread(table)
            if not roles:
                choices = ", ".join(_PARAMETERS)
                raise InputError(f"{table.path} has none of {choices}; map one in `columns`")
            for place, name, *row in table.rows(
                f"SELECT place, bidder, {', '.join(roles)} FROM data"
            ):
                if name in campaigns:
                    raise table.error(place, "bidder", f"{name!r} has a row already; keep one")
                if fold(name) in TOTALS:
                    raise table.error(place, None, "this is a row of totals; remove it")
                campaign = {
                    r: cell for r, cell in zip(roles, row, strict=True) if cell not in (None, "")
                }
                for role in campaign.keys() & _FLIGHT:
                    try:
                        text = campaign[role]
                        campaign[role] = self._moment(text, role, origin, table.notation.decimal)
                    except InputError as error:
                        raise table.error(place, role, str(error)) from None
                campaigns[name] = campaign
        return campaigns

    def _check_unread(self, table: "Table") -> None:
        """A column such as "Daily budget" that went unread would leave every budget unlimited."""
        absent = {fold_header(role): role for role in self.roles if role not in table.columns}
        for k, name in enumerate(table.layout.header or ()):
            words = fold_header(name)
            near = [role for role in absent if role in words]
            near += difflib.get_close_matches(words, absent, cutoff=0.8)
            if near and k not in table.positions.values():
                raise InputError(
                    f"{table.path}: is column {name!r} the {absent[near[0]]}? Say in `columns` "
                    "which column holds each parameter"
                )

    def _moment(self, text: str, role: str, origin: datetime | None, decimal: str) -> float | str:
        date = self._date(text)
        if date is None:
            return _duration(text.replace(decimal, "."), origin)
        if origin is None:
            raise InputError(
                f"{text!r} is a date, but the auctions have none; map the log's `time` column, or "
                'write a time such as "3 days"'
            )
        if role == "flight_end" and ":" not in text and date.hour == date.minute == 0:
            date += timedelta(days=1)
        return max((date - origin) / timedelta(hours=1), 0.0)

    def _date(self, text: str) -> datetime | None:
        try:
            form = self.date_format
            date = datetime.strptime(text, form) if form else datetime.fromisoformat(text)
        except ValueError:
            return None
        return date.astimezone(UTC).replace(tzinfo=None) if date.tzinfo else date


def _duration(text: str, origin: datetime | None) -> float | str:
    if not re.fullmatch(r"\d+\.?\d*(e[-+]?\d+)?", text, re.IGNORECASE):
        if re.search(r"\d\D+\d+\D+\d|\d\D+\d{4}", text):
            raise InputError(f"{text!r} is not a date like 2024-01-31; {NAME_THE_FORMAT}")
        parse(text)
        return text
    if origin and abs(float(text) - (origin - _SPREADSHEET_EPOCH).days) < 3660:
        raise InputError(
            f'{text} may be a spreadsheet\'s day number; write a date, or "{text} hours"'
        )
    return float(text)
