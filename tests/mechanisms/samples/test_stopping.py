"""The prophet problem and Pandora's, against closed forms, enumeration and dynamic programs."""

import functools
import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

from bidsim.mechanisms.samples import (
    Discrete,
    optimal_thresholds,
    pandora_utility,
    product_empirical,
    prophet_value,
    single_threshold,
    stopping_value,
    weitzman_indices,
)
from bidsim.protocol.errors import InputError

UNIFORM = stats.uniform()
quick = settings(max_examples=60, derandomize=True, deadline=None)
law = st.lists(st.integers(0, 6), min_size=1, max_size=5).map(Discrete)
products = st.lists(law, min_size=1, max_size=4)
bars = st.lists(st.sampled_from([-1, 0, 1, 2, 2.5, 4, 6, math.inf]), min_size=4, max_size=4)
fees = st.lists(st.sampled_from([0, 0.1, 0.5, 1, 4]), min_size=4, max_size=4)


def mean_of(outcome, laws):
    cases = itertools.product(*(zip(each.support, each.masses, strict=True) for each in laws))
    return sum(outcome([x for x, _ in case]) * math.prod(p for _, p in case) for case in cases)


@pytest.mark.parametrize(("n", "value"), [(1, 0.5), (2, 0.625), (3, 0.6953125), (4, 0.7417297)])
def test_uniform_prizes(n, value):
    prizes = [UNIFORM] * n
    assert stopping_value(optimal_thresholds(prizes), prizes) == pytest.approx(value, abs=1e-7)
    assert prophet_value(prizes) == pytest.approx(n / (n + 1), rel=1e-12)


def test_the_highest_of_many_different_prizes():
    # The highest of Fréchet variables is one too, and its scale is their p-norm.
    scales = np.linspace(1, 2, 10)
    prizes = [stats.invweibull(3, scale=scale) for scale in scales]
    expected = np.linalg.norm(scales, 3) * math.gamma(2 / 3)
    assert pandora_utility(math.inf, prizes, 0) == pytest.approx(expected, rel=1e-9)  # opens all


def test_single_threshold_on_two_uniform_prizes():
    assert single_threshold([UNIFORM] * 2) == pytest.approx(1 / 3)
    assert stopping_value(1 / 3, [UNIFORM] * 2) == pytest.approx(16 / 27, rel=1e-12)


@pytest.mark.parametrize("a", [0.5, 0.01])
def test_a_long_shot_makes_the_half_tight(a):
    prizes = [Discrete([1]), Discrete([0, 1 / a], [1 - a, a])]
    assert stopping_value(optimal_thresholds(prizes), prizes) == pytest.approx(1)
    assert prophet_value(prizes) == pytest.approx(2 - a)


@quick
@given(products, bars)
def test_prophet_formulas_agree_with_enumeration(laws, bars):
    def accepted(prizes):
        return next((x for x, bar in zip(prizes, bars, strict=False) if x >= bar), 0)

    value, prophet = stopping_value(bars[: len(laws)], laws), prophet_value(laws)
    assert value == pytest.approx(mean_of(accepted, laws))
    assert prophet == pytest.approx(mean_of(max, laws))
    single = stopping_value(single_threshold(laws), laws)
    assert stopping_value(optimal_thresholds(laws), laws) >= max(value, single) - 1e-9
    assert single >= prophet / 2 - 1e-9


@quick
@given(law, st.integers(1, 30))
def test_alike_prizes_give_kertzs_ratio(law, n):
    prizes = [law] * n
    assert stopping_value(optimal_thresholds(prizes), prizes) >= 0.7454 * prophet_value(prizes)


def test_kertzs_constant_solves_its_equation():
    from bidsim.studies.reproductions.huang_stopping import KERTZ

    def time(beta):
        return integrate.quad(lambda y: 1 / (y * (1 - math.log(y)) + beta - 1), 0, 1)[0]

    assert 1 / optimize.brentq(lambda beta: time(beta) - 1, 1.1, 2) == pytest.approx(KERTZ, 1e-6)


@pytest.mark.parametrize(
    ("cost", "index"), [(0, 1), (1 / 8, 0.5), (0.02, 0.8), (0.5, 0), (2, -1.5)]
)
def test_index_of_a_uniform_prize(cost, index):
    assert weitzman_indices(UNIFORM, cost) == pytest.approx([index], abs=1e-9)


@pytest.mark.parametrize(("n", "utility"), [(1, 3 / 8), (2, 11 / 24), (5, 0.5 - 0.5**6 / 6)])
def test_uniform_boxes(n, utility):
    boxes = [UNIFORM] * n
    indices = weitzman_indices(boxes, 1 / 8)
    assert pandora_utility(indices, boxes, 1 / 8) == pytest.approx(utility, rel=1e-10)


@quick
@given(products, bars, fees)
def test_pandora_utility_agrees_with_enumeration_for_any_indices(laws, bars, fees):
    bars, fees = bars[: len(laws)], fees[: len(laws)]

    def utility(prizes):
        best = paid = 0
        for i in sorted(range(len(laws)), key=lambda i: -bars[i]):
            if best >= bars[i]:
                break
            best, paid = max(best, prizes[i]), paid + fees[i]
        return best - paid

    assert pandora_utility(bars, laws, fees) == pytest.approx(mean_of(utility, laws), abs=1e-9)


@quick
@given(products, fees)
def test_weitzmans_rule_matches_the_exhaustive_dynamic_program(laws, fees):
    fees = fees[: len(laws)]

    @functools.cache
    def optimum(shut, best):
        def opening(i):
            return mean_of(lambda x: optimum(shut - {i}, max(best, *x)), [laws[i]]) - fees[i]

        return max([best, *map(opening, shut)])

    indices, expected = weitzman_indices(laws, fees), optimum(frozenset(range(len(laws))), 0)
    assert pandora_utility(indices, laws, fees) == pytest.approx(expected, abs=1e-9)
    capped = mean_of(lambda prizes: max(0, *np.minimum(prizes, indices)), laws)
    assert capped == pytest.approx(expected, abs=1e-9)


def test_learned_rules_lose_less_with_more_samples():
    rng, truth = np.random.default_rng(3), [Discrete(np.arange(100) / 100)] * 4

    def values(laws):
        stopping = stopping_value(optimal_thresholds(laws), truth)
        return np.array([stopping, pandora_utility(weitzman_indices(laws, 0.05), truth, 0.05)])

    def loss(rows):
        draws = rng.integers(100, size=(40, rows, 4)) / 100
        return values(truth) - np.mean([values(product_empirical(each)) for each in draws], axis=0)

    few, some, many = loss(10), loss(100), loss(1000)
    assert (few > some).all()
    assert (some > many).all()
    assert (many >= 0).all()


def test_bad_thresholds_and_costs_are_named():
    with pytest.raises(InputError, match="thresholds must list 2 numbers"):
        stopping_value([1, 2, 3], [UNIFORM] * 2)
    with pytest.raises(InputError, match="indices must be numbers, not nan"):
        pandora_utility([math.nan], UNIFORM, 0.1)
    with pytest.raises(InputError, match="costs must be finite and ≥ 0"):
        weitzman_indices(UNIFORM, -1)
