"""The mechanisms in force: each one's book, kernels, levers and click model."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bidsim.compiler.records import column, fill, laid_out, location
from bidsim.compiler.vectors import MOST_LEADING
from bidsim.market.engine.clicks import click_state
from bidsim.market.engine.groups import Group
from bidsim.market.engine.programs import rules_of
from bidsim.market.engine.state import (
    EngineState,
    MechanismState,
    Terms,
    entry_table,
    layout_of,
)
from bidsim.market.engine.terms import billing_of
from bidsim.market.levers import Levers
from bidsim.market.predictors import Learned
from bidsim.market.rates import read_rates
from bidsim.market.traffic import Traffic
from bidsim.market.values.base import Block
from bidsim.protocol import randomness, seeds
from bidsim.protocol.book import NOBODY
from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import Mechanism, Quote
from bidsim.protocol.plugin import is_built_in

if TYPE_CHECKING:
    from bidsim.market.market import Market


@functools.cache
def _blank_quotes(slots: int) -> Quote:
    """What a bidder is shown in place of quotes. She is given none of its rows to change."""
    blank = Quote(slots)
    blank._cells[:] = np.nan
    return blank


def _seed_rng(book: MechanismState, seed: int) -> None:
    book.rng, book.seed_rng = seeds.generator(seed, seeds.Stream.TIES), 0


class Arm:
    """One way of holding an auction. Only an experiment has more than one."""

    def __init__(self, state: EngineState, traffic: Traffic, number: int) -> None:
        self._state, self.traffic, self._number = state, traffic, number
        self._model = click_state(self.market)

    @property
    def market(self) -> "Market":
        return self.traffic.arms[self._number]

    def install(self, mechanism: Mechanism) -> None:
        """Hold its auctions under a fresh copy of `mechanism`."""
        state, needs_prices = self._state, self._state.participants.needs_prices
        if needs_prices and not mechanism.quotes:
            name = type(mechanism).__name__
            raise InputError(f"{name} defines no quote method to replay bids by")
        started = mechanism.copy_for_run()
        started.qualities = self.traffic.campaigns.qualities.copy()
        randomness.start([started], [state.bidder_count])
        slots = len(mechanism.click_rates)
        places = slots + mechanism.extra_ranks
        self.book = book = self._new_book(mechanism.click_rates, places)
        kernels = ("clear", "quote") if needs_prices else ("clear",)
        cls = type(mechanism)
        by_rank = is_built_in(cls) and cls.clear is Mechanism.clear and cls.quote is Mechanism.quote
        constants = {
            "SHAPE": (slots, places) if places < MOST_LEADING else None,
            "BY_RANK": by_rank,
            "RANKS_ALONE": by_rank and places == 1,
        }
        self.group = Group(state, [started], rules_of(type(started)), kernels, constants, book)
        # A bill for mispredicted clicks is not the price that a bid set.
        misbilled = self._model.by_impression and self.market.pctr is not None
        book.truthful = mechanism.known_truthful and not misbilled
        book.states, book.stride = location(self.group.table)
        self.group.bind(book, clear="clear", quote="quote")
        self.set_levers(mechanism)

    def begin(self, traffic: Traffic, is_spare: bool) -> None:
        self.traffic, self._seed = traffic, functools.partial(_seed_rng, self.book, traffic.seed)
        # Seeding is a tenth of a short run. Where only a tie can draw, it waits for one.
        if is_spare and type(self.mechanism).clear is Mechanism.clear:
            self.book.seed_rng = -id(self._seed)
        else:
            self._seed()

    def set_levers(self, mechanism: Mechanism) -> None:
        """Take the levers of `mechanism`, which otherwise equals the one in force."""
        self.mechanism, self._levers = mechanism, Levers(mechanism, self.market)
        book, levers = self.book, self._levers
        book.bidder_reserves, book.bidder_boosts = levers.reserves, levers.boosts
        book.segment_reserves, book.least_reserve = levers.segment_reserves, levers.least_reserve
        book.squash, book.boosted = mechanism.squash, levers.boosted
        book.signals_boosts = levers.signals_boosts
        has_click_rates = self.market.ctr is not None or self.market.pctr is not None
        has_arms = len(self.traffic.arms) > 1
        book.terms_vary = terms_vary = levers.vary or levers.boosted or has_click_rates or has_arms
        given_rates = self.market.ctr is not None and not isinstance(self.market.pctr, Learned)
        other_levers = set(mechanism.levers) - {"reserves by segment"}
        book.only_rates_vary = given_rates and not (other_levers or has_arms)
        book.limits_vary = mechanism.has_reserve or not billing_of(book).whole_clicks
        weighted = (self.traffic.campaigns.qualities != 1).any()
        book.scores_are_bids = not (terms_vary or weighted or levers.reserves.any())
        self._state.scores_are_bids = book.scores_are_bids

    def load(self, start: int, block: Block) -> None:
        """Read the rates and levers of each bid in a block."""
        numbers, model = self.traffic.by_bid(start, block), self._model
        top_clicks = self.traffic.campaigns.qualities.max() * self.mechanism.click_rates[0]
        rates = read_rates(self.market, block.values, numbers, top_clicks)
        model.ctr, model.pctr, model.cvr, model.pcvr = rates
        self.book.bid_reserves, self.book.bid_boosts = self._levers.read(block.values, numbers)

    def _new_book(self, click_rates: tuple[float, ...], places: int) -> MechanismState:
        book, entries, terms = MechanismState(), self._state.entries, self._state.terms
        book.address, book.engine = location(book)[0], self._state.address
        book.model = self._model
        book.bids, book.bidders = column(entries, "bid"), column(entries, "bidder")
        book.scores, book.keys = column(entries, "score"), column(entries, "score").view(np.int64)
        book.qualities, book.reserves = column(terms, "weight"), column(terms, "reserve")
        book.boosts = column(terms, "boost")
        book.click_rates = np.array(click_rates)
        book.winners, book.prices = (
            np.array([NOBODY] * len(click_rates)),
            np.zeros(len(click_rates)),
        )
        book.ranked, book.ranked_keys = (
            np.zeros(places + 1, np.int64),
            np.zeros(places + 1, np.int64),
        )
        book.thresholds, book.tied = np.zeros(places), np.empty(self._state.bidder_count, np.int64)
        return book


class Auctioneer:
    def __init__(self, state: EngineState, traffic: Traffic) -> None:
        self.state, self.most_slots = state, 0
        self.slots: list[tuple[int, tuple[float, ...]]] = []  # from which round, which click rates
        count, layout = state.bidder_count, layout_of(state)
        state.terms, state.entries = laid_out(Terms, layout)(count), entry_table(layout)(count)
        fill(state.entries, bidder=np.arange(count), pctr=1.0, pcvr=np.nan)
        self.arms = [Arm(state, traffic, number) for number in range(len(traffic.arms))]
        self.install([arm.market.mechanism for arm in self.arms])

    @property
    def mechanism(self) -> Mechanism:
        return self.arms[0].mechanism

    def install(self, mechanisms: Sequence[Mechanism]) -> None:
        """Hold the coming auctions under these, one for each arm."""
        state = self.state
        for arm, mechanism in zip(self.arms, mechanisms, strict=True):
            arm.install(mechanism)
        state.mechanisms = np.array([arm.book.address for arm in self.arms])
        slots = max(len(mechanism.click_rates) for mechanism in mechanisms)
        if slots > self.most_slots:  # late feedback may still bring an earlier mechanism's quotes
            self.most_slots = slots
            state.no_quotes = blank = _blank_quotes(slots)
            needs_prices = state.participants.needs_prices
            state.quotes = Quote(state.bidder_count * slots) if needs_prices else blank
        if not self.slots or self.slots[-1][1] != self.mechanism.click_rates:
            self.slots.append((state.block.next_round, self.mechanism.click_rates))
