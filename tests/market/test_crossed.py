"""Whole markets drawn at random: the rules hold, and the optimum is an independent LP's."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse

import bidsim
from bidsim import Change, InputError, Learned, Market, Noisy, Poisson, RandomTargeting, Signal
from bidsim.agents import PID, BGPacing, CompetitiveLearner, FixedMultiplier, Truthful
from bidsim.market.split import Split
from bidsim.market.values import Constant, Drifting, LogNormal, Recorded, Seasonal, Uniform
from bidsim.mechanisms import GSP, VCG, FirstPrice, Hybrid, Randomised
from bidsim.studies.sweeps.warmup import Checkpoint

SLOTS = st.sampled_from([(1.0,), (0.7,), (1.0, 0.5), (0.9, 0.9, 0.2)])
ROUNDS = 24


def one_of(*choices):
    return st.sampled_from(choices)


def maybe(*choices):
    return one_of(None, *choices)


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
def campaigns(draw, kinds, budgets=(None, 0, 0.5, 2, 6)):
    start = draw(st.sampled_from([0, 0, 7]))
    return draw(st.sampled_from(kinds))(
        budget=draw(one_of(*budgets)),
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


@st.composite
def click_models(draw):
    """The arguments of a market that say how clicks and conversions come about and are billed."""
    clicks, cvr = draw(one_of("drawn", "expected")), draw(one_of(Uniform(0.2, 0.9), 0.5, None))
    learned = [Learned(), Learned(0.3, exploration="thompson")] if clicks == "drawn" else []
    predictions = maybe(Noisy(0.4, 1.2), Uniform(0.1, 0.6), *learned)
    return {
        "clicks": clicks,
        "billing": draw(one_of("click", "impression")),
        "ctr": draw(one_of(0.5, Uniform(0.1, 0.55))),  # the best quality makes it nearly 1
        "pctr": draw(predictions),
        "cvr": cvr,
        "pcvr": cvr and draw(predictions),
        "conversion_delay": cvr and draw(maybe(3)),
        "billing_delay": draw(one_of(2, 0)),
        "forecast_error": draw(one_of(0, 0.5)),
    }


@st.composite
def with_terms(draw, bidder, conversions):
    """The bidder, perhaps with a total budget, a highest bid or a CPA target."""
    terms = {"budget_type": draw(one_of("daily", "total"))}
    terms["max_bid"] = draw(maybe(0.75)) or bidder.max_bid
    if conversions and bidder.roi_target is None:
        terms["cpa_target"] = draw(one_of(1.5, None))
    return bidder.replace(**terms)


def levers(count, segment):
    by_bidder = tuple(0.25 * (i % 3) for i in range(count))
    forms = [by_bidder, Signal(0.5, 0.4), Uniform(0, 0.5)]
    return st.just({}) | st.fixed_dictionaries(
        {
            "reserve": one_of(0.0, 0.25, {segment: 0.5, "default": 0.125}, *forms),
            "boosts": one_of(0.0, 0.0, *forms),
            "squash": one_of(1.0, 0.5),
            "ties": one_of("random", "first"),
        }
    )


@st.composite
def ad_markets(draw):
    """Kinds of bidder in any order, with every lever and click model, on values that often tie."""
    clicks = draw(click_models() | st.just({}))
    kinds = campaigns([BGPacing, Truthful, CompetitiveLearner, PID], budgets=(2, 6, 0.5, None, 0))
    bidder = kinds.flatmap(lambda each: with_terms(each, clicks.get("cvr")))
    bidders = draw(st.lists(bidder, min_size=2, max_size=3))
    bidders *= draw(one_of(3, 1))  # the engine sorts kinds that alternate often
    rng, rounds = np.random.default_rng(draw(st.integers(0, 10**6))), 80
    values = Recorded(
        rng.choice([0, 0.5, 1, 1, 2], (rounds, len(bidders))),
        segments=rng.integers(0, 2, rounds),
        segment_names=("a", "b"),
        times=np.sort(rng.uniform(0, 24, rounds)),
    )
    rule = draw(one_of(FirstPrice, GSP, VCG, Randomised))
    slots = (1.0,) if rule is Randomised else draw(SLOTS)
    mechanism = rule(click_rates=slots, **draw(levers(len(bidders), "a")))
    calendar = {"period": draw(maybe(10)), "delay": draw(one_of(0, 0, 1)), "tick": 2}
    return Market(bidders, mechanism, values, **calendar, **clicks)


def times(amount, unit):
    """An amount of money in any form that a lever takes. A signal follows the values by itself."""
    if isinstance(amount, dict):
        return {key: each * unit for key, each in amount.items()}
    if isinstance(amount, tuple):
        return tuple(each * unit for each in amount)
    if isinstance(amount, Uniform):
        return amount.replace(high=amount.high * unit)
    return amount * unit if isinstance(amount, float) else amount


def in_unit(market, unit):
    def scaled(plugin, *keys):
        return plugin.replace(**{key: times(getattr(plugin, key), unit) for key in keys})

    return market.replace(
        bidders=[scaled(each, "budget", "max_bid", "cpa_target") for each in market.bidders],
        mechanism=scaled(market.mechanism, "reserve", "boosts"),
        values=market.values.replace(values=market.values.values * unit),
    )


def assert_same(run, other, unit=1):
    for name in ("wins", "clicks", "conversions"):
        assert getattr(other, name).tolist() == getattr(run, name).tolist(), name
    for name in ("spend", "value", "realised_value", "unbilled"):
        assert getattr(other, name).tolist() == (getattr(run, name) * unit).tolist(), name


def assert_repeats(run):
    """After other seeds, so that the market's engine is a used one."""
    for later in (1, 2):
        run.market.run(run.seed + later)
    assert_same(run, run.market.run(run.seed))


