"""A market's later runs reuse its engine, and must equal a new market's."""

import gc
import pickle
import weakref

import numpy as np
import pytest

from bidsim import Bidder, Change, InputError, Learned, Market, Poisson, RandomTargeting
from bidsim.agents import BGPacing, CompetitiveLearner, Throttling
from bidsim.agents.valuations import Cap
from bidsim.market.engine import runner
from bidsim.market.values import Constant, Uniform
from bidsim.mechanisms import SecondPrice
from bidsim.protocol.bidder import Setting
from bidsim.protocol.plugin import is_built_in


def market(kinds=(BGPacing,) * 3, **changes):
    bidders = [kind(budget=5.0 * (1 + i)) for i, kind in enumerate(kinds)]
    return Market(bidders, SecondPrice(), Uniform(), rounds=400).replace(**changes)


def numbers(run):
    trace = run.trace
    arrays = [*run.by_period.values(), trace.spend, trace.multipliers, *trace.sales.values()]
    return [each.tobytes() for each in arrays]


@pytest.fixture
def engines(monkeypatch):
    made, build = [], runner.Engine.__init__
    monkeypatch.setattr(runner.Engine, "__init__", lambda *args: made.append(build(*args)))
    return made


@pytest.mark.parametrize(
    ("changes", "reused"),
    [
        ({}, True),
        ({"values": Constant(1)}, True),  # all bids tie
        ({"kinds": (BGPacing, CompetitiveLearner)}, True),
        ({"mechanism": SecondPrice(reserve=0.8)}, True),  # other slots go unsold with each seed
        ({"period": 100, "delay": 7}, True),
        ({"ctr": 0.5, "pctr": Learned(), "clicks": "drawn", "billing_delay": 9}, True),
        ({"forecast_error": 0.3}, False),
        ({"targeting": RandomTargeting(segments=3, per_segment=2)}, False),
        ({"arrivals": Poisson(duration=4), "period": "1 hour"}, False),
        ({"kinds": (Throttling,) * 3}, False),
        ({"events": [Change(at=200, reserve=0.1)]}, False),
    ],
)
def test_later_seeds_equal_a_new_markets_and_leave_earlier_runs_alone(changes, reused, engines):
    used = market(**changes)
    runs = [used.run(seed, trace=10) for seed in range(5)]
    assert len(engines) == (2 if reused else 5)
    for seed, run in enumerate(runs):
        assert numbers(run) == numbers(market(**changes).run(seed, trace=10))


def test_a_market_of_many_bidders_keeps_its_engine_too(engines):
    used = market(kinds=(BGPacing,) * 20_000, rounds=20)
    runs = [used.run(seed) for seed in range(3)]
    assert len(engines) == 2
    assert numbers(runs[2]) == numbers(used.replace().run(2))


def test_a_kept_engine_lets_go_of_its_copies_of_the_bidders():
    def pacers():
        gc.collect()
        return sum(type(each) is BGPacing for each in gc.get_objects())

    used = market(kinds=(BGPacing,) * 50)
    used.run()
    before = pacers()
    used.run()
    assert pacers() == before + 1


def test_each_run_has_the_trace_that_it_asks_for():
    used = market()
    lengths = [10, 10, 10, 20, "full", 10]
    assert [len(used.run(trace=each).trace.rounds) for each in lengths] == [10, 10, 10, 20, 400, 10]


def test_a_bidder_who_is_changed_between_runs_is_read_again():
    used = market()
    for seed in range(3):
        used.run(seed)
    used.bidders[0].budget = 1.0
    assert used.run().budgets[0] == 1
    used.bidders[0] = BGPacing(budget=2.0)
    assert used.run().budgets[0] == 2


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("budget", -5, "budget should be greater than or equal to 0"),
        ("step", -1.0, "step should be greater than"),
        ("quality", np.ones(2), "quality should be a valid number"),
        ("when_short", "Skip", "when_short should be 'cap' or 'skip'"),
        ("budget_per_round", 0.5, "not both"),
        ("cpa_target", 3, "different units"),
        ("name", "b", "two bidders are named 'b'"),
    ],
)
def test_a_parameter_that_is_set_in_place_is_validated(name, value, message):
    used = market(bidders=[BGPacing(budget=9), BGPacing(name="b")])
    for seed in range(3):
        used.run(seed)
    setattr(used.bidders[0], name, value)
    for use in (used.run, used.start, lambda: market(bidders=used.bidders)):
        with pytest.raises(InputError, match=message):
            use()


