"""One auction as a mechanism sees it, and the ranking that most mechanisms start from."""

from typing import Annotated

import numpy as np

from bidsim.compiler.native import call
from bidsim.compiler.records import Array, Indices, Record
from bidsim.compiler.vectors import (
    MOST_LEADING,
    TAGS,
    at_least,
    choose,
    fold,
    leading,
    rarely,
    unlikely,
)
from bidsim.protocol.plugin import Floats, Ints

NOBODY = -1  # the winner of an unsold slot
OUTSIDE = -2  # the winner of a slot that the outside bid took

# Amounts this close count as equal, so that rounding decides no tie and misses no reserve.
TIE_ULPS = 2**13
TOLERANCE = 2.0**-39

_ONE = 2**32
_FEW = 24  # with fewer entries, a scalar pass beats the vector one

_ByBidder = Annotated[Floats, Array("f8", step=1, writable=False)]
_FloatsByPlace = Annotated[Floats, Array("f8", room=MOST_LEADING)]
_IntsByPlace = Annotated[Ints, Array("i8", room=MOST_LEADING)]


class Book(Record):
    """The bids of one auction. Each eligible bidder has an entry, in order of bidder index."""

    round: int
    time: float
    segment: int
    size: int  # the number of entries
    bids: Annotated[Floats, Array("f8", length="size", writable=False)]  # by entry; zero abstains
    bidders: Annotated[Ints, Array("i8", length="size", writable=False)]  # by entry: her index
    scores: Annotated[Floats, Array("f8", length="size")]  # zero under the reserve
    outside_bid: float  # zero if there is none, or if it is under the reserve
    # By bidder, for this auction. A score is her quality × her bid + her boost.
    qualities: _ByBidder  # with her predicted click rate, squashed
    reserves: _ByBidder
    boosts: _ByBidder
    boosted: bool  # whether any boost may be above zero
    scores_are_bids: bool  # whether no bid has a weight, a boost or a reserve
    click_rates: _FloatsByPlace  # by slot
    rng: np.random.Generator  # the market's stream for ties

    # What `clear` decides, by slot. They start at NOBODY and zero.
    winners: _IntsByPlace  # an entry, NOBODY or OUTSIDE
    prices: _FloatsByPlace  # per click

    # Working memory of the ranking.
    keys: Annotated[Ints, Array("i8", length="size")]  # the bits of `scores`
    ranked: _IntsByPlace
    ranked_keys: _IntsByPlace
    tied: Indices
    seed_rng: int  # unless zero, what to call before `rng` is first used
    thresholds: _FloatsByPlace


def rank(book: Book, random_ties: bool) -> None:
    """Put the best entries in `ranked`. Of its last place, only the score is sure to be known.

    Non-negative floats sort as their bits do, and passes over integers vectorise.
    """
    keys, ranked, ranked_keys = book.keys, book.ranked, book.ranked_keys
    last = len(ranked) - 1
    outside = np.float64(book.outside_bid).view(np.int64)
    if last == 1 and len(keys) < _FEW:
        pairs, scores = len(keys) >> 1, book.scores
        unpaired = scores[np.uint64(2 * pairs)] if len(keys) & 1 else 0.0
        start = unpaired, 2 * pairs, book.outside_bid
        top, entry, second = fold(_top_two, 0, pairs, start, scores)
        level, below = np.float64(top).view(np.int64), np.float64(second).view(np.int64)
        if below < level - TIE_ULPS:  # a clear winner, which is nearly always
            ranked[0], ranked[1], ranked_keys[0], ranked_keys[1] = entry, NOBODY, level, below
            return
    elif last < MOST_LEADING and len(keys) <= TAGS and _rank_clear_winners(book, outside):
        return
    level = fold(_highest, 0, len(keys), 0, keys)

    place = 0
    while place < last:
        if outside > level + TIE_ULPS:  # a bidder wins a tie with the outside bid
            ranked[place], ranked_keys[place] = OUTSIDE, outside
            outside = np.int64(0)
            place += 1
            continue
        if level == 0:
            ranked[place], ranked_keys[place] = NOBODY, 0
            place += 1
            continue
        floor = max(level - TIE_ULPS, 1)
        tally, below = fold(_split, 0, len(keys), (0, 0), keys, floor, level)
        if tally < 2 * _ONE:
            ranked[place], ranked_keys[place] = tally - _ONE, level
            place += 1
        else:
            place = _break_tie(book, floor, level, place, random_ties)
            below = level if place > last else below  # one of the tied holds the last place
        level = below
    ranked[last], ranked_keys[last] = NOBODY, max(level, outside)


