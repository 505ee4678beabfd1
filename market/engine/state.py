"""The memory that the auction loop shares with the plug-ins' kernels."""

import functools
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from bidsim.compiler.native import opener
from bidsim.compiler.records import (
    SMALL_STRIDE,
    Array,
    Indices,
    Layout,
    Matrix,
    Record,
    Vector,
    laid_out,
    record_class,
)
from bidsim.protocol.book import Book
from bidsim.protocol.mechanism import Quote

CATCH_UP, TICK, RENEW = range(3)  # why bidders are woken between auctions


class Account(Record):
    """The engine's ledger for one bidder, in the current budget period."""

    # What every auction reads comes first, to share a cache line.
    affordable: float  # the highest bid that stands as it is
    fallback: float  # what a higher one becomes: the most that she can pay, or zero if she skips
    fallback_score: float
    too_low: float  # the highest bid that misses her reserve
    quality: float
    reserve: float
    rate: float  # planned spend per eligible auction, round or unit of time, as her plan says
    seen: int  # the first round that she has not been told of

    budget: float
    remaining: float
    dust: float  # a remainder up to this is zero
    per_click: float  # the price in the top slot at which she pays one unit of money
    caps: bool
    first_round: int  # her flight within the period
    end_round: int
    auctions: float  # how many of those rounds she is eligible for
    cohort: int
    valuation: int  # its cohort, or zero for additive values
    curious: bool  # whether she is quoted
    traced: int  # the address of her multiplier

    spend: float
    spend_error: float  # what rounding dropped from `spend`
    value: float
    clicks: float
    wins: int
    exhausted: int  # the round from which the budget could buy nothing more, or -1
    earlier_spend: float  # in the periods before this one
    earlier_value: float


class Entry(Record):
    """One bidder in one auction."""

    bidder: int
    value: float
    bid: float
    score: float
    clicks: float
    payment: float


class Lot(Record):
    """An auction that is kept on the tape, for late feedback or for a watcher."""

    round: int
    time: float
    segment: int
    start: int  # its first entry
    size: int
    first_quote: int
    slots: int
    outside_bid: float


class Cohort(Record):
    """Neighbouring plug-ins that share their kernels. The mechanism is cohort 0."""

    end: int  # the bidder after its last
    states: int  # the address at which bidder 0's state would lie
    stride: int
    # Kernels, as `native.call` takes them, or zero.
    act: int  # bid, clear an auction, or appraise
    react: int  # learn, quote, or record a win
    wake: int


class Sale(Record):
    """One slot of one traced auction."""

    round: int
    slot: int
    winner: int  # a bidder, NOBODY or OUTSIDE
    value: float
    bid: float
    price: float
    clicks: float
    payment: float


class Desk(Book):
    """Everything that one run's kernels work on."""

    accounts: Account
    cohorts: Cohort
    entries: Entry
    quotes: Quote
    no_quotes: Quote
    bidder_count: int
    one_cohort: bool  # whether all the bidders are in the same one
    slots: int
    quoting: bool
    valuing: bool
    sparse: bool
    gaps: bool  # whether any bidder has missed a round yet
    times: Vector  # of all rounds and of the run's end; empty if time is counted in rounds
    least_reserve: float

    # The arguments of the kernel being called.
    address: int
    cohort: int
    first: int  # a range of entries, or of bidders to wake
    last: int
    reason: int
    amount: float

    # The block of auctions being run. Optional arrays are empty when absent.
    block_start: int
    next_round: int
    stop_round: int
    stop_time: float
    values: Vector
    row_starts: Indices
    row_bidders: Annotated[NDArray[np.int32], Array("i4")]
    segments: Indices
    competing_bids: Vector
    outcomes: Matrix
    outcome_totals: Matrix

    # The tape: copies of recent auctions, if it is kept.
    keeping: bool
    delay: float
    lots: Lot
    taped_entries: Entry
    taped_quotes: Quote
    lot_count: int
    delivered: int
    entry_count: int
    quote_count: int

    # The trace. Each list of marks ends past the last round.
    next_mark: int  # the next round in either list, or an earlier one
    sale_marks: Indices
    sale_mark: int
    sales: Sale
    sale_count: int
    path_marks: Indices
    path_mark: int
    paths: Annotated[NDArray[np.float64], Array("f8", 3)]  # spend, value, multiplier; mark; bidder
    path_clicks: Vector
    total_clicks: float


def layout_of(desk: Desk) -> Layout:
    if desk.bidder_count <= SMALL_STRIDE:
        return Layout.SMALL
    return Layout.ROWS if desk.sparse else Layout.COLUMNS


def tables(layout: Layout) -> tuple[type[Account], type[Entry]]:
    """An auction's entries are side by side even where its bidders are not."""
    return laid_out(Account, layout), laid_out(Entry, layout) if layout is Layout.SMALL else Entry


@functools.cache
def desk_opener(layout: Layout, shape: tuple[int, int] | None) -> Any:
    """How compiled code opens a desk, with what it may assume of the market built in.

    The `shape` of an auction is its number of slots, and of places that are ranked.
    """
    accounts, entries = tables(layout)
    column = Array("f8", step=accounts._step)
    known = {"accounts": accounts, "entries": entries, "qualities": column, "reserves": column}
    if shape:
        slots, places = shape
        lengths = dict.fromkeys(("click_rates", "winners", "prices"), slots)
        lengths |= {"thresholds": places, "ranked": places + 1, "ranked_keys": places + 1}
        known |= {name: Desk._kinds[name]._replace(length=n) for name, n in lengths.items()}
    return opener(record_class("Desk", known, Desk))
