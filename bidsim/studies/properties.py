"""Searches for a breach of the two properties that the pacing theorems ask of an auction.

The mechanism runs in the real engine, with truthful bidders whose values are the bids to try. A
counterexample is a proof; finding none is only evidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bidsim.agents.truthful import Truthful
from bidsim.market.market import Market
from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import Mechanism
from bidsim.protocol.plugin import Floats

_SLACK = 1e-9  # of the largest amount in the auction
_REPEATS = 2_000  # of a suspect pair of auctions, in case the mechanism is random
_SUSPECTS = 20
_MAX_BIDS = 20_000_000


@dataclass(frozen=True)
class Counterexample:
    """Bids per click at which a property fails. It prints as a sentence that says how."""

    bids: tuple[float, ...]
    bidders: tuple[int, ...]  # the coalition that objects, or the one who raises her bid
    shortfall: float  # by how much money the inequality fails
    reason: str

    def __str__(self) -> str:
        return f"At bids {_listed(self.bids)}, {self.reason}."


def core_counterexample(
    mechanism: Mechanism,
    bidders: int | None = None,
    qualities: Sequence[float] | None = None,
    trials: int = 5_000,
    seed: int = 0,
) -> Counterexample | None:
    """An auction whose outcome is not in the core, or None if `trials` random ones all are.

    In the core, no set S of bidders could offer the seller more by sharing the slots among
    themselves: the others' payments plus the bid value that S won is at least the most that S could
    win. Every set is tested. By default there are four bidders, or two more than the slots.

    >>> from bidsim.mechanisms import SecondPrice
    >>> core_counterexample(SecondPrice()) is None
    True
    """
    weights = _qualities(mechanism, bidders, qualities, trials)
    bids = _profiles(mechanism, len(weights), trials, np.random.default_rng(seed))
    clicks, payments = _run_auctions(mechanism, weights, bids, seed)
    surplus, scores = bids * clicks - payments, bids * weights

    # S objects if Σ_S (what she could win − her surplus) exceeds the revenue. The best S takes
    # slots in order of score, so it is found by a pass over the bidders in that order.
    order, rates = np.argsort(-scores, axis=1, kind="stable"), np.array(mechanism.click_rates)
    offers = np.full((trials, len(rates) + 1), -np.inf)  # by how many slots are taken
    offers[:, 0] = 0
    joined, each = [], np.arange(trials)
    for i in order.T:
        with_her = offers[:, :-1] + scores[each, i, None] * rates - surplus[each, i, None]
        joined.append(with_her > offers[:, 1:])
        offers[:, 1:] = np.maximum(offers[:, 1:], with_her)
    excess = offers.max(axis=1) - payments.sum(axis=1)
    failures = np.flatnonzero(excess > _SLACK * scores.max(axis=1) * rates[0])
    if not len(failures):
        return None

    t = failures[np.count_nonzero(bids[failures], axis=1).argmin()]
    taken, coalition = offers[t].argmax(), list[int]()
    for i, joins in zip(order[t, ::-1].tolist(), joined[::-1], strict=True):
        if taken and joins[t, taken - 1]:
            taken, coalition = taken - 1, [*coalition, i]
    coalition.sort()
    who = f"{'bidders' if len(coalition) > 1 else 'bidder'} {', '.join(map(str, coalition))}"
    reason = (
        f"the clicks are {_listed(clicks[t])} and the seller gets {payments[t].sum():.6g}, but "
        f"{who} could pay {offers[t].max():.6g} for the slots and be no worse off"
    )
    return Counterexample(tuple(bids[t].tolist()), tuple(coalition), float(excess[t]), reason)


def bang_per_buck_counterexample(
    mechanism: Mechanism,
    bidders: int | None = None,
    qualities: Sequence[float] | None = None,
    trials: int = 5_000,
    seed: int = 0,
) -> Counterexample | None:
    """A raise that breaks monotone bang-per-buck, or None if `trials` random ones do not.

    With the other bids fixed, raising b to b′ must cost at least b for each extra click:
    p(b′) − p(b) ≥ b × (x(b′) − x(b)). A random mechanism is judged by its averages.
    """
    weights, rng = _qualities(mechanism, bidders, qualities, trials), np.random.default_rng(seed)
    pairs = _profiles(mechanism, len(weights), trials, rng)[:, None].repeat(2, axis=1)
    each, movers = np.arange(trials), rng.integers(len(weights), size=trials)
    steps = pairs[:, 0].max(axis=1) * rng.integers(1, 21, trials) / 20
    pairs[each, 1, movers] += steps

    def shortfalls(pairs: Floats, movers: Any) -> tuple[Floats, Floats, Floats]:
        held = _run_auctions(mechanism, weights, pairs.reshape(-1, len(weights)), seed)
        bid, clicks, paid = (
            part.reshape(pairs.shape)[np.arange(len(pairs)), :, movers] for part in (pairs, *held)
        )
        slack = _SLACK * (pairs[:, 1] * weights).max(axis=1) * mechanism.click_rates[0]
        return bid[:, 0] * np.diff(clicks)[:, 0] - np.diff(paid)[:, 0] - slack, clicks, paid

    suspects = np.flatnonzero(shortfalls(pairs, movers)[0] > 0)
    for t in suspects[:_SUSPECTS].tolist():
        i = int(movers[t])
        short, clicks, paid = shortfalls(pairs[[t] * _REPEATS], i)
        if short.mean() > 5 * short.std() / np.sqrt(_REPEATS):
            (low, high), x, p = pairs[t, :, i], clicks.mean(axis=0), paid.mean(axis=0)
            reason = (
                f"bidder {i} gets {x[0]:.6g} clicks for {p[0]:.6g}; raising her bid to {high:.6g} "
                f"gets {x[1]:.6g} for {p[1]:.6g}, where at her old bid for each extra click she "
                f"should pay at least {p[0] + low * (x[1] - x[0]):.6g}"
            )
            return Counterexample(tuple(pairs[t, 0].tolist()), (i,), float(short.mean()), reason)
    return None


def _qualities(
    mechanism: Mechanism, bidders: int | None, qualities: Sequence[float] | None, trials: int
) -> Floats:
    if not isinstance(mechanism, Mechanism):
        raise InputError(f"give a mechanism such as SecondPrice(), not {mechanism!r}")
    if not isinstance(mechanism.reserve, float | tuple):
        raise InputError("the search makes up its own auctions, so give one reserve, or a list")
    if bidders is None and qualities is not None:
        bidders = len(qualities)
    if bidders is None:
        listed = mechanism.reserve if isinstance(mechanism.reserve, tuple) else ()
        bidders = len(listed) or max(4, len(mechanism.click_rates) + 2)
    if not (bidders > 0 and 0 < trials * bidders <= _MAX_BIDS):
        raise InputError(f"bidders and trials must be positive, with a product up to {_MAX_BIDS:,}")
    if qualities is not None and len(qualities) != bidders:
        raise InputError(f"qualities lists {len(qualities)} numbers for {bidders} bidders")
    return np.ones(bidders) if qualities is None else np.array(qualities, float)


def _profiles(mechanism: Mechanism, bidders: int, trials: int, rng: np.random.Generator) -> Floats:
    """Round numbers, which read well and often tie, from crowded auctions down to lone bids.

    The unit of money is unknown, so they are drawn near 1, near the reserves, and far from both.
    """
    reserves = np.atleast_1d(mechanism.reserve)
    near = np.append(2 * rng.choice(reserves[reserves > 0], 7) if reserves.any() else [], 1.0)
    scales = np.append(
        rng.choice(near, trials // 2), 10.0 ** rng.integers(-6, 7, trials - trials // 2)
    )
    steps = rng.choice([10, 100], (trials, 1))
    bids = np.ceil(rng.random((trials, bidders)) * steps) * scales[:, None] / steps
    present = rng.choice([1.0, 1.0, 0.7, min(1.0, 1.5 / bidders)], (trials, 1))
    return np.asarray(bids * (rng.random((trials, bidders)) < present))


def _run_auctions(mechanism: Mechanism, qualities: Floats, bids: Floats, seed: int) -> Floats:
    """Clicks and payments, each as auctions × bidders."""
    bidders: list[Any] = [Truthful(quality=quality) for quality in qualities.tolist()]
    market = Market(bidders=bidders, mechanism=mechanism, values=bids)
    sales = market.run(seed, trace="full").trace.sales
    sold, outcome = sales["winner"] >= 0, np.zeros((2, *bids.shape))
    won = sales["clicks"][sold], sales["payment"][sold]
    outcome[:, sales["round"][sold], sales["winner"][sold]] = won
    return outcome


def _listed(numbers: Any) -> str:
    return f"({', '.join(f'{number:.6g}' for number in numbers)})"
