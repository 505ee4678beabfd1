"""The bounds, the instances that show them tight, and when the audit may cite them."""

import math

import numpy as np
import pytest
from scipy import stats

import bidsim
from bidsim.agents import AdaptivePacing, BGPacing, FixedMultiplier, GeneralisedPacing, Scripted
from bidsim.agents.valuations import Concave
from bidsim.market.values import Constant, LogNormal, Recorded, Uniform
from bidsim.mechanisms import GSP, VCG, FirstPrice, SecondPrice

TABLE = {
    1: (2.41421, 2.61803),
    1.5: (2.58114, 3),
    2: (2.86540, 3.41421),
    5: (5.63255, 6.19258),
    10: (10.56245, 11.09902),
    100: (100.50587, 101.01000),
}


@pytest.mark.parametrize("gamma", TABLE)
def test_the_tabulated_bounds(gamma):
    additive, submodular = bidsim.poa_bound(gamma), bidsim.poa_bound(gamma, submodular=True)
    assert (additive, submodular) == pytest.approx(TABLE[gamma], abs=1e-5)
    assert 0.58 <= gamma * (additive - gamma - 0.5) <= 0.92
    assert 0.61 <= gamma * (submodular - gamma - 1) <= 1


@pytest.mark.parametrize("gamma", [1, 1.3, 1.725, 1.726, 3, 40, 9e4, 2e5, 1e12])
@pytest.mark.parametrize("submodular", [False, True])
def test_the_closed_forms_are_the_minimum(gamma, submodular):
    shades = np.geomspace(1e-13, 0.999, 1001)
    for _ in range(5):
        weight = 1 / (1 - shades) if submodular else -np.log1p(-shades) / shades
        factors = np.maximum(1 + 1 / shades, gamma * np.maximum(shades / (1 - shades), weight))
        shades = np.linspace(*shades[[factors.argmin() - 1, factors.argmin() + 1]], 1001)
    assert bidsim.poa_bound(gamma, submodular) == pytest.approx(factors.min(), rel=1e-10)


def test_the_ends_of_the_range_of_gamma():
    assert bidsim.poa_bound(math.inf) == bidsim.poa_bound(math.inf, True) == math.inf
    for gamma in (0.9, math.nan, "2"):
        with pytest.raises(bidsim.InputError, match="gamma"):
            bidsim.poa_bound(gamma)


@pytest.mark.parametrize(
    ("name", "utility", "best", "welfare", "optimum", "gamma"),
    [
        ("hard_poa_two", [896, 0], [896, 0], 128, 240, 1),
        ("hard_poa_gamma", [252, 0], [1008, 0.75], 268, 1024, math.inf),
        ("hard_second_price", [1024, 0], [1024, 0], 128, 1024, 1),
        ("hard_pacing", [896, 0], [896, 0], 128, 240, 1),
    ],
)
def test_the_hard_instances(name, utility, best, welfare, optimum, gamma):
    run = bidsim.load(name).run()
    audit = run.audit()
    assert (audit.utility.tolist(), audit.best_fixed_utility.tolist()) == (utility, best)
    assert (run.liquid_welfare, audit.attrs["gamma"]) == (welfare, gamma)
    assert run.optimum.upper == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("theta", [1 / 8, 1 / 32])
def test_the_half_for_pacers_is_tight(theta):
    changes = {"values.value": [1, theta], "bidders.0.budget_per_round": theta}
    run = bidsim.load("hard_pacing").with_changes(changes).run(trace="full")
    assert run.poa == pytest.approx(2 - theta, rel=1e-6)
    assert not run.trace.pacing_multipliers.any()
    pacing, _ = run.audit().attrs["guarantees"]
    assert (pacing["covers"], pacing["factor"]) == (True, 2)
    assert pacing["error"] == pytest.approx(2 * math.sqrt(1024 * math.log(2048)))


def test_the_promise_to_alice_and_bob():
    # At γ = 1 the best λ is 1/√2, where λ / (1 − λ) equals the factor: each bidder costs one value.
    _, promise = bidsim.load("hard_poa_two").run().audit().attrs["guarantees"]
    assert (promise["factor"], promise["error"]) == pytest.approx((1 + math.sqrt(2), 2), rel=1e-3)
    assert 238 <= promise["optimum"] <= 240
    assert promise["liquid_welfare"] == 128


def test_a_regret_under_one_value_is_allowed_for():
    _, promise = bidsim.load("hard_poa_gamma").run().audit().attrs["guarantees"]
    assert promise["factor"] == bidsim.poa_bound(4)
    assert "regret of 0.75" in promise["statement"]
    assert 0 < promise["optimum"] / promise["factor"] - promise["error"] <= 268


