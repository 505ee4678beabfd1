"""Terms that are worked out for each bid, since click rates, reserves or boosts vary."""

from typing import NamedTuple

from bidsim.compiler.vectors import fold, items_from
from bidsim.market.engine.clicks import pair_of, predicted
from bidsim.market.engine.state import NEVER, Account, EngineState, Entry, MechanismState, Terms
from bidsim.market.engine.terms import (
    Billing,
    billing_of,
    set_budget_terms,
    set_limits,
    set_mechanism_terms,
)
from bidsim.protocol.plugin import Floats


def set_terms_by_bid(state: EngineState, mechanism: MechanismState, offset: int) -> None:
    """Work out the terms of each entry, whose inputs lie in the block from `offset` on."""
    model, auction, billing = mechanism.model, state.auction, billing_of(mechanism)
    if len(mechanism.segment_reserves):
        mechanism.least_reserve = mechanism.segment_reserves[auction.segment]
    if mechanism.only_rates_vary and auction.first_gap == NEVER:
        rates = items_from(model.ctr, offset)
        guesses = items_from(model.pctr, offset) if len(model.pctr) else rates
        reserves = items_from(mechanism.bidder_reserves, 0), mechanism.least_reserve
        dense = _Dense(state.entries, state.accounts, state.terms, rates, guesses, *reserves)
        if not mechanism.limits_vary:
            mechanism.limits_vary = fold(_set_weight, 0, auction.size, False, dense)
        if mechanism.limits_vary:
            fold(_set_dense_terms, 0, auction.size, 0, dense, billing, auction.round)
        return
    for k in range(auction.size):
        entry, cell = state.entries[k], offset + k
        if entry.value == 0:
            continue
        i = entry.bidder
        account, terms = state.accounts[i], state.terms[i]
        ctr = model.ctr[cell] if len(model.ctr) else 1.0
        pair = pair_of(state, i, auction.segment)
        entry.pctr = pctr = predicted(model.learned_ctr, model.pctr, cell, ctr, pair)
        reserve = max(mechanism.bidder_reserves[i], mechanism.least_reserve)
        if len(mechanism.bid_reserves):
            reserve = mechanism.bid_reserves[cell]
        clicks, guess = account.quality * ctr, account.quality * pctr
        set_mechanism_terms(terms, billing, clicks, guess, mechanism.squash, reserve)
        _note_if_she_buys(account, set_budget_terms(terms, account), auction.round)
        terms.boost = mechanism.bidder_boosts[i]
        if len(mechanism.bid_boosts):
            unit = terms.weight if mechanism.signals_boosts else 1.0
            terms.boost = mechanism.bid_boosts[cell] * unit


class _Dense(NamedTuple):
    """An auction in which everyone bids and only click rates vary, by bidder."""

    entries: Entry
    accounts: Account
    terms: Terms
    ctr: Floats
    pctr: Floats
    reserves: Floats
    least_reserve: float


def _set_dense_terms(i: int, nothing: int, dense: _Dense, billing: Billing, now: int) -> int:
    """One bid's terms, in a form that vectorises."""
    entry, account, terms = dense.entries[i], dense.accounts[i], dense.terms[i]
    entry.pctr = pctr = dense.pctr[i]
    reserve = max(dense.reserves[i], dense.least_reserve)
    clicks, guess = account.quality * dense.ctr[i], account.quality * pctr
    set_mechanism_terms(terms, billing, clicks, guess, 1.0, reserve)
    _note_if_she_buys(account, set_limits(terms, account), now)
    return nothing


def _set_weight(i: int, has_zero: bool, dense: _Dense) -> bool:
    """All that changes if clicks are paid whole and there is no reserve, until a weight is zero."""
    entry, quality, terms = dense.entries[i], dense.accounts[i].quality, dense.terms[i]
    entry.pctr = pctr = dense.pctr[i]
    terms.click_rate = terms.billed_rate = quality * dense.ctr[i]
    terms.weight = weight = quality * pctr
    terms.capped_score = weight * terms.capped_bid
    return has_zero | bool(weight == 0)


def _note_if_she_buys(account: Account, buys: bool, now: int) -> None:
    # If she buys now, it was only an earlier auction's reserve that she could not pay.
    has_money, since = account.remaining - account.pending > account.epsilon, account.exhausted
    since = now if (since < 0) & (not buys) else since
    account.exhausted = -1 if buys & has_money else since


def add_boosts(state: EngineState) -> None:
    """Raise the score of each bid that meets its reserve."""
    for k in range(state.auction.size):
        entry = state.entries[k]
        if entry.score > 0:
            entry.score += state.terms[entry.bidder].boost
