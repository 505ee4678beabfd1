"""When a log's campaigns made too few bids, or none, because they had spent their budgets."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bidsim.protocol.plugin import Floats, Ints
from bidsim.scenarios.data.hourly_traffic import HourlyTraffic, Stretches

_PERIOD_HOURS = (24, 168, math.inf)  # what a budget may be for
_SPENT = 0.95  # some platforms stop a campaign a little short of her budget
_OVERSPENT = 0.2  # late bills can add this share of a day's spend; beyond it, no budget stopped her
_FEWEST_A_PERIOD = 4  # fewer bids do not tell how often she makes them
_SIGNIFICANT = 3  # standard deviations of a count of bids
_BY_CHANCE = 5  # so many of her usual bids may fail to come
_LEAST_ODDS = 10


class Budget(NamedTuple):
    """A campaign's budget as the files give it. They seldom say what period it is for."""

    amount: float
    is_total: bool
    flight_end: float  # in hours
    sample_share: float = 1.0  # of her auctions, that the log holds


class Spending(NamedTuple):
    """A campaign's bids in each budget period that has some.

    Those that she made with plenty of money left are her *usual* ones. Some platforms drop the bids
    that she could not pay for, well before her money is gone.
    """

    times: Floats  # by bid
    is_usual: Any
    firsts: Ints  # by period: her first bid, her last usual one, and her last
    last_usuals: Ints
    lasts: Ints
    renewals: Floats  # or when her flight or the log ends
    ran_out: Any
    schedule_odds: float  # the least at which her bids are taken to end on a schedule


class Gap(NamedTuple):
    """Stretches of time, and the share of her usual bids that she still made in them."""

    starts: Floats
    stops: Floats
    present: float


class Absence(NamedTuple):
    """A campaign's gaps. Each has a stretch for each period in which she ran out."""

    spending: Spending
    first_bids: Floats  # when those periods' bids began
    gaps: list[Gap]


def spending_of(times: Floats, paid: Floats, budget: Budget, has_hours: bool) -> Spending | None:
    """From one campaign's bids. None unless she ran out, and made enough bids to go by."""
    amount, charge = budget.amount * budget.sample_share, (paid**2).sum() / paid.sum()
    # A sample has its share of a budget's charges only on average.
    by_chance = _SIGNIFICANT * np.sqrt((1 - budget.sample_share) * amount * charge)
    little = min(2 * paid.max(), amount / 2)
    least = min(amount - little, _SPENT * amount) - by_chance
    is_total = budget.is_total and paid.sum() <= (1 + _OVERSPENT) * amount + little + by_chance
    for length in _PERIOD_HOURS[-1:] if is_total else _PERIOD_HOURS:
        firsts = np.flatnonzero(np.diff(np.floor(times / length), prepend=-1))
        if (spend := np.add.reduceat(paid, firsts)).max() >= least:
            break  # the shortest period in which she can spend it
    lasts = np.append(firsts[1:], len(times)) - 1
    days = times[lasts] // 24 - times[firsts] // 24 + 1
    ran_out = (least <= spend) & (spend <= amount * (1 + _OVERSPENT / days) + little + by_chance)
    period, earlier = np.repeat(np.arange(len(firsts)), lasts - firsts + 1), np.cumsum(paid) - paid
    plenty = (spend[period] if by_chance else amount) - little
    is_usual = (earlier - earlier[firsts][period] < plenty) | ~ran_out[period]
    is_usual[firsts] = True
    if not ran_out.any() or is_usual.sum() < _FEWEST_A_PERIOD * len(firsts):
        return None
    last_usuals = firsts + np.add.reduceat(is_usual, firsts, dtype=int) - 1
    renewals = np.minimum((times[lasts] // length + 1) * length, budget.flight_end)
    renewals = np.maximum(renewals, times[lasts])
    periods = firsts, last_usuals, lasts, renewals, ran_out
    # A schedule can end a day's bids, but not a week's. A sample hides the signs of one.
    odds = _LEAST_ODDS * budget.sample_share if has_hours and length == 24 else math.inf
    return Spending(times, is_usual, *periods, odds)


def absences(
    spendings: Mapping[int, Spending], times: Sequence[Floats], end: float
) -> tuple[dict[int, Absence], HourlyTraffic]:
    """Those who have gaps before `end`, and the traffic. `times` has every campaign's bids."""
    cut = {i: x._replace(renewals=np.minimum(x.renewals, end)) for i, x in spendings.items()}
    # A bid that marks an end of a stretch does not count in it, or it would raise the rate.
    stretches, counted = list[Any](), []
    for i, own in enumerate(times):
        if each := cut.get(i):
            stops = np.where(each.ran_out, own[each.last_usuals], each.renewals)
            inside = each.is_usual.copy()
            inside[each.firsts] = inside[each.last_usuals[each.ran_out]] = False
            counts = np.add.reduceat(inside, each.firsts, dtype=int)
            stretches.append(([i] * len(stops), own[each.firsts], stops, counts))
            counted.append(own[inside])
        elif len(own) > 2:
            stretches.append(([i], own[:1], own[-1:], [len(own) - 2]))
            counted.append(own[1:-1])
    joined = Stretches(*map(np.concatenate, zip(*stretches, strict=True)))
    traffic = HourlyTraffic(joined, np.concatenate(counted), end)
    return {i: found for i, x in cut.items() for found in _absence(x, traffic)}, traffic


def _absence(spending: Spending, traffic: HourlyTraffic) -> Iterator[Absence]:
    times, is_usual, firsts, last_usuals, lasts, renewals, ran_out, odds = spending
    count = is_usual.sum() - len(firsts)
    if not (span := traffic.between(times[firsts], times[last_usuals]).sum()) > 0:
        return
    if odds < math.inf:
        ran_out = ran_out & ~_ends_on_schedule(times[lasts], count / span, traffic, odds)
    late, gaps = (lasts - last_usuals)[ran_out].sum(), []
    for starts, stops, made in (
        (times[last_usuals], times[lasts], late),
        (times[lasts], renewals, 0),
    ):
        starts, stops = starts[ran_out], stops[ran_out]
        due = count / span * traffic.between(starts, stops).sum()
        if due - made - len(starts) > _SIGNIFICANT * np.sqrt(due + due**2 / count):
            gaps.append(Gap(starts, stops, made / due))
    if gaps:
        yield Absence(spending, times[firsts][ran_out], gaps)


def _ends_on_schedule(ends: Floats, rate: float, traffic: HourlyTraffic, odds: float) -> Any:
    """By day, whether her bids stop just before a full or half hour. It counts only if most of her
    days end at the same one, and closer to it than chance would have them."""
    found = np.zeros(len(ends), bool)
    for step in (1, 0.5):
        marks = (ends // step + 1) * step
        unmade, usual = rate * traffic.between(np.array([ends, marks - step]), marks)
        is_close = (unmade < _BY_CHANCE) & (usual > 0) & (marks % 24 > 0)
        hours = (marks % 24 / step).astype(int)
        same = is_close & (hours == np.bincount(hours, is_close).argmax())
        # The wait for a schedule's end is exponential, and otherwise it is uniform over the step.
        log_odds = (np.log(usual[same]) - unmade[same]).sum()
        found |= is_close & (same.sum() > len(ends) / 2) & (log_odds > math.log(odds))
    return found
