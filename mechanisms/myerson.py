import math

import numpy as np
from scipy import sparse

from bidsim.mechanisms.samples.empirical import product_empirical
from bidsim.mechanisms.samples.ironing import virtual_value_table
from bidsim.mechanisms.samples.learned import LearnedMechanism, floored, quote_price
from bidsim.mechanisms.samples.marginals import Marginal
from bidsim.mechanisms.samples.revenue import myerson_revenue
from bidsim.protocol.book import NOBODY, OUTSIDE, TOLERANCE, Book
from bidsim.protocol.mechanism import Quote
from bidsim.protocol.plugin import Floats, Ints

_BATCH = 16  # bids that are searched for together
_LOW_BITS = 2**32 - 1


class Myerson(LearnedMechanism):
    """The revenue-optimal auction for independent bidders (Myerson, 1981), known or learned.

    Each bid is rounded down to its bidder's support, so one under all of it never wins. The highest
    positive quality × ironed virtual value wins, and pays the least bid that would still have won.
    Bids in one ironed range tie, however they differ. With random ties, one order of priority is
    drawn for each auction, and settles both the winner and her price. So it is truthful for all
    bids, in or out of the support.

    Give `samples` (past bids, a column for each bidder) or known `distributions`; `count` lets
    bidders share one. With `dominated=True` it most likely earns at least its `predicted_revenue`
    (Guo, Huang and Zhang, 2019). Otherwise a bidder whose samples are all zero is priced by
    everyone's samples pooled, so that a newcomer is not shut out.

    `reserve` and the outside bid are floors: a bid under either is dropped, and no price is lower.
    `ladders` holds each bidder's prices and their virtual values.

    >>> auction = Myerson.from_samples([[3, 3], [3, 3], [3, 3], [4, 4], [8, 8]])
    >>> round(auction.predicted_revenue, 9)
    4.0
    """

    _row_length: int = 0  # in `steps` and `virtuals`
    # Of the auction at hand: the draw that fixes its priorities, and the two bidders with the
    # highest levels. A level is a quality × a virtual value.
    _draw: int = 0
    _leader: int = NOBODY
    _runner_up: int = NOBODY

    def validate(self) -> None:
        distinct = {
            marginal: virtual_value_table(marginal.discrete)
            for marginal in dict.fromkeys(self.marginals)
        }
        absent = [marginal for marginal, each in distinct.items() if not len(each.prices)]
        if 0 < len(absent) < len(distinct) and self.samples is not None and not self.dominated:
            bids = self.samples.data if sparse.issparse(self.samples) else self.samples.ravel()
            distinct |= dict.fromkeys(absent, virtual_value_table(product_empirical(bids)[0]))
        self.ladders = tuple(distinct[marginal] for marginal in self.marginals)

    def revenue_per_click(self, truth: tuple[Marginal, ...], reserves: Floats) -> float:
        return myerson_revenue(self.ladders, reserves, truth, self._random_ties)

    def start(self, bidders: int) -> None:
        # A row for each distinct table, between a step that every bid reaches and some that none
        # does, so that all rows have one length.
        tables = {id(each): each for each in self.ladders}
        rows = {key: row for row, key in enumerate(tables)}
        self._row_length = 2 + max(len(each.prices) for each in tables.values())
        self.firsts = self._row_length * np.array([rows[id(each)] for each in self.ladders])
        table = np.full((2, len(tables), self._row_length), math.inf)
        table[:, :, 0] = 0.0
        for row, each in enumerate(tables.values()):
            table[:, row, 1 : 1 + len(each.prices)] = each
        self.steps, self.virtuals = table.reshape(2, -1)
        self.batch, self.places = np.zeros((2, _BATCH), np.int64)
        self.amounts = np.zeros(_BATCH)
        self.top_level = self.next_level = 0.0

    def clear(self, book: Book) -> None:
        if self._random_ties:
            self._draw = int(book.rng.random() * 2**32)
        winner = self._leader = self._runner_up = NOBODY
        self.top_level = self.next_level = 0.0
        batch, scores, entry = self.batch, book.scores, 0
        while entry < len(scores):
            # No virtual value exceeds its bid, so most bids can be passed over without a search.
            bar = max(self.next_level * (1 - TOLERANCE), book.outside_bid) * (1 - TOLERANCE)
            size = 0
            while size < _BATCH and entry < len(scores):
                batch[np.uint64(size)] = entry
                size += scores[np.uint64(entry)] > bar
                entry += 1
            for k in range(self.shortlist(book, size)):
                bidder, level = book.bidders[batch[k]], self.amounts[k]
                if self.beats(bidder, level, self._leader, self.top_level):
                    self._runner_up, self.next_level = self._leader, self.top_level
                    winner, self._leader, self.top_level = batch[k], bidder, level
                elif self.beats(bidder, level, self._runner_up, self.next_level):
                    self._runner_up, self.next_level = bidder, level
        if winner != NOBODY:
            book.winners[0] = winner
            book.prices[0] = min(self.least_winning_bid(book, self._leader), book.bids[winner])
        elif book.outside_bid > 0:
            book.winners[0] = OUTSIDE

    def shortlist(self, book: Book, size: int) -> int:
        """Keep the batch's entries that may come first or second, with their levels in `amounts`.

        Returns how many there are. It has no branch that depends on the bids.
        """
        batch, places, amounts = self.batch, self.places, self.amounts
        for k in range(size):
            places[k] = self.firsts[book.bidders[batch[k]]]
            amounts[k] = book.bids[batch[k]] * (1 + TOLERANCE)
        _search(self.steps, self._row_length, places, amounts, size)
        first, second, kept = self.top_level, self.next_level, 0
        for k in range(size):
            level = amounts[k] = book.qualities[book.bidders[batch[k]]] * self.virtuals[places[k]]
            first, second = max(first, level), max(second, min(first, level))
        for k in range(size):
            level = amounts[k]
            batch[kept], amounts[kept] = batch[k], level
            kept += (level >= second) & (level > 0)
        return kept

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
        quality = book.qualities[bidder]
        self.places[0] = self.firsts[bidder]
        self.amounts[0] = rival_level / quality * (1 - TOLERANCE)
        _search(self.virtuals, self._row_length, self.places, self.amounts, 1)
        step = self.places[0]
        while not self.beats(bidder, quality * self.virtuals[step], rival, rival_level):
            step += 1
        return floored(book, bidder, self.steps[step])


def _search(table: Floats, width: int, places: Ints, targets: Floats, size: int) -> None:
    """Move each place from the start of its rising row to the last entry at most its target.

    Bisections in lockstep overlap in the processor, and have no branch to mispredict.
    """
    while width > 1:
        half = width // 2
        for k in range(size):
            places[k] += half * (table[np.uint64(places[k] + half)] <= targets[k])
        width -= half


def _priority(draw: int, bidder: int) -> int:
    """Her place in the random order that `draw` stands for. No two bidders get the same.

    Hashing costs one draw an auction, whoever is eligible and whoever is quoted.
    """
    mixed = (draw + bidder * 0x9E3779B9) & _LOW_BITS
    mixed = ((mixed ^ mixed >> 16) * 0x21F0AAAD) & _LOW_BITS
    mixed = ((mixed ^ mixed >> 15) * 0x735A2D97) & _LOW_BITS
    return mixed ^ mixed >> 15
