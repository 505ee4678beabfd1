"""The forms that numba lacks give NumPy's numbers, and leave a generator where NumPy does."""

import numpy as np
import pytest
from scipy.special import expit, logsumexp, softmax

from bidsim.compiler.functions import compile_function
from bidsim.compiler.pipeline import UsersCode


def draws(rng, w):
    return (
        rng.choice(len(w), p=w),
        rng.choice(w),
        rng.integers(5),
        rng.beta(w, w + 1),
        rng.normal(scale=w),
        rng.uniform(1, 2),
        rng.gumbel(size=2),
        rng.dirichlet(w),
    )


def arithmetic(rng, w):
    return (
        np.clip(w[0], 0.3, 1),
        np.where(w[0] > 1, 1.0, 2.0),
        np.zeros(2, dtype=int),
        np.array(w),
        w.reshape(2, 2).max(axis=1),
        np.max(w[:0], initial=0.5),
        softmax(w),
        logsumexp(w),
        expit(w[1]),
    )


@pytest.mark.parametrize("function", [draws, arithmetic])
def test_compiled_equals_plain(function):
    compiled, weights = compile_function(function, pipeline=UsersCode), np.arange(1.0, 5) / 10
    one, other = np.random.default_rng(1), np.random.default_rng(1)
    for _ in range(20):
        for found, expected in zip(compiled(one, weights), function(other, weights), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("weights", "cause"), [([0.5, 0.6], "sum to 1"), ([2, -1], "zero or more"), ([1, 0], "above")]
)
def test_what_numpy_refuses_is_refused(weights, cause):
    for function in (draws, compile_function(draws, pipeline=UsersCode)):
        with pytest.raises(ValueError, match=None if function is draws else cause):
            function(np.random.default_rng(1), np.array(weights, float))
