"""The PettingZoo environment, in which several learners each steer one bidder."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from bidsim.market.events import bidder_index
from bidsim.market.market import Market
from bidsim.market.run import Run
from bidsim.protocol.bidder import Auction, Bidder, Clock, Outcome, Setting
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import schema


class Steered(Bidder):
    """Bids the multiplier that she is given, and adds up what her feedback tells her."""

    kind = ""

    def start(self, setting: Setting) -> None:
        self.multiplier, self.target = 0.0, setting.roi_target
        self.period_spend = self.spend = self.value = self.wins = self.auctions = 0.0

    def bid(self, auction: Auction) -> float:
        return self.multiplier * auction.value / self.target

    def learn(self, outcome: Outcome) -> None:
        self.period_spend += outcome.payment
        self.spend += outcome.payment
        self.value += outcome.value * outcome.clicks / self.target
        self.wins += outcome.won
        self.auctions += 1

    def renew(self, clock: Clock) -> None:
        self.period_spend = clock.budget - clock.remaining if clock.budget < math.inf else 0.0


class MarketParallelEnv(ParallelEnv):  # type: ignore[misc]
    """An episode is a run, and a step is one of the market's ticks.

    `learners` are bidders' names or indices. Each keeps her budget, flight, quality and ROI target,
    and bids action × value / target until the next tick. The other bidders play as they are.

    An observation has five numbers in [0, 1]: the share of the budget period gone; the share of her
    budget left; and, of the last tick, the share of her budget spent, the share of her auctions
    won, and spend / (spend + value / target). They are as stale as the market's `delay` makes them.
    If budgets renew, a sixth is the share of the run gone, so that she can see its end coming.
    The `reward` is her true `"value"` or `"utility"` in the tick. After the last step, `run` holds
    the results.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "bidsim_market_v0", "render_modes": []}
    render_mode = None

    def __init__(
        self,
        market: Market,
        learners: Sequence[int | str],
        reward: Literal["value", "utility"] = "value",
        max_multiplier: float = 2.0,
        render_mode: None = None,
    ) -> None:
        if render_mode is not None:
            raise InputError("a market is not rendered; draw `run` with bidsim.figures")
        if not isinstance(market, Market):
            raise InputError("give a Market; a scenario's is scenario.market()")
        if reward not in ("value", "utility") or not 0 < max_multiplier < math.inf:
            raise InputError('reward must be "value" or "utility", and max_multiplier positive')
        self._indices = {market.names[i]: i for i in (bidder_index(market, x) for x in learners)}
        if not self._indices:
            raise InputError("name at least one bidder as a learner")
        bidders = list(market.bidders)
        for i in self._indices.values():
            terms = {name: getattr(bidders[i], name) for name in schema(Bidder).model_fields}
            bidders[i] = Steered(**terms)
        self.market, self.reward = market.replace(bidders=bidders), reward
        self.possible_agents = list(self._indices)
        self.agents: list[str] = []
        shape = (5,) if market.period is None else (6,)
        self.observation_spaces = {name: spaces.Box(0, 1, shape) for name in self._indices}
        self.action_spaces = {name: spaces.Box(0, max_multiplier, (1,)) for name in self._indices}
        self.run: Run | None = None
        self._seeds = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Box:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Box:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        """Begin the run of `seed`. Without one, the next seed follows from the last one given."""
        if seed is not None:
            self._seeds = np.random.default_rng(seed)
        simulation = self.market.start(int(self._seeds.integers(2**62)) if seed is None else seed)
        simulation.advance(0)
        self._simulation, self.run, self.agents = simulation, None, list(self.possible_agents)
        self._stops = [simulation.timeline.end, *simulation.tick_times()[::-1].tolist()]
        self._earned = np.zeros(len(self.market.bidders))
        return self._observe(0.0), {name: {} for name in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        if not self.agents:
            raise InputError("the episode is over, or has not begun; call reset")
        simulation, names = self._simulation, self.agents
        for name in names:
            action = np.ravel(actions.get(name, np.nan)).astype(float)
            if action.shape != (1,) or np.isnan(action[0]):
                raise InputError(
                    f"the action of {name} must be one number, not {actions.get(name)}"
                )
            multiplier = action.clip(0, self.action_spaces[name].high)[0]
            simulation.set_state(name, multiplier=multiplier, spend=0, value=0, wins=0, auctions=0)
        time = self._stops.pop()
        simulation.advance(time)
        value, spend = simulation.totals()
        earned = value if self.reward == "value" else value - spend
        rewards = {name: float(earned[i] - self._earned[i]) for name, i in self._indices.items()}
        self._earned, observations, over = earned, self._observe(time), not self._stops
        if over:
            self.run, self.agents = simulation.finish(), []
        ends = dict.fromkeys(names, over), dict.fromkeys(names, False)
        return observations, rewards, *ends, {name: {} for name in names}

    def _observe(self, time: float) -> dict[str, Any]:
        simulation, observations = self._simulation, {}
        for name, i in self._indices.items():
            start, end = self._budget_span(i)
            seen, budget = simulation.state(i), float(simulation.budgets[i])
            numbers = [
                _share(time - start, end - start),
                1 - _share(seen.period_spend, budget) if budget else 0,
                _share(seen.spend, budget),
                _share(seen.wins, seen.auctions),
                _share(seen.spend, seen.spend + seen.value),
            ]
            if self.market.period is not None:
                numbers.append(_share(time, simulation.timeline.end))
            observations[name] = np.array(numbers, np.float32)
        return observations

    def _budget_span(self, i: int) -> tuple[float, float]:
        """When the budget that she is spending begins and ends."""
        bidder, timeline = self.market.bidders[i], self._simulation.timeline
        if bidder.budget_type != "total":
            return self._simulation.period_span
        end = math.inf if bidder.flight_end is None else timeline.time_of(bidder.flight_end)
        return timeline.time_of(bidder.flight_start), min(end, timeline.end)


def _share(part: float, whole: float) -> float:
    return min(max(part / whole, 0.0), 1.0) if whole > 0 else 0.0