def _rank_clear_winners(book: Book, outside: np.int64) -> bool:
    """`rank` in one pass, unless a place is tied, empty or the outside bid's. Returns if it did."""
    ranked, ranked_keys = book.ranked, book.ranked_keys
    leading(book.keys, ranked_keys)
    clear, last = True, len(ranked) - 1
    for place in range(last):
        clear &= ranked_keys[place] - max(ranked_keys[place + 1], outside) > TIE_ULPS + 2 * TAGS
    if clear:
        for place in range(last + 1):
            ranked[place] = entry = ranked_keys[place] & (TAGS - 1)
            ranked_keys[place] = book.keys[entry] if place < book.size else 0
        ranked[last], ranked_keys[last] = NOBODY, max(ranked_keys[last], outside)
    return clear


def _top_two(j: int, state: tuple[float, int, float], scores: Floats) -> tuple[float, int, float]:
    """Take in the j-th pair of scores. A pair is ordered without waiting for those before it."""
    top, entry, second = state
    left, right = scores[np.uint64(2 * j)], scores[np.uint64(2 * j + 1)]
    better, worse = _higher(left, right), _lower(left, right)
    entry = 2 * j + (right > left) if better > top else entry
    return _higher(better, top), entry, _higher(_higher(_lower(top, better), worse), second)


def _higher(one: float, other: float) -> float:
    return choose(one > other, one, other)


def _lower(one: float, other: float) -> float:
    return choose(one < other, one, other)


def _highest(k: int, top: int, keys: Ints) -> int:
    return max(top, keys[np.uint64(k)])  # an unsigned index skips the test for negative ones


def _split(k: int, state: tuple[int, int], keys: Ints, floor: int, level: int) -> tuple[int, int]:
    """Tally the keys from `floor` to `level`, each as _ONE + its entry, and find the next below."""
    key = keys[np.uint64(k)]
    tally = state[0] + (_ONE + k if (key >= floor) & (key <= level) else 0)
    return tally, max(state[1], key if key < floor else 0)


def _break_tie(book: Book, floor: int, level: int, place: int, random_ties: bool) -> int:
    """Rank the entries with keys from `floor` to `level`. Returns the place after all of them."""
    if book.seed_rng:
        call(book.seed_rng, 0)
    keys, tied = book.keys, book.tied
    count = 0
    for k in range(len(keys)):
        tied[count] = k
        count += (keys[k] >= floor) & (keys[k] <= level)
    for j in range(min(count, len(book.ranked) - 1 - place)):
        pick = j + int(book.rng.random() * (count - j)) if random_ties else j
        book.ranked[place + j], book.ranked_keys[place + j] = tied[pick], level
        tied[pick] = tied[j]
    return place + count


def ranked_score(book: Book, place: int) -> float:
    """After `rank`, the score in that place."""
    score: float = np.int64(book.ranked_keys[place]).view(np.float64)
    return score


def least_bid(book: Book, entry: int, score: float) -> float:
    """The least bid with which `entry` reaches `score` and meets her reserve."""
    bidder = np.uint64(book.bidders[np.uint64(entry)])
    if unlikely((book.qualities[bidder] != 1) | book.boosted):  # a needless division is slow
        score = rarely((score - book.boosts[bidder]) / book.qualities[bidder])
    return at_least(score, book.reserves[bidder])


def find_thresholds(book: Book, entry: int) -> None:
    """After `rank`, put in `thresholds` the least bid with which `entry` would take each place."""
    own, thresholds = 0, book.thresholds
    for place in range(len(thresholds)):
        own |= book.ranked[place] == entry
        score = ranked_score(book, place + own)
        thresholds[place] = score if book.scores_are_bids else least_bid(book, entry, score)
