"""What follows a win in a market with rates: clicks, a bill and conversions, now or late."""

import math
from typing import TYPE_CHECKING

import numpy as np

from bidsim.compiler.records import column, regrown
from bidsim.compiler.vectors import choose, fold, fold_in_turn, prefetch
from bidsim.market.engine.state import (
    Account,
    AuctionState,
    ClickState,
    EngineState,
    Entry,
    Estimates,
    Pending,
    Queue,
    Terms,
    Win,
)
from bidsim.market.predictors import Learned
from bidsim.market.values.draws import uniform_at
from bidsim.protocol.plugin import Floats

if TYPE_CHECKING:
    from bidsim.market.market import Market


def predicted(estimates: Estimates, given: Floats, cell: int, truth: float, pair: int) -> float:
    """One bid's predicted rate. `pair` numbers its bidder and segment."""
    if len(estimates.events) == 0:
        return float(given[cell]) if len(given) else truth
    events = estimates.prior_events + estimates.events[pair]
    mean: float = events / (estimates.prior_exposure + estimates.exposure[pair])
    if len(given) == 0:
        return mean
    # The cube root of a gamma variable is close to normal.
    root = max(1 - 1 / (9 * events) + float(given[cell]) / (3 * math.sqrt(events)), 0.0)
    return float(mean * root * root * root)


def observe(estimates: Estimates, pair: int, events: float, exposure: float) -> None:
    if len(estimates.events):
        estimates.events[pair] += events
        estimates.exposure[pair] += exposure


def note_gap(auction: AuctionState) -> None:
    auction.first_gap = min(auction.first_gap, auction.round)


def pair_of(state: EngineState, bidder: int, segment: int) -> int:
    return bidder * state.segment_count + segment


def show_predicted_values(state: EngineState, model: ClickState, offset: int) -> None:
    """Replace each entry's true value by the worth of the conversions that are predicted for it."""
    entries, size, cvr = state.entries, state.auction.size, model.cvr
    if len(model.learned_cvr.events):
        for k in range(size):
            pair = pair_of(state, entries[k].bidder, state.auction.segment)
            entries[k].pcvr = predicted(model.learned_cvr, model.pcvr, offset + k, 0.0, pair)
    else:
        pcvr = model.pcvr if len(model.pcvr) else cvr
        fold(_copy_pcvr, 0, size, 0, entries, pcvr, offset)
        for k in range(0, size, 8):
            prefetch(pcvr, offset + size + 128 + k)
    for k in range(0, size, 8):
        prefetch(cvr, offset + size + 128 + k)
    if state.sparse:
        fold_in_turn(_show_value, 0, size, False, entries, state.accounts, cvr, offset, True)
    elif fold(_show_value, 0, size, False, entries, state.accounts, cvr, offset, False):
        note_gap(state.auction)


def _copy_pcvr(k: int, nothing: int, entries: Entry, pcvr: Floats, offset: int) -> int:
    entries[k].pcvr = pcvr[np.uint64(offset + k)]
    return nothing


def _show_value(
    k: int, gaps: bool, entries: Entry, accounts: Account, cvr: Floats, offset: int, sparse: bool
) -> bool:
    entry = entries[k]
    worth = accounts[entry.bidder if sparse else k].conversion_value
    shown = choose(
        worth > 0, worth * entry.pcvr, entry.value * (entry.pcvr / cvr[np.uint64(offset + k)])
    )
    entry.value = shown = choose(entry.value > 0, shown, 0.0)
    return gaps | bool(shown == 0)


def draw_outcome(
    model: ClickState, account: Account, terms: Terms, win: Win, price: float, cell: int
) -> float:
    """Turn a win's expected clicks and value into what happens. Returns what that costs her."""
    if model.drawn:
        clicked = uniform_at(account.click_key, win.round) < win.expected_clicks
        win.clicks = 1.0 if clicked else 0.0
        win.realised_value = win.clicks * win.value_per_click
    if len(model.cvr):
        cvr = model.cvr[cell]
        win.conversions = win.clicks * cvr
        if model.drawn:
            converts = uniform_at(account.conversion_key, win.round) < cvr
            win.conversions = win.clicks if converts else 0.0
            win.realised_value = win.conversions * win.value_per_click / cvr
        account.expected_conversions += win.expected_clicks * cvr
    win.expected_payment = price * (terms.billed_rate * win.click_rate)
    account.expected_spend += win.expected_payment
    account.conversions += win.conversions
    account.realised_value += win.realised_value
    return win.expected_payment if model.by_impression else price * win.clicks


def push(queue: Queue, time: float, bidder: int) -> Pending:
    """A new row, which falls due after the queue's delay."""
    row = queue.rows[queue.tail]
    row.due, row.bidder = time + queue.delay, bidder
    queue.tail += 1
    return row


def is_due(queue: Queue, time: float) -> bool:
    return queue.head < queue.tail and queue.rows[queue.head].due <= time


def report_later(state: EngineState, arm: int, win: Win) -> None:
    """Queue the report of what a win's clicks came to."""
    entry = state.entries[win.entry]
    report = push(state.reports, state.auction.time, entry.bidder)
    report.arm, report.round, report.segment = arm, win.round, state.auction.segment
    report.clicks, report.conversions, report.payment = win.clicks, win.conversions, win.payment
    worth = state.accounts[entry.bidder].conversion_value
    report.value = worth * win.conversions if worth > 0 else win.realised_value
    report.predicted_value = entry.value * win.clicks


def make_room(queue: Queue, rows: int) -> None:
    """Drop what has been delivered, if that is needed to fit so many more rows."""
    if queue.active and queue.tail + rows > len(column(queue.rows, "due")):
        waiting = queue.tail - queue.head
        queue.rows = regrown(queue.rows, queue.head, queue.tail, 2 * rows + waiting)
        queue.head, queue.tail = 0, waiting


def click_state(market: "Market") -> ClickState:
    """One arm's click model, before any outcome."""
    model = ClickState()
    model.drawn, model.by_impression = market.clicks == "drawn", market.billing == "impression"
    if isinstance(market.pctr, Learned):
        _start_estimates(model.learned_ctr, market.pctr, market.mean_rates.ctr, market)
    if isinstance(market.pcvr, Learned):
        _start_estimates(model.learned_cvr, market.pcvr, market.mean_rates.cvr, market)
    return model


def _start_estimates(estimates: Estimates, rule: Learned, means: Floats, market: "Market") -> None:
    pairs = len(market.bidders) * len(market.segment_names)
    estimates.events, estimates.exposure = np.zeros((2, pairs))
    estimates.prior_events = rule.weight
    estimates.prior_exposure = rule.weight / (rule.prior or float(means.mean()) or 1.0)
