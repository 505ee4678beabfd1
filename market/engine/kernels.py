"""The loops that apply a plug-in's rules to its cohort. Each is compiled once for every kind.

A plug-in that cannot be compiled runs these same functions as plain Python.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bidsim.compiler.vectors import choose, fold, narrow_vectors, prefetch
from bidsim.market.engine.state import RENEW, TICK, Account, Desk, Entry
from bidsim.protocol.bidder import Auction, Bidder, Clock, Gap, Outcome
from bidsim.protocol.errors import PluginError
from bidsim.protocol.mechanism import Quote

# Placeholders, which are replaced for each kind.
open_desk: Any = None
open_states: Any = None
SPARSE = False  # whether an auction has entries for only some bidders
VECTORISES = False  # whether the market is dense and her state is only numbers
SCATTERED = False  # whether it is compiled for tables that are laid out by row
LANES = 4
EVEN_PLAN = OWN_PLAN = False
IDLES = False
FULL = WINNING_PRICE = OWN_PRICE = False


def _open(address: int) -> tuple[Desk, Any]:
    desk = open_desk(address, 1)
    cohort = desk.cohorts[desk.cohort]
    return desk, open_states(cohort.states, cohort.stride)


def _planned(desk: Desk, account: Account, start: int, stop: int) -> float:
    return account.rate * (desk.times[stop] - desk.times[start] if EVEN_PLAN else stop - start)


def _catch_up(desk: Desk, account: Account, bidder: Bidder, until: int) -> None:
    seen = account.seen
    if until > seen:
        planned = 0.0 if OWN_PLAN else _planned(desk, account, seen, until)
        bidder.idle(Gap(until - seen, planned, account.remaining, account.end_round - seen))


class _Now(NamedTuple):
    """The auction at hand. It is read once, so that the loops below need not read it again."""

    entries: Entry
    accounts: Account
    quotes: Quote
    no_quotes: Quote
    round: int
    time: float
    segment: int
    slots: int


def _now(desk: Desk) -> _Now:
    tables = desk.entries, desk.accounts, desk.quotes, desk.no_quotes
    return _Now(*tables, desk.round, desk.time, desk.segment, desk.slots)


def _bidder(now: _Now, k: int) -> int:
    return now.entries[k].bidder if SPARSE else k


def _catch_up_entry(k: int, nothing: int, now: _Now, desk: Desk, states: Any) -> int:
    if now.entries[k].value > 0:
        i = _bidder(now, k)
        _catch_up(desk, now.accounts[i], states[i], now.round)
    return nothing


def _bid_in_turn(k: int, faults: np.uint64, coming: Any, now: _Now, desk: Desk, states: Any) -> Any:
    """`_bid`, while the rows of one of the `coming` auction's bidders are being cached."""
    if k < len(coming):
        i = coming[np.uint64(k)]
        prefetch(states[i], 0)
        for cell in (0, 8, 16):
            prefetch(now.accounts[i], cell)
    if IDLES:
        _catch_up_entry(k, 0, now, desk, states)
    return _bid(k, faults, False, now, states)


def _bid(k: int, faults: np.uint64, everyone: bool, now: _Now, states: Any) -> np.uint64:
    entry, i = now.entries[k], _bidder(now, k)
    account, value, offer = now.accounts[i], entry.value, 0.0
    if everyone or value > 0:
        left = account.end_round - now.round
        auction = Auction(value, now.round, now.time, now.segment, account.remaining, left)
        offer = states[i].bid(auction)
        if IDLES:
            account.seen = now.round + 1
    short = offer > account.affordable
    score = choose(offer > account.too_low, account.quality * offer, 0.0)
    entry.score = choose(short, account.fallback_score, score)
    entry.bid = choose(short, account.fallback, offer)
    # The top bit is set by a minus sign, or by the carry from an infinite or NaN bid's exponent.
    bits = np.float64(entry.bid + 0.0).view(np.uint64)  # adding 0 clears the sign of −0.0
    return faults | bits | (bits + np.uint64(2**52))


