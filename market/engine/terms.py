"""The terms on which a bid enters an auction: its cap, its reserve and its score."""

import math
from typing import NamedTuple

import numpy as np

from bidsim.compiler.vectors import choose, rarely, unlikely
from bidsim.market.engine.state import Account, Entry, MechanismState, Terms
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.errors import PluginError

BUDGET_EPSILON = 1e-9  # a remainder under this share of the budget is zero
_ROUNDING = 2.0**-14  # the share of that by which a remainder may be off, as its sum is compensated
_FEWEST_CLICKS = 1e-100  # stands in for none, so that an empty budget still affords no bid


class BadBid(PluginError):
    """Some entry's bid is negative, infinite or NaN."""


def budget_epsilon(budget: float) -> float:
    return BUDGET_EPSILON * budget if budget < math.inf else 0.0


def bid_limits(money: float, epsilon: float, bid_per_money: float) -> tuple[float, float]:
    """The highest bid that stands as it is with so much money left, and what a higher one becomes.

    They differ because a bid stands if she is short of it by no more than `epsilon`.
    """
    return (money + epsilon) * bid_per_money, money * bid_per_money


class Billing(NamedTuple):
    """What a mechanism and its click model say of all bids alike."""

    top_slot: float  # its click rate
    by_impression: bool
    whole_clicks: bool  # whether a winner may pay for a whole click


def billing_of(mechanism: MechanismState) -> Billing:
    model = mechanism.model
    whole_clicks = model.drawn and not model.by_impression
    return Billing(mechanism.click_rates[0], model.by_impression, whole_clicks)


def set_mechanism_terms(
    terms: Terms, billing: Billing, clicks: float, guess: float, squash: float, reserve: float
) -> None:
    """`clicks` is her quality × her true click rate, and `guess` the same as predicted."""
    # Without `rarely` the power is taken for every bid, and then thrown away.
    terms.weight = guess if squash == 1 or guess == 0 else rarely(guess**squash)
    terms.reserve, terms.too_low = reserve, reserve * (1 - TOLERANCE)
    terms.click_rate = clicks
    terms.billed_rate = billed = choose(billing.by_impression, guess, clicks)
    most_clicks = max(billed * billing.top_slot, _FEWEST_CLICKS)
    terms.bid_per_money = 1.0 if billing.whole_clicks else 1 / most_clicks


def set_budget_terms(terms: Terms, account: Account) -> bool:
    """`set_limits`, with a short cut for a bidder who has plenty left and no `max_bid`."""
    affordable, limit = bid_limits(account.remaining, account.epsilon, terms.bid_per_money)
    if unlikely((limit <= terms.reserve) | (account.max_bid < math.inf) | (terms.weight == 0)):
        return set_limits(terms, account)
    terms.affordable = affordable
    if account.caps:
        terms.capped_bid, terms.capped_score = limit, terms.weight * limit
    return True


def set_limits(terms: Terms, account: Account) -> bool:
    """Limit her bids to what is left of her budget, and to her `max_bid`.

    Returns whether what is left still buys anything. It has no branch, so that it vectorises.
    """
    has_money, reserve, max_bid = account.remaining != 0, terms.reserve, account.max_bid
    affordable, limit = bid_limits(account.remaining, account.epsilon, terms.bid_per_money)
    affordable = choose(has_money, affordable, 0.0)
    at_most, _ = bid_limits(account.remaining, _ROUNDING * account.epsilon, terms.bid_per_money)
    buys = has_money & (at_most >= terms.too_low)
    limit = choose(buys, max(limit, reserve), limit)  # then only rounding keeps her under it
    at_max_bid = (max_bid < math.inf) & (max_bid <= affordable)
    limit = choose(at_max_bid, max_bid, choose(account.caps, limit, 0.0))
    counted = choose(
        at_max_bid, choose(max_bid > terms.too_low, limit, 0.0), choose(buys, limit, 0.0)
    )
    is_ranked = terms.weight != 0  # if not, she makes no bid
    terms.affordable = choose(is_ranked, min(affordable, max_bid), 0.0)
    terms.capped_bid = choose(is_ranked, limit, 0.0)
    terms.capped_score = choose(is_ranked, terms.weight * counted, 0.0)
    return buys


def mark_exhausted(account: Account, now: int) -> None:
    if account.exhausted < 0:
        account.exhausted = now


def submit(entry: Entry, terms: Terms, bid: float, scores_are_bids: bool) -> np.uint64:
    """Enter a bid, capped at what she can afford. Its score is zero if it misses her reserve.

    Returns bits for `check_bids`, which can take those of many bids joined by `|`.
    """
    short = bid > terms.affordable
    capped = choose(short, terms.capped_bid, bid)
    if scores_are_bids:
        entry.score = capped
    else:
        score = choose(bid > terms.too_low, terms.weight * bid, 0.0)
        entry.score = choose(short, terms.capped_score, score)
    entry.bid = capped
    # The top bit is set by a minus sign, or by the carry from an infinite or NaN bid's exponent.
    bits = np.float64(capped + 0.0).view(np.uint64)  # adding 0 clears the sign of −0.0
    return bits | (bits + np.uint64(2**52))


def check_bids(faults: np.uint64) -> None:
    if faults >> np.uint64(63):
        raise BadBid("a bid must be a finite number, zero or more")
