"""The base of the mechanisms that are designed for the bidders' distributions."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
import pydantic

from bidsim.mechanisms.samples.empirical import as_samples, dominated_empirical, product_empirical
from bidsim.mechanisms.samples.known import as_marginals
from bidsim.mechanisms.samples.marginals import Marginal
from bidsim.protocol.book import Book
from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import Mechanism, Quote
from bidsim.protocol.names import column_names, matching_columns
from bidsim.protocol.plugin import Count, Floats, Positive


class LearnedMechanism(Mechanism):
    """A truthful sale of one slot, designed for independent bids per click with given `marginals`.

    Parameters of every such mechanism:

    - `samples`: past bids, a row for each auction and a column for each bidder, with zero for no
      bid. In a scenario, a list of rows or `{ path = "bids.csv" }`.
    - `names`: whose each column of samples is; a DataFrame brings its own. In a market the columns
      go to the bidders of those names, or by position if none has such a name.
    - `distributions`: instead, each bidder's known one: a `Discrete`, a SciPy distribution, or a
      table of kind `discrete`, `uniform`, `lognormal` or `scipy`.
    - `count`: the number of bidders, if they share one column or one distribution.
    - `dominated`: learn from the dominated empirical, with its `delta` and `kappa`, rather than
      from the product empirical.
    """

    kind = ""
    positional = ("samples",)
    truthful = True
    money = ("reserve", "samples")

    samples: Any = None
    names: tuple[str, ...] = ()
    distributions: Any = None
    count: Annotated[Count, pydantic.Field(le=10**6)] | None = None
    dominated: bool = False
    delta: Annotated[float, pydantic.Field(gt=0, lt=1)] = 0.1
    kappa: Positive = 1.0

    @classmethod
    def from_samples(cls, samples: Any, dominated: bool = False, **parameters: Any) -> Self:
        return cls(samples=samples, dominated=dominated, **parameters)

    @classmethod
    def from_distributions(cls, distributions: Any, **parameters: Any) -> Self:
        return cls(distributions=distributions, **parameters)

    @classmethod
    def example(cls, bidders: int) -> Self:
        """One that is learned from 50 samples of bidders with values in [0, 1]."""
        return cls(samples=np.random.default_rng(0).random((50, bidders)))

    def validate(self) -> None:
        if len(self.click_rates) > 1:
            raise InputError("it sells one slot, so give one click rate")
        if self.levers:
            raise InputError(f"it sets its own prices, so it cannot take {self.levers[0]}")
        if (self.samples is None) == (self.distributions is None):
            raise InputError("give either samples or distributions to design it for")
        self.marginals: tuple[Marginal, ...]
        if self.samples is None:
            if self.dominated:
                raise InputError("dominated is for samples; known distributions need no margin")
            if self.names:
                raise InputError("names is for samples; list distributions in the bidders' order")
            self.marginals = as_marginals(self.distributions)
        else:
            self.names = column_names(self.samples) or self.names
            grid = self.samples = as_samples(self.samples)
            if len(self.names) not in (0, grid.shape[1]):
                raise InputError(f"there are {len(self.names)} names for {grid.shape[1]} columns")
            margin = self.delta, self.kappa
            self.marginals = (
                dominated_empirical(grid, *margin) if self.dominated else product_empirical(grid)
            )
        if len(self.marginals) == 1:
            self.marginals *= self.count or 1
        self.check(self.count or len(self.marginals))
        if isinstance(self.reserve, tuple) and len(self.reserve) != len(self.marginals):
            raise InputError(f"reserve lists {len(self.reserve)} prices, not {len(self.marginals)}")

    def for_bidders(self, names: Sequence[str]) -> Self:
        order = matching_columns(self.names, names) if len(self.names) == len(names) else []
        return self.replace(samples=self.samples[:, order], names=names) if order else self

    def check(self, bidders: int) -> None:
        if bidders != len(self.marginals):
            what = "distribution" if self.samples is None else "column of samples"
            share = (
                f", or set count = {bidders} to share it" if len(set(self.marginals)) == 1 else ""
            )
            raise InputError(
                f"there are {bidders} bidders, but {type(self).__name__} is designed for "
                f"{len(self.marginals)}; give one {what} for each bidder{share}"
            )

    def expected_revenue(self, distributions: Any) -> float:
        """Its exact revenue per auction from truthful, unbudgeted bidders with these distributions.

        It takes every quality to be 1, and no outside bid. One distribution stands for all bidders.
        """
        truth = as_marginals(distributions, len(self.marginals))
        return (
            self.revenue_per_click(truth, np.zeros(len(truth)) + self.reserve) * self.click_rates[0]
        )

    @property
    def predicted_revenue(self) -> float:
        """What it expects to earn per auction, going by what it was designed for."""
        return self.expected_revenue(self.marginals)

    def revenue_per_click(self, truth: tuple[Marginal, ...], reserves: Floats) -> float:
        raise NotImplementedError

    def __repr__(self) -> str:
        shown = {name: repr(value) for name, value in self.parameters().items()}
        shown.pop("names", None)
        if self.samples is not None:
            shown["samples"] = "<{:,} × {:,}>".format(*self.samples.shape)
        return f"{type(self).__name__}({', '.join(map('='.join, shown.items()))})"


def floored(book: Book, bidder: int, price: float) -> float:
    """A price, raised to the bidder's reserve and to the bid that would match the outside one."""
    return float(max(price, book.reserves[bidder], book.outside_bid / book.qualities[bidder]))


def quote_price(quote: Quote, price: float) -> None:
    """Any bid from `price` up wins, and pays just that."""
    quote.threshold, quote.share, quote.base = price, 0.0, price if price < math.inf else 0.0
