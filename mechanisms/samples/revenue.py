"""The exact revenue of an auction from truthful bidders, whatever it was designed for."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from bidsim.mechanisms.samples.ironing import VirtualValueTable
from bidsim.mechanisms.samples.marginals import Discrete, Marginal, integral, unit_quadrature
from bidsim.protocol.plugin import Floats

_NEVER = 1e-300  # stands for a chance of zero, so that its logarithm can be taken out of a sum


def myerson_revenue(
    tables: Sequence[VirtualValueTable],
    reserves: Floats,
    truth: Sequence[Marginal],
    random_ties: bool,
) -> float:
    """Σ over bidders and steps of P(her price is that step's) × the price × P(she can pay it).

    Her price depends on her rivals alone. It is at most a step's if that step beats them all. Under
    random ties, let her priority be uniform on [0, 1]: the chance of that is then a polynomial in
    her priority, whose mean quadrature gives exactly.
    """
    everyone = np.concatenate([table.virtual_values for table in tables])
    levels, sharing = np.unique(everyone, return_counts=True)
    # Under random ties, the first of some bidders who are alike stands for them all.
    firsts: dict[object, int] = {}
    kinds = enumerate(zip(map(id, tables), truth, reserves, strict=True))
    copies = Counter(firsts.setdefault(kind, i) if random_ties else i for i, kind in kinds)
    prices = {i: np.maximum(tables[i].prices, reserves[i]) for i in copies}
    tails = {i: np.append(truth[i].tail(prices[i]), 0.0) for i in copies}
    priorities, weights = unit_quadrature(math.ceil(sharing.max(initial=1) / 2))

    def beaten(i: int, wins_tie: Floats) -> Floats:
        """By chance of winning a tie, and by level: log P(that level beats bidder i)."""
        steps = tables[i].virtual_values
        reaches = tails[i][steps.searchsorted(levels)]
        exceeds = tails[i][steps.searchsorted(levels, "right")]
        chances: Floats = 1 - reaches + wins_tie[:, None] * (reaches - exceeds)
        return np.log(np.maximum(chances, _NEVER))

    # Under ties="first" a bidder wins her ties with later bidders and loses those with earlier.
    later, earlier = (priorities, priorities) if random_ties else (np.ones(1), np.zeros(1))
    weights = weights if random_ties else np.ones(1)
    rivals = sum(count * beaten(i, later) for i, count in copies.items())
    revenue = 0.0
    for i, count in copies.items():
        others = rivals - beaten(i, later)
        wins = weights @ np.exp(others[:, levels.searchsorted(tables[i].virtual_values)])
        earned = np.append(prices[i] * tails[i][:-1], 0.0)
        revenue += count * wins @ (earned[:-1] - earned[1:])  # summed by parts
        rivals = rivals if random_ties else others + beaten(i, earlier)
    return float(revenue)


def second_price_revenue(reserves: Floats, truth: Sequence[Marginal]) -> float:
    """∫ P(the price is above x) dx, where bids under their bidders' reserves are dropped."""
    bidders = list(zip(truth, reserves.tolist(), strict=True))
    return integral(lambda x: _chances(bidders, x)[2], truth, cuts=reserves)


def _chances(bidders: list[tuple[Marginal, float]], x: Floats) -> Floats:
    """That no bid is above x; that one is; and that the price is above x already, through a second
    bid or through the only one's reserve. Each bidder is a distribution and a reserve."""
    if len(bidders) == 1:
        ((marginal, reserve),) = bidders
        floored = x < reserve
        above = np.where(floored, marginal.tail(reserve), marginal.above(x))
        return np.array([1 - above, above * ~floored, above * floored])
    halves = []
    for half in bidders[: len(bidders) // 2], bidders[len(bidders) // 2 :]:
        marginals, reserves = zip(*dict.fromkeys(half), strict=True)
        if len(half) > 1 and all(isinstance(each, Discrete) for each in marginals):
            # Their chances change only at their own points, which are fewer than everyone's.
            own = np.unique(np.concatenate([[0], reserves, *(each.knots for each in marginals)]))
            halves.append(_chances(half, own).take(own.searchsorted(x, "right") - 1, axis=1))
        else:
            halves.append(_chances(half, x))
    (none, one, price), (none_too, one_too, price_too) = halves
    price += (none + one) * price_too + one * one_too
    return np.array([none * none_too, one * none_too + none * one_too, price])


def posted_price_revenue(prices: Floats, truth: Sequence[Marginal]) -> float:
    revenue = 0.0
    for price, marginal in zip(prices[::-1].tolist(), truth[::-1], strict=True):
        buys = marginal.tail(price) if price > 0 else marginal.above(0.0)  # a zero bid abstains
        revenue += buys * (price - revenue)
    return float(revenue)
