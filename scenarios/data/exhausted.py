"""The bids that a log lacks because their campaign had spent her budget.

Without them a larger budget, or a lower price, would find nothing more to buy. They are drawn from
her own bids in the same segment, and added to as many of its auctions as she usually enters.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bidsim.market.values.base import csr
from bidsim.protocol.plugin import Floats, Ints
from bidsim.scenarios.data.source import Dataset

_OVERSPENT = 1.2  # late bills can take a day this far; beyond it, no budget stopped her
_FEWEST_A_DAY = 4  # fewer bids do not tell how often she makes them
_SIGNIFICANT = 3  # standard deviations of a count of bids
_BY_CHANCE = 5  # so many of her usual bids may fail to come


class _Auctions:
    """The log's auctions by day and by segment. Without times, it is all one day."""

    def __init__(self, data: Dataset) -> None:
        recorded, self.count = data.values, data.values.values.shape[0]
        self.times = recorded.times
        self.days = np.zeros(self.count) if self.times is None else self.times // 24
        self.segments = (
            np.zeros(self.count, int) if recorded.segments is None else recorded.segments
        )
        self.keys = np.sort(self.segments * self.count + np.arange(self.count))

    def places(self, segments: Ints, rounds: Ints) -> Ints:
        """Segments × rounds: where in `keys` each segment's auctions from that round on begin."""
        return np.asarray(self.keys.searchsorted(segments[:, None] * self.count + rounds))

    def between(self, segments: Ints, starts: Ints, stops: Ints) -> Ints:
        return self.places(segments, stops) - self.places(segments, starts)


class _Gap(NamedTuple):
    """Stretches of rounds, and the share of her usual bids that she still made in them."""

    starts: Ints
    stops: Ints
    present: float


def with_missing_bids(data: Dataset, budgets: Floats) -> Dataset:
    """A log that has `paid`, with bids added on the days when campaigns spent these `budgets`."""
    values, auctions = data.values.values, _Auctions(data)
    rounds = np.repeat(np.arange(auctions.count), np.diff(values.indptr))
    paid = data.by_bid["paid"][rounds, values.indices]
    entries = csr(np.arange(values.nnz), values.indices, values.indptr, len(budgets)).tocsc()
    added, sources, names = [rounds], [np.arange(values.nnz)], []
    for i in np.flatnonzero(np.bincount(values.indices, paid, len(budgets)) > budgets / 2):
        own = entries.data[entries.indptr[i] : entries.indptr[i + 1]]
        for new, source in _missing(auctions, rounds[own], paid[own], budgets[i], seed=int(i)):
            added.append(new)
            sources.append(own[source])
            names.append((data.names or [])[i])
    if not names:
        return data
    return _with_entries(data, np.concatenate(added), np.concatenate(sources), names)


def _missing(
    auctions: _Auctions, rounds: Ints, paid: Floats, budget: float, seed: int
) -> Iterator[tuple[Ints, Ints]]:
    """For one campaign's bids, the rounds of those to add and which of hers each one repeats."""
    firsts = np.flatnonzero(np.diff(auctions.days[rounds], prepend=-1))
    lasts = np.append(firsts[1:], len(rounds)) - 1
    ran_out, is_usual = _spending(paid, budget, firsts, lasts)
    usual, late = np.flatnonzero(is_usual), np.add.reduceat(~is_usual, firsts, dtype=int)
    if not ran_out.any() or len(usual) < _FEWEST_A_DAY * len(firsts):
        return
    usual = usual[np.argsort(auctions.segments[rounds[usual]], kind="stable")]
    segments, counts = np.unique(auctions.segments[rounds[usual]], return_counts=True)
    usual_ends, ends = rounds[lasts - late] + 1, rounds[lasts] + 1
    rates = counts / auctions.between(segments, rounds[firsts], usual_ends).sum(axis=1)

    ran_out &= ~_ends_on_schedule(auctions, segments, rates, ends)
    midnights = auctions.days.searchsorted(auctions.days[ends - 1], "right")
    rng = np.random.default_rng(seed)
    for starts, stops, made in ((usual_ends, ends, late), (ends, midnights, 0 * late)):
        starts, stops, made = starts[ran_out], stops[ran_out], made[ran_out].sum()
        due = (rates @ auctions.between(segments, starts, stops)).sum()
        if due - made - len(starts) > _SIGNIFICANT * np.sqrt(due + due**2 / len(usual)):
            new, segment = _spread(auctions, segments, rates, _Gap(starts, stops, made / due), rng)
            yield new, usual[(np.cumsum(counts) - counts)[segment] + rng.integers(counts[segment])]


