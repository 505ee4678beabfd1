"""The ex-ante optimum: the best liquid welfare when budgets cap expected values.

It maximises Σ_i min(B_i, E[value won by i]) over rules from value profiles to allocations. That is
the hindsight program with each profile weighted by how often it is expected, so by concavity it is
at least the mean of the hindsight optimum.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from bidsim.market.metrics.inputs import checked
from bidsim.market.metrics.optimum import offline_optimum, solve, solve_each
from bidsim.market.metrics.optimum.fractional.auctions import flattened
from bidsim.market.metrics.optimum.fractional.kernels import total_price
from bidsim.market.traffic import Traffic
from bidsim.market.values import Constant, Distribution, Recorded
from bidsim.market.values.base import Grid, rows, scaled
from bidsim.market.values.recorded import per_round
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats

if TYPE_CHECKING:
    from bidsim.market.metrics.hindsight import BudgetGroup, Hindsight

_BATCHES = 8
_STUDENT = 4.03  # Student's t with 7 degrees of freedom exceeds it with probability 0.0025
_TOLERANCE = 1e-4  # of a batch's optimum, which is well under the sampling error
_MAX_COPIES = 256  # of the run, in one batch
_MAX_PROFILES = 100_000  # of a discrete distribution
_MAX_VALUES = 10**9


@dataclass(frozen=True)
class ExAnte:
    """A bracket around the ex-ante optimum.

    If `samples` is 0 it is certified. Otherwise it comes from that many fresh auctions, and is a
    confidence interval of about 99.5%.
    """

    lower: float
    upper: float
    samples: int = 0


def ex_ante_optimum(
    profiles: Any,
    budgets: Any,
    rounds: float,
    probabilities: Any = None,
    click_rates: Sequence[float] = (1.0,),
) -> ExAnte:
    """The ex-ante optimum when each of `rounds` draws a row of `profiles`, by default evenly.

    >>> round(ex_ante_optimum([[2, 0], [0, 2]], [1, 1], rounds=1).upper, 5)
    2.0
    """
    grid = checked(profiles, budgets, click_rates)[0]
    if not 0 < rounds < math.inf:
        raise InputError(f"rounds must be a positive number, not {rounds!r}")
    probability = np.full(grid.shape[0], 1 / grid.shape[0])
    if probabilities is not None:
        probability = per_round("probabilities", probabilities, grid.shape[0])
        if not math.isclose(probability.sum(), 1, rel_tol=1e-6):
            raise InputError(f"probabilities must add up to 1, not {probability.sum():g}")
    best = offline_optimum(grid, budgets, click_rates, weights=rounds * probability)
    return ExAnte(best.lower, best.upper)


def ex_ante_of_run(hindsight: "Hindsight", seed: int, samples: int) -> ExAnte:
    hindsight.require_plain("the ex-ante optimum", "use run.optimum")
    if not samples >= 1:
        raise InputError(f"samples must be a positive number of auctions, not {samples!r}")
    expected = _expected_round(hindsight)
    return _sampled(hindsight, seed, samples) if expected is None else _exact(hindsight, expected)


def _weighted(profiles: Grid, probability: Floats) -> Grid:
    """An auction that is held with some chance is worth as much as one with its values scaled."""
    if isinstance(profiles, np.ndarray):
        return profiles * probability[:, None]
    return sparse.csr_array(profiles.multiply(probability[:, None]))


def _expected_round(hindsight: "Hindsight") -> Grid | None:
    """Each profile times its probability, if there are few enough to list."""
    market, source = hindsight.market, hindsight.market.source
    model, bidders = market.values, len(market.bidders)
    if market.ctr is not None or hindsight.traffic.campaigns.conversion_values.any():
        if isinstance(source, Recorded) and not source.resample:
            raise InputError(
                "with click rates or CPA targets, the ex-ante optimum draws fresh auctions, which "
                "recorded values do not give; set resample on them, or use run.optimum"
            )
        return None
    if isinstance(source, Recorded):
        used = source.values
        if not source.resample:
            used = rows(used, slice(0, hindsight.traffic.campaigns.bounds[-1]))
        return used / used.shape[0]
    if type(model) is Constant:
        profile = model.profile(bidders).top
        if market.eligibility is None:
            return profile[None]
        return _weighted(scaled(market.eligibility.weights, profile), market.eligibility.shares)
    if type(model) is Distribution and market.eligibility is None and model.scipy.is_discrete:
        atoms = model.scipy.atoms(int(_MAX_PROFILES ** (1 / bidders) + 1e-9))
        if atoms and model.is_bounded:
            points, masses = atoms
            picks = np.array(list(itertools.product(range(len(points)), repeat=bidders)))
            return _weighted(points[picks] * np.asarray(model.scales), masses[picks].prod(axis=1))
    return None


def _exact(hindsight: "Hindsight", expected: Grid) -> ExAnte:
    campaigns = hindsight.traffic.campaigns
    first, end = campaigns.flights
    weights = campaigns.qualities / campaigns.roi_targets

    # Some optimum treats periods with the same budgets, slots and bidders in flight alike, so they
    # are solved as one that is so many times as long.
    alike: Counter[Any] = Counter()
    ends = np.unique(campaigns.flights)
    for period, budgets in enumerate(hindsight.budgets):
        intervals = []
        for start, stop, rates in hindsight.intervals(period):
            for low, high in itertools.pairwise(np.unique([start, stop, *ends.clip(start, stop)])):
                live = ((first <= low) & (low < end)).tobytes()
                intervals.append((live, tuple(rates * (high - low))))
        alike[budgets.tobytes(), tuple(intervals)] += 1
    merged = list(alike.items())
    size = expected.size * sum(len(intervals) for _, intervals in alike)
    if size > max(_MAX_VALUES, expected.size):
        raise InputError(
            f"the ex-ante optimum repeats the data for each set of bidders in flight, which makes "
            f"{size:,} values, above the limit of {_MAX_VALUES:,}; use run.optimum"
        )

    def blocks(group: "BudgetGroup") -> Iterator[tuple[Grid, Floats]]:
        for period in group.periods:
            (_, intervals), count = merged[period]
            for live, rates in intervals:
                values = scaled(expected, weights * np.frombuffer(live, bool))
                yield group.by_budget(values, period), count * np.array(rates)

    longer = [np.frombuffer(x) * np.where(campaigns.is_total, 1, count) for (x, _), count in merged]
    groups = replace(hindsight, budgets=np.array(longer)).groups()
    found = [solve(partial(blocks, group), group.budgets) for group in groups]
    return ExAnte(sum(best.lower for best in found), sum(best.upper for best in found))


def _sampled(hindsight: "Hindsight", seed: int, samples: int) -> ExAnte:
    """Each batch pools copies of the run under other seeds, so values need not be stationary.

    A batch's optimum is on average too low. The dual bound of fixed multipliers, measured on
    batches that did not choose them, is on average too high.
    """
    market, campaigns = hindsight.market, hindsight.traffic.campaigns
    rounds = int(campaigns.bounds[-1])
    copies = min(math.ceil(samples / (2 * _BATCHES * rounds)), _MAX_COPIES)
    seeds = np.random.SeedSequence([seed, 1]).generate_state(2 * _BATCHES * copies, np.uint64)
    batches = [
        [replace(hindsight, traffic=Traffic(market, each, campaigns)) for each in batch]
        for batch in seeds.reshape(-1, copies).tolist()
    ]

    lows, highs = np.zeros((2, _BATCHES))
    for group in hindsight.groups():
        budgets = group.budgets
        problems = ((one.stream(group, rest), budgets) for one, *rest in batches[:_BATCHES])
        found = solve_each(problems, _TOLERANCE)
        lows += [best.lower for best in found]
        multipliers = np.mean([best.multipliers for best in found], axis=0)
        multipliers[np.isinf(budgets)] = 1
        highs += (1 - multipliers) @ np.where(np.isinf(budgets), 0, budgets)
        if multipliers.any():  # else every budget can be filled, and their sum is the bound
            pools = [partial(one.pooled_blocks, group, rest) for one, *rest in batches[_BATCHES:]]
            highs += [total_price(flattened(pool), multipliers) for pool in pools]
    margin = _STUDENT / math.sqrt(_BATCHES)
    low, high = lows.mean() - margin * lows.std(ddof=1), highs.mean() + margin * highs.std(ddof=1)
    low, high = np.clip(sorted([low, high]), 0, hindsight.budgets.sum()).tolist()
    return ExAnte(low, high, len(seeds) * rounds)
