"""The designs. Each holds one experiment under a seed, and gives what the experimenter reads."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from bidsim.compiler.digest import fingerprint
from bidsim.market.events import Change
from bidsim.market.market import Market
from bidsim.market.rates import RATES
from bidsim.market.split import NOT_HELD, Split
from bidsim.market.timeline import Timeline
from bidsim.market.values.draws import uniform_by_round
from bidsim.protocol import seeds
from bidsim.protocol.durations import parse
from bidsim.protocol.errors import InputError
from bidsim.protocol.money import amounts_of
from bidsim.protocol.plugin import Floats, Ints, schema
from bidsim.scenarios.changes import with_divided_valuation, with_scaled_budgets
from bidsim.studies.bootstrap import sampling_variance
from bidsim.studies.experiments.readings import METRICS, lasting_error, readings
from bidsim.studies.sweeps.warmup import Checkpoint, Warmup, warmup_time

_BUCKETS = 100  # the auctions of an arm fall into these at random, and their totals give its error
_DEFAULT_BLOCKS = 40
_MOST_REPEATS = 1.5  # of each resampled auction, on average
_PARAMETERS = frozenset(schema(Market).model_fields)
_OF_AN_AUCTION = frozenset({"mechanism", "clicks", "billing", *RATES})


@dataclass(frozen=True)
class Design:
    """`share` is the part of the auctions, the time or the campaigns that gets the change."""

    name: ClassVar[str]
    changeable: ClassVar[frozenset[str]]  # the parameters of a market in which its arms may differ
    reason: ClassVar[str]  # why no others

    share: float
    warmup: Warmup
    block: float | str | None = None
    washout: float | str = 0

    def refusal(self, control: Market, treatment: Market) -> str:
        """Why it cannot set the two side by side, if it cannot."""
        beyond = ", ".join(sorted(differing(control, treatment) - self.changeable))
        if beyond:
            return f"a {self.name} cannot express a change of {beyond}: {self.reason}"
        changes = (each for each in control.events if isinstance(each, Change))
        at = next((x.at for x in changes if x.mechanism or x.reserve is not None), None)
        if at is not None and self.changeable == _OF_AN_AUCTION:
            return f"a {self.name} holds two auctions side by side, so cannot change one at {at!r}"
        return ""

    def check(self, timeline: Timeline) -> None:
        """Raise `InputError` if its settings do not fit the run."""

    def left_out_because(self, control: Market, seed: int, timeline: Timeline) -> str:
        """Why it is not simulated unless it is asked for, if it is not."""
        return ""

    def hold(self, control: Market, treatment: Market, seed: int) -> dict[str, float]:
        raise NotImplementedError


class TrafficSplit(Design):
    """Each auction goes to an arm at random. Budgets and pacers are shared."""

    name, changeable = "traffic_split", _OF_AN_AUCTION
    reason = "its arms share all but the mechanism and the click model"

    def hold(self, control: Market, treatment: Market, seed: int) -> dict[str, float]:
        split = Split([control, treatment], self._buckets(control, seed), _ARM_OF_BUCKET)
        return _read_buckets(_group_totals(control, seed, split))

    def _buckets(self, market: Market, seed: int) -> Callable[[int, int], Ints]:
        timeline, share = market.timeline(seed), self.share
        first = timeline.round_at(warmup_time(self.warmup, timeline))

        def groups(start: int, stop: int) -> Ints:
            draws = uniform_by_round(seed, seeds.Stream.EXPERIMENT, start, stop)
            # A draw's first digits choose the arm, and its later ones the bucket.
            bucket = (draws * 2**40).astype(np.int64) % _BUCKETS + _BUCKETS * (draws < share)
            early = slice(max(first - start, 0))
            bucket[early] = 2 * _BUCKETS + (bucket[early] >= _BUCKETS)
            return bucket

        return groups


# The control's buckets, the treatment's, and then one for each arm's warmup.
_ARM_OF_BUCKET = np.append(np.repeat([0, 1], _BUCKETS), [0, 1])


def _read_buckets(totals: dict[str, Floats]) -> dict[str, float]:
    counted = np.arange(len(_ARM_OF_BUCKET)) < 2 * _BUCKETS
    return readings(totals, totals["auctions"] * counted, _ARM_OF_BUCKET == 1)


class BudgetSplit(TrafficSplit):
    """The auctions are split at random, and budgets and valuations in proportion: two markets."""

    name, changeable = "budget_split", _PARAMETERS - {"rounds", "arrivals"}
    reason = "its arms divide the same auctions"

    def refusal(self, control: Market, treatment: Market) -> str:
        for bidder in (*control.bidders, *treatment.bidders):
            if bidder.valuation and not amounts_of(bidder.valuation):
                name = type(bidder.valuation).__name__
                return f"a {self.name} cannot divide {name}, which lists no parameter in `money`"
        return super().refusal(control, treatment)

    def hold(self, control: Market, treatment: Market, seed: int) -> dict[str, float]:
        groups, sides, rounds = self._buckets(control, seed), [], control.timeline(seed).rounds
        edges = pairwise([*range(0, rounds, control.block_length), rounds])
        sizes = sum(np.bincount(groups(*each), minlength=len(_ARM_OF_BUCKET)) for each in edges)
        # Budgets follow the auctions that an arm gets, or its revenue would show their luck.
        counts = np.asarray(sizes)[: 2 * _BUCKETS].reshape(2, -1).sum(axis=1)
        for arm, whole in enumerate([control, treatment]):
            share = counts[arm] / counts.sum()
            bidders = (with_scaled_budgets(each, share) for each in whole.bidders)
            market = whole.replace(
                bidders=[with_divided_valuation(each, share) for each in bidders],
                events=[with_scaled_budgets(each, share) for each in whole.events],
            )
            split = Split([market], groups, np.where(arm == _ARM_OF_BUCKET, 0, NOT_HELD))
            sides.append(_group_totals(market, seed, split))
        return _read_buckets({name: sides[0][name] + sides[1][name] for name in sides[0]})


class Switchback(Design):
    """Each block of time goes to an arm at random. The start of each, its washout, is not read."""

    name, changeable = "switchback", _OF_AN_AUCTION
    reason = "only the mechanism and the click model can be switched while the bidders go on"

    def check(self, timeline: Timeline) -> None:
        if problem := self._too_fine(timeline):
            raise InputError(f"{problem}; lengthen it, or use data with finer times")
        self._edges(timeline)

    def left_out_because(self, control: Market, seed: int, timeline: Timeline) -> str:
        if self.block is None and not self.washout and (problem := self._too_fine(timeline)):
            return problem
        if sampling_variance(control, seed) > _MOST_REPEATS:
            return "its blocks would repeat a sample's few auctions, and so vary too much"
        return ""

    def _too_fine(self, timeline: Timeline) -> str:
        step = time_step(timeline)
        for name, given in (("block", self.block_for(timeline)), ("washout", self.washout)):
            length, unit = parse(given)
            if unit != "rounds" and 0 < length < 0.95 * step:  # a day may have 25 hours
                size = "1 hour" if step == 1 else f"{step:.3g} hours"
                return (
                    f"the auctions' times move in steps of {size}, "
                    f"which a {name} of {given!r} cannot divide"
                )
        return ""

    def hold(self, control: Market, treatment: Market, seed: int) -> dict[str, float]:
        edges = self._edges(control.timeline(seed))
        read = np.diff(edges)[1::2] > 0
        rng = seeds.generator(seed, seeds.Stream.EXPERIMENT)
        treated = rng.random(len(read)) < self.share
        treated[read] = _assigned(int(read.sum()), self.share, rng)

        def groups(start: int, stop: int) -> Ints:
            return np.searchsorted(edges, np.arange(start, stop), "right") - 1

        split = Split([control, treatment], groups, np.repeat(treated, 2).astype(int))
        totals = {name: x[1::2] for name, x in _group_totals(control, seed, split).items()}
        return readings(totals, totals["auctions"], treated)

    def block_for(self, timeline: Timeline) -> float | str:
        if self.block is not None:
            return self.block
        if timeline.times is not None and timeline.end >= 24:
            return "1 hour"
        return f"{max(timeline.rounds // _DEFAULT_BLOCKS, 1)} rounds"

    def _edges(self, timeline: Timeline) -> Ints:
        """Each block's first round and the first that is read of it, in turn; then the end."""
        block = self.block_for(timeline)
        if not timeline.time_of(block):
            raise InputError("a block must be longer than zero")
        times, firsts = timeline.every(block)
        if len(firsts) < 2:
            raise InputError(f"a block of {block!r} is as long as the run, or longer; shorten it")
        amount, unit = parse(self.washout)
        if unit == "rounds":
            washed = firsts + math.ceil(amount)
        else:
            length = timeline.length_of(self.washout)
            washed = np.array([timeline.round_at(time + length) for time in times])
        warm = timeline.round_at(warmup_time(self.warmup, timeline))
        ends = np.append(firsts[1:], timeline.rounds)
        read_from = np.minimum(np.maximum(washed, warm), ends)
        if (read_from < ends).sum() < 2:
            raise InputError(
                f"the washout and the warmup leave fewer than two blocks of {block!r}; shorten them"
            )
        return np.append(np.column_stack([firsts, read_from]), timeline.rounds)


