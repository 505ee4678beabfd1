"""What the learners of bid functions share: their units, their pacing, and their grid of bids."""

import copy
import math
from typing import Annotated, Any

import numpy as np
import pydantic

from bidsim.agents.bid_range import RangedBidder
from bidsim.protocol.bidder import Auction, Outcome, Setting
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import reaches
from bidsim.protocol.plugin import Floats, Positive

MAX_GRID = 2**16
NARROWEST = 1e-6  # share of the whole that a range keeps if a reserve leaves nothing of it

HAN_CENSORED = "Han, Zhou and Weissman, arXiv:2003.09795"
HAN_ADVERSARIAL = "Han, Zhou, Flores, Ordentlich and Weissman, arXiv:2007.04568"
CROSS_LEARNING = "Balseiro, Golrezaei, Mahdian, Mirrokni and Schneider, arXiv:1809.09582"


class BidLearner(RangedBidder):
    """A bidder who learns what to bid at each value.

    The papers' values and bids lie in [0, 1]. Here a bid of 0 is her `known_reserve`, and a bid of
    1 is `unit` more, which is `max_value` over her ROI target. Values are on the same scale, and
    she abstains at those below it. Unlike the papers' bidders she may have a `max_bid`, and then
    credits no bid with a win that would have taken more.

    The papers' bidders have no budget. Given one, she bids the lesser of what she has learned and
    what a pacer would bid. In a truthful auction she bids as a pacer, and learns nothing. Neither
    holds under `theory=True`.
    """

    kind = ""

    max_value: Positive | None = None
    mean_pctr = 1.0  # of her bids so far, if her rule keeps it

    def start(self, setting: Setting) -> None:
        self.top_value = self.max_value or setting.max_value
        self.start_range(setting)
        self.top_clicks = setting.clicks
        self.value_span = max(self.top_value - self.least_value, NARROWEST * self.top_value)
        self.unit = self.value_span / self.target
        self.paces = self.knows_truthful = not getattr(self, "theory", False)
        self.is_truthful = False  # the auction at hand, as far as she knows
        self.start_pacing(setting)

    def follow_rules(self, reserve: float, truthful: bool) -> None:
        self.follow_reserve(reserve)
        self.is_truthful = self.knows_truthful and truthful

    def bid(self, auction: Auction) -> float:
        self.follow_rules(auction.reserve, auction.truthful)
        if self.is_truthful:
            return self.affordable * (auction.value / self.target)
        bid = self.unpaced_bid(auction)
        if auction.value < self.least_value:
            return 0.0
        if self.paces and self.affordable < 1:
            return min(bid, self.affordable * (auction.value / self.target))
        return bid

    def learn(self, outcome: Outcome) -> None:
        self.pace(outcome)
        self.follow_rules(outcome.reserve, outcome.truthful)
        if not self.is_truthful:
            self.observe(outcome)

    def unpaced_bid(self, auction: Auction) -> float:
        """What she would bid if she had no budget."""
        raise NotImplementedError

    def observe(self, outcome: Outcome) -> None:
        """Learn about the rivals' bids. Her budget may have lowered her own."""
        raise NotImplementedError

    @property
    def scaled_reserve(self) -> float:
        return self.least_bid / self.unit

    @property
    def scaled_max_bid(self) -> float:
        return max(self.most_bid - self.least_bid, 0.0) / self.unit

    def scaled(self, value: float) -> float:
        return min(max(value - self.least_value, 0.0) / self.value_span, 1.0)

    def highest_bid(self, value: float) -> float:
        """The most that she bids at a value, both scaled."""
        return min(value, self.scaled_max_bid)

    def unscaled(self, bid: float) -> float:
        return self.least_bid + bid * self.unit

    def bid_function(self, values: Any, segment: int = 0, reserve: float = 0.0) -> Floats:
        """What she would now bid at each of `values`; one draw each, if her bids are random.

        The auction is truthful if her last one was, and has that `reserve`, or else the lowest of
        the run. Call it on `simulation.state(bidder)`. It leaves the run as it was.
        """
        if not hasattr(self, "unit"):
            raise InputError(
                f"this {type(self).__name__} has learned nothing, since a run works on a copy of "
                "her; after `simulation = market.start()`, use `simulation.state(bidder)`"
            )
        twin = copy.deepcopy(self)
        amounts = np.asarray(values, dtype=np.float64)
        rules = self.mean_pctr, math.nan, reserve, self.is_truthful
        auction = Auction(0.0, 0, 0.0, segment, math.inf, 1, *rules)
        bids = [twin.bid(auction._replace(value=value)) for value in amounts.flat]
        return np.reshape(bids, amounts.shape)


