"""Who the bidders of each `[[bidders]]` table are: their number, names and places in the market."""

import difflib
import logging
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from bidsim.market.market import MAX_BIDDERS
from bidsim.protocol.errors import InputError, unknown
from bidsim.scenarios.data.layout import fold
from bidsim.scenarios.sections import Table, listed_keys, within


def place_bidders(
    tables: Sequence[Table],
    width: int | None,
    columns: Sequence[str],
    campaigns: Collection[str],
) -> list[list[tuple[int, str]]]:
    """The bidders of each table, each as her column of the values and her name.

    The values are for `width` bidders, if they fix that, and call them `columns`, if anything. A
    table that names a bidder of the data gets her column. The others take the rest in order.
    """
    counts, known = [], {*columns, *campaigns}
    for index, table in enumerate(tables):
        with within(f"bidders.{index}"):
            counts.append(_stated_count(table, known))
    source = "[values]" if width else "[campaigns]"
    spare = [] if columns else _spare_campaigns(tables, counts, campaigns)
    if spare and width is None:
        named = zip(tables, counts, strict=True)
        width = len(spare) + sum(count or 1 for table, count in named if "name" in table)
    settled = _filled_counts(tables, counts, width)
    if width not in (None, sum(settled)):
        raise InputError(
            f"the [[bidders]] tables hold {sum(settled):,} bidders, but {source} is for {width:,}; "
            "set count in each table, or in all but one, which then takes the rest"
        )
    given = [name for pair in zip(tables, settled, strict=True) for name in _names(*pair)]
    if spare and len(spare) != given.count(None):
        raise InputError(
            f"[campaigns] has {len(spare):,} rows for the {given.count(None):,} bidders without a "
            "name; give it a row for each, in order, or name the bidders"
        )
    check_have_bids(given, columns, campaigns)
    _check_names([name for name in given if name is not None], columns)
    taken = {name: place for place, name in enumerate(columns)}
    claimed = {taken[name] for name in given if name in taken}
    free, unused = (p for p in range(len(given)) if p not in claimed), iter(spare)

    def placed(name: str | None) -> tuple[int, str]:
        place = taken[name] if name in taken else next(free)
        return place, name or (columns[place] if columns else next(unused, f"bidder_{place}"))

    everyone = list(map(placed, given))
    _note_renamed(everyone, columns)
    remaining = iter(everyone)
    return [[next(remaining) for _ in range(count)] for count in settled]


def _note_renamed(placed: Sequence[tuple[int, str]], columns: Sequence[str]) -> None:
    """A new name among the data's own may have been meant as one more bidder."""
    pairs = [(name, columns[place]) for place, name in placed if columns and name != columns[place]]
    if 0 < len(pairs) < len(columns):
        new, old = pairs[0]
        more = f", and {len(pairs) - 1:,} more are renamed likewise" if len(pairs) > 1 else ""
        logging.getLogger("bidsim").warning(
            f"{new!r} takes the place and the values of {old!r}{more}. A name that the data lacks "
            "renames a bidder, and adds none; to add one, put her values in the data"
        )


def _stated_count(table: Table, known: Collection[str]) -> int | None:
    count = table.get("count")
    if count is not None and (type(count) is not int or not 0 <= count <= MAX_BIDDERS):
        raise InputError(f"count must be a whole number from 0 to {MAX_BIDDERS:,}, not {count!r}")
    for key in listed_keys(table):
        count = len(table[key]) if count is None else count
        if len(table[key]) != count:
            raise InputError(
                f"{key} lists {len(table[key]):,} bidders, but the table has {count:,}; "
                "give one entry for each, or one number for all"
            )
    name = table.get("name", [])
    for each in name if isinstance(name, list) else [name]:
        if not isinstance(each, str) or not each:
            raise InputError(f"name must be some text in quotes, not {each!r}")
    return 1 if count is None and isinstance(name, str) and name in known else count


def _spare_campaigns(
    tables: Sequence[Table], counts: Sequence[int | None], campaigns: Collection[str]
) -> list[str]:
    """The campaigns that the file does not name. They name the bidders who would have no name."""
    if all("name" in table for table in tables):
        return []
    pairs = zip(tables, counts, strict=True)
    given = {name for table, count in pairs for name in _names(table, count or 1)}
    spare = [name for name in campaigns if name not in given]
    if all(name.isdecimal() for name in spare):
        return sorted(spare, key=int)  # numbers order the columns, whatever the rows' order
    by_default_name = all(name.partition("_")[0] == "bidder" for name in spare)
    return [] if by_default_name else spare


def _filled_counts(
    tables: Sequence[Table], counts: Sequence[int | None], width: int | None
) -> list[int]:
    settled = [1 if count is None else count for count in counts]
    omitted = [index for index, count in enumerate(counts) if count is None]
    takers = [index for index in omitted if "name" not in tables[index]] or omitted
    if width is not None and len(takers) == 1:
        settled[takers[0]] += max(0, width - sum(settled))
    if sum(settled) > MAX_BIDDERS:
        raise InputError(f"{sum(settled):,} bidders are above the limit of {MAX_BIDDERS:,}")
    return settled


def _names(table: Table, count: int) -> list[str | None]:
    name = table.get("name")
    if isinstance(name, list):
        return name
    return [name] * count if name is None or count == 1 else [f"{name}_{k}" for k in range(count)]


def check_have_bids(
    names: Iterable[object], columns: Sequence[str], campaigns: Collection[str]
) -> None:
    """Refuse the name of a campaign who has a row in the table, but no column of the values."""
    listed = [name for name in names if name in campaigns]
    if columns and listed and (absent := set(listed).difference(columns)):
        raise InputError(
            f"{min(map(str, absent))!r} is in [campaigns], but has no bids in [values], so she is "
            "in no run and nothing can be set for her"
        )


def _check_names(given: Sequence[str], columns: Sequence[str]) -> None:
    """A name that the data lacks renames a column, unless it looks like a slip."""
    if repeated := [name for name, count in Counter(given).items() if count > 1]:
        raise InputError(f"two bidders are named {repeated[0]!r}; give each her own name")
    strangers, unclaimed = set(given) - set(columns), set(columns) - set(given)
    folded = {fold(name): name for name in unclaimed}
    if name := min((name for name in strangers if fold(name) in folded), default=None):
        raise InputError(f"unknown bidder {name!r}; did you mean {folded[fold(name)]!r}?")
    if len(strangers) < len(columns):
        for name in sorted(strangers)[:10]:
            if difflib.get_close_matches(name, unclaimed, n=1):
                raise InputError(unknown("bidder", name, unclaimed))
