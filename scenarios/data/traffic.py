"""A table of traffic by hour, as the curve of Poisson arrivals."""

from pathlib import Path
from typing import ClassVar

import numpy as np

from bidsim.protocol.errors import InputError
from bidsim.scenarios.data.cells import Column
from bidsim.scenarios.data.file import MappedFile
from bidsim.scenarios.data.table import opened


class TrafficFile(MappedFile):
    """Traffic in each hour of a day or of a week, for `Poisson(curve=...)`.

    `columns` maps `hour` (0 to 23) and `traffic`, and for a week `weekday` (1 to 7, or 0 to 6).
    Rows for the same hour are averaged. `where` keeps only the rows with the given cells, as in
    `{"region_id": 645530}`.
    """

    roles: ClassVar = {
        "hour": Column("hour"),
        "traffic": Column("traffic"),
        "weekday": Column("weekday", if_present=True),
    }

    where: dict[str, str | int] = {}  # noqa: RUF012 (pydantic copies it)

    def read(self, folder: Path = Path()) -> tuple[float, ...]:
        """24 or 168 numbers, from hour 0 of the lowest weekday."""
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
            first = min(found["weekday"].min(), 1) // 1 if weekly else 0
            for role, allowed in (("hour", np.arange(24)), ("weekday", first + np.arange(7))):
                if (wrong := ~np.isin(found.get(role, []), allowed)).any():
                    k = wrong.argmax()
                    span = f"from {allowed[0]:g} to {allowed[-1]:g}"
                    problem = f"{found[role][k]:g} is not a whole number {span}"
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
