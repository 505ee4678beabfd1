"""Markets keep the welfare that the theorems promise, and the welfare that they had before.

The bounds are loose, so each test also pins what was measured on its seed. A pin that moves means
that a bidder or the engine behaves differently: find out why before you change it.
"""

import numpy as np
import pytest

import bidsim
from bidsim.agents import BGPacing, CompetitiveLearner, GeneralisedPacing, Scripted, Truthful
from bidsim.market.values import Constant, LogNormal, Uniform
from bidsim.mechanisms import GSP, FirstPrice, SecondPrice

ROUNDS, SAMPLES = 20_000, 100_000
TOLERANCE = 0.02  # of the ex-ante optimum, for the theorem's additive error: about 3 / √rounds
PIN = 0.01  # relative; rounding that differs between processors can change a path

MECHANISMS = {"first": FirstPrice(), "second": SecondPrice(), "gsp": GSP([1, 0.3])}
RING = bidsim.Segments({k: {k: 1.0, (k - 1) % 3: 0.25, 3: 0.04} for k in range(3)})
MODELS = {  # values, targeting, and budgets per round
    "uniform": (Uniform(scales=[1, 0.8, 0.4, 0.2]), None, [0.05, 0.3, 0.1, 0.2]),
    "correlated": (LogNormal(-2, 0.5, correlation=0.6), None, [0.02, 0.03, 0.05, 0.2]),
    "tight": (Constant([1, 1 / 16]), None, [1 / 16, 1 / 16]),
    "ring": (Constant(), RING, [1 / 24] * 3 + [1]),  # each of three sets the next one's price
}
PACERS = {  # liquid welfare under each mechanism
    "uniform": (8196, 7891, 8726),
    "correlated": (3652, 3408, 3942),
    "tight": (1383, 1250, 1625),
    "ring": (2549, 2500, 2508),
}
LEARNERS = {  # by default, and with the theorem's constants
    "uniform": (8208, 8241),
    "correlated": (3266, 3309),
    "tight": (1316, 1285),
    "ring": (2500, 2500),
}


def market(model, mechanism, bidder=None):
    values, targeting, rates = MODELS[model]
    bidders = [
        (bidder or BGPacing(step=1 / (rate * ROUNDS**0.5))).replace(budget_per_round=rate)
        for rate in rates
    ]
    return bidsim.Market(bidders, MECHANISMS[mechanism], values, rounds=ROUNDS, targeting=targeting)


def check_half(run):
    optimum = run.ex_ante_optimum(SAMPLES).upper
    assert run.liquid_welfare >= (0.5 - TOLERANCE) * optimum, "under half"


def check_competitive(run):
    audit = run.audit()
    promised = np.maximum(run.market.profile.top * run.rounds / run.budgets, 1)
    regret = run.market.profile.top * np.sqrt(run.rounds * np.log(run.rounds))  # her Õ(√T)
    assert (audit.utility >= (audit.best_fixed_utility - regret) / promised).all(), "beyond γ"
    assert audit.attrs["guarantees"][1]["covers"]
    assert run.poa <= bidsim.poa_bound(audit.attrs["gamma"]), "beyond the bound"


def check_pin(run, welfare):
    assert run.liquid_welfare == pytest.approx(welfare, rel=PIN), "off its pin"


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_pacers_get_half_the_ex_ante_optimum(model, mechanism):
    run = market(model, mechanism).run(1)
    check_half(run)
    check_pin(run, dict(zip(MECHANISMS, PACERS[model], strict=True))[mechanism])


@pytest.mark.parametrize("mechanism", ["second", "gsp"])
def test_multipliers_in_the_ring_do_not_settle(mechanism):
    late = market("ring", mechanism).run(1).trace.multipliers[100:180, :3]
    assert (late.max(axis=0) > 1.5 * late.min(axis=0)).all()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("theory", [False, True])
def test_learners_keep_their_gamma_and_its_bound(model, theory):
    run = market(model, "first", CompetitiveLearner(theory=theory)).run(1)
    check_competitive(run)
    check_pin(run, LEARNERS[model][theory])


@pytest.mark.parametrize("mechanism", MECHANISMS.values(), ids=MECHANISMS)
def test_generalised_pacers_get_half_in_random_markets(mechanism):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        terms = zip(rng.uniform(0.02, 0.3, 4), rng.choice([0, 0.5, 1], 4), strict=True)
        bidders = [
            GeneralisedPacing(budget_per_round=rate, restraint=r, step=0.1) for rate, r in terms
        ]
        values = Uniform(scales=rng.uniform(0.1, 1, 4))
        assert bidsim.Market(bidders, mechanism, values, rounds=2000).run(seed).poa <= 2


def with_a_bad_bidder(good, place, bad):
    bidders = list(good.bidders)
    bidders[place] = bad.replace(budget_per_round=bidders[place].budget_per_round)
    return good.replace(bidders=bidders).run(1)


def test_a_bad_bidder_fails_the_checks():
    pacers, learners = market("uniform", "first"), market("uniform", "first", CompetitiveLearner())
    overbid = with_a_bad_bidder(market("ring", "first"), 3, Scripted(bids=[1.01]))
    with pytest.raises(AssertionError, match="under half"):
        check_half(overbid)
    with pytest.raises(AssertionError, match="beyond γ"):
        check_competitive(with_a_bad_bidder(learners, 1, Truthful()))
    with pytest.raises(AssertionError, match="off its pin"):
        check_pin(with_a_bad_bidder(pacers, 0, BGPacing(step=0)), PACERS["uniform"][0])
