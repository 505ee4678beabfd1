"""Times that a log keeps in two columns: a date, and an hour or a time of day."""

from bidsim.scenarios.data.cells import PER_HOUR, trimmed
from bidsim.scenarios.data.table import FileTable

_FORMATS = ["%H", "%H:%M:%S", "%H:%M", "%H:%M:%S.%n", "%I%p", "%I:%M%p", "%I:%M:%S%p"]
_IDLE = r"\.0+$| - .*|(Z|UTC)$|[\s\x{a0}\x{202f}]"  # with the end of a span such as 09:00 - 09:59


def add_to_dates(table: FileTable, per_hour: float, is_mapped: bool) -> None:
    """Add `time_of_day` to each `time` that is a midnight.

    A column that was only found by its header is left alone if the dates have times of their own.
    """
    local = "time + zone" if "zone" in table.columns else "time"
    day = round(24 * per_hour)
    past = f"((({local}) % {day} + {day}) % {day} / {per_hour!r}::DOUBLE)"  # hours since midnight
    if not is_mapped and table.rows(f"FROM data WHERE {past} > 0 LIMIT 1"):
        return
    bare = f"regexp_replace({trimmed('cell')}, '{_IDLE}', '', 'g')"
    table.rows(
        f"""CREATE TABLE clock AS SELECT cell,
            epoch_us(try_strptime({bare}, {_FORMATS})::TIMESTAMP::TIME) AS micros
        FROM (SELECT DISTINCT time_of_day AS cell FROM data)"""
    )
    hours = f"micros / {PER_HOUR['microseconds']!r}::DOUBLE"
    if wrong := table.rows(
        f"""SELECT place, coalesce(time_of_day, ''), micros IS NULL
        FROM data LEFT JOIN clock ON time_of_day = cell
        WHERE micros IS NULL OR {past} > 0 AND floor({past}) <> floor({hours})
        ORDER BY place LIMIT 1"""
    ):
        place, cell, is_unreadable = wrong[0]
        problem = (
            f"{cell!r:.60} is not an hour from 0 to 23, nor a time such as 09:30:00 or 9:30 AM"
            if is_unreadable
            else f"the date has another time of day than {cell!r}"
        )
        hint = table.columns["time_of_day"].otherwise
        raise table.error(place, "time_of_day", f"{problem} ({hint})")
    # Dates stay whole numbers, since a float would lose their microseconds.
    added = "micros" if table.columns["time"].holds == "date" else f"{hours} * {per_hour!r}"
    table.rows(
        f"UPDATE file SET time = time + {added} FROM clock WHERE time_of_day = cell AND {past} = 0"
    )