def bid(address: int) -> None:
    narrow_vectors(LANES)
    desk, states = _open(address)
    now, first, last = _now(desk), desk.first, desk.last
    if VECTORISES and not desk.gaps:  # with everyone eligible, no store needs a mask
        faults = fold(_bid, first, last, np.uint64(0), True, now, states)
    elif SCATTERED:
        coming = desk.row_bidders[desk.row_starts[now.round - desk.block_start + 1] :]
        if desk.bidder_count < 2000:  # their rows stay in the cache anyway
            coming = coming[:0]
        faults = fold(_bid_in_turn, first, last, np.uint64(0), coming, now, desk, states)
    else:
        if IDLES:
            fold(_catch_up_entry, first, last, 0, now, desk, states)
        faults = fold(_bid, first, last, np.uint64(0), False, now, states)
    if faults >> np.uint64(63):
        raise PluginError("a bid must be a finite number, zero or more")


def _learn(k: int, nothing: int, everyone: bool, now: _Now, desk: Desk, states: Any) -> int:
    entry = now.entries[k]
    if everyone or entry.value > 0:
        i, quotes, won = _bidder(now, k), now.quotes[k * now.slots], entry.clicks > 0
        price = threshold = math.nan
        if FULL:
            threshold = quotes[now.slots - 1].threshold
        if WINNING_PRICE:
            price = entry.bid if won else max(entry.bid, quotes.threshold)
        if OWN_PRICE:
            price = min(entry.bid, quotes.threshold) if won else entry.bid
        account, since = now.accounts[i], now.round
        if not (IDLES or OWN_PLAN):  # then she is told here of the rounds that she missed
            since, account.seen = min(account.seen, since), max(account.seen, since + 1)
        outcome = Outcome(
            entry.value,
            entry.bid,
            won,
            entry.clicks,
            entry.payment,
            account.rate if OWN_PLAN else _planned(desk, account, since, now.round + 1),
            now.round,
            now.segment,
            price,
            threshold,
            now.slots if FULL else 0,
            quotes if FULL else now.no_quotes,
        )
        states[i].learn(outcome)
    return nothing


def learn(address: int) -> None:
    narrow_vectors(LANES)
    desk, states = _open(address)
    if VECTORISES and not desk.gaps:
        fold(_learn, desk.first, desk.last, 0, True, _now(desk), desk, states)
    else:
        fold(_learn, desk.first, desk.last, 0, False, _now(desk), desk, states)


def wake(address: int) -> None:
    desk, states = _open(address)
    now = desk.next_round
    for i in range(desk.first, desk.last):
        account = desk.accounts[i]
        first, end = account.first_round, account.end_round
        if IDLES:
            _catch_up(desk, account, states[i], min(now, end))
            account.seen = max(account.seen, min(now, end))
        left = end - max(now, first)
        budget, remaining = account.budget, account.remaining
        clock = Clock(now, desk.stop_time, budget, remaining, end - first, left, account.auctions)
        if desk.reason == TICK and first <= now < end:
            states[i].tick(clock)
        if desk.reason == RENEW and left > 0:
            states[i].renew(clock)


def clear(address: int) -> None:
    desk, mechanism = _open(address)
    mechanism[0].clear(desk)


def quote(address: int) -> None:
    desk, mechanism = _open(address)
    entries, slots = desk.entries, len(desk.click_rates)
    for k in range(desk.size):
        account = desk.accounts[entries[k].bidder]
        if account.curious and (entries[k].value > 0 or account.valuation > 0):
            quotes = desk.quotes[k * slots]
            mechanism[0].quote(desk, k, quotes)
            ceiling = math.inf
            for slot in range(slots):
                quotes[slot].clicks = account.quality * desk.click_rates[slot]
                quotes[slot].ceiling = ceiling
                ceiling = min(ceiling, quotes[slot].threshold)


def appraise(address: int) -> None:
    desk, valuations = _open(address)
    desk.amount = valuations[desk.first].gain(desk.segment, desk.amount)
    if not 0 <= desk.amount < math.inf:
        raise PluginError("a gain must be a finite number, zero or more")


def acquire(address: int) -> None:
    desk, valuations = _open(address)
    amount = desk.amount
    desk.amount = valuations[desk.first].gain(desk.segment, amount)
    valuations[desk.first].add(desk.segment, amount)
