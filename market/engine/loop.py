"""The auction loop. It knows no plug-in, and reaches each through its cohort's kernels."""

import functools
import math
from typing import Any

import numpy as np

from bidsim.compiler.functions import compile_function, specialised
from bidsim.compiler.native import call, copy_rows, opener
from bidsim.compiler.records import Layout, record_class
from bidsim.compiler.vectors import at_most, fold, prefetch, unlikely
from bidsim.market.engine.state import Account, Desk, Entry, desk_opener
from bidsim.protocol.book import NOBODY, OUTSIDE, TOLERANCE
from bidsim.protocol.errors import PluginError
from bidsim.protocol.plugin import Floats, Ints

DUST = 1e-9  # a remainder under this share of the budget is zero

# What `compiled` specialises.
open_desk: Any = None
EXTRAS = True  # whether there may be valuations, a delay or a tape
PLAIN = False  # whether the market is dense, with one cohort and no extras

_open_number: Any = opener(record_class("Number", {"value": float}))


@functools.cache
def compiled(function: Any, layout: Layout, one_slot: bool = False, **flags: bool) -> Any:
    """A function of this module, compiled for one kind of market."""
    opener = desk_opener(layout, (1, 1) if one_slot else None)
    return compile_function(specialised(function, {"open_desk": opener, **flags}))


def run_auctions(address: int) -> None:
    """Hold the block's auctions from `next_round` up to `stop_round`."""
    desk = open_desk(address, 1)
    for now in range(desk.next_round, desk.stop_round + 1):
        finished = now == desk.stop_round
        time = desk.stop_time if finished else desk.times[now] if len(desk.times) else float(now)
        if EXTRAS and desk.delay > 0:
            _deliver(desk, time)
        if finished:
            break
        _open_auction(desk, now, time)
        if EXTRAS and desk.valuing:
            _appraise(desk)
        _ask_bidders(desk, False)
        desk.cohort = 0
        call(desk.cohorts.act, address)
        if desk.quoting:
            call(desk.cohorts.react, address)
        _settle(desk)
        if not EXTRAS or desk.delay == 0:
            _ask_bidders(desk, True)
        if unlikely(now == desk.next_mark):
            _trace(desk)
        _close_auction(desk)
    desk.next_round = desk.stop_round


def wake_bidders(address: int, bidders: Any) -> None:
    """Call each of these bidders between auctions, for the desk's `reason`."""
    desk = open_desk(address, 1)
    for i in bidders:
        desk.cohort, desk.first, desk.last = desk.accounts[i].cohort, i, i + 1
        if desk.cohorts[desk.cohort].wake:
            call(desk.cohorts[desk.cohort].wake, address)


def balance_accounts(address: int, first: int, last: int) -> None:
    desk = open_desk(address, 1)
    for i in range(first, last):
        account = desk.accounts[i]
        account.per_click = 1 / (account.quality * desk.click_rates[0])
        account.too_low = account.reserve * (1 - TOLERANCE)
        account.dust = DUST * account.budget if account.budget < math.inf else 0.0
        before, account.exhausted = account.exhausted, -1
        _balance(account, before if before >= 0 else max(desk.next_round, account.first_round))


def _balance(account: Account, now: int) -> None:
    """Work out what is left of a budget, and so how high its owner may bid."""
    remaining, dust = account.budget - account.spend - account.spend_error, account.dust
    if unlikely(remaining <= dust):
        remaining = dust = 0.0
    limit, affordable = remaining * account.per_click, (remaining + dust) * account.per_click
    score = account.quality * limit
    if unlikely(limit <= account.reserve):
        if remaining > 0 and affordable >= account.reserve:  # only rounding keeps her under it
            limit, score = account.reserve, account.quality * account.reserve
        else:
            score = 0.0
            account.exhausted = now if account.exhausted < 0 else account.exhausted
    account.remaining, account.affordable = remaining, affordable
    if account.caps:
        account.fallback, account.fallback_score = limit, score


