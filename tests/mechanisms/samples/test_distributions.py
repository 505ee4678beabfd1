"""Empirical and dominated distributions, known ones, and the Hellinger distance."""

import itertools
import math

import numpy as np
import pytest
from scipy import sparse, stats

from bidsim.mechanisms.samples import (
    Discrete,
    dominated_empirical,
    hellinger,
    product_empirical,
    prophet_value,
)
from bidsim.protocol.errors import InputError


@pytest.mark.parametrize("store", [np.array, sparse.csr_array, sparse.coo_matrix])
def test_product_empirical_is_uniform_on_each_column(store):
    first, second, third = product_empirical(store([[2, 0, 0], [1, 5, 0], [2, 0, 0], [3, 7, 0]]))
    assert (first.support.tolist(), first.masses.tolist()) == ([1, 2, 3], [0.25, 0.5, 0.25])
    assert (second.support.tolist(), second.masses.tolist()) == ([0, 5, 7], [0.5, 0.25, 0.25])
    assert (third.support.tolist(), third.masses.tolist()) == ([0], [1])


def test_samples_are_left_as_they_were():
    samples = np.asfortranarray(np.random.default_rng(0).random((50, 3)))
    before = samples.copy()
    dominated_empirical(samples)
    assert np.array_equal(samples, before)


def test_dominated_tails_match_the_worked_example():
    (law,) = dominated_empirical([1] * 500 + [2] * 430 + [3] * 70, delta=0.1, kappa=1)
    assert law.support.tolist() == [0, 1, 2]  # a tail of 0.07 becomes 0
    assert law.tails == pytest.approx([1, 0.960386, 0.390017, 0], abs=1e-6)


@pytest.mark.parametrize("rows", [1, 5, 60, 3000])
def test_dominated_is_a_distribution_below_the_empirical(rows):
    samples = np.random.default_rng(rows).integers(0, 40, (rows, 3))
    for low, plain in zip(dominated_empirical(samples), product_empirical(samples), strict=True):
        assert (low.masses > 0).all()
        assert (np.diff(low.support) > 0).all()
        assert low.masses.sum() == pytest.approx(1)
        assert (low.tail(plain.support) <= plain.tail(plain.support)).all()


def test_hellinger_worked_examples():
    assert hellinger(Discrete([0, 1]), Discrete([0])) ** 2 == pytest.approx(1 - 1 / math.sqrt(2))
    assert hellinger(Discrete([0, 1]), Discrete([1, 0])) == 0
    assert hellinger(Discrete([0]), Discrete([1])) == 1
    assert hellinger(stats.uniform(), product_empirical([0.2, 0.7])) == 1


def test_hellinger_of_products_agrees_with_enumeration_and_bounds_expectations():
    rng = np.random.default_rng(1)
    for _ in range(20):
        p, q = rng.dirichlet(np.ones(3), (2, 3))
        left, right = ([Discrete([0, 1, 2], masses) for masses in side] for side in (p, q))
        joint_p, joint_q = (np.prod(list(itertools.product(*side)), axis=1) for side in (p, q))
        distance = hellinger(left, right)
        assert distance**2 == pytest.approx(1 - np.sqrt(joint_p * joint_q).sum())
        assert distance**2 <= sum(hellinger(a, b) ** 2 for a, b in zip(left, right, strict=True))
        assert np.maximum(joint_p - joint_q, 0).sum() <= math.sqrt(2) * distance


def test_hellinger_to_the_empirical_is_as_chi_squared_predicts():
    rng, truth = np.random.default_rng(2), [Discrete(range(10))] * 5
    draws = (product_empirical(rng.integers(10, size=(10_000, 5))) for _ in range(100))
    mean = np.mean([hellinger(truth, each) ** 2 for each in draws])
    # 8N H² is χ² with 45 degrees of freedom, so a mean of 100 has a relative error of 2.1%.
    assert mean == pytest.approx(5 * 9 / (8 * 10_000), rel=0.065)


@pytest.mark.parametrize(
    ("distribution", "mean"),
    [
        ({"kind": "uniform", "low": 1, "high": 4}, 2.5),
        ({"kind": "uniform", "low": 2, "high": 2}, 2),
        ({"kind": "lognormal", "mu": -1, "sigma": 2}, math.e),
        ({"kind": "discrete", "support": [4, 1, 4], "masses": [0.25, 0.5, 0.25]}, 2.5),
        ({"kind": "scipy", "distribution": "gamma", "args": {"a": 2, "scale": 3}}, 6),
        (stats.pareto(1.2), 6),
        (stats.beta(0.5, 0.5), 0.5),
        (stats.poisson(3.5, loc=1), 4.5),
        (stats.rv_discrete(values=([1, 10], [0.9, 0.1]))(), 1.9),
        (stats.Uniform(a=0, b=3), 1.5),
    ],
)
def test_known_distributions_have_their_means(distribution, mean):
    assert prophet_value(distribution) == pytest.approx(mean, rel=1e-7)


@pytest.mark.parametrize(
    ("distributions", "message"),
    [
        ([], "give some distributions"),
        ([{"kind": "unifrom"}], r"distributions\[0\]: unknown kind 'unifrom'; did you mean"),
        ({"kind": "uniform", "top": 1}, "uniform takes low, high"),
        ({"kind": "uniform", "high": "a"}, "high must be"),
        ({"kind": "discrete", "support": [1, 2], "masses": [1, 1]}, "add up to 1"),
        ({"kind": "discrete", "support": [1, 2], "masses": [1]}, "masses must list 2"),
        ({"kind": "discrete", "support": [-1, 2]}, "support must be finite and ≥ 0"),
        ({"kind": "discrete", "support": []}, "support must list"),
        (stats.norm(), "cannot be negative"),
        (stats.pareto(1), "no finite mean"),
        (np.ones((3, 2)), "product_empirical"),
    ],
)
def test_bad_distributions_are_named(distributions, message):
    with pytest.raises(InputError, match=message):
        prophet_value(distributions)
