"""Time: periods, flights, changes, ticks, delays, arrivals and users' processes."""

import json
import math
from datetime import timedelta

import numpy as np
import pytest
from scipy import sparse

from bidsim import Bidder, Change, InputError, Market, Poisson, Segments
from bidsim.agents import PID, BGPacing, CompetitiveLearner, Truthful
from bidsim.market.values import Constant, Recorded, Uniform
from bidsim.mechanisms import GSP, FirstPrice, SecondPrice


def test_budgets_renew_and_nothing_rolls_over():
    values = np.array([[1.0] * 4 + [0.25] * 4 + [1.0] * 2]).T
    run = Market([Truthful(1.5)], FirstPrice(), values, period=4).run()
    assert run.periods()["revenue"].tolist() == [1.5, 1, 1.5]
    assert run.periods()["auctions"].tolist() == [4, 4, 2]
    assert run.bidders(by_period=True)["exhausted"].dropna().tolist() == [1, 9]
    assert run.liquid_welfare == 4
    assert run.optimum.upper == pytest.approx(4)
    assert run.trace.spend[-1, 0] == 4


def test_a_campaign_is_neither_seen_nor_counted_outside_its_flight():
    bidders = [Truthful(flight_start=2, flight_end=5), Truthful()]
    run = Market(bidders, SecondPrice(), Constant([3, 1]), rounds=8).run()
    assert run.auctions()["winner"].tolist() == [1, 1, 0, 0, 0, 1, 1, 1]
    assert run.optimum.upper == pytest.approx(14)


def test_a_pacer_spreads_her_budget_over_her_flight():
    bidder = BGPacing(500, flight_start=10_000, flight_end=20_000)
    run = Market([bidder], FirstPrice(), Uniform(), rounds=40_000, competing_bids=Uniform()).run(1)
    spent = np.interp([9_999, 15_000, 20_000], run.trace.rounds, run.trace.spend[:, 0])
    assert spent == pytest.approx([0, 250, 500], abs=15)


def test_changes_of_mechanism_and_reserve():
    events = [
        Change(1, reserve=2),
        Change(2, mechanism=FirstPrice()),
        Change(3, mechanism=GSP([1, 1])),
    ]
    run = Market([Truthful()] * 2, SecondPrice(), Constant([3, 1]), rounds=4, events=events).run()
    assert run.auctions()["price"].tolist() == [1, 2, 3, 1, 0]
    assert run.optimum.upper == pytest.approx(13)
    assert run.fill_rate == 1


@pytest.mark.parametrize(("new", "counted"), [(1, 3), (4, 4), (20, 20)])
def test_a_changed_budget_counts_as_at_least_what_was_spent(new, counted):
    events = [Change(3, budgets={"a": new})]
    market = Market([Truthful(10, name="a")], FirstPrice(), Constant(1), rounds=16, period=8)
    run = market.replace(events=events).run()
    assert run.by_period["budget"].ravel().tolist() == [counted, new]
    assert run.liquid_welfare == min(counted, 8) + min(new, 8) == pytest.approx(run.optimum.upper)


def test_a_budget_changed_as_a_period_begins_leaves_the_last_one_alone():
    events = [Change(16, budgets={0: 2})]
    run = Market([Truthful(5)], FirstPrice(), Constant(1), rounds=24, period=8, events=events).run()
    assert run.by_period["spend"].ravel().tolist() == [5, 5, 2]
    assert run.by_period["budget"].ravel().tolist() == [5, 5, 2]


def test_a_pacer_paces_a_budget_that_arrives_late():
    events = [Change(10_000, budgets={0: 500})]
    market = Market([BGPacing(0)], FirstPrice(), Uniform(), rounds=20_000, competing_bids=Uniform())
    trace = market.replace(events=events).run(1).trace
    assert np.interp(15_000, trace.rounds, trace.spend[:, 0]) == pytest.approx(250, abs=15)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_events_that_change_nothing_change_nothing(storage):
    rng = np.random.default_rng(0)
    values = storage(rng.integers(0, 4, (3000, 3)) / 4)
    market = Market([BGPacing(90), BGPacing(200), CompetitiveLearner(100)], GSP([1, 0.5]), values)

    def meddle(env, simulation):
        simulation.watch(lambda bids: None)
        while True:
            yield env.timeout(37.5)
            simulation.set_budget(0, simulation.budgets[0])
            simulation.set_reserve(0)
            simulation.set_mechanism(simulation.mechanism)

    plain, busy = market.run(1), market.replace(events=[meddle], tick=10, period=3000).run(1)
    assert busy.spend.tolist() == plain.spend.tolist()
    assert busy.auctions().equals(plain.auctions())