def _open_auction(desk: Desk, now: int, time: float) -> None:
    row = now - desk.block_start
    desk.round, desk.time = now, time
    desk.segment = desk.segments[row] if len(desk.segments) else 0
    outside = desk.competing_bids[row] if len(desk.competing_bids) else 0.0
    desk.outside_bid = outside if outside > desk.least_reserve * (1 - TOLERANCE) else 0.0
    desk.slots = len(desk.click_rates)
    offset, size = _row_of_values(desk, row)
    desk.size = size

    entries, values = desk.entries, desk.values
    if fold(_copy_value, 0, size, False, entries, values, offset):
        desk.gaps = True
    # Rows come in bursts, which the processor would not fetch until they were needed.
    for k in range(0, size, 8):
        prefetch(values, offset + size + 128 + k)
    if not PLAIN and desk.sparse:
        bidders = desk.row_bidders
        fold(_copy_bidder, 0, size, 0, entries, bidders, offset)
        for k in range(0, size, 16):
            prefetch(bidders, offset + size + 256 + k)


def _copy_value(k: int, gaps: bool, entries: Entry, values: Floats, offset: int) -> bool:
    entries[k].value = value = values[np.uint64(offset + k)]  # unsigned indices skip a test
    return gaps | bool(value == 0)


def _copy_bidder(k: int, nothing: int, entries: Entry, bidders: Ints, offset: int) -> int:
    entries[k].bidder = bidders[np.uint64(offset + k)]
    return nothing


def _row_of_values(desk: Desk, row: int) -> tuple[int, int]:
    if not PLAIN and desk.sparse:
        return desk.row_starts[row], desk.row_starts[row + 1] - desk.row_starts[row]
    return row * desk.bidder_count, desk.bidder_count


def _ask_bidders(desk: Desk, to_learn: bool) -> None:
    """Have each cohort bid on, or learn from, its stretch of the auction's entries."""
    entries, size = desk.entries, desk.size
    if PLAIN or desk.one_cohort:
        desk.cohort, desk.first, desk.last = 1, 0, size
        if target := desk.cohorts[1].react if to_learn else desk.cohorts[1].act:
            call(target, desk.address)
        return
    first = 0
    while first < size:
        desk.cohort = desk.accounts[entries[first].bidder].cohort
        cohort = desk.cohorts[desk.cohort]
        last = size
        if entries[size - 1].bidder >= cohort.end:
            last = first + 1 if desk.sparse else cohort.end
            while entries[last].bidder < cohort.end:
                last += 1
        desk.first, desk.last = first, last
        target = cohort.react if to_learn else cohort.act
        if target:
            call(target, desk.address)
        first = last


def _appraise(desk: Desk) -> None:
    """Replace the values of bidders who have a valuation by their marginal values."""
    desk.gaps = True
    for k in range(desk.size):
        entry = desk.entries[k]
        account = desk.accounts[entry.bidder]
        if account.valuation and entry.value > 0:
            clicks = account.quality * desk.click_rates[0]
            entry.value = _gain(desk, entry.bidder, entry.value * clicks, False) / clicks


def _gain(desk: Desk, bidder: int, amount: float, won: bool) -> float:
    desk.cohort, desk.first, desk.amount = desk.accounts[bidder].valuation, bidder, amount
    cohort = desk.cohorts[desk.cohort]
    call(cohort.react if won else cohort.act, desk.address)
    desk.cohort = 0
    return desk.amount


