"""The log of recent auctions, which late feedback is delivered from and observers read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bidsim.compiler.native import copy_rows
from bidsim.compiler.records import column, regrown
from bidsim.market.engine.state import Bid, EngineState, LoggedAuction, LogState, Win
from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import Quote
from bidsim.protocol.plugin import Floats, Ints

MAX_WAITING_NUMBERS = 2**26  # of the auctions whose feedback is on its way
_ENTRIES_AT_ONCE = 2**15


@dataclass(frozen=True)
class Bids:
    """Every bid of some consecutive auctions, all in one budget period and under one mechanism.

    Auction a has the entries from `starts[a]` up to `starts[a + 1]`, in order of bidder. An entry
    whose value is zero is a bidder who was not eligible. Copy what you keep.
    """

    period: int
    # By auction.
    rounds: Ints
    times: Floats
    segments: Ints
    outside_bids: Floats  # zero if there was none, or if it was under the reserve
    starts: Ints
    # By entry.
    bidders: Ints
    values: Floats  # as she was shown it: predicted, or marginal for a bidder with a valuation
    bids: Floats
    scores: Floats  # what the auction ranked by; zero under the reserve
    bids_per_money: Floats  # how much she can bid for each unit of her budget; only with quotes
    # By entry that is quoted, which is each one unless the replay has `max_multiples`.
    quoted: Ints  # the entry
    quotes: dict[str, Floats]  # each field of `Quote`, by slot too; empty unless asked for
    # By slot that a bidder won.
    wins: dict[str, Any]  # each field of `Win`
    winners: Ints  # the entry

    def by_entry(self, name: str) -> Floats:
        """One of the fields of `wins` for each entry, with zero for those that lost."""
        amounts = np.zeros(len(self.bidders))
        amounts[self.winners] = self.wins[name]
        return amounts

    @cached_property
    def clicks(self) -> Floats:
        return self.by_entry("clicks")

    @cached_property
    def payments(self) -> Floats:
        return self.by_entry("payment")


Observer = Callable[[Bids], object]


def log_auction(state: EngineState, outside_bid: float) -> None:
    auction, log = state.auction, state.log
    kept = log.auctions[log.auction_count]
    kept.round, kept.time, kept.segment = auction.round, auction.time, auction.segment
    kept.size, kept.slots, kept.outside_bid = auction.size, auction.slots, outside_bid
    kept.start, kept.first_quote = log.entry_count, log.quote_count
    kept.truthful = auction.truthful
    if log.delay and not state.scores_are_bids:
        for k in range(kept.size):
            log.reserves[kept.start + k] = state.terms[state.entries[k].bidder].reserve
    if len(log.bids_per_money):
        for k in range(kept.size):
            log.bids_per_money[kept.start + k] = state.terms[state.entries[k].bidder].bid_per_money
    copy_rows(state.entries, log.entries[kept.start], kept.size)
    copy_rows(state.quotes, log.quotes[kept.first_quote], _quote_count(state))
    log.auction_count += 1
    log.entry_count += kept.size
    log.quote_count += _quote_count(state)
    log.quoted_count += auction.quoted


def feedback_is_due(log: LogState, time: float) -> bool:
    waiting = log.delay > 0 and log.delivered < log.auction_count
    return waiting and log.auctions[log.delivered].time + log.delay <= time


def restore_auction(state: EngineState) -> None:
    """Put back the oldest auction that bidders have not learned from."""
    auction, log = state.auction, state.log
    kept = log.auctions[log.delivered]
    auction.round, auction.segment = kept.round, kept.segment
    auction.size, auction.quoted, auction.slots = kept.size, kept.size, kept.slots
    copy_rows(log.entries[kept.start], state.entries, kept.size)
    copy_rows(log.quotes[kept.first_quote], state.quotes, _quote_count(state))
    auction.truthful, log.first_reserve = kept.truthful, kept.start
    log.delivered += 1
    while log.delivered_wins < log.win_count and log.wins[log.delivered_wins].round == kept.round:
        win = log.wins[log.delivered_wins]
        entry = state.entries[win.entry]
        entry.won, entry.clicks, entry.payment = True, win.clicks, win.payment
        log.delivered_wins += 1


def _quote_count(state: EngineState) -> int:
    return state.auction.quoted * state.auction.slots if state.participants.needs_prices else 0


class AuctionLog:
    def __init__(self, state: EngineState, delay: float, show_quotes: bool) -> None:
        self.state, self._show_quotes = state, show_quotes
        self.observers: list[Observer] = []
        self._quote_room = 0
        state.log.max_multiples = state.log.bids_per_money = np.empty(0)
        state.log.delay, state.log.wins, state.log.reserves = delay, Win(), np.empty(0)

    def check_size(self, waiting_bids: float, slots: int) -> None:
        """Refuse a delay during which so many bids would wait, if they take too much memory."""
        quoted = slots * Quote._width if self.state.participants.needs_prices else 0
        reserves = 0 if self.state.scores_are_bids else 1
        most = MAX_WAITING_NUMBERS // (Bid._width + quoted + reserves)
        if waiting_bids > most:
            raise InputError(
                f"the feedback on about {waiting_bids:,.0f} bids would be on its way at once, and "
                f"this market holds at most {most:,}; shorten the delay"
            )

    def limit_quotes(self, max_multiples: Floats) -> None:
        """See `Run.replay`. A delay keeps auctions whole, so there it does nothing."""
        log = self.state.log
        if not log.delay:
            log.max_multiples = max_multiples
            log.quoted = np.empty(max(_ENTRIES_AT_ONCE, self.state.bidder_count), np.int64)

    def make_room(self, start: int, stop: int, slots: int) -> int:
        """Get ready for some of the rounds from `start` to `stop`. Returns the one after them."""
        state, log = self.state, self.state.log
        if not (log.delay or self.observers):
            log.active = False
            return stop
        if not log.active:
            log.active = True
            log.auctions, log.entries, log.quotes = LoggedAuction(), Bid(), Quote()
            log.auction_count = log.entry_count = log.quote_count = log.win_count = 0
            self._quote_room = 0
        done = log.delivered if log.delay else log.auction_count
        waiting = done < log.auction_count
        entry = log.auctions[done].start if waiting else log.entry_count
        quote = log.auctions[done].first_quote if waiting else log.quote_count

        # The waiting entries are copied each time, so make room for half as many again.
        room = _ENTRIES_AT_ONCE + (log.entry_count - entry) // 2
        if state.sparse:
            first = start - state.block.start
            starts = state.block.row_starts[first : first + stop - start + 1]
            auctions = max(1, int(np.searchsorted(starts, starts[0] + room, "right")) - 1)
            entries = int(starts[auctions] - starts[0])
        else:
            auctions = max(1, min(stop - start, room // state.bidder_count))
            entries = auctions * state.bidder_count
        quotes = entries * slots if state.participants.needs_prices else 0

        log.auctions = regrown(log.auctions, done, log.auction_count, auctions)
        log.entries = regrown(log.entries, entry, log.entry_count, entries)
        if log.delay:
            kept = log.reserves[entry : log.entry_count]
            log.reserves = np.zeros(len(kept) + entries)
            log.reserves[: len(kept)] = kept
        if self._show_quotes:
            log.bids_per_money = np.empty(log.entry_count - entry + entries)
        if waiting or quotes > self._quote_room:  # else the old table serves: it is slow to clear
            log.quotes = regrown(log.quotes, quote, log.quote_count, quotes)
            self._quote_room = quotes
        win = log.delivered_wins if log.delay else log.win_count
        log.wins = regrown(log.wins, win, log.win_count, auctions * slots + 1)
        log.win_count, log.delivered_wins = log.win_count - win, 0
        self._first_win, log.quoted_count = log.win_count, 0
        column(log.auctions, "start")[:] -= entry
        column(log.auctions, "first_quote")[:] -= quote
        log.auction_count, log.delivered = log.auction_count - done, 0
        log.entry_count, log.quote_count = log.entry_count - entry, log.quote_count - quote
        return start + auctions

    def show(self, auctions: int, period: int) -> None:
        """Show the observers the last `auctions`."""
        if not self.observers:
            return
        log = self.state.log
        first = log.auctions[log.auction_count - auctions]
        rows = slice(log.auction_count - auctions, log.auction_count)
        entries = slice(first.start, log.entry_count)
        quoted = slice(first.first_quote, log.quote_count)
        starts = np.append(column(log.auctions, "start")[rows], log.entry_count) - first.start
        wins = {f: column(log.wins, f)[self._first_win : log.win_count] for f in Win._kinds}
        listed = log.quoted[: log.quoted_count] if len(log.max_multiples) else None
        bids = Bids(
            period=period,
            rounds=column(log.auctions, "round")[rows],
            times=column(log.auctions, "time")[rows],
            segments=column(log.auctions, "segment")[rows],
            outside_bids=column(log.auctions, "outside_bid")[rows],
            starts=starts,
            bidders=column(log.entries, "bidder")[entries],
            values=column(log.entries, "value")[entries],
            bids=column(log.entries, "bid")[entries],
            scores=column(log.entries, "score")[entries],
            bids_per_money=log.bids_per_money[entries],
            quoted=np.arange(starts[-1]) if listed is None else listed,
            quotes={
                field: column(log.quotes, field)[quoted].reshape(-1, first.slots)
                for field in (Quote._kinds if self._show_quotes else ())
            },
            wins=wins,
            winners=starts[wins["round"] - first.round] + wins["entry"],
        )
        for observer in list(self.observers):
            observer(bids)
