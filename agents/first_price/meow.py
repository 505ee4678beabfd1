import math
from typing import Annotated

import numpy as np
import pydantic

from bidsim.agents.first_price.learner import BidLearner, lost_tie
from bidsim.protocol.bidder import Auction, Outcome, Setting, what_if
from bidsim.protocol.mechanism import reaches
from bidsim.protocol.plugin import Count, Positive
from bidsim.protocol.weights import draw, exponential_weights

_PRICES = 20
# A bin is one row: the top of its values, the logarithms of its lowest price and of the ratio
# between neighbours, its discounted visits, its visits since the prices last moved, those in a row
# at which only a higher price would have won, and then each price's score.
_EDGE, _LOW, _GAP, _VISITS, _FRESH, _MISSED, _SCORES = range(7)
_SETTLED = 50  # visits that a bin's prices get before they move again
_OUTBID = 30  # so many missed in a row show that her rivals have moved
_WIDEST, _DEEPEST = 0.3, 12.0  # in logarithms: the gap, and how far a price lies under the top


class MEOW(BidLearner):
    """Exponential weights over a few prices in each of a few adaptive bins of values.

    Each bin has 20 prices in equal ratios, so that a rare high value can get a low bid. They are
    weighted by their past surplus at the rate `learning_rate` / (the top price × √visits). Every
    `interval` auctions she multiplies the past by `discount`, centres each bin's prices on its
    best, splits the busiest bin, and merges the quietest neighbours. A bin whose prices have
    stopped winning starts again. She has at most `bins`, so time and memory do not grow with T.

    Bids are weighted by their predicted click rates, so she multiplies values and prices by this
    auction's rate over her mean one. Late feedback lacks that rate, so under a delay she does not.

    This is in the style of MEOW, and not a copy: we had only an outline of that algorithm, and the
    rules for splitting, merging and moving prices are ours.
    """

    feedback = "full"
    source = "In the style of Zhang et al., KDD 2021"

    bins: Annotated[int, pydantic.Field(ge=2, le=10_000)] = 32
    interval: Count = 100
    discount: Annotated[float, pydantic.Field(gt=0, le=1)] = 0.99
    learning_rate: Positive = 30.0
    _used: int = 1
    _bids = 0.0

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self.table = np.zeros((self.bins, _SCORES + _PRICES))
        self.table[0, [_EDGE, _LOW, _GAP]] = 1.0, -_WIDEST * (_PRICES - 1), _WIDEST
        self.weights = np.zeros(_PRICES)
        self.rng = setting.generator()
        self.due = float(self.interval)
        self.relative_pctr, self.is_prompt = 1.0, setting.delay == 0

    def bin_of(self, value: float) -> int:
        index = 0
        for k in range(self._used - 1):
            index += self.table[k, _EDGE] < value
        return index

    def unpaced_bid(self, auction: Auction) -> float:
        value = self.scaled(auction.value)
        self._bids += 1
        self.mean_pctr += (auction.pctr - self.mean_pctr) / self._bids
        if self.is_prompt and auction.pctr > 0 and value > 0:
            self.relative_pctr = min(auction.pctr / self.mean_pctr, 1 / value)
        row = self.table[self.bin_of(value * self.relative_pctr)]
        scale = min(row[_EDGE], math.exp(row[_LOW] + row[_GAP] * (_PRICES - 1)))
        rate = self.learning_rate / (scale * math.sqrt(row[_VISITS] + 1))
        exponential_weights(row[_SCORES:], rate, self.weights)
        price = math.exp(row[_LOW] + row[_GAP] * draw(self.weights, self.rng.random()))
        return self.unscaled(min(price / self.relative_pctr, self.highest_bid(value)))

    def observe(self, outcome: Outcome) -> None:
        value = self.scaled(outcome.value)
        row = self.table[self.bin_of(value * self.relative_pctr)]
        row[_VISITS] += 1
        row[_FRESH] += 1
        worth, top = self.scaled_reserve + value, self.highest_bid(value)
        if reaches(self.unscaled(top), outcome.threshold):
            price = math.exp(row[_LOW]) / self.relative_pctr
            ratio, clicks = math.exp(row[_GAP]), 0.0
            beaten = lost_tie(outcome)
            for k in range(_PRICES):
                bid = self.unscaled(min(price, top))
                clicks, paid = (0.0, 0.0) if reaches(beaten, bid) else what_if(outcome, bid)
                row[_SCORES + k] += (clicks * worth - paid / self.unit) / self.top_clicks
                price *= ratio
            row[_MISSED] = 0.0 if clicks > 0 else row[_MISSED] + 1
        self.due -= 1
        if self.due == 0:
            self.due = self.interval
            for index in range(self._used):
                self.refresh(index)
            self.rebin()

    def refresh(self, index: int) -> None:
        """Discount a bin's past, and move its prices: closer if the best is central, else apart."""
        row, old = self.table[index], self.weights
        row[_VISITS] *= self.discount
        for k in range(_PRICES):
            old[k] = row[_SCORES + k] = row[_SCORES + k] * self.discount
        if row[_FRESH] < _SETTLED:
            return
        # If none has earned anything, only a price near her value can.
        best, highest = old.argmax() if old.max() > 0 else _PRICES - 1, math.log(row[_EDGE])
        if row[_MISSED] >= _OUTBID:  # start again, from the top of its values
            row[_VISITS:] = 0.0
            row[_LOW], row[_GAP] = highest - _WIDEST * (_PRICES - 1), _WIDEST
            return
        can_rise = row[_LOW] + row[_GAP] * _PRICES < highest
        central = best >= _PRICES // 4 and (best < _PRICES - _PRICES // 4 or not can_rise)
        # The prices span more while the evidence is thin, and less where her margin is.
        price = row[_LOW] + row[_GAP] * best
        finest = min(max(3 * (highest - price), 0.1), 1.0) / math.sqrt(row[_VISITS])
        gap = min(max(row[_GAP] * (0.8 if central else 1.5), finest), _WIDEST)
        low = price - gap * (_PRICES // 2)
        low = min(max(low, highest - _DEEPEST), highest - gap * (_PRICES - 1))
        for k in range(_PRICES):  # a new price inherits from the old ones on either side of it
            place = min(max((low + gap * k - row[_LOW]) / row[_GAP], 0.0), _PRICES - 1.0)
            left = min(int(place), _PRICES - 2)
            row[_SCORES + k] = old[left] + (place - left) * (old[left + 1] - old[left])
        row[_LOW], row[_GAP], row[_FRESH] = low, gap, 0.0

    def rebin(self) -> None:
        """Halve the busiest bin; to make room for that, merge two that are far quieter."""
        table, busiest, quietest, least = self.table, 0, 0, math.inf
        for k in range(1, self._used):
            busiest = k if table[k, _VISITS] > table[busiest, _VISITS] else busiest
            if table[k - 1, _VISITS] + table[k, _VISITS] < least:
                quietest, least = k - 1, table[k - 1, _VISITS] + table[k, _VISITS]
        most, columns = table[busiest, _VISITS], table.shape[1]
        bottom = table[busiest - 1, _EDGE] if busiest else 0.0
        if self._used == len(table):
            if 2 * least < most:  # the upper bin of the two takes over, with the visits of both
                table[quietest + 1, _VISITS] = least
                self._used -= 1
                for k in range(quietest, self._used):
                    for column in range(columns):
                        table[k, column] = table[k + 1, column]
        elif most > 4 * _SETTLED and table[busiest, _EDGE] > bottom * (1 + 1 / 64):
            for column in range(_SCORES, columns):
                table[busiest, column] /= 2
            table[busiest, _VISITS] /= 2
            for k in range(self._used, busiest, -1):
                for column in range(columns):
                    table[k, column] = table[k - 1, column]
            table[busiest, _EDGE] = (bottom + table[busiest, _EDGE]) / 2
            self._used += 1
