"""A user's compiled function gives what Python gives, or raises from the line at fault."""

import math
import traceback
import warnings

import numpy as np
import pytest

from bidsim.compiler.functions import compile_function
from bidsim.compiler.pipeline import UsersCode


def inverse(x):
    return 1 / x


def slips(which, k, x, numbers):
    if which == 0:
        return inverse(x) + 3 // k
    if which == 1:
        return k**-1
    if which == 2:
        return (k * k + k) % 7
    if which == 3:
        return (1 << k) % 7
    if which == 4:
        return int(x)
    if which == 5:
        return math.log(x)
    if which == 6:
        return x**0.5
    if which == 7:
        return numbers[k]
    if which == 8:
        return np.argmax(numbers[:k])
    if which == 9:
        return x / numbers[k]
    if which == 10:
        return (k + k) % 7
    if which == 11:
        copy = numbers.copy()
        copy += np.ones(k + 1)
        return copy.sum()
    if which == 12:
        return numbers[numbers[: k + 1] > 0].sum()
    if x > 0:
        y = 1.0
    return y


@pytest.fixture(scope="module")
def compiled():
    return compile_function(slips, pipeline=UsersCode)


@pytest.mark.parametrize(
    ("which", "k", "x", "error", "line"),
    [
        (0, 1, 0.0, ZeroDivisionError, "1 / x"),
        (0, 0, 1.0, ZeroDivisionError, "3 // k"),
        (0, 0, 0.0, ZeroDivisionError, "1 / x"),
        (1, 2, 1.0, ValueError, "k**-1"),
        (2, 2**32, 1.0, OverflowError, "k * k"),
        (3, 63, 1.0, OverflowError, "1 << k"),
        (4, 1, math.nan, ValueError, "int(x)"),
        (4, 1, 1e19, ValueError, "int(x)"),
        (5, 1, 0.0, ValueError, "math.log"),
        (6, 1, -1.0, ValueError, "x**0.5"),
        (7, 3, 1.0, IndexError, "numbers[k]"),
        (8, 0, 1.0, ValueError, "argmax"),
        (10, 2**62, 1.0, OverflowError, "k + k"),
        (11, 1, 1.0, ValueError, "copy +="),
        (12, 1, 1.0, IndexError, "numbers[numbers"),
        (13, 1, -1.0, UnboundLocalError, "return y"),
    ],
)
def test_a_slip_raises_from_its_line(compiled, which, k, x, error, line):
    with pytest.raises(error) as raised:
        compiled(which, k, x, np.arange(3.0))
    assert line in traceback.extract_tb(raised.tb)[-1].line


@pytest.mark.parametrize("which", [0, *range(2, 14)])
def test_without_the_slip_it_gives_pythons_result(compiled, which):
    assert compiled(which, 2, 2.5, np.arange(3.0)) == slips(which, 2, 2.5, np.arange(3.0))


def test_numpys_numbers_divide_by_zero_as_in_numpy(compiled):
    with warnings.catch_warnings(action="ignore"):
        assert compiled(9, 0, 1.0, np.zeros(3)) == slips(9, 0, 1.0, np.zeros(3)) == math.inf
