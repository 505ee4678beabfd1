"""The scoreboard's standard markets."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bidsim.agents.fixed_multiplier import FixedMultiplier
from bidsim.market.arrivals import Poisson
from bidsim.market.market import Market
from bidsim.market.values import LogNormal, Uniform
from bidsim.market.values.targeting import RandomTargeting
from bidsim.mechanisms.first_price import FirstPrice
from bidsim.mechanisms.gsp import GSP
from bidsim.mechanisms.second_price import SecondPrice
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.errors import InputError, unknown
from bidsim.protocol.plugin import Floats

GROUPS = ("stationary", "drifting", "delayed", "daily", "roi")

_MECHANISMS = {
    "second_price": SecondPrice(),
    "first_price": FirstPrice(),
    "gsp": GSP(click_rates=(1.0, 0.6, 0.3)),
}
_CHOICES = {
    "mechanism": tuple(_MECHANISMS),
    "values": ("uniform", "lognormal", "sparse"),
    "opponents": ("copies", "field"),
    "drift": (None, "rise", "fall", "cycle"),
}
_FIELD_MULTIPLIER = 0.7
_BUDGET_SPREAD = 0.5  # the standard deviation of the logarithms of the copies' budgets
_DAYS = 7
_DAYPARTS = tuple(1 - 0.8 * math.cos(2 * math.pi * (hour - 4) / 24) for hour in range(24))


class Template(NamedTuple):
    """A market whose first `copies` bidders are to be replaced by the bidder being scored."""

    name: str
    market: Market
    copies: int
    seed: int
    features: dict[str, Any]  # the columns that describe it


@dataclass(frozen=True)
class StandardMarket:
    """A generated market of the scoreboard.

    - `mechanism`: `"second_price"`, `"first_price"`, or `"gsp"` with three slots.
    - `values`: `"uniform"`, `"lognormal"`, or `"sparse"`: log-normal, with five bidders in each
      auction.
    - `bidders`, `auctions`: how many there are.
    - `budget`: a multiple of what she would spend at second price if she bid her value. Copies'
      budgets are spread log-normally around it.
    - `opponents`: `"copies"` of herself, or a `"field"` who bid 0.7 of their values, unbudgeted.
    - `drift`: outside bids, which `"rise"` or `"fall"` fourfold halfway, or `"cycle"` five times.
    - `delay`: how late feedback comes, as a share of the run.
    - `daily`: whether it runs for seven days, with dayparts and a budget for each day.
    - `roi_target`: the value that she requires per unit spent.
    """

    mechanism: str
    values: str
    bidders: int
    auctions: int
    budget: float
    opponents: str
    drift: str | None = None
    delay: float = 0.0
    daily: bool = False
    roi_target: float | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(unknown(name, getattr(self, name), filter(None, choices)))

    @property
    def group(self) -> str:
        if self.drift:
            return "drifting"
        if self.delay:
            return "delayed"
        if self.daily:
            return "daily"
        return "roi" if self.roi_target else "stationary"

    @property
    def name(self) -> str:
        size = f"{self.bidders}x{self.auctions}"
        parts = [self.drift or self.group, self.mechanism, self.values, size, f"{self.budget:g}"]
        return "/".join([*parts, self.opponents])

    def template(self, seed: int) -> Template:
        """The market, with budgets taken from a truthful run on the same traffic."""
        rng = np.random.default_rng(seed)
        copies = self.bidders if self.opponents == "copies" else 1
        field = [FixedMultiplier(multiplier=_FIELD_MULTIPLIER)] * (self.bidders - copies)
        truthful: list[Bidder] = [FixedMultiplier()] * copies
        traffic = self._traffic(rng)
        second_price = _MECHANISMS["gsp" if self.mechanism == "gsp" else "second_price"]
        reference = Market(bidders=truthful + field, mechanism=second_price, **traffic).run(
            seed, trace=1
        )

        periods = _DAYS if self.daily else 1
        spread = np.exp(rng.normal(0, _BUDGET_SPREAD, copies))
        budgets = self.budget * spread / spread.mean() * reference.spend[:copies] / periods
        bidders: list[Bidder] = [
            FixedMultiplier(budget=budget, roi_target=self.roi_target) for budget in budgets
        ]
        delay = self.delay * (24 * _DAYS if self.daily else self.auctions)
        market = Market(
            bidders=bidders + field, mechanism=_MECHANISMS[self.mechanism], delay=delay, **traffic
        )
        # Among copies alone, prices fall with the budgets, and she wins as often as before.
        prices_hold = self.opponents == "field" or self.drift
        wins = float(np.median(reference.wins[:copies])) / periods
        features = {
            "group": self.group,
            "opponents": self.opponents,
            "values": self.values,
            "budget": self.budget,
            "affordable_wins": wins * min(self.budget, 1) if prices_hold else wins,
        }
        return Template(self.name, market, copies, seed, features)

    def _traffic(self, rng: np.random.Generator) -> dict[str, Any]:
        values = Uniform() if self.values == "uniform" else LogNormal()
        traffic: dict[str, Any] = {"values": values, "rounds": self.auctions}
        if self.values == "sparse":
            traffic["targeting"] = RandomTargeting(
                segments=4 * self.bidders, per_segment=5, skew=0.5
            )
        if self.daily:
            traffic["arrivals"] = Poisson(duration=24.0 * _DAYS, curve=_DAYPARTS)
            traffic["period"] = "daily"
        if self.drift:
            draw = rng.uniform if self.values == "uniform" else rng.lognormal
            traffic["competing_bids"] = draw(size=self.auctions) * self._price_levels()
        return traffic

    def _price_levels(self) -> Floats:
        elapsed = np.arange(self.auctions) / self.auctions
        if self.drift == "cycle":
            return 1 + 0.6 * np.sin(2 * np.pi * 5 * elapsed)
        return np.where((elapsed < 0.5) == (self.drift == "rise"), 0.25, 1.0)


MARKETS = (
    StandardMarket("second_price", "uniform", 2, 1_000, 0.5, "copies"),
    StandardMarket("second_price", "lognormal", 5, 10_000, 0.05, "copies"),
    StandardMarket("second_price", "uniform", 5, 100_000, 0.2, "copies"),
    StandardMarket("second_price", "uniform", 20, 1_000, 2, "copies"),
    StandardMarket("second_price", "lognormal", 30, 10_000, 2, "copies"),
    StandardMarket("second_price", "sparse", 30, 30_000, 0.05, "copies"),
    StandardMarket("second_price", "uniform", 200, 1_000, 0.5, "copies"),
    StandardMarket("second_price", "lognormal", 200, 10_000, 0.5, "copies"),
    StandardMarket("second_price", "sparse", 200, 100_000, 0.5, "copies"),
    StandardMarket("second_price", "lognormal", 2, 1_000_000, 0.05, "field"),
    StandardMarket("second_price", "uniform", 5, 1_000, 2, "field"),
    StandardMarket("second_price", "uniform", 5, 10_000, 0.2, "field"),
    StandardMarket("second_price", "sparse", 30, 30_000, 0.5, "field"),
    StandardMarket("first_price", "lognormal", 2, 1_000, 0.2, "copies"),
    StandardMarket("first_price", "uniform", 5, 10_000, 2, "copies"),
    StandardMarket("first_price", "lognormal", 5, 100_000, 0.5, "copies"),
    StandardMarket("first_price", "uniform", 30, 10_000, 0.05, "copies"),
    StandardMarket("first_price", "sparse", 30, 30_000, 2, "copies"),
    StandardMarket("first_price", "lognormal", 200, 1_000, 0.05, "copies"),
    StandardMarket("first_price", "sparse", 200, 100_000, 0.2, "copies"),
    StandardMarket("first_price", "uniform", 2, 100_000, 0.05, "field"),
    StandardMarket("first_price", "lognormal", 5, 1_000, 0.5, "field"),
    StandardMarket("first_price", "lognormal", 5, 10_000, 2, "field"),
    StandardMarket("first_price", "sparse", 30, 30_000, 0.2, "field"),
    StandardMarket("gsp", "uniform", 5, 1_000, 0.05, "copies"),
    StandardMarket("gsp", "lognormal", 10, 10_000, 2, "copies"),
    StandardMarket("gsp", "uniform", 30, 10_000, 0.5, "copies"),
    StandardMarket("gsp", "sparse", 30, 30_000, 0.2, "copies"),
    StandardMarket("gsp", "lognormal", 5, 10_000, 0.05, "field"),
    StandardMarket("gsp", "uniform", 10, 10_000, 0.5, "field"),
    StandardMarket("second_price", "uniform", 1, 100_000, 0.2, "field", drift="rise"),
    StandardMarket("second_price", "lognormal", 1, 100_000, 0.2, "field", drift="fall"),
    StandardMarket("second_price", "lognormal", 5, 30_000, 0.5, "copies", drift="cycle"),
    StandardMarket("first_price", "uniform", 1, 100_000, 0.2, "field", drift="rise"),
    StandardMarket("first_price", "uniform", 1, 100_000, 0.2, "field", drift="cycle"),
    StandardMarket("first_price", "lognormal", 5, 30_000, 0.5, "copies", drift="fall"),
    StandardMarket("second_price", "lognormal", 10, 20_000, 0.2, "copies", delay=0.01),
    StandardMarket("second_price", "uniform", 5, 20_000, 0.05, "field", delay=0.002),
    StandardMarket("first_price", "uniform", 10, 20_000, 0.5, "copies", delay=0.002),
    StandardMarket("first_price", "lognormal", 5, 20_000, 0.2, "field", delay=0.01),
    StandardMarket("gsp", "lognormal", 10, 20_000, 0.5, "copies", delay=0.005),
    StandardMarket("second_price", "uniform", 10, 30_000, 0.2, "copies", daily=True),
    StandardMarket("second_price", "lognormal", 5, 30_000, 2, "field", daily=True),
    StandardMarket("first_price", "sparse", 30, 30_000, 0.5, "copies", daily=True),
    StandardMarket("first_price", "uniform", 5, 30_000, 0.05, "field", daily=True),
    StandardMarket("gsp", "lognormal", 10, 30_000, 0.5, "copies", daily=True),
    StandardMarket("second_price", "lognormal", 5, 20_000, 2, "copies", roi_target=3),
    StandardMarket("second_price", "uniform", 5, 20_000, 2, "field", roi_target=2),
    StandardMarket("first_price", "uniform", 5, 20_000, 2, "copies", roi_target=1.5),
    StandardMarket("first_price", "lognormal", 5, 20_000, 0.2, "field", roi_target=2),
    StandardMarket("gsp", "lognormal", 10, 20_000, 0.5, "copies", roi_target=3),
)