def test_a_process_reads_and_changes_the_market():
    def stop_at_three(env, simulation):
        while simulation.spend[0] < 3:
            yield env.timeout(1)
        simulation.set_reserve(9)

    market = Market([Truthful()], FirstPrice(), Constant(1), rounds=10, events=[stop_at_three])
    assert market.run().revenue == 3


def diarist(plan="traffic", **options):
    diary = []

    class Diarist(Bidder):
        compiled = False

        def bid(self, auction):
            diary.append(f"bid {auction.round}")
            return 1.0

        def learn(self, outcome):
            diary.append(f"learn {outcome.round}")

        def idle(self, gap):
            diary.append(f"idle {gap.rounds} {gap.planned:g}")

        def tick(self, clock):
            diary.append(f"tick {clock.round}")

    Market([Diarist(10, plan=plan)], FirstPrice(), **options).run()
    return ", ".join(diary)


def test_feedback_arrives_after_its_delay():
    diary = diarist(values=np.ones((4, 1)), delay=2, tick=3)
    assert diary.startswith("bid 0, bid 1, learn 0, bid 2, learn 1, tick 3, bid 3")


def test_missed_rounds_are_caught_up_at_the_next_auction_or_tick():
    options = {"values": [[0], [0], [1], [0], [0]], "tick": 4}
    assert diarist("rounds", **options) == "idle 2 4, bid 2, learn 2, idle 1 2, tick 4"
    assert diarist("traffic", **options) == "idle 2 0, bid 2, learn 2, idle 1 0, tick 4"


class PlanTotal(Bidder):
    """Adds up what her plan sets aside, and spends nothing."""

    def start(self, setting):
        self.total = 0.0

    def bid(self, auction):
        return 0.0

    def learn(self, outcome):
        self.total += outcome.planned


MORNINGS = np.column_stack([np.arange(400) % 100 < 30, np.arange(400) >= 50]) * 1.0


@pytest.mark.parametrize("flight_start", [0, 20])
@pytest.mark.parametrize(
    "options",
    [
        {"values": MORNINGS},
        {"values": sparse.csr_array(MORNINGS)},
        {"values": Recorded(MORNINGS, resample=True)},
        {"values": Uniform(), "targeting": Segments({"a": [0], "b": [0, 1], "c": [1]})},
    ],
)
def test_a_plan_spreads_each_budget_over_her_own_auctions(options, flight_start):
    bidders = [PlanTotal(7, flight_start=flight_start), PlanTotal(5)]
    raised = Change(310, budgets={0: 9})
    market = Market(bidders, FirstPrice(), rounds=400, period=100, events=[raised], **options)
    simulation = market.start(1)
    simulation.advance(math.inf)
    totals = [simulation.state(i).total for i in range(2)]
    assert totals == pytest.approx([3 * 7 + 9, 4 * 5])


def test_there_are_a_hundred_ticks_in_each_of_many_periods():
    market = Market([Truthful()], FirstPrice(), [[1], [1]], arrivals=[0, 4999], period=1)
    assert market.start().tick_times()[:2].tolist() == [0.01, 0.02]
    with pytest.raises(InputError, match="50,000 budget periods of 100 ticks"):
        market.replace(period=0.1).start().tick_times()


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_delay(storage):
    rng = np.random.default_rng(0)
    values = storage(rng.random((40_000, 3)))
    bidders = [BGPacing(900, step=0.2), BGPacing(2000, step=0.1), CompetitiveLearner(700)]
    market = Market(bidders, GSP([1, 0.5]), values)
    # A round's feedback that takes one round still comes before the next bid.
    assert market.replace(delay=1).run(1).spend.tolist() == market.run(1).spend.tolist()
    late = market.replace(delay=15_000, events=[Change(20_000, mechanism=FirstPrice())])
    late = late.run(1, trace="full")
    sales = late.auctions().dropna()
    costs = np.bincount(sales["winner"].to_numpy(int), sales["price"] * sales["clicks"])
    assert (costs <= late.budgets * (1 + 1e-9)).all()
    assert late.trace.spend[14_999, 0] > 899  # before she has heard of any of it


def test_poisson_arrivals_follow_the_curve():
    arrivals = Poisson(duration="2 days", rate=2000, curve=[1, 3])
    run = Market([Truthful()], FirstPrice(), Uniform(), arrivals=arrivals, period="hourly").run(1)
    counts, expected = run.periods()["auctions"], np.tile([1000, 3000], 24)
    # The standardised counts have mean 0 and variance 1, each within four standard errors.
    scores = (counts - expected) / np.sqrt(expected)
    assert abs(scores.mean()) < 4 / math.sqrt(48)
    assert abs(scores.var() - 1) < 4 * math.sqrt(2 / 48)


