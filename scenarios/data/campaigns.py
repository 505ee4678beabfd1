"""A table of campaigns: each bidder's budget, target, quality and flight."""

import contextlib
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, ClassVar

from bidsim.market.timeline import parse
from bidsim.protocol.errors import InputError
from bidsim.scenarios.data.cells import Column
from bidsim.scenarios.data.file import MappedFile

_FLIGHT = ("flight_start", "flight_end")


class Campaigns(MappedFile):
    """A table with a row for each bidder.

    `columns` maps `bidder`, and any of `budget`, `budget_per_round`, `roi_target`, `cpa_target`,
    `quality`, `flight_start` and `flight_end`; a column with one of these names needs no mapping.
    An empty cell leaves the parameter alone. A flight's ends are numbers in the market's unit of
    time, text such as "3 days", or dates. A `flight_end` without a time of day includes that day.
    """

    roles: ClassVar = {"bidder": Column("bidder", "id")} | {
        role: Column(role, holds, blanks=True, if_present=True)
        for role, holds in (
            ("budget", "number"),
            ("budget_per_round", "number"),
            ("roi_target", "positive"),
            ("cpa_target", "positive"),
            ("quality", "positive"),
            ("flight_start", "text"),
            ("flight_end", "text"),
        )
    }

    def read(
        self, folder: Path = Path(), origin: datetime | None = None
    ) -> dict[str, dict[str, Any]]:
        """Each bidder's parameters, in the rows' order. Dates need the dataset's `origin`."""
        campaigns: dict[str, dict[str, Any]] = {}
        with self._open(folder / self.path) as table:
            table.load(self.roles | self._wanted())
            roles = [role for role in table.columns if role != "bidder"]
            if not roles:
                choices = ", ".join(list(self.roles)[1:])
                raise InputError(f"{table.path} has none of {choices}; map one in `columns`")
            for place, name, *row in table.rows(
                f"SELECT place, bidder, {', '.join(roles)} FROM data"
            ):
                if name in campaigns:
                    raise table.error(place, "bidder", f"{name!r} has a row already; keep one")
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
        date = self._date(text)
        if date is None:
            with contextlib.suppress(ValueError):
                number = float(text.replace(decimal, "."))
                return parse(number)[0]
            parse(text)
            return text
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
