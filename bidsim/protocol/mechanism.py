"""What a mechanism is: who gets which slot, at what price, and what other bids would have had."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

import pydantic

from bidsim.compiler.records import Record
from bidsim.compiler.vectors import at_most
from bidsim.protocol.book import TOLERANCE, Book, find_thresholds, rank
from bidsim.protocol.errors import InputError
from bidsim.protocol.levers import Lever, is_by_bid
from bidsim.protocol.plugin import Floats, Plugin, Positive, is_built_in


def check_click_rates(rates: Sequence[float]) -> Sequence[float]:
    if len(rates) == 0 or not all(0 < rate < float("inf") for rate in rates):
        raise InputError(f"give one positive click rate for each slot, not {list(rates)}")
    if any(lower > higher for higher, lower in pairwise(rates)):
        raise InputError(f"click rates must not rise: list {list(rates)} from the best slot down")
    return rates


ClickRates = Annotated[tuple[Positive, ...], pydantic.AfterValidator(check_click_rates)]


class Quote(Record):
    """The terms on which one bidder could have had one slot, with the other bids as they were."""

    threshold: float  # the least bid that wins it; infinite if none does
    ceiling: float  # the least bid that wins a better one
    chance: float  # that such a bid wins it; 1 unless the mechanism draws lots and says otherwise
    clicks: float  # expected, with that chance
    share: float  # a bid b would pay base + share × b per click
    base: float


def reaches(bid: float, threshold: float) -> bool:
    """Whether a bid meets a quoted threshold. As in the auction itself, rounding loses no tie."""
    return (bid > 0) & (bid * (1 + TOLERANCE) >= threshold)


def quoted_price(base: float, share: float, bid: float) -> float:
    """What a winning bid pays per click on a quote's terms."""
    return base + share * bid


class Offer(NamedTuple):
    """A bid that has won a slot and needs its price. All amounts are in her own money per click."""

    bid: float
    slot: int
    threshold: float  # the least bid that keeps the slot: the next score or her reserve
    thresholds: Floats  # the same for every slot, and for the mechanism's `extra_ranks` below them
    click_rates: Floats


class Mechanism(Plugin):
    """An auction. Subclass it, annotate your parameters, and define `price`.

    By default bids under their reserve are dropped and the slots go in order of their scores. For
    another allocation define `clear` instead, and with it `quote` if bidders are to learn more than
    whether they won. State and compilation work as for a bidder.

    Parameters of every mechanism:

    - `reserve`: the least bid per click that counts. One number, a list by bidder, a table by
      segment, or one for each bid: a `Signal` of its value, a value model, or rounds × bidders.
    - `boosts`: what is added to a bid's score. It takes the same forms, but a table is by bidder.
    - `squash`: scores are (quality × predicted click rate) ** `squash` × bid.
    - `ties`: broken at `"random"` from the run's seed, or for the `"first"` bidder.
    - `click_rates`: each slot's expected clicks, from the best down. One slot by default.
    """

    kind = ""
    truthful: ClassVar[bool] = False  # whether bidding one's value is dominant; checked by tests
    extra_ranks: ClassVar[int] = 0  # how many places below the last slot `price` looks at

    reserve: Lever = 0.0
    boosts: Lever = 0.0
    squash: Annotated[float, pydantic.Field(ge=0, le=10)] = 1.0
    ties: Literal["random", "first"] = "random"
    click_rates: ClickRates = (1.0,)
    _random_ties: bool = True  # `ties`, in a form that compiled rules can read

    def validate(self) -> None:
        if type(self).price is Mechanism.price and type(self).clear is Mechanism.clear:
            raise InputError("define price(self, offer) or clear(self, book)")
        self._random_ties = self.ties == "random"

    @property
    def has_reserve(self) -> bool:
        if isinstance(self.reserve, tuple):
            return any(self.reserve)
        return not isinstance(self.reserve, float) or self.reserve > 0

    @property
    def levers(self) -> list[str]:
        """Those that it uses beyond a reserve for all or by bidder, in words."""
        used = {
            "reserves by segment": isinstance(self.reserve, dict),
            "reserves by bid": is_by_bid(self.reserve),
            "boosts": not isinstance(self.boosts, float) or self.boosts > 0,
            "squashing": self.squash != 1,
        }
        return [lever for lever, present in used.items() if present]

    @property
    def quotes(self) -> bool:
        """Whether it can say what another bid would have won and paid."""
        return type(self).clear is Mechanism.clear or type(self).quote is not Mechanism.quote

    @property
    def known_truthful(self) -> bool:
        """`truthful`, unless that is only inherited by a class that may have changed the rules."""
        if self.declares("second_price"):
            return len(self.click_rates) == 1
        return self.truthful and (is_built_in(type(self)) or "truthful" in vars(type(self)))

    def for_bidders(self, names: Sequence[str]) -> Self:
        """The same, with whatever it holds by name put in these bidders' order."""
        return self

    def check(self, bidders: int) -> None:
        """Raise `InputError` if it cannot serve a market with this many bidders."""

    def start(self, bidders: int) -> None:
        """Set up its state, in plain Python. `self.qualities` has the bidders' quality scores."""
        self.qualities: Floats

    def price(self, offer: Offer) -> float:
        """The price per click. For quotes to be right it must be linear in the winner's own bid."""
        raise NotImplementedError

    def clear(self, book: Book) -> None:
        """Fill in `book.winners` and `book.prices`."""
        rank(book, self._random_ties)
        for slot in range(len(book.click_rates)):
            entry = book.winners[slot] = book.ranked[slot]
            if entry >= 0:
                find_thresholds(book, entry)
                bid = book.bids[entry]
                threshold = at_most(book.thresholds[slot], bid)  # a tie can lie a hair above
                offer = Offer(bid, slot, threshold, book.thresholds, book.click_rates)
                book.prices[slot] = self.price(offer)

    def quote(self, book: Book, entry: int, quotes: Quote) -> None:
        """After `clear`, give each of `quotes` its threshold, share and base, and any chance."""
        find_thresholds(book, entry)
        for slot in range(len(book.click_rates)):
            low = book.thresholds[slot]
            high = 2 * low if low > 0 else 1.0
            least = self.price(Offer(low, slot, low, book.thresholds, book.click_rates))
            most = self.price(Offer(high, slot, low, book.thresholds, book.click_rates))
            quote = quotes[slot]
            quote.threshold = low
            quote.share = 0.0 if most == least else (most - least) / (high - low)
            quote.base = least - quote.share * low
