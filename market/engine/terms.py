"""The terms on which a bid enters an auction: its cap, its reserve and its score."""

import math

import numpy as np

from bidsim.compiler.vectors import choose, unlikely
from bidsim.market.engine.clicks import pair_of, predicted
from bidsim.market.engine.state import Account, EngineState, Entry, MechanismState, Terms
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.errors import PluginError

BUDGET_EPSILON = 1e-9  # a remainder under this share of the budget is zero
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


def set_mechanism_terms(
    terms: Terms, mechanism: MechanismState, clicks: float, guess: float, reserve: float
) -> None:
    """`clicks` is her quality × her true click rate, and `guess` the same as predicted."""
    model, top_slot = mechanism.model, mechanism.click_rates[0]
    terms.weight = guess if mechanism.squash == 1 or guess == 0 else guess**mechanism.squash
    terms.reserve, terms.too_low = reserve, reserve * (1 - TOLERANCE)
    terms.click_rate = clicks
    terms.billed_rate = billed = guess if model.by_impression else clicks
    pays_whole_clicks = model.drawn and not model.by_impression
    terms.bid_per_money = 1.0 if pays_whole_clicks else 1 / max(billed * top_slot, _FEWEST_CLICKS)


def set_budget_terms(terms: Terms, account: Account) -> bool:
    """Limit her bids to what is left of her budget, and to her `max_bid`.

    Returns whether what is left still buys anything.
    """
    remaining = account.remaining
    affordable, limit = bid_limits(remaining, account.epsilon, terms.bid_per_money)
    terms.affordable = affordable
    if account.caps:
        terms.capped_bid, terms.capped_score = limit, terms.weight * limit
    if unlikely((limit <= terms.reserve) | (account.max_bid < math.inf)):
        return _set_tight_terms(terms, account, affordable, limit)
    return True


def mark_exhausted(account: Account, now: int) -> None:
    if account.exhausted < 0:
        account.exhausted = now


def _set_tight_terms(terms: Terms, account: Account, affordable: float, limit: float) -> bool:
    """The rarer cases: her budget is gone or near her reserve, or she has a `max_bid`."""
    caps, buys = account.caps, True
    if account.remaining == 0:
        affordable, buys = 0.0, False
    elif limit <= terms.reserve:
        buys = affordable >= terms.reserve  # then only rounding keeps her under it
        limit = terms.reserve if buys else limit
    meets_reserve = buys
    if account.max_bid < math.inf and account.max_bid <= affordable:
        affordable = limit = account.max_bid
        caps, meets_reserve = True, limit > terms.too_low
    terms.affordable, terms.capped_bid = affordable, limit if caps else 0.0
    terms.capped_score = terms.weight * limit if caps and meets_reserve else 0.0
    return buys


def set_terms_by_bid(state: EngineState, mechanism: MechanismState, offset: int) -> None:
    """Work out the terms of each entry, whose inputs lie in the block from `offset` on."""
    model, segment = mechanism.model, state.auction.segment
    if len(mechanism.segment_reserves):
        mechanism.least_reserve = mechanism.segment_reserves[segment]
    for k in range(state.auction.size):
        entry, cell = state.entries[k], offset + k
        if entry.value == 0:
            continue
        i = entry.bidder
        account, terms = state.accounts[i], state.terms[i]
        ctr = model.ctr[cell] if len(model.ctr) else 1.0
        pair = pair_of(state, i, segment)
        entry.pctr = pctr = predicted(model.learned_ctr, model.pctr, cell, ctr, pair)
        reserve = max(mechanism.bidder_reserves[i], mechanism.least_reserve)
        if len(mechanism.bid_reserves):
            reserve = mechanism.bid_reserves[cell]
        quality = account.quality
        set_mechanism_terms(terms, mechanism, quality * ctr, quality * pctr, reserve)
        if not set_budget_terms(terms, account):
            mark_exhausted(account, state.auction.round)
        elif (
            unlikely(account.exhausted >= 0)
            and account.remaining - account.pending > account.epsilon
        ):
            account.exhausted = (
                -1
            )  # it was only an earlier auction's reserve that she could not pay
        if terms.weight == 0:  # she cannot be ranked, so she makes no bid
            terms.affordable = terms.capped_bid = terms.capped_score = 0.0
        terms.boost = mechanism.bidder_boosts[i]
        if len(mechanism.bid_boosts):
            unit = terms.weight if mechanism.signals_boosts else 1.0
            terms.boost = mechanism.bid_boosts[cell] * unit


def add_boosts(state: EngineState) -> None:
    """Raise the score of each bid that meets its reserve."""
    for k in range(state.auction.size):
        entry = state.entries[k]
        if entry.score > 0:
            entry.score += state.terms[entry.bidder].boost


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
