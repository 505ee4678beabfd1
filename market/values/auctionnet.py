"""Conversion rates after the description of Alibaba's AuctionNet benchmark."""

import dataclasses
import math

import numpy as np

from bidsim.market.values.generated import Cells, Generated
from bidsim.protocol import seeds
from bidsim.protocol.plugin import Count, Floats, NonNegative, Positive
from bidsim.protocol.seeds import Stream


class AuctionNetRates(Generated):
    """Conversion rates around `mean`, whose levels are drawn again every so many `rounds`.

    A bidder's level is `mean` × U(0.3, 1.7) for her category × U(0.5, 1.5) for herself. Bidder i is
    in category i mod `categories`. A bid's rate is log-normal around it, with a standard deviation
    of `spread` × the level; the log-normal shape is our choice.

    It draws the same numbers wherever it is used. So as `values`, with the worth of a conversion as
    `scales`, it matches itself as `cvr`.
    """

    kind = "auctionnet"
    chunked = False

    mean: Positive = 0.0005
    spread: NonNegative = 0.5
    categories: Count = 6
    rounds: Count = 83_334

    def draw(self, cells: Cells) -> Floats:
        cells = dataclasses.replace(cells, stream=Stream.CVR)
        variance = math.log1p(self.spread**2)
        rates = np.exp(cells.normal() * math.sqrt(variance) - variance / 2)
        stage = np.arange(cells.start, cells.stop) // self.rounds
        levels = np.array([self._levels(cells, k) for k in range(stage[0], stage[-1] + 1)])
        if len(levels) == 1:
            return np.asarray(rates * cells.by_bidder(levels[0]))
        bidders = cells.by_bidder(np.arange(cells.bidders))
        return np.asarray(rates * levels[cells.by_round(stage - stage[0]), bidders])

    def _levels(self, cells: Cells, stage: int) -> Floats:
        rng = seeds.generator(cells.seed, Stream.CVR, stage, 0, 0)
        categories = np.resize(rng.uniform(0.3, 1.7, self.categories), cells.bidders)
        return self.mean * categories * rng.uniform(0.5, 1.5, cells.bidders)

    def outline(self, bidders: int) -> tuple[float, float]:
        return 1.0, 1.7 * 1.5 * self.mean * math.exp(3 * math.sqrt(math.log1p(self.spread**2)))
