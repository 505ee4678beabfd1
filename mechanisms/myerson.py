import math

import numpy as np
from scipy import sparse

from bidsim.mechanisms.samples.empirical import product_empirical
from bidsim.mechanisms.samples.ironing import ladder
from bidsim.mechanisms.samples.laws import Law
from bidsim.mechanisms.samples.learned import Learned, floored, quote_price
from bidsim.mechanisms.samples.revenue import myerson_revenue
from bidsim.protocol.book import NOBODY, OUTSIDE, TOLERANCE, Book
from bidsim.protocol.mechanism import Quote
from bidsim.protocol.plugin import Floats

_LOW_BITS = 2**32 - 1


class Myerson(Learned):
    """The revenue-optimal auction for independent bidders (Myerson, 1981), known or learned.

    Each bid is rounded down to its bidder's support. The highest positive quality × ironed virtual
    value wins, and pays the least bid that would still have won. Bids in one ironed range tie,
    however they differ. With random ties, one order of priority is drawn for each auction, and
    settles both the winner and her price. So it is truthful for all bids, in or out of the support.

    Give `samples` (past bids, a column for each bidder) or known `distributions`; `count` lets
    bidders share one. With `dominated=True` it most likely earns at least its `predicted_revenue`
    (Guo, Huang and Zhang, 2019), and does not sell to a bidder whose samples are too few to promise
    anything. Otherwise a bidder whose samples are all zero is priced by everyone's samples pooled,
    so that a newcomer is not shut out. A continuous distribution is rounded down to about 4,800
    quantiles.

    `reserve` and the outside bid are floors: a bid under either is dropped, and no price is lower.
    `ladders` holds each bidder's prices and their virtual values.

    >>> auction = Myerson.from_samples([[3, 3], [3, 3], [3, 3], [4, 4], [8, 8]])
    >>> round(auction.predicted_revenue, 9)
    4.0
    """

    # Of the auction at hand: the draw that fixes its priorities, and the two best bidders.
    _draw: int = 0
    _leader: int = NOBODY
    _runner_up: int = NOBODY

    def validate(self) -> None:
        distinct = {law: ladder(law.discrete) for law in dict.fromkeys(self.laws)}
        absent = [law for law, each in distinct.items() if not len(each.prices)]
        if 0 < len(absent) < len(distinct) and self.samples is not None and not self.dominated:
            bids = self.samples.data if sparse.issparse(self.samples) else self.samples.ravel()
            distinct |= dict.fromkeys(absent, ladder(product_empirical(bids)[0]))
        self.ladders = tuple(distinct[law] for law in self.laws)

    def revenue_per_click(self, truth: tuple[Law, ...], reserves: Floats) -> float:
        return myerson_revenue(self.ladders, reserves, truth, self._random_ties)

    def start(self, bidders: int) -> None:
        # A row for each distinct ladder, between a rung that every bid reaches and some that none
        # does. Equal lengths let the processor predict every search.
        ladders = {id(each): each for each in self.ladders}
        rows = {key: row for row, key in enumerate(ladders)}
        self.rows = np.array([rows[id(each)] for each in self.ladders])
        width = 2 + max(len(each.prices) for each in ladders.values())
        self.rungs, self.levels = table = np.full((2, len(ladders), width), math.inf)
        table[:, :, 0] = 0.0
        for row, each in enumerate(ladders.values()):
            table[:, row, 1 : 1 + len(each.prices)] = each
        self.top_level = self.next_level = 0.0

    def clear(self, book: Book) -> None:
        if self._random_ties:
            self._draw = int(book.rng.random() * 2**32)
        winner = leader = runner_up = NOBODY
        top_level = next_level = 0.0
        for entry in range(book.size):
            # No virtual value exceeds its bid, so most bids can be passed over without a search.
            reach = book.scores[entry] * (1 + 2 * TOLERANCE)
            if reach > next_level and reach >= book.outside_bid * (1 + TOLERANCE):
                bidder = book.bidders[entry]
                row, bid = self.rows[bidder], book.bids[entry] * (1 + TOLERANCE)
                level = book.qualities[bidder] * self.levels[row, _last_under(self.rungs, row, bid)]
                if self.beats(bidder, level, leader, top_level):
                    runner_up, next_level = leader, top_level
                    winner, leader, top_level = entry, bidder, level
                elif self.beats(bidder, level, runner_up, next_level):
                    runner_up, next_level = bidder, level
        self._leader, self.top_level = leader, top_level
        self._runner_up, self.next_level = runner_up, next_level
        if winner != NOBODY:
            book.winners[0] = winner
            book.prices[0] = min(self.least_winning_bid(book, leader), book.bids[winner])
        elif book.outside_bid > 0:
            book.winners[0] = OUTSIDE

    def quote(self, book: Book, entry: int, quotes: Quote) -> None:
        quote_price(quotes, self.least_winning_bid(book, book.bidders[entry]))

    def beats(self, bidder: int, level: float, rival: int, rival_level: float) -> bool:
        if level != rival_level or level == 0:
            return level > rival_level
        if self._random_ties:
            return _priority(self._draw, bidder) > _priority(self._draw, rival)
        return bidder < rival

    def least_winning_bid(self, book: Book, bidder: int) -> float:
        leads = bidder == self._leader
        rival = self._runner_up if leads else self._leader
        rival_level = self.next_level if leads else self.top_level
        row, quality = self.rows[bidder], book.qualities[bidder]
        rung = _last_under(self.levels, row, rival_level / quality * (1 - TOLERANCE))
        while not self.beats(bidder, quality * self.levels[row, rung], rival, rival_level):
            rung += 1
        return floored(book, bidder, self.rungs[row, rung])


def _last_under(table: Floats, row: int, x: float) -> int:
    """The last place in a rising row that is at most x, found without a branch to mispredict."""
    place, span = 0, table.shape[1]
    while span > 1:
        half = span // 2
        place += half * (table[np.uint64(row), np.uint64(place + half)] <= x)
        span -= half
    return place


def _priority(draw: int, bidder: int) -> int:
    """Her place in the random order that `draw` stands for. No two bidders get the same.

    Hashing costs one draw an auction, whoever is eligible and whoever is quoted.
    """
    mixed = (draw + bidder * 0x9E3779B9) & _LOW_BITS
    mixed = ((mixed ^ mixed >> 16) * 0x21F0AAAD) & _LOW_BITS
    mixed = ((mixed ^ mixed >> 15) * 0x735A2D97) & _LOW_BITS
    return mixed ^ mixed >> 15
