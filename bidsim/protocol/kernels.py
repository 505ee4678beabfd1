"""The loops that apply a plug-in's rules to its cohort. Each is compiled once for every kind.

A plug-in that cannot be compiled runs these same functions as plain Python.
"""

import math
from typing import Any

from bidsim.protocol.bidder import Auction, Bidder, Clock, Gap, Outcome
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.desk import DESK_STRIDE, RENEW, TICK, Account, Desk, open_desk
from bidsim.protocol.errors import PluginError

# Placeholders, which are replaced for each kind.
open_states: Any = None
SPARSE = False  # whether an auction has entries for only some bidders
EVEN_PLAN = False
IDLES = False
FULL = WINNING_PRICE = OWN_PRICE = False


def _open(address: int) -> tuple[Desk, Any]:
    desk = open_desk(address, DESK_STRIDE)
    cohort = desk.cohorts[desk.cohort]
    return desk, open_states(cohort.states, cohort.stride)


def _planned(desk: Desk, account: Account, start: int, stop: int) -> float:
    return account.rate * (desk.times[stop] - desk.times[start] if EVEN_PLAN else stop - start)


def _catch_up(desk: Desk, account: Account, bidder: Bidder, until: int) -> None:
    seen = account.seen
    if until > seen:
        planned = _planned(desk, account, seen, until)
        bidder.idle(Gap(until - seen, planned, account.remaining, account.end_round - seen))


def bid(address: int) -> None:
    desk, states = _open(address)
    entries, accounts = desk.entries[desk.start], desk.accounts
    now, time, segment = desk.round, desk.time, desk.segment
    faults = 0
    for k in range(desk.first, desk.last):
        entry = entries[k]
        i = entry.bidder if SPARSE else k
        account = accounts[i]
        offer = 0.0
        if entry.value > 0:
            if IDLES:
                _catch_up(desk, account, states[i], now)
                account.seen = now + 1
            left = account.end_round - now
            offer = states[i].bid(Auction(entry.value, now, time, segment, account.remaining, left))
        fallback = account.fallback
        offer = fallback if offer > account.affordable else offer
        faults += not (offer >= 0) & (offer < math.inf)
        entry.bid = offer
        score = account.quality * offer
        entry.score = score if offer > account.reserve * (1 - TOLERANCE) else 0.0
    if faults:
        raise PluginError("a bid must be a finite number, zero or more")


def learn(address: int) -> None:
    desk, states = _open(address)
    entries, accounts = desk.entries[desk.start], desk.accounts
    now, segment, slots = desk.round, desk.segment, desk.slots
    for k in range(desk.first, desk.last):
        entry = entries[k]
        if entry.value > 0:
            i = entry.bidder if SPARSE else k
            quotes = desk.quotes[desk.first_quote + k * slots]
            price = threshold = math.nan
            if FULL:
                threshold = quotes[slots - 1].threshold
            if WINNING_PRICE:
                price = entry.bid if entry.clicks > 0 else max(entry.bid, quotes.threshold)
            if OWN_PRICE:
                price = min(entry.bid, quotes.threshold) if entry.clicks > 0 else entry.bid
            outcome = Outcome(
                entry.value,
                entry.bid,
                entry.clicks > 0,
                entry.clicks,
                entry.payment,
                _planned(desk, accounts[i], now, now + 1),
                now,
                segment,
                price,
                threshold,
                slots if FULL else 0,
                quotes if FULL else desk.no_quotes,
            )
            states[i].learn(outcome)


def wake(address: int) -> None:
    desk, states = _open(address)
    now = desk.next_round
    for i in range(desk.first, desk.last):
        account = desk.accounts[i]
        first, end = account.first_round, account.end_round
        _catch_up(desk, account, states[i], min(now, end))
        account.seen = max(account.seen, min(now, end))
        left = end - max(now, first)
        clock = Clock(now, desk.stop_time, account.budget, account.remaining, end - first, left)
        if desk.reason == TICK and first <= now < end:
            states[i].tick(clock)
        if desk.reason == RENEW and left > 0:
            states[i].renew(clock)


def clear(address: int) -> None:
    desk, mechanism = _open(address)
    mechanism[0].clear(desk)


def quote(address: int) -> None:
    desk, mechanism = _open(address)
    entries, slots = desk.entries[desk.start], desk.slots
    for k in range(desk.size):
        account = desk.accounts[entries[k].bidder]
        if account.curious and entries[k].value > 0:
            quotes = desk.quotes[desk.first_quote + k * slots]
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