def test_so_is_a_table_of_reserves():
    used = market(mechanism=SecondPrice(reserve={"default": 0.1}))
    used.mechanism.reserve["default"] = np.nan
    with pytest.raises(InputError, match="reserve: every amount must be a finite number"):
        used.run()


def test_a_run_keeps_its_results_when_a_bidder_is_changed_afterwards():
    def built(**terms):
        return market(bidders=[BGPacing(budget=90, **terms), BGPacing(budget=90)])

    used = built()
    runs, changes = [used.run()], [{}, {"roi_target": 2, "name": "a"}, {"roi_target": 3}]
    for change in changes[1:]:
        vars(used.bidders[0]).update({"name": None} | change)
        runs.append(used.run())
    used.bidders[0].valuation = Cap(limit=1)
    for run, change in zip(runs, changes, strict=True):
        fresh = built(**change).run()
        assert run.bidders().equals(fresh.bidders())
        assert run.poa == fresh.poa


@pytest.mark.parametrize("budgets", [(50, 100, 200), (100, 50, 100)])
def test_every_run_keeps_the_market_that_it_ran(budgets):
    bidders = [BGPacing(budget=100), BGPacing(budget=200)]
    used, runs = market(bidders=bidders), []
    for budget in budgets:
        bidders[0].budget = budget
        runs.append(used.run(seed=1))
    bidders[0].budget = 1
    for run, budget in zip(runs, budgets, strict=True):
        fresh = market(bidders=[BGPacing(budget=budget), BGPacing(budget=200)]).run(seed=1)
        assert run.market.bidders[0].budget == budget
        assert numbers(run.market.run(seed=1)) == numbers(fresh)
        run.market.bidders[0].budget, run.market.bidders[0].roi_target = 2, 3
        assert run.market.run(seed=1).budgets[0] == 2
        assert run.replay().revenue == fresh.revenue
        assert run.bidders().equals(fresh.bidders())


def test_an_edit_inside_a_parameter_reaches_only_later_runs():
    class Listed(Bidder):
        compiled = False
        bids: np.ndarray

        def bid(self, auction):
            return self.bids[0]

    bidder = Listed(bids=np.array([0.5, 0]))
    used = Market([bidder], SecondPrice(reserve={"default": 0.25}), Constant(1), rounds=4)
    runs = [used.run()]
    used.mechanism.reserve["default"] = 0.5
    runs.append(used.run())
    bidder.bids[0] = 0.1
    runs.append(used.run())
    assert [run.replay().revenue for run in runs] == [1, 2, 0]


def test_a_run_can_be_sent_to_another_process_and_solved_there():
    used = market()
    run = [used.run(seed) for seed in range(3)][-1]
    sent = pickle.loads(pickle.dumps(run))
    assert numbers(sent) == numbers(run)
    assert sent.poa == run.poa


def test_a_kept_engine_does_not_keep_its_market_alive():
    used = market()
    for seed in range(3):
        used.run(seed)
    alive = weakref.ref(used)
    gc.disable()
    try:
        del used
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("cls", [cls for cls in Bidder.kinds().values() if is_built_in(cls)])
def test_a_built_in_bidder_uses_the_seed_only_through_a_generator_that_she_keeps(cls):
    def state(seed):
        bidder = (cls.example(1) if hasattr(cls, "example") else cls()).copy_for_run()
        bidder.start(Setting(0, 10.0, 100, 100.0, 100.0, 1.0, 1.0, 1.0, 1, seed))
        return vars(bidder)

    one, another = state(1), state(2)
    if not any(isinstance(each, np.random.Generator) for each in one.values()):
        np.testing.assert_equal(one, another)
