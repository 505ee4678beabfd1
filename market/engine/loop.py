"""The auction loop. It knows no plug-in, and reaches each through its kernels."""

import functools
from typing import Any

import numpy as np

from bidsim.compiler.functions import compile_function, specialised
from bidsim.compiler.native import call
from bidsim.compiler.records import Layout
from bidsim.compiler.vectors import fold, prefetch, rarely, unlikely
from bidsim.market.engine.clicks import (
    draw_outcome,
    is_due,
    note_gap,
    observe,
    pair_of,
    report_later,
    show_predicted_values,
)
from bidsim.market.engine.ledger import bill_later, charge, charge_due_bills, credit, payable
from bidsim.market.engine.log import feedback_is_due, log_auction, restore_auction
from bidsim.market.engine.state import (
    MECHANISM,
    NEVER,
    Cohort,
    EngineState,
    Entry,
    MechanismState,
    Terms,
    Win,
    mechanism_opener,
    state_opener,
    time_of,
)
from bidsim.market.engine.terms import check_bids, submit
from bidsim.market.engine.terms_by_bid import add_boosts, set_terms_by_bid
from bidsim.market.engine.trace import trace_auction
from bidsim.protocol.book import NOBODY, OUTSIDE, TOLERANCE
from bidsim.protocol.errors import PluginError
from bidsim.protocol.plugin import Floats, Ints

BID, LEARN = range(2)  # what bidders are asked to do
_PIECE = 128  # the entries that a call serves, in a wide market

# What `compiled` specialises.
open_state: Any = None
open_mechanism: Any = None
EXTRAS = True  # whether there may be valuations, a delay or a log
RATES = False  # whether there may also be rates, levers by bid, late bills or arms
PLAIN = False  # whether the market is dense, with one cohort and no extras
WIDE = False  # whether it is dense, with too many bidders for the small layout


@functools.cache
def compiled(function: Any, layout: Layout, one_slot: bool = False, **flags: bool) -> Any:
    """A function of this module, compiled for one kind of market."""
    openers = {
        "open_state": state_opener(layout),
        "open_mechanism": mechanism_opener(layout, (1, 1) if one_slot else None),
    }
    flags["WIDE"] = layout is Layout.COLUMNS
    return compile_function(specialised(function, openers | flags))


def run_auctions(address: int) -> None:
    """Hold the block's auctions from `next_round` up to `stop_round`."""
    state = open_state(address, 1)
    block, mechanism = state.block, open_mechanism(state.mechanisms[0], 1)
    if PLAIN:  # every auction has the same shape
        state.call.first, state.call.last = 0, state.bidder_count
        _set_shape(state, mechanism, state.bidder_count)
    have_bid = False
    for now in range(block.next_round, block.stop_round):
        time = time_of(state, now)
        if EXTRAS:
            _deliver(state, time, now)
        if RATES and len(block.arms):
            state.auction.arm = block.arms[now - block.start]
            mechanism = open_mechanism(state.mechanisms[state.auction.arm], 1)
        offset = _open_auction(state, mechanism, now, time, have_bid)
        if RATES and mechanism.terms_vary:
            set_terms_by_bid(state, mechanism, offset)
        if RATES and len(mechanism.model.cvr):
            show_predicted_values(state, mechanism.model, offset)
        if EXTRAS and state.participants.has_valuations:
            _appraise(state, mechanism)
        if not have_bid:
            _ask_bidders(state, BID)
        if not PLAIN and not state.sparse and len(state.participants.order):
            _submit_all(state)
        if RATES and mechanism.boosted:
            add_boosts(state)
        _clear(state, mechanism)
        _settle(state, mechanism, offset)
        have_bid = PLAIN and not WIDE and _may_bid_ahead(state, now)
        if have_bid:
            state.call.cohort = 0
            call(state.participants.cohorts[0].learn_and_bid, state.address)
        elif not EXTRAS or state.log.delay == 0:
            _ask_bidders(state, LEARN)
        if unlikely(now == state.trace.next_mark):
            trace_auction(state, mechanism)
        if EXTRAS and state.log.active:
            log_auction(state, mechanism.outside_bid)
        _close_auction(state, mechanism)
    block.next_round = block.stop_round
    if EXTRAS:
        _deliver(state, block.stop_time, block.stop_round)


