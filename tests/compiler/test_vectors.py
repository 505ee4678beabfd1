"""Each function's machine code does what its plain Python says."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bidsim.compiler.functions import kernel
from bidsim.compiler.vectors import MOST_LEADING, at_least, at_most, choose, fold, leading


@kernel
def _leading(keys, top):
    leading(keys, top)


@given(st.lists(st.floats(0, 1e300).map(abs), max_size=40), st.integers(1, MOST_LEADING))
def test_leading_finds_the_largest_keys_and_ignores_the_padding(scores, places):
    keys = np.array([*scores, *[1e308] * 3]).view(np.int64)[: len(scores)]
    compiled, plain = np.zeros((2, places), np.int64)
    _leading(keys, compiled)
    leading(keys, plain)
    assert compiled.tolist() == plain.tolist()


def _add_clipped(k, total, numbers):
    return total + choose(k % 2 == 0, at_least(at_most(numbers[k], 5.0), -5.0), 0.0)


@kernel
def _even_total(numbers):
    return fold(_add_clipped, 0, len(numbers), 0.0, numbers)


@given(st.lists(st.integers(-9, 9), max_size=40))
def test_a_fold_visits_each_index_once(numbers):
    array = np.array(numbers, float)
    assert _even_total(array) == _even_total.py_func(array) == array[::2].clip(-5, 5).sum()