@given(ad_markets(), st.integers(0, 9))
@settings(max_examples=40)
def test_one_seed_fixes_a_run_however_it_is_stored_priced_or_held(market, seed):
    run = market.run(seed, trace="full")
    check_rules(run)
    assert_repeats(run)
    assert_same(run, in_unit(market, 2.0**-20).run(seed), unit=2.0**-20)
    scattered = market.values.replace(values=sparse.csr_array(market.values.values))
    assert_same(run, market.replace(values=scattered).run(seed))
    twins = [
        FixedMultiplier(**each.parameters()) if type(each) is Truthful and i % 2 else each
        for i, each in enumerate(market.bidders)
    ]
    assert_same(run, market.replace(bidders=twins).run(seed))
    stepped = market.start(seed, trace=1)
    for time in (0.5, 10, 13):
        stepped.advance(time)
    assert_same(run, stepped.finish())


@given(ad_markets(), st.integers(0, 9))
def test_tables_arms_and_a_warmup_divide_the_same_totals(market, seed):
    run = market.run(seed)
    table = run.table(["bidder", "hour", "segment", "period"])
    late = table[table["hour"] >= 13]
    simulation = market.start(seed)
    warm = Checkpoint(simulation, 13).after(simulation.finish())
    for part, rows in ((run, table), (warm, late)):
        for name in ("wins", "clicks", "conversions", "spend", "value"):
            by_bidder = rows.groupby("bidder", observed=False)[name].sum()
            assert by_bidder.tolist() == pytest.approx(getattr(part, name), abs=1e-8), name
    assert run.pacing()["spend"].sum() == pytest.approx(run.revenue)

    segments = market.values.segments.astype(np.int64)
    split = Split([market], lambda start, stop: segments[start:stop], np.array([0, 0]))
    grouped = market.start(seed, split=split).finish()
    assert_same(run, grouped)
    for name in ("wins", "clicks", "conversions", "spend", "value"):
        by_segment = table.groupby("segment", observed=False)[name].sum()
        assert grouped.by_group[name] == pytest.approx(by_segment.to_numpy(), abs=1e-8), name


@given(ad_markets(), st.data())
def test_the_arms_of_an_experiment_keep_the_shared_budgets(market, data):
    changes = data.draw(levers(len(market.bidders), "b"))
    other = market.replace(mechanism=market.mechanism.replace(**changes))
    split = Split([market, other], lambda start, stop: np.arange(start, stop) % 2, np.array([0, 1]))
    run = market.start(1, trace="full", split=split).finish()
    check_rules(run)
    sales = run.auctions()
    by_arm = sales.groupby(sales["round"] % 2)["payment"].sum()
    assert run.by_group["spend"] == pytest.approx(by_arm.to_numpy())


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("count", [7, 150])
def test_ties_ignore_how_the_kinds_alternate(count, storage):
    rng = np.random.default_rng(count)
    values = rng.integers(1, 3, (200, count)) * (rng.random((200, count)) < 6 / count) * 1.0
    values[:, :2] += 0.5 * (values[:, :2] == 0)  # so that both slots are always sold
    mixed = [(PID, Truthful, BGPacing)[i % 3]() for i in range(count)]  # all bid their values

    def winners(bidders, ties):
        run = Market(bidders, GSP([1, 0.5], ties=ties), storage(values)).run(3, trace="full")
        return run.auctions()["winner"].tolist()

    assert winners(mixed, "first") == np.argsort(-values, kind="stable")[:, :2].ravel().tolist()
    assert winners(mixed, "random") == winners([Truthful()] * count, "random")
    assert winners(mixed, "random") != winners(mixed, "first")


