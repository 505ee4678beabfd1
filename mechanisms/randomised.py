from typing import Annotated

import pydantic

from bidsim.protocol.book import Book, least_bid, rank, ranked_score
from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import Mechanism, Quote


class Randomised(Mechanism):
    """Of the two highest scores, the lower one wins sometimes if it is within a factor `alpha`.

    With the ratio r of her score to the other's in [1 / α, α], a bidder wins with probability
    (1 + ln r / ln α) / 2. She pays her bid if `first_price`, and else the least bid with which she
    would have won under the same draw, which makes it truthful. With two value maximisers and
    α = 1.4, the first-price form has a PoA of at most 1.8 (Liaw, Mehta and Perlroth, "Efficiency of
    Non-Truthful Auctions in Auto-bidding: The Power of Randomization").

    The paper's truthful form states the expected payment, which ours matches. Each auction draws
    one factor, log-uniform between 1 / α and α, that the earlier bidder's score must beat the later
    one's by. Quotes are for that draw, and so are exact. It sells one slot.
    """

    traits = ("common_name",)
    positional = ("alpha", "reserve")
    extra_ranks = 1

    alpha: Annotated[float, pydantic.Field(ge=1, allow_inf_nan=False)] = 1.4
    first_price: bool = False
    _factor: float = 1.0  # of the auction at hand

    @property
    def truthful(self) -> bool:  # type: ignore[override]
        return not self.first_price

    def validate(self) -> None:
        if len(self.click_rates) > 1:
            raise InputError("it sells one slot, so give one click rate")

    def clear(self, book: Book) -> None:
        self._factor = self.alpha ** (2 * book.rng.random() - 1)
        rank(book, self._random_ties)
        first, second = book.ranked[0], book.ranked[1]
        upset = ranked_score(book, 0) < self.to_beat(book, first, 1)
        winner = book.winners[0] = second if upset else first
        if winner >= 0:
            bid = book.bids[winner]
            book.prices[0] = bid if self.first_price else min(self.threshold(book, winner), bid)

    def quote(self, book: Book, entry: int, quotes: Quote) -> None:
        quote = quotes[0]
        quote.threshold = self.threshold(book, entry)
        quote.share = 1.0 if self.first_price else 0.0
        quote.base = 0.0 if self.first_price else quote.threshold

    def to_beat(self, book: Book, entry: int, place: int) -> float:
        """The score with which `entry` beats the rival in that place, under the draw."""
        factor = self._factor if entry < book.ranked[place] else 1 / self._factor
        return ranked_score(book, place) * factor

    def threshold(self, book: Book, entry: int) -> float:
        """She must beat her best rival under the draw, and outrank the next one."""
        best = 1 if entry == book.ranked[0] else 0
        following = 2 if entry == book.ranked[0] or entry == book.ranked[1] else 1
        score = max(self.to_beat(book, entry, best), ranked_score(book, following))
        return least_bid(book, entry, score)
