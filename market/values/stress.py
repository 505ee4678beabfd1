"""Values and rival bids that are hard for learners of bid functions."""

import math
from typing import Annotated, Any

import numpy as np
import pydantic

from bidsim.market.values.generated import Cells, Generated
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Count, Floats, NonNegative, Positive


class Descending(Generated):
    """Values that fall from 1 in M equal blocks over `rounds` rounds, and then start again.

    Round t, from 0, is worth 1 − ⌊tM / rounds⌋ / M, and M is ⌈rounds^(1/3)⌉ unless `blocks` says
    otherwise. A winning price tells a learner about higher bids only, so what she learns at one
    value is of no help at the next.
    """

    positional = ("rounds",)
    chunked = False

    rounds: Annotated[int, pydantic.Field(gt=0, le=10**12)]
    blocks: Annotated[int, pydantic.Field(gt=0, le=10**6)] | None = None

    def draw(self, cells: Cells) -> Any:
        blocks = self.blocks or math.ceil(self.rounds ** (1 / 3) - 1e-9)
        block = np.arange(cells.start, cells.stop) % self.rounds * blocks // self.rounds
        return cells.by_round(1 - block / blocks)

    def outline(self, bidders: int) -> tuple[float, float]:
        return 1.0, 1.0


class NormalMixture(Generated):
    """Independent draws near one of several `means`, chosen by `weights`, and never below zero.

    As rival bids, they give a bidder's surplus one peak for each mean.
    """

    means: Annotated[tuple[NonNegative, ...], pydantic.Field(min_length=1)] = (0.13, 0.37, 0.62)
    weights: tuple[Positive, ...] = (0.3, 0.3, 0.4)
    deviation: Positive = 0.02

    def validate(self) -> None:
        if len(self.weights) != len(self.means):
            raise InputError(f"give one of the weights for each of the {len(self.means)} means")
        self._chances = np.divide(self.weights, sum(self.weights))

    def cdf(self, amounts: Any) -> Floats:
        """The chance of a draw at most each of `amounts`, before `scales`."""
        from scipy.special import ndtr

        scores = np.subtract.outer(amounts, self.means) / self.deviation
        return np.asarray(ndtr(scores) @ self._chances)

    def draw(self, cells: Cells) -> Any:
        # Two streams, drawn bidder by bidder, leave the others' values alone when one is added.
        shape, (picks, noise) = cells.shape[::-1], cells.generator().spawn(2)
        centres = picks.choice(self.means, shape, p=self._chances)
        return np.maximum(noise.normal(centres, self.deviation), 0.0).T

    def outline(self, bidders: int) -> tuple[float, float]:
        return 1 - float(self.cdf(0.0)), max(self.means) + 3.72 * self.deviation


class HiddenBid(Generated):
    """The rival bids of the Ω(T^(2/3)) lower bound for budgeted bidding under win/loss feedback.

    They are 0, 1 or one of b_j = 1/3 + j / (6 × `steps`), for j from 0 to `steps`, and a bid b_j
    wins with chance 3 / (4 − b_j). With value 1 and a budget of ¼ a round, every mixture of such
    bids that spends the budget earns 13/16. Giving `hidden` = j moves the mass of b_(j+1) down to
    b_j, which makes that one bid better by 1 / (96 × `steps` × b_j): only bidding it shows this.
    The bound takes about T^(1/3) steps.
    """

    chunked = False

    steps: Annotated[Count, pydantic.Field(le=10**6)] = 32
    hidden: Annotated[int, pydantic.Field(ge=0)] | None = None

    def validate(self) -> None:
        if self.hidden is not None and self.hidden >= self.steps:
            raise InputError(f"hidden must be below steps, which is {self.steps}")

    def atoms(self) -> tuple[Floats, Floats]:
        """The possible bids, and the chance of a bid at most each."""
        bids = np.concatenate([[0.0], np.linspace(1 / 3, 1 / 2, self.steps + 1), [1.0]])
        below = 3 / (4 - bids)
        if self.hidden is not None:
            below[self.hidden + 1] = below[self.hidden + 2]
        return bids, below

    def draw(self, cells: Cells) -> Any:
        bids, below = self.atoms()
        return bids[np.searchsorted(below, cells.uniform())]

    def outline(self, bidders: int) -> tuple[float, float]:
        return 0.25, 1.0
