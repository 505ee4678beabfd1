"""The `log` kind: a row for each bid."""

from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import pydantic
from scipy import sparse

from bidsim.market.rates import RATES
from bidsim.market.values import Recorded
from bidsim.market.values.base import csr
from bidsim.protocol.durations import Duration, hours
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Share
from bidsim.scenarios.data import reuse
from bidsim.scenarios.data.amounts import names_bids
from bidsim.scenarios.data.cells import PER_HOUR, Column
from bidsim.scenarios.data.numbering import by_name, check_unrounded, highest, places
from bidsim.scenarios.data.source import (
    BUDGET,
    SEGMENT,
    TIME,
    TIME_OF_DAY,
    Dataset,
    TimedSource,
    budgets,
    optional,
    segmented,
)
from bidsim.scenarios.data.table import FileTable, opened


class Log(TimedSource):
    """A log with a row for each bid, in any order.

    `columns` maps `auction`, `bidder` and `value`, and optionally `time`, `time_of_day`, `segment`,
    `budget`, `multiplier`, `bid`, `paid`, and the rates `ctr`, `pctr`, `cvr` and `pcvr`. A bidder's
    highest value in an auction counts. Auctions run in the order of their earliest times, then of
    their ids, shorter ids first. Bidders are sorted by name, with b2 before b10. Where ids are
    reused, a pause of more than `auction_gap` between an id's bids starts a new auction.

    Logged bids are not values: they were shaded and paced for the auction that was in force. Given
    the pacing `multiplier` of each, the `value` column holds bids, and value = bid / multiplier.
    A log of values may have the `bid` too. `paid` is what the real market charged for a bid, which
    `bidsim.validate` sets beside a run.

    With `impute`, a scenario estimates the values behind bids at a `max_bid`, and the bids that
    campaigns would have made after their budgets ran out. A log that holds only a `sample_share` of
    the auctions is resampled, and a scenario runs it at the real market's size.
    """

    roles: ClassVar = {
        "auction": Column("auction", "id", labels_totals=True),
        "bidder": Column("bidder", "id"),
        "value": Column("value"),
        "time": TIME,
        "time_of_day": TIME_OF_DAY,
        "segment": SEGMENT,
        "budget": BUDGET,
        "multiplier": optional("multiplier", blanks=True, is_ratio=True, like="pacing (mult|fact)"),
        "bid": optional("bid", blanks=True),
        "paid": optional("paid", blanks=True),
        **{rate: optional(rate, holds="probability", is_ratio=True) for rate in ("ctr", "cvr")},
        **{rate: optional(rate, is_ratio=True) for rate in ("pctr", "pcvr")},  # which may pass 1
    }

    auction_gap: Duration | None = None
    impute: bool = True
    sample_share: Annotated[Share, pydantic.Field(gt=0)] = 1.0

    def read(self, folder: Path = Path()) -> Dataset:
        per_hour = PER_HOUR[self.time_unit or "microseconds"]
        with opened(folder / self.path, self) as table:
            self._load(table)
            if "multiplier" in table.columns and "multiplier" not in self.divide_by:
                _check_shares(table)
            if self.auction_gap is not None:
                _split(table, hours(self.auction_gap) * per_hour)
            facts = [role for role in ("time", "zone", "segment") if role in table.columns]
            last, order = (", max(time) AS last", "time,") if "time" in facts else ("", "")
            table.rows(
                f"""CREATE TABLE auctions AS
                SELECT {", ".join(["auction", *(f"min({role}) AS {role}" for role in facts)])}{last}
                FROM data GROUP BY auction ORDER BY {order} strlen(auction), auction"""
            )
            times, origin = self._clock(table, "auctions")
            check_unrounded(table, "auction", "auctions")
            reuse.check_digits(table)
            rounds = places(table, "auction", "auctions")
            names, bidders = by_name(table, "bidder")
            if "time" not in facts:
                reuse.check_rows(table, rounds, bidders)
            elif self.auction_gap is None:
                reuse.check_times(table, rounds, bidders, per_hour)
            if "segment" in facts:
                table.check_agreement("auction", "segment")
            segment_names, segments = segmented(table, "auctions")
            matrices = _matrices(table, rounds, bidders, (int(rounds.max()) + 1, len(names)))
            parameters = budgets(table, names)
            are_bids = "bid" not in matrices and names_bids(table.header_of("value"))
            from_multipliers = "bid" in matrices and not _has_values(table)
        values = Recorded(
            values=matrices.pop("value"),
            segments=segments,
            segment_names=tuple(segment_names),
            times=times,
            resample=self.resample or self.sample_share < 1,
            are_bids=are_bids,
        )
        data = Dataset.of(table, values, names, parameters, origin)
        share = self.sample_share
        return data._replace(by_bid=matrices, from_multipliers=from_multipliers, sample_share=share)