class CampaignSplit(Design):
    """Of the bidders whom the change concerns, some get it at random. All meet in one market."""

    name, changeable = "campaign_split", frozenset({"bidders"})
    reason = "its arms meet in the same auctions, so only the bidders can differ"

    def refusal(self, control: Market, treatment: Market) -> str:
        if control.names != treatment.names:
            return f"a {self.name} cannot express a change of who the bidders are"
        if len(_concerned(control, treatment)) < 2:
            return f"a {self.name} needs a change that concerns two bidders or more"
        return super().refusal(control, treatment)

    def hold(self, control: Market, treatment: Market, seed: int) -> dict[str, float]:
        concerned = _concerned(control, treatment)
        rng = seeds.generator(seed, seeds.Stream.EXPERIMENT)
        treated, bidders = _assigned(len(concerned), self.share, rng), list(control.bidders)
        for i in concerned[treated]:
            bidders[i] = treatment.bidders[i]
        simulation = control.replace(bidders=bidders).start(seed, trace=1)
        start = warmup_time(self.warmup, simulation.timeline)
        checkpoints = [
            Checkpoint(simulation, t) for t in (start, (start + simulation.timeline.end) / 2)
        ]
        run = simulation.finish()
        whole, second = (
            {name: getattr(later, name)[concerned] for name in METRICS.values()}
            for later in (checkpoint.after(run) for checkpoint in checkpoints)
        )
        return readings(whole, np.ones(len(concerned)), treated) | {
            f"{metric}_lasting": lasting_error(whole[name] - second[name], second[name], treated)
            for metric, name in METRICS.items()
        }


