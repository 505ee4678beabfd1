"""Guess the multipliers of many auctions from those of a sample, and so on down to a small one."""

import numpy as np

from bidsim.market.metrics.optimum.fractional.annealing import NEAR_ZERO, TINY, Guess, Wants, anneal
from bidsim.market.metrics.optimum.fractional.auctions import THINNING, AuctionStream, LongStream
from bidsim.market.metrics.optimum.fractional.screening import Shortlist, sample_candidates, screen
from bidsim.market.metrics.optimum.fractional.smoothing import Pools, share
from bidsim.protocol.plugin import Floats

_FEW_ROUNDS = 1_000  # annealed without a sample
_FEW_VALUES = 200_000  # may be annealed without a shortlist
_SHORTLISTS = 2
_LEAST_MARGIN = 1e-5  # so that a shortlist covers a multiplier that only tends to 1


class Guesser:
    """Guesses for problems in turn, each from the last one's guess or else from a sample."""

    def __init__(self) -> None:
        self._last: Guess | None = None
        self._target = np.empty(0)

    def __call__(
        self, auctions: AuctionStream, wants: Wants, capacity: int
    ) -> tuple[Guess, Shortlist]:
        """As `_from_sample`."""
        n, last = len(wants.target), self._last
        if last and np.array_equal(wants.target, self._target) and _wins_alike(auctions, last):
            warmer = min(20 / (last.pools + TINY), 8)  # for about 20 pools a bidder
            start = Guess(last.multipliers, np.full((2, n), 0.5), warmer * last.temperature)
            guess = anneal(auctions, wants, start, capacity, False)
            shortlist = Shortlist.of_all(auctions, n)
        else:
            guess, shortlist = _from_sample(auctions, wants, capacity, False)
        # Where a sample gives a shortlist, that saves more.
        is_useful = shortlist.auctions is auctions and auctions.size[0] > max(4 * n, _FEW_ROUNDS)
        self._last, self._target = guess if is_useful else None, wants.target
        return guess, shortlist


def _wins_alike(auctions: AuctionStream, guess: Guess) -> bool:
    """Whether the guess wins each bidder what it did in its own auctions, give or take chance."""
    shares, _ = share(auctions, guess.multipliers, min(guess.temperature, 0.01), Pools.allocate(0))
    return bool(abs(shares.won - guess.won).sum() < 1.5 * np.sqrt(2 * shares.squares).sum())


def _from_sample(
    auctions: AuctionStream, wants: Wants, capacity: int, is_sample: bool
) -> tuple[Guess, Shortlist]:
    """A guess, and the shortlist that it was improved on.

    That holds the contests that the sample's guess leaves open, if they are few enough to repay
    listing them, and else all the auctions.
    """
    n, (rounds, values) = len(wants.target), auctions.size
    shortlists = 0
    if rounds > _FEW_ROUNDS and (rounds > 4 * n or values > 500 * n):
        sampled = Wants(wants.target / THINNING, wants.log_weight / THINNING, wants.settled)
        start, _ = _from_sample(auctions.sample, sampled, capacity, is_sample=True)
        start = start._replace(temperature=start.temperature / 2)
        # One pass may show that every budget can be filled, and then nothing else is compiled.
        brief = values <= _FEW_VALUES and (is_sample or start.multipliers.max() < NEAR_ZERO)
        if not brief and (rounds * auctions.slots > n or not auctions.is_held):
            shortlists = _SHORTLISTS
    else:  # hot enough for every bidder to be in some pools
        highest = np.sign(wants.target + wants.log_weight)
        start = Guess(highest, np.zeros((2, n)), 8 * max(n / max(rounds, 1), 1 / 16))

    if isinstance(auctions, LongStream):
        start = _with_room_to_spare(auctions, start, min(values // 6, capacity // 2))
    for _ in range(shortlists):
        if not auctions.is_held:  # without a shortlist, each step would read it again
            start = _narrowed(auctions, start, capacity * 3 // 4)
        if sample_candidates(auctions, start.box, limit := min(values // 3, capacity)) >= limit:
            break
        settled, box = np.zeros(n), start._replace(margins=start.margins + _LEAST_MARGIN).box
        contests, read = next(screen(auctions, box, settled, min(values, capacity)))
        if read is not None:
            break
        shortlist = contests.as_auctions(n)
        guess = anneal(shortlist, wants._replace(settled=settled), start, capacity, is_sample)
        wider = _margins_needed(start, guess)
        if guess.fills or (wider == start.margins).all():
            return guess, Shortlist(shortlist, settled, box[0])
        start = start._replace(margins=wider)
        auctions.hold(n)
    auctions.hold(n)
    return anneal(auctions, wants, start, capacity, is_sample), Shortlist.of_all(auctions, n)


def _with_room_to_spare(auctions: AuctionStream, guess: Guess, limit: int) -> Guess:
    """The guess with wider margins, up to `limit` candidates, to spare a second slow reading."""
    paced = (guess.multipliers > NEAR_ZERO) & (guess.multipliers < 1)
    spare = guess.margins + (np.median(guess.margins[0, paced]) if paced.any() else 0)
    for share_of_spare in (1, 0.5, 0.25) if paced.any() else ():
        wider = guess._replace(margins=guess.margins + share_of_spare * spare)
        if sample_candidates(auctions, wider.box, limit) < limit:
            return wider
    return guess


def _narrowed(auctions: AuctionStream, guess: Guess, limit: int) -> Guess:
    """The guess with as much of its margins as gives under `limit` candidates, if any does."""
    for part in 1, 0.8, 0.65, 0.5:  # with less, the answer seldom lies within them
        narrower = guess._replace(margins=part * guess.margins)
        if sample_candidates(auctions, narrower.box, limit) < limit:
            return narrower
    return guess


def _margins_needed(start: Guess, guess: Guess) -> Floats:
    """The margins of `start`, widened for the bidders whom `guess` puts far outside them."""
    moves = np.log((guess.multipliers + TINY) / (start.multipliers + TINY))
    paced = (guess.multipliers > 0) & (guess.multipliers < 1)
    # Scaling all multipliers alike changes no winner.
    moves = abs(moves - (np.median(moves[paced]) if paced.any() else 0))
    own, usual = start.margins[0], np.median(start.margins[0])
    outside = (moves > 2 * own + usual) & (own + guess.margins[0] > 0)
    wider: Floats = outside * np.minimum(2 * moves, 4 * (own + usual) + (own == 0))
    return np.maximum(start.margins, wider)
