"""A table of traffic by hour, as the curve of Poisson arrivals."""

import functools
import math
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar

import dateutil.parser
import numpy as np

from bidsim.protocol.errors import InputError
from bidsim.scenarios.data.cells import Column
from bidsim.scenarios.data.file import MappedFile
from bidsim.scenarios.data.table import opened


class TrafficFile(MappedFile):
    """Traffic in each hour of a day or of a week, for `Poisson(curve=...)`.

    `columns` maps `hour` (0 to 23, or a time of day) and `traffic`, and for a week `weekday` (its
    name, 1 to 7, or 0 to 6). Rows for the same hour are averaged. `where` keeps only the rows with
    the given cells, as in `{"region_id": 645530}`.
    """

    roles: ClassVar = {
        "hour": Column("hour", "text"),
        "traffic": Column("traffic", is_ratio=True),
        "weekday": Column(
            "weekday", "text", if_present=True, aliases=("day of week", "day of the week")
        ),
    }

    where: dict[str, str | int] = {}  # noqa: RUF012 (pydantic copies it)

    def read(self, folder: Path = Path()) -> tuple[float, ...]:
        """24 or 168 numbers, from hour 0 of Monday, or of the lowest numbered weekday."""
        filters = {f"filter{k}": Column(key, "id", blanks=True) for k, key in enumerate(self.where)}
        with opened(folder / self.path, self) as table:
            self._load(table, filters)
            for role, cell in zip(filters, self.where.values(), strict=True):
                table.set(role, str(cell).strip())
            kept = " AND ".join(["true", *(f"{role} = getvariable('{role}')" for role in filters)])
            found = table.arrays(f"FROM data WHERE {kept}")
            if not len(found["hour"]):
                raise InputError(f"{table.path}: no row has {self.where}; check `where`")
            weekly = "weekday" in found
            texts: dict[str, Any] = {
                role: found[role] for role in ("hour", "weekday") if role in found
            }
            found |= {
                role: np.array([_number(role, each) for each in texts[role]]) for role in texts
            }
            first = 0 if not weekly or 0 in found["weekday"] else 1
            for role, allowed in (("hour", np.arange(24)), ("weekday", first + np.arange(7))):
                if (wrong := ~np.isin(found.get(role, []), allowed)).any():
                    k, other = wrong.argmax(), "09:00" if role == "hour" else "Monday"
                    problem = (
                        f"{texts[role][k]:.60} is not a whole number from {allowed[0]} to "
                        f"{allowed[-1]}, nor written like {other}"
                    )
                    raise table.error(found["place"][k], role, problem)
        hours = (found["hour"] + 24 * (found.get("weekday", 0) - first)).astype(np.int64)
        counts = np.bincount(hours, minlength=168 if weekly else 24)
        if not counts.all():
            day, hour = divmod(counts.argmin(), 24)
            missing = f"hour {hour} of weekday {day + first:g}" if weekly else f"hour {hour}"
            raise InputError(
                f"{table.path} has no row for {missing}; add one, with 0 for no traffic"
            )
        return tuple((np.bincount(hours, found["traffic"]) / counts).tolist())


@functools.lru_cache(maxsize=256)
def _number(role: str, text: str) -> float:
    """An hour or a weekday, with Monday as 1. NaN if the text is neither."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        pass
    if role == "weekday":
        day = dateutil.parser.parserinfo().weekday(text.rstrip("."))
        return math.nan if day is None else day + 1
    try:  # of a span such as "09:00 - 09:59", its start
        time = dateutil.parser.parse(text.partition(" - ")[0], default=datetime(1, 1, 1))
    except (ValueError, ArithmeticError):
        return math.nan
    return time.hour + time.minute / 60 if time.year == 1 else math.nan
