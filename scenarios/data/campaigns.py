"""A table of campaigns: each bidder's budget, target, quality and flight."""

import re
from datetime import date, datetime
from pathlib import Path
from typing import Any, ClassVar

from bidsim.protocol.durations import parse
from bidsim.protocol.errors import InputError
from bidsim.scenarios.data.cells import Column, Content, not_a_date
from bidsim.scenarios.data.clock import hours_at
from bidsim.scenarios.data.file import MappedFile
from bidsim.scenarios.data.layout import TOTALS, fold
from bidsim.scenarios.data.source import check_period
from bidsim.scenarios.data.table import opened

# What each column holds, and what exports call it. A header is taken for the first that fits.
_PARAMETERS: dict[str, tuple[Content, str]] = {
    "budget_per_round": ("number", r"budget.*(round|auction)"),
    "budget": ("number", r"budget|(daily|spend) (cap|limit)"),
    "roi_target": ("positive", r"(\b|target|\bt)(roi|roas|ros)(\b|target)"),
    "cpa_target": ("positive", r"(\b|target|\bt)cpa(\b|target)"),
    "quality": ("positive", "quality"),
    "flight_start": ("text", r"start|\bbegin|\bfrom$"),
    "flight_end": ("text", r"(\b|flight)(end|stop)(s?\b|date|time)|\buntil$|^to$"),
}
_FLIGHT = ("flight_start", "flight_end")
_SPREADSHEET_EPOCH = date(1899, 12, 30)


class CampaignFile(MappedFile):
    """A table with a row for each bidder.

    `columns` maps `bidder`, and any of `budget`, `budget_per_round`, `roi_target`, `cpa_target`,
    `quality`, `flight_start` and `flight_end`; a column with one of these names needs no mapping.
    An empty cell leaves the parameter alone. A flight's ends are numbers in the market's unit of
    time, text such as "3 days", or dates. A `flight_end` without a time of day includes that day.
    """

    roles: ClassVar = {"bidder": Column("bidder", "id")} | {
        role: Column(role, holds, blanks=True, if_present=True, like=like)
        for role, (holds, like) in _PARAMETERS.items()
    }

    def read(
        self, folder: Path = Path(), origin: datetime | None = None, renewed: bool | None = None
    ) -> dict[str, dict[str, Any]]:
        """Each bidder's parameters, in the rows' order. Dates need the dataset's `origin`.

        Say whether budgets are `renewed`, to have a header such as "Daily budget" checked.
        """
        campaigns: dict[str, dict[str, Any]] = {}
        with opened(folder / self.path, self) as table:
            self._load(table)
            if renewed is not None:
                check_period(table.header_of("budget"), renewed)
            roles = [role for role in table.columns if role != "bidder"]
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

    def _moment(self, text: str, role: str, origin: datetime | None, decimal: str) -> float | str:
        time = hours_at(text, origin, role == "flight_end", self.date_format)
        if time is None and re.search(r"\d[^\de]+\d+[^\de]+\d|\d[^\d.,]+\d{4}", text):
            raise InputError(not_a_date(text, self.date_format))
        return _duration(text.replace(decimal, "."), origin) if time is None else max(time, 0.0)


def _duration(text: str, origin: datetime | None) -> float | str:
    if not re.fullmatch(r"\d+\.?\d*(e[-+]?\d+)?", text, re.IGNORECASE):
        parse(text)
        return text
    if origin and abs(float(text) - (origin.date() - _SPREADSHEET_EPOCH).days) < 3660:
        raise InputError(
            f'{text} may be a spreadsheet\'s day number; write a date, or "{text} hours"'
        )
    return float(text)