def _spending(paid: Floats, budget: float, firsts: Ints, lasts: Ints) -> tuple[Any, Any]:
    """By day, whether she spent her budget. By bid, whether she had plenty of it left.

    Some platforms drop the bids that she could not pay for, well before her money is gone.
    """
    spend, earlier = np.add.reduceat(paid, firsts), np.cumsum(paid) - paid
    little = min(2 * paid.max(), budget / 2)
    ran_out = (budget - little <= spend) & (spend <= _OVERSPENT * budget + little)
    day = np.repeat(np.arange(len(firsts)), lasts - firsts + 1)
    has_plenty = (earlier - earlier[firsts][day] < budget - little) | ~ran_out[day]
    return ran_out, has_plenty


def _ends_on_schedule(auctions: _Auctions, segments: Ints, rates: Floats, ends: Ints) -> Any:
    """By day, whether her bids stop just before a full or half hour. It counts only if most of her
    days end at the same one, which chance would seldom bring about."""
    found = np.zeros(len(ends), bool)
    if auctions.times is None:
        return found
    for step in (1, 0.5):
        marks = (auctions.times[ends - 1] // step + 1) * step
        unmade = rates @ auctions.between(segments, ends, auctions.times.searchsorted(marks))
        is_close = (unmade < _BY_CHANCE) & (marks % 24 > 0)
        counts = np.unique(marks[is_close] % 24, return_counts=True)[1]
        found |= is_close & (counts.max(initial=0) > len(ends) / 2)
    return found


def _spread(
    auctions: _Auctions, segments: Ints, rates: Floats, gap: _Gap, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Evenly spaced rounds that bring her `rates` in a gap up to the usual, and their segments."""
    sizes = auctions.between(segments, gap.starts, gap.stops).ravel()
    shares = np.repeat(rates * (1 - gap.present) / (1 - rates * gap.present), len(gap.starts))
    offsets = rng.random(len(sizes))
    counts = np.ceil(sizes * shares - offsets).astype(int)
    stretch = np.repeat(np.arange(len(sizes)), counts)
    steps = np.arange(len(stretch)) - (np.cumsum(counts) - counts)[stretch]
    places = auctions.places(segments, gap.starts).ravel()[stretch]
    places += ((steps + offsets[stretch]) / shares[stretch]).astype(int)
    return auctions.keys[places] % auctions.count, stretch // len(gap.starts)


def _with_entries(data: Dataset, rounds: Ints, sources: Ints, names: list[str]) -> Dataset:
    """The log with a copy of each of its entries `sources` in `rounds`. Of two, the first stays."""
    values, (count, width) = data.values.values, data.values.values.shape
    cells, kept = np.unique(rounds * width + values.indices[sources], return_index=True)
    starts = np.searchsorted(cells, np.arange(count + 1) * width)

    def copied(matrix: Any) -> Any:
        return csr(matrix.data[sources[kept]], cells % width, starts, width)

    rates = {name: copied(x) for name, x in data.by_bid.items() if name not in ("bid", "paid")}
    recorded = data.values.replace(values=copied(values), exhausted=tuple(dict.fromkeys(names)))
    return data._replace(values=recorded, by_bid=rates)
