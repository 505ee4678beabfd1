"""The exact revenue of an auction from truthful bidders, whatever it was designed for."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from bidsim.mechanisms.samples.highest import log_at_most, logs_and_odds, mean
from bidsim.mechanisms.samples.ironing import VirtualValueTable
from bidsim.mechanisms.samples.marginals import Marginal, unit_quadrature
from bidsim.protocol.plugin import Floats, Ints


def myerson_revenue(
    tables: Sequence[VirtualValueTable],
    reserves: Floats,
    truth: Sequence[Marginal],
    random_ties: bool,
) -> float:
    """Σ over bidders and steps of P(her price is that step's) × the price × P(she can pay it).

    Her price depends on her rivals alone. It is at most a step's if that step beats them all, and
    the chance of that is a running product down everyone's steps in order of virtual value.
    """
    # Under random ties, the first of some bidders who are alike stands for them all.
    firsts: dict[object, int] = {}
    kinds = enumerate(zip(map(id, tables), truth, reserves, strict=True))
    copies = Counter(firsts.setdefault(kind, i) if random_ties else i for i, kind in kinds)
    steps = []
    for i, count in copies.items():
        prices = np.maximum(tables[i].prices, reserves[i])
        tails = np.append(truth[i].tail(prices), 0.0)
        earned = np.append(prices * tails[:-1], 0.0)
        gains = earned[:-1] - earned[1:]  # summed by parts
        steps.append(
            [tables[i].virtual_values, np.full(len(prices), count), gains, tails[:-1], tails[1:]]
        )
    columns = np.concatenate(steps, axis=1)
    levels, counts, gains, reaches, exceeds = columns[:, np.argsort(-columns[0], kind="stable")]
    at_most = log_at_most(exceeds)
    under = log_at_most(reaches) - at_most  # that she is under this step, if she is not above it
    none_before = np.append(0.0, (counts * under).cumsum())[:-1]
    if random_ties:
        first, level = np.unique(-levels, return_index=True, return_inverse=True)[1:]
        wins = np.exp(none_before[first[level]] - at_most) * _tie_chances(level, counts, under)
    else:  # the sort has left those who tie in the order in which they win
        wins = np.exp(none_before - at_most)
    return float((counts * gains * wins).sum())


def _tie_chances(level: Ints, counts: Floats, under: Floats) -> Floats:
    """For each step, the chance that no rival both ties at its level and has the higher priority.

    If a share s of priorities is above hers, it is Π (1 − s × P(that rival ties)), whose mean over
    s quadrature gives to within rounding.
    """
    sharing, chances = np.bincount(level, counts)[level], np.ones(len(level))
    tied = np.flatnonzero(sharing > 1)
    level, counts, ties = level[tied], counts[tied], -np.expm1(under[tied])
    # Where 40 rivals are expected to come before her, she has no chance left.
    span = 40 / np.maximum(np.bincount(level, counts * ties)[level], 40)
    nodes, weights = unit_quadrature(min(math.ceil(sharing.max(initial=1) / 2), 24))
    chances[tied] = 0
    for node, weight in zip(nodes, weights, strict=True):
        logs = np.log1p(-node * span * ties)
        chances[tied] += weight * span * np.exp(np.bincount(level, counts * logs)[level] - logs)
    return chances


def second_price_revenue(reserves: Floats, truth: Sequence[Marginal]) -> float:
    """∫ P(the price is above x) dx, where bids under their bidders' reserves are dropped."""

    def above(x: Floats, tolerance: float) -> Floats:
        """Some bid is above x, and not just one whose reserve is at most x."""
        logs, odds = logs_and_odds(truth, reserves, x, tolerance)
        return np.asarray(-np.expm1(logs) - np.exp(logs) * odds)

    return mean(above, truth, reserves)


def posted_price_revenue(prices: Floats, truth: Sequence[Marginal]) -> float:
    revenue = 0.0
    for price, marginal in zip(prices[::-1].tolist(), truth[::-1], strict=True):
        buys = marginal.tail(price) if price > 0 else marginal.above(0.0)  # a zero bid abstains
        revenue += buys * (price - revenue)
    return float(revenue)