def example(cls, count):
    return cls.example(count) if hasattr(cls, "example") else cls()


VALUES = one_of(
    Uniform(),
    LogNormal(correlation=0.5),
    Constant(0.5),
    Drifting(Uniform(), factor=3, start=100, end=200),
    Seasonal(LogNormal(), period=90),
)


@st.composite
def markets(draw):
    """The arguments of a market of any built-in plug-ins, which need not fit together."""
    count = draw(st.integers(2, 4))
    clicks = draw(st.just({}) | click_models())
    kinds = [getattr(bidsim.agents, name) for name in bidsim.agents.__all__]
    kinds = [lambda cls=cls, **terms: example(cls, count).replace(**terms) for cls in kinds]
    bidder = campaigns(kinds).flatmap(lambda each: with_terms(each, clicks.get("cvr")))
    rule = getattr(bidsim.mechanisms, draw(st.sampled_from(bidsim.mechanisms.__all__)))
    targeting = draw(maybe(RandomTargeting(segments=3, per_segment=2)))
    mechanism = example(rule, count)
    if rule in (FirstPrice, GSP, VCG, Hybrid):
        mechanism = mechanism.replace(click_rates=draw(SLOTS))
    if rule in (FirstPrice, GSP, VCG, Hybrid, Randomised):
        mechanism = mechanism.replace(**draw(levers(count, 0)))
    timed = draw(st.booleans())
    return {
        "bidders": [draw(bidder) for _ in range(count)],
        "mechanism": mechanism,
        "values": draw(VALUES),
        "rounds": 300,
        "targeting": targeting,
        "arrivals": Poisson(duration=30, curve=[1, 0, 3]) if timed else None,
        "period": draw(maybe("daily" if timed else 70)),
        "delay": draw(one_of(0, 0, 2)),
        "feedback": draw(one_of("full", "full", "full", "winning_price")),
        **clicks,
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
        run = simulation.finish()
        check_rules(run)
        assert_repeats(run)
        ran.append(arguments)

    attempt()
    assert len(ran) >= 50


@pytest.mark.parametrize("name", bidsim.agents.__all__)
def test_no_bidder_remembers_an_earlier_run(name):
    bidder = example(getattr(bidsim.agents, name), 2).replace(budget=10)
    assert_repeats(Market([bidder] * 2, FirstPrice(), Uniform(), rounds=200, period=100).run())


def check_rules(run):
    market, sales = run.market, run.auctions().dropna()
    assert run.compiled
    winners = sales["winner"].to_numpy(int)
    by_click = market.billing == "click" and not market.billing_delay
    # `spend` is clamped, so it proves nothing. Only late bills may be more than she can pay.
    costs = np.zeros(run.by_period["budget"].shape)
    periods = run.campaigns.bounds.searchsorted(sales["round"], "right") - 1
    owed = sales["price"] * sales["clicks"] if by_click else sales["payment"]
    np.add.at(costs, (periods, winners), owed)
    assert (costs <= run.by_period["budget"] + 1e-8 * run.budgets).all()
    assert (costs.sum(axis=0) <= run.budgets * (1 + 1e-8)).all()
    if market.billing == "click":
        delivered = (sales["price"] * sales["clicks"]).sum()
        assert delivered == pytest.approx(run.revenue + run.unbilled.sum())
    highest = np.array([each.max_bid or np.inf for each in market.bidders])
    assert (sales["bid"] <= highest[winners]).all()
    assert sales["price"].between(0, sales["bid"]).all()
    assert not sales.duplicated(["round", "winner"]).any()
    assert sales["payment"].sum() == pytest.approx(run.revenue)
    assert (run.conversions <= run.clicks).all()
    assert market.clicks != "drawn" or sales["clicks"].isin([0, 1]).all()
    assert run.liquid_welfare <= run.optimum.upper * (1 + 1e-9)
    assert run.optimum.converged