def notify_bidders(address: int, bidders: Ints) -> None:
    """Call each of these bidders between auctions, for the reason in `state.call`."""
    state = open_state(address, 1)
    for i in bidders:
        state.call.cohort, state.call.first, state.call.last = state.roles[i].cohort, i, i + 1
        cohort = state.participants.cohorts[state.call.cohort]
        if cohort.notify:
            call(cohort.notify, address)


def _open_auction(
    state: EngineState, mechanism: MechanismState, now: int, time: float, have_bid: bool
) -> int:
    """Give each eligible bidder an entry. Returns where their values lie in the block."""
    auction, block, row = state.auction, state.block, now - state.block.start
    auction.round = mechanism.round = now
    auction.time = mechanism.time = time
    if len(block.segments):
        auction.segment = mechanism.segment = block.segments[row]
    offset, size = _row_of_values(state, row)
    if not PLAIN:
        _set_shape(state, mechanism, size)

    entries, values = state.entries, block.values
    if EXTRAS:
        fold(_copy_value, 0, size, 0, entries, values, offset)
    else:
        auction.offset = offset
    if not have_bid and auction.first_gap == NEVER and _has_zero(state, offset, size):
        note_gap(auction)
    auction.next_cell = offset + size
    if not WIDE and size <= 256:
        _prefetch_row(values, offset + size + 128, size)
    if not PLAIN and state.sparse:
        bidders = block.row_bidders
        fold(_copy_bidder, 0, size, 0, entries, bidders, offset)
        for k in range(0, size, 16):
            prefetch(bidders, offset + size + 256 + k)
        _sort_entries(state)
    return offset


def _has_zero(state: EngineState, offset: int, size: int) -> bool:
    block = state.block
    return not block.has_no_zeros and fold(_is_zero, offset, offset + size, False, block.values)


def _may_bid_ahead(state: EngineState, now: int) -> bool:
    """Whether the lone cohort can bid in the next auction as it learns from this one."""
    auction = state.auction
    if not state.participants.cohorts[0].learn_and_bid or auction.first_gap != NEVER:
        return False
    if now == state.trace.next_mark or now + 1 == state.block.stop_round:
        return False
    return not _has_zero(state, auction.next_cell, state.bidder_count)


def _prefetch_row(values: Floats, start: int, size: int) -> None:
    """Short rows come in bursts, which the processor would not fetch until they were needed."""
    cell = start
    while cell < start + size:  # a `range` would be unrolled, which costs more than it saves
        prefetch(values, cell)
        cell += 8


def _set_shape(state: EngineState, mechanism: MechanismState, size: int) -> None:
    state.auction.size = mechanism.size = size
    state.auction.slots, state.auction.truthful = len(mechanism.click_rates), mechanism.truthful


def _copy_value(k: int, nothing: int, entries: Entry, values: Floats, offset: int) -> int:
    entries[k].value = values[np.uint64(offset + k)]  # unsigned indices skip a test
    return nothing


def _is_zero(cell: int, found: bool, values: Floats) -> bool:
    return found | bool(values[np.uint64(cell)] == 0)


def _copy_bidder(k: int, nothing: int, entries: Entry, bidders: Ints, offset: int) -> int:
    entries[k].bidder = bidders[np.uint64(offset + k)]
    return nothing


def _row_of_values(state: EngineState, row: int) -> tuple[int, int]:
    """Where a row of the block begins among its values, and how many it has."""
    if not PLAIN and state.sparse:
        starts = state.block.row_starts
        return starts[row], starts[row + 1] - starts[row]
    return row * state.bidder_count, state.bidder_count


def _sort_entries(state: EngineState) -> None:
    """List the entries of a sparse auction by cohort, if there are several."""
    cohorts, order = state.participants.cohorts, state.participants.order
    if PLAIN or not (state.sparse and len(order)):
        return
    for number in range(state.participants.cohort_count):
        cohorts[number].end = cohorts[number].first
    for k in range(state.auction.size):
        cohort = cohorts[state.roles[state.entries[k].bidder].cohort]
        order[np.uint64(cohort.end)] = k
        cohort.end += 1


