import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from bidsim.mechanisms.samples.learned import LearnedMechanism, floored, quote_price
from bidsim.mechanisms.samples.marginals import Marginal
from bidsim.mechanisms.samples.prophet import optimal_thresholds, single_threshold
from bidsim.mechanisms.samples.revenue import posted_price_revenue
from bidsim.protocol.book import NOBODY, OUTSIDE, TOLERANCE, Book
from bidsim.protocol.mechanism import Quote
from bidsim.protocol.plugin import Floats


class PostedPrices(LearnedMechanism):
    """Sequential posted prices: the first bidder, by index, whose bid meets her price pays it.

    The prices solve the prophet problem whose prizes are quality × bid. By `rule`:

    - `"optimal"`: the optimal thresholds, which maximise welfare. The last bidder's is zero.
    - `"single"`: half the expected highest prize for all, which gets half of the best welfare.
    - `"revenue"`: the prices that maximise revenue in this order.

    Give `samples` (past bids, a column for each bidder) or known `distributions`, as for `Myerson`.
    `prices` holds them for bidders of equal quality. `reserve` and the outside bid raise a price
    that is lower. The order leaves no ties to break.

    >>> PostedPrices.from_samples([[1, 1], [2, 3]]).prices.tolist()
    [2.0, 0.0]
    """

    rule: Literal["optimal", "single", "revenue"] = "optimal"
    _buyer: int = NOBODY  # the entry that bought in the auction at hand

    def validate(self) -> None:
        self.prices = _RULES[self.rule](self.marginals)

    def revenue_per_click(self, truth: tuple[Marginal, ...], reserves: Floats) -> float:
        return posted_price_revenue(np.maximum(self.prices, reserves), truth)

    def start(self, bidders: int) -> None:
        if np.ptp(self.qualities) > 0:
            pairs = zip(self.marginals, self.qualities, strict=True)
            prizes = [marginal.scaled(quality) for marginal, quality in pairs]
            self.prices = _RULES[self.rule](prizes) / self.qualities

    def clear(self, book: Book) -> None:
        self._buyer = NOBODY
        for entry in range(book.size):
            bid, price = book.bids[entry], self.asked(book, entry)
            if bid > price * (1 - TOLERANCE):
                self._buyer = book.winners[0] = entry
                book.prices[0] = min(price, bid)
                return
        if book.outside_bid > 0:
            book.winners[0] = OUTSIDE

    def quote(self, book: Book, entry: int, quotes: Quote) -> None:
        sold = NOBODY < self._buyer < entry
        quote_price(quotes, math.inf if sold else self.asked(book, entry))

    def asked(self, book: Book, entry: int) -> float:
        bidder = book.bidders[entry]
        return floored(book, bidder, self.prices[bidder])


def _single(marginals: Sequence[Marginal]) -> Floats:
    return np.full(len(marginals), single_threshold(marginals))


def _for_revenue(marginals: Sequence[Marginal]) -> Floats:
    """Backward induction: a sale gains its price, and forgoes what later bidders would bring."""
    prices, later = np.zeros(len(marginals)), 0.0
    for i in reversed(range(len(marginals))):
        marginal = marginals[i].discrete
        gains = (marginal.support - later) * marginal.tails[:-1]
        best = gains.argmax()
        prices[i] = max(marginal.support[best], later)
        later += max(gains[best], 0.0)
    return prices


_RULES = {"optimal": optimal_thresholds, "single": _single, "revenue": _for_revenue}
