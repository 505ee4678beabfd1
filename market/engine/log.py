"""The tape of recent auctions, which late feedback is delivered from and watchers read."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bidsim.compiler.records import column, fill, regrown
from bidsim.market.engine.state import Desk, Entry, Lot, layout_of, tables
from bidsim.protocol.mechanism import Quote
from bidsim.protocol.plugin import Floats, Ints


class Bids(NamedTuple):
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
    values: Floats  # marginal, for a bidder with a valuation
    bids: Floats
    scores: Floats  # quality × bid, or zero under the reserve
    clicks: Floats
    payments: Floats
    quotes: dict[str, Floats]  # each field of `Quote`, as entries × slots; empty unless asked for


Watcher = Callable[[Bids], object]


class Tape:
    def __init__(self, desk: Desk, quote_all: bool) -> None:
        self.desk, self.quote_all = desk, quote_all
        self.watchers: list[Watcher] = []
        desk.entries = entries = tables(layout_of(desk))[1](desk.bidder_count)
        fill(entries, bidder=np.arange(desk.bidder_count))
        desk.bids, desk.bidders = column(entries, "bid"), column(entries, "bidder")
        desk.scores, desk.keys = column(entries, "score"), column(entries, "score").view(np.int64)
        self._slots = 0

    def fit_slots(self) -> None:
        """Make room for the quotes of a newly seated mechanism, and of those before it."""
        desk, slots = self.desk, len(self.desk.click_rates)
        if slots > self._slots:
            self._slots = slots
            desk.no_quotes = blank = Quote(slots)
            blank._cells[:] = np.nan
            desk.quotes = Quote(desk.bidder_count * slots) if desk.quoting else blank

    def make_room(self, auctions: int, entries: int) -> None:
        """Drop the auctions that every bidder has learned from, and add room for more."""
        desk = self.desk
        if not desk.keeping:
            desk.keeping = True
            desk.lots, desk.taped_entries, desk.taped_quotes = Lot(), Entry(), Quote()
            desk.lot_count = desk.entry_count = desk.quote_count = 0
        done = desk.delivered if desk.delay else desk.lot_count
        waiting = done < desk.lot_count
        entry = desk.lots[done].start if waiting else desk.entry_count
        quote = desk.lots[done].first_quote if waiting else desk.quote_count
        quotes = entries * len(desk.click_rates) * desk.quoting
        desk.lots = regrown(desk.lots, done, desk.lot_count, auctions)
        desk.taped_entries = regrown(desk.taped_entries, entry, desk.entry_count, entries)
        desk.taped_quotes = regrown(desk.taped_quotes, quote, desk.quote_count, quotes)
        column(desk.lots, "start")[:] -= entry
        column(desk.lots, "first_quote")[:] -= quote
        desk.lot_count, desk.delivered = desk.lot_count - done, 0
        desk.entry_count, desk.quote_count = desk.entry_count - entry, desk.quote_count - quote

    def show(self, auctions: int, period: int) -> None:
        """Show the watchers the last `auctions`."""
        desk = self.desk
        if not (self.watchers and auctions):
            return
        first = desk.lots[desk.lot_count - auctions]
        lots = slice(desk.lot_count - auctions, desk.lot_count)
        entries = slice(first.start, desk.entry_count)
        quoted = slice(first.first_quote, desk.quote_count)
        bids = Bids._make(
            [
                period,
                *(column(desk.lots, f)[lots] for f in ("round", "time", "segment", "outside_bid")),
                np.append(column(desk.lots, "start")[lots], desk.entry_count) - first.start,
                *(column(desk.taped_entries, field)[entries] for field in Entry._kinds),
                {
                    field: column(desk.taped_quotes, field)[quoted].reshape(-1, first.slots)
                    for field in (Quote._kinds if self.quote_all else ())
                },
            ]
        )
        for watcher in list(self.watchers):
            watcher(bids)