def _has_values(table: FileTable) -> bool:
    """Whether the log has values beside its bids."""
    return "bid" in table.columns and not names_bids(table.header_of("value"))


def _check_shares(table: FileTable) -> None:
    """Refuse multipliers that seem to have lost their % sign. A true one may be above 1."""
    if _has_values(table) or "%" in table.header_of("multiplier"):
        return
    ((is_doubtful, place),) = table.rows(
        """SELECT 2 * count_if(multiplier > 5) > count() OR max(multiplier) = 100,
            arg_max(place, multiplier) FROM data WHERE multiplier > 0"""
    )
    if is_doubtful and "%" not in (cell := table.row(place).cells[table.positions["multiplier"]]):
        problem = (
            f"{cell!r} seems a percentage, since a multiplier of 1 bids her whole value; add "
            "divide_by = { multiplier = 100 } if these are percentages, or 1 in place of 100 if not"
        )
        raise table.error(place, "multiplier", problem)


def _matrices(
    table: FileTable, rounds: Any, bidders: Any, shape: tuple[int, int]
) -> dict[str, Any]:
    """The values as a sparse matrix, and whatever else the log says of each bid."""

    def column(expression: str) -> Any:
        return table.arrays(f"SELECT {expression} AS found FROM data")["found"]

    value, others = "value", {rate: rate for rate in RATES if rate in table.columns}
    for rate in ("pctr", "pcvr"):
        is_truth = rate in others and rate[1:] not in others  # for want of a true rate
        if is_truth and (wrong := table.rows(f"SELECT place FROM data WHERE {rate} > 1 LIMIT 1")):
            raise table.error(wrong[0][0], rate, "a rate is from 0 to 1, or written like 2.5%")
    if _has_values(table):
        others["bid"] = "coalesce(bid, 0)"
    elif "multiplier" in table.columns:
        value, others["bid"] = "if(value > 0, value / coalesce(multiplier, 1), 0)", "value"
        if wrong := table.rows(f"SELECT place FROM data WHERE isinf({value}) LIMIT 1"):
            problem = "a bid above 0 needs a multiplier above 0, or an empty cell if it was unpaced"
            raise table.error(wrong[0][0], "multiplier", problem)
        if "cvr" in others and "pcvr" in others:  # she bid on the prediction, and values are true
            value += " * if(cvr > 0 AND pcvr > 0, cvr / pcvr, 1)"
    values, chosen = highest(column(value), rounds, bidders, shape)
    matrices = {"value": values}
    for name, expression in others.items():
        matrices[name] = csr(column(expression)[chosen], values.indices, values.indptr, shape[1])
    if "paid" in table.columns:  # all of a bidder's rows in an auction add up
        paid = column("coalesce(paid, 0)")
        rows = np.flatnonzero(paid)
        matrices["paid"] = sparse.csr_array((paid[rows], (rounds[rows], bidders[rows])), shape)
    return matrices


def _split(table: FileTable, gap: float) -> None:
    """Give an id a new suffix after each pause in its bids that is longer than `gap`."""
    if "time" not in table.columns:
        raise InputError(f"{table.path}: auction_gap needs times; map `time` in `columns`")
    table.rows(
        f"""UPDATE file SET auction = auction || ' #' || pauses FROM (
            SELECT place, count_if(paused) OVER (PARTITION BY auction ORDER BY time) AS pauses
            FROM (SELECT *, time - lag(time) OVER (PARTITION BY auction ORDER BY time) > {gap}
                AS paused FROM data)
        ) WHERE file.rowid = place AND pauses > 0"""
    )