def _ask_bidders(state: EngineState, task: int) -> None:
    """Have each cohort bid on, or learn from, its entries."""
    count = 1 if PLAIN else state.participants.cohort_count
    for number in range(count):
        cohort, state.call.cohort = state.participants.cohorts[number], number
        if PLAIN and not WIDE:  # the range is set already
            _call_cohort(state, cohort, task)
            continue
        first, last = (0, state.auction.size) if count == 1 else (cohort.first, cohort.end)
        while first < last:
            stop = first + _PIECE if WIDE and last - first > _PIECE + _PIECE // 2 else last
            if WIDE:
                _prefetch_piece(state, task, first, stop)
            state.call.first, state.call.last = first, stop
            _call_cohort(state, cohort, task)
            first = stop


def _call_cohort(state: EngineState, cohort: Cohort, task: int) -> None:
    kernel = cohort.learn if task == LEARN else cohort.bid  # a call can replace it; see `groups`
    if kernel:
        call(kernel, state.address)


def _prefetch_piece(state: EngineState, task: int, first: int, stop: int) -> None:
    """Ask for some of the next row: its first half during bids, and its second during learning.

    Memory then works while the bidders do. Asked for all at once, the processor would wait for it.
    """
    start = state.auction.next_cell + task * (state.bidder_count // 2)
    ctr = open_mechanism(state.mechanisms[0], 1).model.ctr
    for cell in range(start + first // 2, start + stop // 2, 8):
        prefetch(state.block.values, cell)
        if RATES and len(ctr):
            prefetch(ctr, cell)


def _submit_all(state: EngineState) -> None:
    """Cap and score the bids that cohorts have scattered among a dense auction's entries."""
    size, entries, terms = state.auction.size, state.entries, state.terms
    if state.scores_are_bids:  # a constant in each branch, so that it is not tested for each bid
        check_bids(fold(_submit, 0, size, np.uint64(0), entries, terms, True))
    else:
        check_bids(fold(_submit, 0, size, np.uint64(0), entries, terms, False))


def _submit(k: int, faults: np.uint64, entries: Entry, terms: Terms, plain: bool) -> np.uint64:
    # Adding zero has the compiler store every bid. To store only the changed ones is slower.
    return faults | submit(entries[k], terms[k], entries[k].bid + 0.0, plain)


def _appraise(state: EngineState, mechanism: MechanismState) -> None:
    """Replace the values of bidders who have a valuation by their marginal values."""
    note_gap(state.auction)
    for k in range(state.auction.size):
        entry = state.entries[k]
        if state.roles[entry.bidder].valuation and entry.value > 0:
            clicks = state.terms[entry.bidder].click_rate * mechanism.click_rates[0]
            if clicks > 0:
                entry.value = _gain(state, entry.bidder, entry.value * clicks, False) / clicks


def _gain(state: EngineState, bidder: int, amount: float, won: bool) -> float:
    """What `amount` adds to the value of a bidder with a valuation. If `won`, she keeps it."""
    state.call.cohort = state.roles[bidder].valuation
    state.call.first, state.call.amount = bidder, amount
    cohort = state.participants.cohorts[state.call.cohort]
    call(cohort.learn if won else cohort.bid, state.address)
    state.call.cohort = MECHANISM
    return state.call.amount


def _clear(state: EngineState, mechanism: MechanismState) -> None:
    """Have the mechanism pick the winners and prices, and quote the bidders who need it."""
    auction, block = state.auction, state.block
    if len(block.competing_bids):
        outside = block.competing_bids[auction.round - block.start]
        meets_reserve = outside > mechanism.least_reserve * (1 - TOLERANCE)
        mechanism.outside_bid = outside if meets_reserve else 0.0
    state.call.cohort = MECHANISM
    call(mechanism.clear, mechanism.address)
    if mechanism.quote:
        call(mechanism.quote, mechanism.address)


def _settle(state: EngineState, mechanism: MechanismState, offset: int) -> None:
    """Check what the mechanism decided, and charge the winners."""
    auction, block = state.auction, state.block
    row, outside_wins = auction.round - block.start, 0
    for slot in range(len(mechanism.click_rates)):
        k, price = mechanism.winners[slot], mechanism.prices[slot]
        outside_wins += k == OUTSIDE
        if k == NOBODY or (k == OUTSIDE and mechanism.outside_bid > 0 and outside_wins == 1):
            continue
        entry = state.entries[k]
        if not (0 <= k < auction.size and entry.bid > 0 and not entry.won):
            raise PluginError("infeasible allocation: a slot takes one bid, and a bid one slot")
        if unlikely(not 0 <= price <= entry.bid):
            if not 0 <= price <= entry.bid * (1 + TOLERANCE):
                raise PluginError("a price must lie between zero and the winner's bid")
            price = mechanism.prices[slot] = entry.bid

        i = k if PLAIN else entry.bidder
        account, terms = state.accounts[i], state.terms[i]
        clicks = mechanism.click_rates[slot]
        if not state.scores_are_bids:  # a branch, so that a plain price need not wait for her row
            clicks = rarely(terms.click_rate * clicks)
        if not EXTRAS:
            entry.value = block.values[np.uint64(offset + k)]
        value, cost = entry.value * clicks, price * clicks
        if EXTRAS:
            win = _open_win(state, k, mechanism.click_rates[slot], clicks, cost, offset)
            if RATES:
                cost = draw_outcome(mechanism.model, account, terms, win, price, offset + k)
            clicks, value = win.clicks, win.value
        # The outcome is written before the charge, so that learning need not wait for that.
        entry.won, entry.clicks = True, clicks
        if RATES and state.bills.active:
            entry.payment = bill_later(state, i, cost)
        else:
            entry.payment = payment = payable(account, cost)
            charge(account, terms, payment, auction.round)
        credit(account, clicks, value)
        if EXTRAS:
            _close_win(state, mechanism, entry)
        state.trace.total_clicks += clicks
        for column in range(block.outcomes.shape[1]):
            block.outcome_totals[i, column] += block.outcomes[row, column]


def _open_win(
    state: EngineState, k: int, click_rate: float, clicks: float, cost: float, offset: int
) -> Win:
    """A row for the win of entry k, in which all that happens is what is expected."""
    win, i = state.log.wins[state.log.win_count], state.entries[k].bidder
    win.round, win.entry, win.click_rate = state.auction.round, k, click_rate
    win.value_per_click = state.block.values[offset + k]
    value = win.value_per_click * clicks
    win.value = win.realised_value = (
        _gain(state, i, value, True) if state.roles[i].valuation else value
    )
    win.clicks = win.expected_clicks = clicks
    win.expected_payment, win.conversions = cost, 0.0
    return win


def _close_win(state: EngineState, mechanism: MechanismState, entry: Entry) -> None:
    """Pass a win on to the log, the click model, the reports and an experiment's totals."""
    auction, block, win = state.auction, state.block, state.log.wins[state.log.win_count]
    win.payment = entry.payment
    state.log.win_count += state.log.active
    if RATES:
        exposure = state.accounts[entry.bidder].quality * win.click_rate
        pair = pair_of(state, entry.bidder, auction.segment)
        observe(mechanism.model.learned_ctr, pair, win.clicks, exposure)
        if state.reports.active and win.clicks > 0:
            report_later(state, auction.arm, win)
        if len(block.groups):
            group = block.groups[auction.round - block.start]
            amounts = 1.0, win.clicks, win.conversions, win.payment, win.value, win.realised_value
            for column, amount in enumerate(amounts):  # in the order of `GROUP_TOTALS`
                block.group_totals[group, column] += amount


def _close_auction(state: EngineState, mechanism: MechanismState) -> None:
    for slot in range(len(mechanism.click_rates)):
        if mechanism.winners[slot] >= 0:
            _forget_outcome(state.entries[mechanism.winners[slot]])
        mechanism.winners[slot], mechanism.prices[slot] = NOBODY, 0.0


def _forget_outcome(entry: Entry) -> None:
    entry.won = False
    entry.clicks = entry.payment = 0.0


def _deliver(state: EngineState, time: float, now: int) -> None:
    """Hand over the bills, the feedback and the reports whose delay has passed by `time`."""
    log, reports = state.log, state.reports
    if RATES:
        charge_due_bills(state, time, now)
    while feedback_is_due(log, time):
        first_win = log.delivered_wins
        restore_auction(state)
        _sort_entries(state)
        _ask_bidders(state, LEARN)
        for j in range(first_win, log.delivered_wins):
            _forget_outcome(state.entries[log.wins[j].entry])
    while RATES and is_due(reports, time):
        report = reports.rows[reports.head]
        model = open_mechanism(state.mechanisms[report.arm], 1).model
        pair = pair_of(state, report.bidder, report.segment)
        observe(model.learned_cvr, pair, report.conversions, report.clicks)
        state.call.cohort = state.roles[report.bidder].cohort
        cohort = state.participants.cohorts[state.call.cohort]
        if cohort.convert:
            call(cohort.convert, state.address)
        reports.head += 1