DESIGNS = {each.name: each for each in (TrafficSplit, BudgetSplit, Switchback, CampaignSplit)}


def time_step(timeline: Timeline) -> float:
    """The hours to which the auctions' times are cut, as 24 in a log of dates, or else 0."""
    if timeline.times is None:
        return 0.0
    times = timeline.times[:-1]
    gaps = np.diff(times)
    if not times.any():
        return 24.0
    if not 0 < 2 * np.count_nonzero(gaps) < len(gaps):  # most auctions have a time of their own
        return 0.0
    # The pause after a typical auction's time, so that a few exact times do not hide the step.
    moves = np.flatnonzero(gaps)
    typical = np.median(np.repeat(gaps[moves], np.diff(moves, prepend=-1)))
    return min(float(typical), 24.0)


def _group_totals(market: Market, seed: int, split: Split) -> dict[str, Floats]:
    return market.start(seed, trace=1, split=split).finish().by_group


def _assigned(count: int, share: float, rng: np.random.Generator) -> Any:
    """Which of so many are treated: as near to the share as leaves one in each arm."""
    return rng.permutation(count) < min(max(round(share * count), 1), count - 1)


def _differ(old: Any, new: Any) -> bool:
    return old is not new and fingerprint(old) != fingerprint(new)


@functools.lru_cache(maxsize=1)
def differing(control: Market, treatment: Market) -> set[str]:
    """The parameters in which two markets differ."""
    return {key for key in _PARAMETERS if _differ(getattr(control, key), getattr(treatment, key))}


@functools.lru_cache(maxsize=1)
def _concerned(control: Market, treatment: Market) -> Ints:
    """The bidders who differ or, if none does, all."""
    differ = list(map(_differ, control.bidders, treatment.bidders))
    return np.flatnonzero(differ) if any(differ) else np.arange(len(differ))
