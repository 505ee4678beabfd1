"""The memory that the auction loop shares with the plug-ins' kernels."""

import functools
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from bidsim.protocol.book import Book
from bidsim.protocol.mechanism import Quote
from bidsim.protocol.native import opener
from bidsim.protocol.records import (
    Array,
    Indices,
    Matrix,
    Padded,
    Record,
    Vector,
    record_class,
    small,
)

CATCH_UP, TICK, RENEW = range(3)  # why bidders are woken between auctions


class Account(Padded):
    """The engine's ledger for one bidder, in the current budget period."""

    budget: float
    remaining: float
    affordable: float  # the highest bid that stands as it is
    fallback: float  # what a higher one becomes: the most that she can pay, or zero if she skips
    dust: float  # a remainder up to this is zero
    per_click: float  # the price in the top slot at which she pays one unit of money
    caps: bool
    quality: float
    reserve: float
    rate: float  # planned spend per round, or per unit of time for an even plan
    first_round: int  # her flight within the period
    end_round: int
    seen: int  # the first round that she has not been told of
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


class Entry(Padded):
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

    # The trace. Each list of marks ends in -1.
    sale_marks: Indices
    sale_mark: int
    sales: Sale
    sale_count: int
    path_marks: Indices
    path_mark: int
    paths: Annotated[NDArray[np.float64], Array("f8", 3)]  # spend, value, multiplier; mark; bidder
    path_clicks: Vector
    total_clicks: float


@functools.cache
def desk_opener(is_small: bool, shape: tuple[int, int] | None) -> Any:
    """How compiled code opens a desk, with what it may assume of the market built in.

    The `shape` of an auction is its number of slots, and of places that are ranked.
    """
    known: dict[str, Any] = (
        {"accounts": small(Account), "entries": small(Entry)} if is_small else {}
    )
    if shape:
        slots, places = shape
        lengths = dict.fromkeys(("click_rates", "winners", "prices"), slots)
        lengths |= {"thresholds": places, "ranked": places + 1, "ranked_keys": places + 1}
        known |= {name: Desk._kinds[name]._replace(length=n) for name, n in lengths.items()}
    return opener(record_class("Desk", known, Desk))
