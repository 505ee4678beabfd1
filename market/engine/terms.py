"""The terms on which a bid enters an auction: its cap, its reserve and its score."""

import math

from bidsim.compiler.vectors import choose, unlikely
from bidsim.market.engine.state import Entry, Terms

BUDGET_EPSILON = 1e-9  # a remainder under this share of the budget is zero


def budget_epsilon(budget: float) -> float:
    return BUDGET_EPSILON * budget if budget < math.inf else 0.0


def bid_limits(money: float, epsilon: float, bid_per_money: float) -> tuple[float, float]:
    """The highest bid that stands as it is with so much money left, and what a higher one becomes.

    They differ because a bid stands if she is short of it by no more than `epsilon`.
    """
    return (money + epsilon) * bid_per_money, money * bid_per_money


def set_budget_terms(terms: Terms, remaining: float, epsilon: float) -> bool:
    """Limit her bids to what is left of her budget. Returns whether that still buys anything."""
    affordable, limit = bid_limits(remaining, epsilon, terms.bid_per_money)
    score, buys = terms.quality * limit, True
    if unlikely(limit <= terms.reserve):
        if remaining > 0 and affordable >= terms.reserve:  # only rounding keeps her under it
            limit, score = terms.reserve, terms.quality * terms.reserve
        else:
            score, buys = 0.0, False
    terms.affordable = affordable
    if terms.caps:
        terms.capped_bid, terms.capped_score = limit, score
    return buys


def submit(entry: Entry, terms: Terms, bid: float) -> None:
    """Enter a bid, capped at what she can afford. Its score is zero if it misses her reserve."""
    short = bid > terms.affordable
    score = choose(bid > terms.too_low, terms.quality * bid, 0.0)
    entry.score = choose(short, terms.capped_score, score)
    entry.bid = choose(short, terms.capped_bid, bid)
