"""The slots that a bidder could have won by bidding some share λ ≤ 1 of her value.

A table of chances has a row for each, in the order of time and then from the best slot down. All
amounts in it are money: values are divided by her ROI target.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bidsim.compiler.functions import kernel
from bidsim.market.engine.log import Bids
from bidsim.market.engine.loop import DUST
from bidsim.market.metrics.audit.gather import by_bidder
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    from bidsim.market.run import Run

# From the multiplier RATIO up she takes the slot, gains GAIN, and pays BASE + SLOPE × λ. She can
# make the bid only if she has STAKE × λ left.
ROUND, RATIO, GAIN, BASE, SLOPE, STAKE = range(6)

LEAST = 2.0**-60  # a bid of zero abstains, so this multiplier stands for the smallest bid


class Chances(NamedTuple):
    bidder: int
    table: Floats
    second_price: bool  # whether every auction sold one slot at its threshold


def chances(run: "Run", bidders: Sequence[int]) -> Iterator[Chances]:
    targets, second_price = run.campaigns.roi_targets, True
    # A last payment may fall short of its price by the dust of a budget.
    budgets = np.concatenate([run.campaigns.budgets, run.hindsight.budgets])
    slack = 2 * DUST * budgets.max(axis=0, where=np.isfinite(budgets), initial=0.0)

    def extract(bids: Bids, wanted: Any) -> tuple[Ints, Floats]:
        nonlocal second_price
        quotes = bids.quotes
        terms = quotes["threshold"], quotes["clicks"], quotes["base"], quotes["share"]
        owners, rows = np.empty(terms[0].size, np.int64), np.empty((terms[0].size, 6))
        entries = bids.bidders, bids.values, bids.bids, bids.clicks, bids.payments
        count, plain, misquoted = _extract(
            bids.rounds, bids.starts, entries, terms, wanted, targets, slack, owners, rows
        )
        if misquoted >= 0:
            raise InputError(
                f"the price in round {misquoted} is not the one that the mechanism quotes, so "
                "other bids cannot be priced; an audit needs prices linear in the winner's own bid"
            )
        second_price &= plain
        return owners[:count].copy(), rows[:count].copy()

    for i, table in by_bidder(run, bidders, extract):
        yield Chances(i, table, second_price)


@kernel
def _extract(
    rounds: Ints,
    starts: Ints,
    entries: tuple[Ints, Floats, Floats, Floats, Floats],
    terms: tuple[Floats, Floats, Floats, Floats],
    wanted: Any,
    targets: Floats,
    slack: Floats,
    owners: Ints,
    rows: Floats,
) -> tuple[int, bool, int]:
    """Returns the rows filled, whether prices were thresholds, and a misquoted round or -1."""
    (bidders, values, bids, won, payments), (thresholds, clicks, bases, shares) = entries, terms
    count, slots = 0, thresholds.shape[1]
    plain = slots == 1
    for auction in range(len(rounds)):
        for k in range(np.uint64(starts[auction]), np.uint64(starts[auction + 1])):
            if values[k] == 0:
                continue
            i = bidders[k]
            value, ceiling, quoted = values[k] / targets[i], np.inf, won[k] == 0
            for slot in range(slots):
                threshold, rate = thresholds[k, slot], clicks[k, slot]
                base, share = bases[k, slot], shares[k, slot]
                if threshold == np.inf:
                    continue
                plain &= (share == 0) & (abs(base - threshold) <= 1e-9 * threshold)
                error = abs(rate * (base + share * bids[k]) - payments[k])
                quoted |= (rate == won[k]) & (error <= 1e-6 * rate * bids[k] + slack[i])
                ratio = min(max(threshold / value, LEAST), 1.0)
                owners[count], rows[count, ROUND], rows[count, RATIO] = i, rounds[auction], ratio
                rows[count, GAIN], rows[count, STAKE] = rate * value, clicks[k, 0] * value
                rows[count, BASE], rows[count, SLOPE] = rate * base, rate * share * value
                if wanted[i] & (threshold <= value * (1 + TOLERANCE)) & (ratio < ceiling):
                    count, ceiling = count + 1, ratio
            if not quoted:
                return count, plain, rounds[auction]
    return count, plain, -1


class Curve:
    """What each fixed multiplier gains and pays from some chances, if no budget stops it.

    Entry j holds from `ratios[j]` up to the next ratio, where λ pays `base[j] + slope[j] × λ`.
    """

    def __init__(self, table: Floats) -> None:
        sums = np.empty((4, len(table) + 1))
        count = _accumulate(table, np.argsort(table[:, RATIO]), sums)
        self.ratios, self.value, self.base, self.slope = sums[:, :count]
        self.spend = self.base + self.slope * self.ratios

    def spending(self, money: float) -> tuple[float, float, float]:
        """The multiplier that spends `money`, or else 1; the share of its ties won; and its value.

        Where spending jumps past `money`, she wins just that share of the slots that make it jump.
        """
        over = self.spend > money
        j = max(int(over.argmax()) - 1, 0) if over.any() else len(over) - 1
        last = j + 1 == len(over)
        end = 1.0 if last else float(self.ratios[j + 1])
        before = self.base[j] + self.slope[j] * end
        if before > money and self.slope[j] > 0:
            return max(float((money - self.base[j]) / self.slope[j]), LEAST), 1.0, self.value[j]
        if last:
            return 1.0, 1.0, self.value[j]
        share = float((money - before) / (self.spend[j + 1] - before))
        return end, share, self.value[j] + share * (self.value[j + 1] - self.value[j])


def added(table: Floats, row: int, column: int) -> float:
    """What a chance adds to the slot below it in the same auction."""
    below = row + 1 < len(table) and table[row + 1, ROUND] == table[row, ROUND]
    amount: float = table[row, column] - (table[row + 1, column] if below else 0.0)
    return amount


@kernel
def _accumulate(table: Floats, order: Ints, sums: Floats) -> int:
    j, ratio, value, base, slope = 0, LEAST, 0.0, 0.0, 0.0
    sums[0, 0], sums[1, 0], sums[2, 0], sums[3, 0] = ratio, value, base, slope
    for row in order:
        j += table[row, RATIO] > ratio
        ratio = table[row, RATIO]
        value += added(table, row, GAIN)
        base += added(table, row, BASE)
        slope += added(table, row, SLOPE)
        sums[0, j], sums[1, j], sums[2, j], sums[3, j] = ratio, value, base, slope
    return j + 1