@pytest.mark.parametrize(("plan", "share"), [("traffic", 0.2), ("even", 0.5)])
def test_spend_plans(plan, share):
    arrivals = Poisson(duration=2, curve=[1, 4])
    market = Market(
        [BGPacing(1000, plan=plan)],
        FirstPrice(),
        Uniform(),
        rounds=100_000,
        arrivals=arrivals,
        competing_bids=Uniform(),
    )
    trace = market.run(1).trace
    assert np.interp(1, trace.times, trace.spend[:, 0]) == pytest.approx(1000 * share, abs=25)


def test_timestamps_with_an_empty_day_and_periods_of_rounds():
    times = [1, 2, 2, 2, 50, 71]
    market = Market([Truthful(2)], FirstPrice(), np.ones((6, 1)), arrivals=times, period="daily")
    run = market.run()
    assert run.periods()["revenue"].tolist() == [2, 0, 2]
    assert run.optimum.upper == pytest.approx(4)
    assert market.replace(period="2 rounds").run().periods()["revenue"].tolist() == [2, 2, 2]


def test_stepping_gives_the_same_run():
    market = Market([BGPacing(50), BGPacing(80)], SecondPrice(), Uniform(), rounds=1000, period=300)
    simulation = market.start(3)
    simulation.advance(450)
    assert (simulation.round, simulation.period, simulation.env.now) == (450, 1, 450)
    assert simulation.finish().spend.tolist() == market.run(3).spend.tolist()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"period": "daily"}, "give the market arrivals"),
        ({"period": "fortnightly"}, "cannot read the time"),
        ({"period": 0}, "too short"),
        ({"arrivals": [2, 1, 3]}, "sort the rounds"),
        ({"events": [Change(9, reserve=1)]}, "after the run ends"),
        ({"events": [Change(1, budgets={"bider_0": 1})]}, "did you mean 'bidder_0'"),
        ({"arrivals": Poisson(duration=1, rate=5)}, "leave out"),
    ],
)
def test_bad_calendars(options, cause):
    with pytest.raises(InputError, match=cause):
        Market([Truthful()], FirstPrice(), np.ones((3, 1)), **options).run()


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("delay", [0, 1])
def test_without_idle_the_plan_of_missed_rounds_comes_with_the_next_outcome(storage, delay):
    class Planner(Truthful):
        def start(self, setting):
            Truthful.start(self, setting)
            self.plans = np.zeros(8)

        def learn(self, outcome):
            self.plans[outcome.round] = outcome.planned

    values = storage([[0.0], [0], [1], [1], [0], [0], [1], [0]])
    simulation = Market([Planner(16, plan="rounds")], SecondPrice(), values, delay=delay).start()
    simulation.finish()
    assert simulation.state(0).plans.tolist() == [0, 0, 6, 2, 0, 0, 6, 0]


def test_a_tick_longer_than_the_period_is_refused():
    arrivals = Poisson(duration="3 days")
    market = Market([PID(9)], GSP(), Uniform(), rounds=99, arrivals=arrivals, period="daily")
    with pytest.raises(InputError, match='in hours, so write "30 min"'):
        market.replace(tick=30).run()
    assert market.replace(tick=timedelta(minutes=30)).start().tick_times()[0] == 0.5


def test_a_process_cannot_fail_silently():
    market = Market([Truthful(1)], FirstPrice(), [[1]])
    with pytest.raises(InputError, match="yield"):
        market.replace(events=[lambda env, simulation: None]).run()
    with pytest.raises(ValueError, match="read-only"):
        market.start().budgets[0] = 2


def test_a_process_raises_its_own_error():
    def process(env, simulation):
        yield env.timeout(1)
        json.loads("{")

    with pytest.raises(json.JSONDecodeError):
        Market([Truthful()], FirstPrice(), Uniform(), rounds=5, events=[process]).run()


def test_waits_that_add_up_to_a_period_end_after_its_renewal():
    periods = []

    def process(env, simulation):
        for _ in range(5 * 144):
            yield env.timeout(1 / 6)
            periods.append(simulation.period)

    options = {"arrivals": [0, 130], "period": "daily", "events": [process], "delay": None}
    Market([Truthful()], FirstPrice(), [[1], [1]], **options).run()
    assert periods[143::144] == [1, 2, 3, 4, 5]


def test_a_delay_that_would_fill_the_memory_is_refused():
    market = Market([Truthful()] * 1000, FirstPrice(), Uniform(), rounds=10**6, delay=50_000)
    with pytest.raises(InputError, match=r"50,000,000 bids .* shorten the delay"):
        market.run()
