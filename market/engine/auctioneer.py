"""The mechanism in force: its book, its kernels, and the terms that it sets for each bidder."""

import numpy as np

from bidsim.compiler.records import column, fill, laid_out, location
from bidsim.compiler.vectors import MOST_LEADING
from bidsim.market.engine.groups import Group
from bidsim.market.engine.programs import rules_of
from bidsim.market.engine.state import (
    EngineState,
    MechanismState,
    Terms,
    entry_table,
    layout_of,
)
from bidsim.protocol.book import NOBODY, TOLERANCE
from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import Mechanism, Quote
from bidsim.protocol.plugin import Floats


class Auctioneer:
    def __init__(
        self, state: EngineState, qualities: Floats, caps: list[bool], ties: np.random.Generator
    ) -> None:
        self.state, self._qualities, self._ties = state, qualities, ties
        self.slots: list[tuple[int, tuple[float, ...]]] = []  # from which round, which click rates
        self._most_slots = 0
        count, layout = state.bidder_count, layout_of(state)
        state.terms, state.entries = laid_out(Terms, layout)(count), entry_table(layout)(count)
        fill(state.terms, caps=caps)
        fill(state.entries, bidder=np.arange(count))

    def install(self, mechanism: Mechanism) -> None:
        """Hold the coming auctions under a fresh copy of `mechanism`."""
        state, needs_prices = self.state, self.state.participants.needs_prices
        if needs_prices and not mechanism.quotes:
            name = type(mechanism).__name__
            raise InputError(f"{name} defines no quote method to replay bids by")
        started = mechanism.copy_for_run()
        started.qualities = self._qualities.copy()
        started.start(state.bidder_count)
        slots = len(mechanism.click_rates)
        places = slots + mechanism.extra_ranks
        self.book = book = self._new_book(mechanism.click_rates, places)
        kernels = ("clear", "quote") if needs_prices else ("clear",)
        constants = {"SHAPE": (slots, places) if places < MOST_LEADING else None}
        self.group = Group(state, [started], rules_of(type(started)), kernels, constants, book)
        book.states, book.stride = location(self.group.table)
        book.clear, book.quote = (self.group.kernels.get(name, 0) for name in ("clear", "quote"))
        state.mechanisms = np.array([book.address])

        if slots > self._most_slots:  # late feedback may still bring an earlier mechanism's quotes
            self._most_slots = slots
            state.no_quotes = blank = Quote(slots)
            blank._cells[:] = np.nan
            state.quotes = Quote(state.bidder_count * slots) if needs_prices else blank
        if not self.slots or self.slots[-1][1] != mechanism.click_rates:
            self.slots.append((state.block.next_round, mechanism.click_rates))
        self.set_terms(mechanism)

    def set_terms(self, mechanism: Mechanism) -> None:
        """Take the reserve of `mechanism`, which otherwise equals the one in force."""
        self.mechanism, reserve = mechanism, mechanism.reserve
        self.book.least_reserve = min(reserve) if isinstance(reserve, tuple) else reserve
        terms, top_clicks = self.state.terms, self._qualities * mechanism.click_rates[0]
        fill(terms, quality=self._qualities, reserve=reserve, bid_per_money=1 / top_clicks)
        fill(terms, too_low=np.multiply(reserve, 1 - TOLERANCE))

    def _new_book(self, click_rates: tuple[float, ...], places: int) -> MechanismState:
        book, entries, terms = MechanismState(), self.state.entries, self.state.terms
        book.address, book.engine, book.rng = location(book)[0], self.state.address, self._ties
        book.bids, book.bidders = column(entries, "bid"), column(entries, "bidder")
        book.scores, book.keys = column(entries, "score"), column(entries, "score").view(np.int64)
        book.qualities, book.reserves = column(terms, "quality"), column(terms, "reserve")
        book.click_rates = np.array(click_rates)
        book.winners, book.prices = np.full(len(click_rates), NOBODY), np.zeros(len(click_rates))
        book.ranked, book.ranked_keys = np.zeros((2, places + 1), np.int64)
        book.thresholds, book.tied = np.zeros(places), np.empty(self.state.bidder_count, np.int64)
        return book
