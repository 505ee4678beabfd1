"""Whole markets drawn at random: the rules hold, and the optimum is an independent LP's."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse

import bidsim
from bidsim import Change, InputError, Market, Poisson, RandomTargeting
from bidsim.agents import PID, BGPacing, CompetitiveLearner, Truthful
from bidsim.market.values import Constant, LogNormal, Uniform
from bidsim.mechanisms import GSP, VCG, FirstPrice, Hybrid

SLOTS = st.sampled_from([(1.0,), (0.7,), (1.0, 0.5), (0.9, 0.9, 0.2)])
ROUNDS = 24


def maybe(*choices):
    return st.sampled_from([None, *choices])


@dataclass
class Case:
    values: np.ndarray
    bidders: list
    mechanisms: list
    switch: int
    period: int
    delay: int

    def market(self, storage=np.asarray, unit=1):
        bidders = [each.replace(budget=each.budget and each.budget * unit) for each in self.bidders]
        first, second = (each.replace(reserve=each.reserve * unit) for each in self.mechanisms)
        options = {"period": self.period, "delay": self.delay, "tick": 5}
        events = [Change(self.switch, mechanism=second)]
        return Market(bidders, first, storage(self.values * unit), events=events, **options)


@st.composite
def campaigns(draw, kinds):
    start = draw(st.sampled_from([0, 0, 7]))
    return draw(st.sampled_from(kinds))(
        budget=draw(maybe(0, 0.5, 2, 6)),
        quality=draw(st.sampled_from([1, 0.5, 1.7])),
        roi_target=draw(maybe(0.5, 2)),
        flight_start=start,
        flight_end=draw(maybe(start, 15)),
        when_short=draw(st.sampled_from(["cap", "skip"])),
    )


@st.composite
def cases(draw):
    kinds = [Truthful, BGPacing, CompetitiveLearner, PID]
    bidders = draw(st.lists(campaigns(kinds), min_size=1, max_size=4))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    values = rng.lognormal(size=(ROUNDS, len(bidders))) * (rng.random((ROUNDS, len(bidders))) < 0.7)
    rules = st.sampled_from([FirstPrice, GSP, VCG, Hybrid])
    reserves = st.sampled_from([0, 0.4])
    mechanisms = [draw(rules)(click_rates=draw(SLOTS), reserve=draw(reserves)) for _ in range(2)]
    calendar = draw(st.integers(0, ROUNDS)), draw(st.sampled_from([ROUNDS, 10]))
    return Case(values, bidders, mechanisms, *calendar, draw(st.sampled_from([0, 4])))


def linear_program(case):
    """The optimum from its definition: each bidder's share of each slot, within her budget."""
    shares = []  # round, slot, bidder, liquid value
    for t, (i, bidder) in itertools.product(range(ROUNDS), enumerate(case.bidders)):
        if bidder.flight_start <= t < (ROUNDS if bidder.flight_end is None else bidder.flight_end):
            worth = case.values[t, i] * bidder.quality / (bidder.roi_target or 1)
            rates = case.mechanisms[t >= case.switch].click_rates
            shares += [(t, k, i, worth * rate) for k, rate in enumerate(rates)]
    if not shares:
        return 0
    t, k, i, worth = np.array(shares).T
    rows, limits = [], []
    for one, other in ((t, k), (t, i)):  # a slot is sold once, and a bidder takes one slot
        for a, b in set(zip(one, other, strict=True)):
            rows.append((one == a) & (other == b))
            limits.append(1)
    for period, j in set(zip(t // case.period, i, strict=True)):
        if (budget := case.bidders[int(j)].budget) is not None:
            rows.append(worth * (t // case.period == period) * (i == j))
            limits.append(budget)
    return -optimize.linprog(-worth, np.array(rows, float), limits).fun


@given(cases())
@settings(max_examples=60)
def test_the_optimum_honours_everything(case):
    run, truth = case.market().run(), linear_program(case)
    assert run.optimum.lower - 1e-7 <= truth <= run.optimum.upper + 1e-7
    assert run.optimum.upper - run.optimum.lower <= 1e-6 * truth + 1e-12
    assert run.liquid_welfare <= truth + 1e-7


@given(cases(), st.integers(0, 9))
@settings(max_examples=60)
def test_storage_and_the_unit_of_money_change_nothing(case, seed):
    run = case.market().run(seed)
    assert case.market(storage=sparse.csr_array).run(seed).auctions().equals(run.auctions())
    for unit in (1024, 2.0**-30, 2.0**40):
        assert case.market(unit=unit).run(seed).spend.tolist() == (run.spend * unit).tolist()


def example(cls, count):
    return cls.example(count) if hasattr(cls, "example") else cls()


@st.composite
def markets(draw):
    """The arguments of a market of any built-in plug-ins, which need not fit together."""
    count = draw(st.integers(2, 4))
    kinds = [getattr(bidsim.agents, name) for name in bidsim.agents.__all__]
    kinds = [lambda cls=cls, **terms: example(cls, count).replace(**terms) for cls in kinds]
    rule = getattr(bidsim.mechanisms, draw(st.sampled_from(bidsim.mechanisms.__all__)))
    slots = draw(SLOTS) if rule in (FirstPrice, GSP, VCG, Hybrid) else (1.0,)
    timed = draw(st.booleans())
    return {
        "bidders": [draw(campaigns(kinds)) for _ in range(count)],
        "mechanism": example(rule, count).replace(click_rates=slots),
        "values": draw(st.sampled_from([Uniform(), LogNormal(correlation=0.5), Constant(0.5)])),
        "rounds": 300,
        "targeting": draw(maybe(RandomTargeting(segments=3, per_segment=2))),
        "arrivals": Poisson(duration=30, curve=[1, 0, 3]) if timed else None,
        "period": draw(maybe("daily" if timed else 70)),
        "delay": draw(st.sampled_from([0, 0, 2])),
        "feedback": draw(st.sampled_from(["full", "full", "full", "winning_price"])),
    }


def test_any_combination_keeps_the_rules_or_is_refused_at_set_up():
    ran = []

    @given(markets())
    @settings(max_examples=150)
    def attempt(arguments):
        try:
            simulation = Market(**arguments).start(1, trace="full")
        except InputError:
            return
        check_rules(simulation)
        ran.append(arguments)

    attempt()
    assert len(ran) >= 50


def check_rules(simulation):
    run = simulation.finish()
    sales = run.auctions().dropna()
    assert run.compiled
    costs = np.zeros(run.by_period["budget"].shape)  # `spend` is clamped, so it proves nothing
    periods = run.campaigns.bounds.searchsorted(sales["round"], "right") - 1
    np.add.at(costs, (periods, sales["winner"].to_numpy(int)), sales["price"] * sales["clicks"])
    assert (costs <= run.by_period["budget"] * (1 + 1e-8)).all()
    assert (sales["price"] <= sales["bid"]).all()
    assert not sales.duplicated(["round", "winner"]).any()
    assert sales["payment"].sum() == pytest.approx(run.revenue)
    assert run.liquid_welfare <= run.optimum.upper * (1 + 1e-9)
    assert run.optimum.converged