class GridLearner(BidLearner):
    """A learner whose bids are whole steps, `grid` of which lead from zero to her top value.

    Step 0 abstains. Step 1 is the lowest reserve of the run, if there is one. Under a higher one
    she bids at least that. Under a `max_bid` the steps shrink just enough for one to fall on it,
    and end there. Values still have `grid` bins.
    """

    kind = ""

    grid: Annotated[int, pydantic.Field(ge=2, le=MAX_GRID)] | None = None
    _steps: int = 0
    _top_step: int = 0
    _bins: int = 0

    def natural_grid(self, auctions: float) -> float:
        # Heavy-tailed values lie mostly in the lowest few of √T steps, so short runs get more.
        return max(math.sqrt(auctions), 256)

    def start(self, setting: Setting) -> None:
        super().start(setting)
        natural = math.ceil(self.natural_grid(setting.horizon) * (1 - TOLERANCE))
        self._bins = self.grid or min(max(natural, 2), MAX_GRID)
        first, share = int(self.least_bid > 0), min(max(self.scaled_max_bid, NARROWEST), 1.0)
        between = math.ceil((self._bins - first) * share * (1 - TOLERANCE))
        self.reserve_step, self._top_step = float(first), first + between
        # Most learners play the steps under `_steps`: a bid of her top value earns nothing.
        self._steps = self._top_step + (share < 1)
        self.steps_per_unit = between / share
        self.steps_per_bin = self.steps_per_unit / self._bins
        self.grid_span = self.unit * (self._steps / self.steps_per_unit)
        self.steps_per_money = self.steps_per_unit / self.unit
        self.origin = self.least_bid - first / self.steps_per_money
        self.higher_reserve = 0.0  # that of the auction at hand, if it is over `least_bid`

    def follow_reserve(self, reserve: float) -> None:
        """Her grid stays where it is, since she learns how often each amount wins."""
        self.higher_reserve = reserve if self.is_told and reserve > self.least_bid else 0.0

    def at_least_reserve(self, bid: float, value: float) -> float:
        return max(bid, self.higher_reserve) if self.higher_reserve * self.target <= value else bid

    def in_steps(self, scaled: float) -> float:
        return self.reserve_step + scaled * self.steps_per_unit

    def amount(self, step: int) -> float:
        return self.origin + step / self._steps * self.grid_span if step > 0 else 0.0

    def step_below(self, money: float) -> int:
        """The highest step that is at most `money`."""
        steps = (money * (1 + TOLERANCE) - self.origin) * self.steps_per_money
        return max(int(min(steps, self._top_step)), 0)

    def step_above(self, money: float) -> int:
        """The lowest step that is at least `money`; one past the grid if there is none."""
        steps = (money * (1 - TOLERANCE) - self.origin) * self.steps_per_money
        return max(math.ceil(min(steps, self._steps + 1.0)), 0) if money > 0 else 0

    def best_bid(self, chances: Floats, value: float) -> float:
        """The bid with the most expected surplus, by each step's chance of a win. Ties go low."""
        steps, best, most = self.in_steps(self.scaled(value)), 0, 0.0
        for k in range(self.step_above(self.higher_reserve), min(int(steps) + 1, len(chances))):
            surplus = (steps - k) * chances[k]
            if surplus > most:
                best, most = k, surplus
        return self.at_least_reserve(self.amount(best), value)

    def cheapest_win(self, outcome: Outcome) -> int:
        """The lowest step that an announced price and her own result do not rule out as a winner.

        Step 0 abstains, so it never wins.
        """
        beaten = 0 if outcome.won else self.step_below(outcome.bid)
        return max(self.step_above(outcome.price), beaten + 1)


def lost_tie(outcome: Outcome) -> float:
    """Her bid if it lost a tie, and else zero. It needs full feedback.

    A quote counts a tie as won. Copies of her who believed that would never outbid each other.
    """
    if outcome.won or not reaches(outcome.bid, outcome.threshold):
        return 0.0
    return outcome.bid if outcome.quotes[0].chance == 1 else 0.0  # or it lost a lottery