def _settle(desk: Desk) -> None:
    """Check what the mechanism decided, and charge the winners."""
    row = desk.round - desk.block_start
    outside_wins = 0
    for slot in range(len(desk.click_rates)):
        k, price = desk.winners[slot], desk.prices[slot]
        outside_wins += k == OUTSIDE
        if k == NOBODY or (k == OUTSIDE and desk.outside_bid > 0 and outside_wins == 1):
            continue
        entry = desk.entries[k]
        if not (0 <= k < desk.size and entry.bid > 0 and entry.clicks == 0):
            raise PluginError("infeasible allocation: a slot takes one bid, and a bid one slot")
        if unlikely(not 0 <= price <= entry.bid):
            if not 0 <= price <= entry.bid * (1 + TOLERANCE):
                raise PluginError("a price must lie between zero and the winner's bid")
            price = desk.prices[slot] = entry.bid

        account = desk.accounts[k if PLAIN else entry.bidder]
        entry.clicks = clicks = account.quality * desk.click_rates[slot]
        entry.payment = payment = at_most(price * clicks, account.remaining)
        spend = account.spend + payment
        account.spend_error += payment - (spend - account.spend)
        account.spend = spend
        _balance(account, desk.round)
        worth = entry.value * clicks
        if EXTRAS and account.valuation:
            amount = desk.values[_row_of_values(desk, row)[0] + k] * clicks
            worth = _gain(desk, entry.bidder, amount, True)
        account.value += worth
        account.clicks += clicks
        account.wins += 1
        desk.total_clicks += clicks
        for column in range(desk.outcomes.shape[1]):
            desk.outcome_totals[entry.bidder, column] += desk.outcomes[row, column]


def _trace(desk: Desk) -> None:
    if desk.round == desk.sale_marks[desk.sale_mark]:
        desk.sale_mark += 1
        for slot in range(len(desk.click_rates)):
            sale, k = desk.sales[desk.sale_count + slot], desk.winners[slot]
            sale.round, sale.slot, sale.winner = desk.round, slot, k
            if k >= 0:
                entry = desk.entries[k]
                sale.winner, sale.value, sale.bid = entry.bidder, entry.value, entry.bid
                sale.clicks, sale.payment = entry.clicks, entry.payment
                sale.price = desk.prices[slot]
        desk.sale_count += desk.slots
    mark, paths = desk.path_mark, desk.paths
    if desk.round == desk.path_marks[mark]:
        desk.path_mark += 1
        desk.path_clicks[mark] = desk.total_clicks
        for i in range(desk.bidder_count):
            account = desk.accounts[i]
            paths[0, mark, i] = account.earlier_spend + min(account.spend, account.budget)
            paths[1, mark, i] = account.earlier_value + account.value
            paths[2, mark, i] = _open_number(account.traced, 0).value if account.traced else np.nan
    desk.next_mark = min(desk.sale_marks[desk.sale_mark], desk.path_marks[desk.path_mark])


def _close_auction(desk: Desk) -> None:
    """Put the auction on the tape if one is kept, and wipe it for the next."""
    if EXTRAS and desk.keeping:
        lot = desk.lots[desk.lot_count]
        lot.round, lot.time, lot.segment = desk.round, desk.time, desk.segment
        lot.start, lot.size, lot.outside_bid = desk.entry_count, desk.size, desk.outside_bid
        lot.first_quote, lot.slots = desk.quote_count, desk.slots
        quotes = desk.size * desk.slots * desk.quoting
        copy_rows(desk.entries, desk.taped_entries[lot.start], desk.size)
        copy_rows(desk.quotes, desk.taped_quotes[lot.first_quote], quotes)
        desk.lot_count += 1
        desk.entry_count += desk.size
        desk.quote_count += quotes
    for slot in range(len(desk.click_rates)):
        if desk.winners[slot] >= 0:
            entry = desk.entries[desk.winners[slot]]
            entry.clicks = entry.payment = 0.0
        desk.winners[slot], desk.prices[slot] = NOBODY, 0.0


def _deliver(desk: Desk, time: float) -> None:
    """Let bidders learn from the auctions whose delay has passed by `time`."""
    while desk.delivered < desk.lot_count and desk.lots[desk.delivered].time + desk.delay <= time:
        lot = desk.lots[desk.delivered]
        desk.round, desk.segment, desk.size, desk.slots = (
            lot.round,
            lot.segment,
            lot.size,
            lot.slots,
        )
        copy_rows(desk.taped_entries[lot.start], desk.entries, lot.size)
        copy_rows(
            desk.taped_quotes[lot.first_quote], desk.quotes, lot.size * lot.slots * desk.quoting
        )
        _ask_bidders(desk, True)
        for k in range(lot.size):
            desk.entries[k].clicks = desk.entries[k].payment = 0.0
        desk.delivered += 1