def verdicts(kind=BGPacing, own=None, **changes):
    step = {"step": 0.1} if hasattr(kind, "step") else {}
    bidders = [kind(**{"budget": 40} | step | (own or {})), kind(budget=30, **step)]
    parts = {"bidders": bidders, "mechanism": FirstPrice(), "values": Uniform(), "rounds": 400}
    return bidsim.Market(**parts | changes).run().audit().attrs["guarantees"]


ROWS = np.random.default_rng(0).random((400, 2))


class MyPacer(BGPacing):
    kind, compiled = "", False


class MyAuction(FirstPrice):
    kind, compiled = "", False


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"own": {"theory": True, "step": None}},
        {"own": {"budget": None}},
        {"kind": AdaptivePacing, "mechanism": SecondPrice()},
        {"kind": GeneralisedPacing, "mechanism": GSP([1, 0.5])},
        {"values": Recorded(ROWS, resample=True)},
        {"values": stats.beta(2, 3)},
        {"targeting": bidsim.Segments({"a": [0], "b": [0, 1]})},
    ],
)
def test_markets_that_the_pacing_theorem_covers(options):
    assert verdicts(**options)[0]["covers"]


BOTH, PACING_ONLY = True, False


@pytest.mark.parametrize(
    ("options", "word", "both"),
    [
        ({"mechanism": FirstPrice(0.1)}, "reserve", BOTH),
        ({"mechanism": MyAuction()}, "auction", BOTH),
        ({"mechanism": VCG([1, 0.5])}, "auction", BOTH),
        ({"competing_bids": 0.1}, "outside", BOTH),
        ({"period": 200}, "renewed", BOTH),
        ({"events": [bidsim.Change(at=9, reserve=0.1)]}, "events", BOTH),
        ({"own": {"quality": 2}}, "quality", BOTH),
        ({"own": {"roi_target": 2}}, "ROI", BOTH),
        ({"own": {"when_short": "skip"}}, "skip", BOTH),
        ({"kind": MyPacer}, "built-in", PACING_ONLY),
        ({"values": ROWS}, "i.i.d.", PACING_ONLY),
        ({"values": LogNormal(-1, 0.5)}, "unbounded", PACING_ONLY),
        ({"values": stats.expon()}, "unbounded", PACING_ONLY),
        ({"delay": 3}, "delayed", PACING_ONLY),
        ({"own": {"flight_end": 200}}, "flights", PACING_ONLY),
        ({"own": {"pace_remaining": True}}, "remaining", PACING_ONLY),
        ({"own": {"initial_multiplier": 1}}, "start above", PACING_ONLY),
        ({"own": {"step": 2}}, "step", PACING_ONLY),
        ({"own": {"step": None}}, "tune themselves", PACING_ONLY),
        ({"own": {"max_multiplier": 5}}, "cap", PACING_ONLY),
    ],
)
def test_no_theorem_is_cited_outside_its_conditions(options, word, both):
    pacing, competitive = verdicts(**options)
    assert not pacing["covers"]
    assert word in pacing["statement"]
    assert math.isnan(pacing["factor"])
    assert competitive["covers"] != both
    assert word in competitive["statement"] or not both


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"mechanism": SecondPrice()}, "not first price"),
        ({"mechanism": FirstPrice(click_rates=[1, 0.5])}, "several slots"),
        ({"kind": FixedMultiplier, "own": {"budget": None}}, "gained nothing"),
        ({"kind": FixedMultiplier, "own": {"multiplier": 1.2}}, "lost money"),
    ],
)
def test_the_limits_of_the_competitive_theorem(options, word):
    competitive = verdicts(**options)[1]
    assert not competitive["covers"]
    assert word in competitive["statement"]


def test_valuations_get_the_submodular_bound():
    bidders = [FixedMultiplier(30, share, valuation=Concave(scale=50)) for share in (0.5, 0.6)]
    audit = bidsim.Market(bidders, FirstPrice(), Uniform(), rounds=300).run().audit()
    promise = audit.attrs["guarantees"][1]
    assert promise["factor"] == bidsim.poa_bound(audit.attrs["gamma"], submodular=True)


def test_a_script_repeats_or_switches():
    def spend(**script):
        market = bidsim.Market([Scripted(**script)], FirstPrice(), Constant(10), rounds=5)
        return np.diff(market.run(trace="full").trace.spend[:, 0], prepend=0).tolist()

    assert spend(bids=[1, 2]) == [1, 2, 1, 2, 1]
    assert spend(multipliers=[0.1, 0, 0.3], starts=[0, 2, 3]) == [1, 1, 0, 3, 3]


@pytest.mark.parametrize(
    "script",
    [
        {},
        {"bids": [1], "multipliers": [1]},
        {"bids": [1, 2], "starts": [0]},
        {"bids": [1, 2], "starts": [1, 2]},
        {"bids": [1, 2], "starts": [0, 0]},
        {"bids": [-1]},
    ],
)
def test_a_bad_script_is_refused(script):
    with pytest.raises(bidsim.InputError, match="Scripted"):
        Scripted(**script)
