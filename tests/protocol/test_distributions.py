"""SciPy's distributions of every sort, as values, as known marginals and in the ex-ante optimum."""

import numpy as np
import pytest
from scipy import stats

import bidsim
from bidsim.agents import Truthful
from bidsim.market.values import Distribution
from bidsim.mechanisms import Myerson, SecondPrice
from bidsim.mechanisms.samples import prophet_value

TRUNCATED = stats.truncate(stats.Normal(mu=1, sigma=1), 0, 3)
CASES = {
    "count as a float": ("binom", [10, 0.5], 5),
    "counts by name": ("hypergeom", {"M": 20, "n": 5, "N": 8}, 2),
    "three counts": ("betabinom", [6, 1, 2], 2),
    "shifted by a half": (stats.bernoulli(0.5, loc=0.5), (), 1),
    "shifted by a tenth": ("poisson", [2, 0.1], 2.1),
    "listed and shifted": (stats.rv_discrete(values=([1, 4], [0.5, 0.5]))(loc=0.25), (), 2.75),
    "listed": (stats.rv_discrete(values=([0.5, 4], [0.5, 0.5])), (), 2.25),
    "truncated": (TRUNCATED, (), stats.truncnorm(-1, 2, 1).mean()),
}


@pytest.mark.parametrize(("given", "args", "mean"), CASES.values(), ids=CASES)
def test_draws_and_integrals_have_its_mean(given, args, mean):
    market = bidsim.Market([Truthful()], SecondPrice(), Distribution(given, args=args), rounds=2048)
    run = market.run()
    assert run.welfare / run.rounds == pytest.approx(mean, rel=0.07)
    expected = run.ex_ante_optimum(1)
    assert expected.lower <= mean * run.rounds <= expected.upper
    known = {"kind": "scipy", "distribution": given, "args": args}
    assert prophet_value(known) == pytest.approx(mean, rel=1e-6)


def test_myersons_price_for_a_truncated_variable():
    prices = np.linspace(0, 3, 3001)
    best = (prices * stats.truncnorm(-1, 2, 1).sf(prices)).max()
    assert Myerson.from_distributions(TRUNCATED).predicted_revenue == pytest.approx(best, rel=1e-5)
