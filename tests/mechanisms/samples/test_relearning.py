"""The seller who relearns, and learned mechanisms in scenarios, sweeps and comparisons."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import bidsim
from bidsim import InputError, Market, Relearn
from bidsim.agents import BGPacing, CompetitiveLearner, FixedMultiplier, Truthful
from bidsim.market.values import Uniform
from bidsim.mechanisms import GSP, LearnedReserve, Myerson, PostedPrices, SecondPrice

PAIR = [Truthful(), Truthful()]
SCENARIO = """
rounds = 20_000
values = { kind = "uniform" }
bidders = [{ kind = "truthful", count = 2 }]
[mechanism]
kind = "myerson"
"""


def learned_by(time, values, event, **options):
    bidders = [Truthful()] * values.shape[1]
    simulation = Market(bidders, SecondPrice(), values, events=[event], **options).start()
    simulation.advance(time)
    return simulation.mechanism


@pytest.mark.parametrize(("times", "revenues"), [(None, [0, 0, 0, 4, 0]), (1, [0, 0, 0, 10, 10])])
def test_each_day_is_priced_by_the_last_day_with_bids(times, revenues):
    values = np.repeat([[5], [2], [0], [9], [8]], 2, axis=0)
    market = Market([Truthful()], SecondPrice(), values, period=2, events=[Relearn(times=times)])
    assert market.run().by_period["spend"][:, 0].tolist() == revenues


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
@pytest.mark.parametrize("delay", [0, 7])
def test_her_samples_are_the_intervals_bids(store, delay):
    values = np.random.default_rng(0).integers(0, 3, (300, 4)).astype(float)
    mechanism = learned_by(250, store(values), Relearn(every=100), delay=delay)
    assert np.array_equal(mechanism.samples.toarray(), values[100:200])


def test_she_sees_bids_and_not_values():
    shader = FixedMultiplier(multiplier=0.5)
    market = Market([shader], SecondPrice(), [[6]] * 2, events=[Relearn(every=1)])
    assert market.run().revenue == 3


def test_memory_is_bounded_and_even_whatever_the_stretches():
    rounds = np.arange(100_001.0)
    values = np.column_stack([rounds + 1, rounds % 2 + 1])
    event = Relearn(every=100_000, memory=2000)
    samples = learned_by(100_000, values, event).samples.toarray()
    assert 1000 <= samples.size <= 2000
    assert samples.mean(axis=0) == pytest.approx([50_000, 1.5], rel=0.02)
    stepped = Market(PAIR, SecondPrice(), values, events=[event]).start()
    for time in (17, 4000, 4001, 77_777, 100_000):
        stepped.advance(time)
    assert np.array_equal(stepped.mechanism.samples.toarray(), samples)


def test_the_floor_and_the_slot_stay_and_a_learned_reserve_can_fall():
    values = [[9, 0], [4, 0], [5, 0], [1, 0], [3, 0]]
    first = SecondPrice(reserve=2, click_rates=[0.5])
    run = Market(PAIR, first, values, period=1, events=[Relearn("learned_reserve")]).run()
    assert run.by_period["spend"][:, 0].tolist() == [1, 0, 2, 0, 1]


def test_relearning_from_truthful_bidders_reaches_the_optimum():
    event = Relearn({"kind": "myerson", "dominated": True}, every="4 hours")
    day = bidsim.Poisson(duration=8)
    run = Market(PAIR, SecondPrice(), Uniform(), rounds=200_000, arrivals=day, events=[event]).run()
    # Half a day at each; the standard error is 0.0006.
    assert run.revenue / run.rounds == pytest.approx((1 / 3 + 5 / 12) / 2, abs=0.003)
    run.replay(lambda _: None)  # which raises if the result differs


@pytest.mark.parametrize("kind", ["myerson", "posted_prices"])
def test_learners_keep_their_budgets_and_learn_under_it(kind):
    bidders = [CompetitiveLearner(budget=100), BGPacing(budget=100), CompetitiveLearner()]
    event = Relearn({"kind": kind})
    run = Market(bidders, SecondPrice(), Uniform(), rounds=8000, period=2000, events=[event]).run()
    assert (run.by_period["spend"][:, :2] <= 100).all()
    assert (run.by_period["value"][-1] > run.by_period["spend"][-1] + 10).all()


@pytest.mark.parametrize(
    ("parameters", "mechanism", "message"),
    [
        ({}, SecondPrice(), "say how often"),
        ({"every": "soon"}, SecondPrice(), "cannot read the time"),
        ({"every": 1, "mechanism": "gsp"}, SecondPrice(), "choose a mechanism from .*myerson"),
        ({"every": 1, "mechanism": {"kind": "myerson", "kapa": 1}}, SecondPrice(), "'kappa'"),
        ({"every": 1, "mechanism": {"kind": "myerson", "samples": [1]}}, SecondPrice(), "it none"),
        ({"every": 1}, GSP([1, 0.5]), "one slot"),
    ],
)
def test_a_bad_event_is_refused_before_the_run(parameters, mechanism, message):
    with pytest.raises(InputError, match=message):
        Market(PAIR, mechanism, [[1, 2]], events=[Relearn(**parameters)])


def test_a_run_too_short_to_relearn_in_is_refused():
    with pytest.raises(InputError, match="ends before the seller relearns"):
        Market(PAIR, SecondPrice(), [[1, 2]] * 5, events=[Relearn(every=5)]).run()


def test_its_kind_comes_with_the_market():
    script = "import bidsim; bidsim.Market; assert 'relearn' in bidsim.Event.kinds()"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "mechanism",
    [
        Myerson.example(4).replace(dominated=True, kappa=0.1, ties="first"),
        PostedPrices.example(4).replace(rule="revenue"),
        LearnedReserve.example(4).replace(method="monopoly"),
    ],
)
def test_variants_conform(mechanism):
    bidsim.check_plugin(mechanism)


@pytest.mark.parametrize(
    "line",
    [
        "samples = [[0.5, 0.5], [0.75, 0.75]]",
        'samples = { path = "bids.csv" }',
        'distributions = { kind = "discrete", support = [0.5, 0.75] }\ncount = 2',
    ],
)
def test_a_scenario_gives_samples_a_file_or_distributions(line, tmp_path):
    (tmp_path / "bids.csv").write_text("a,b\n0.5,0.5\n0.75,0.75\n")
    (tmp_path / "study.toml").write_text(SCENARIO + line)
    for ladder in bidsim.load(tmp_path / "study.toml").market().mechanism.ladders:
        assert np.array(ladder).tolist() == [[0.5, 0.75], [0.25, 0.75]]


def test_sweeps_and_comparisons(tmp_path):
    np.savetxt(tmp_path / "bids.csv", np.random.default_rng(1).random((5000, 2)), delimiter=",")
    (tmp_path / "study.toml").write_text(SCENARIO + 'samples = { path = "bids.csv" }')
    scenario = bidsim.load(tmp_path / "study.toml")
    kinds = {"mechanism.kind": ["myerson", "learned_reserve", "posted_prices", "second_price"]}
    runs = bidsim.sweep(scenario, kinds, seeds=2, jobs=1, poa=False)
    revenues = runs.groupby("mechanism.kind", sort=False)["revenue"].mean() / 20_000
    assert revenues.tolist() == pytest.approx([5 / 12, 5 / 12, 1 / 4, 1 / 3], abs=0.006)

    plain = Market(PAIR, SecondPrice(), Uniform(), rounds=20_000)
    found = bidsim.compare(plain, scenario.market(), seeds=3, jobs=1, poa=False)
    assert found.metrics.loc["revenue", "relative"] == pytest.approx(1 / 4, abs=0.02)
