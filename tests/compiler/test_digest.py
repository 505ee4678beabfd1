"""Digests differ whenever data or code does, and not otherwise."""

import sys
from types import ModuleType

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bidsim.compiler.digest import fingerprint, is_users

plain_data = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from([0.0, 1.0, "", "1", "1:1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab", max_size=1), inner),
    max_leaves=5,
)


@settings(max_examples=100)
@given(plain_data, plain_data)
def test_fingerprints_agree_exactly_when_the_data_does(one, other):
    assert (fingerprint(one) == fingerprint(other)) == (repr(one) == repr(other))


def test_fingerprints_see_all_of_a_large_array():
    values = np.zeros((1000, 10))
    changed = values.copy()
    changed[500, 5] = 1e-300
    arrays = [values, changed, values.reshape(10, 1000), values.view(np.int64)]
    assert len(set(map(fingerprint, arrays))) == 4
    assert fingerprint(np.asfortranarray(changed)) == fingerprint(changed)


CODE = """
RATES = {"low": 0.5}

def helper(x, power=2):
    return RATES["low"] * x**power

def rule(x):
    return helper(x) if x else rule(1)
"""


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("def rule", "# a comment\nUNUSED = 1\ndef rule", True),
        ("0.5", "0.6", False),
        ("power=2", "power=3", False),
        ("* x", "+ x", False),
    ],
)
def test_a_function_counts_with_all_that_it_reaches(old, new, same):
    def digest(code):
        exec(code, scope := {"__name__": "notebook"})
        return fingerprint(scope["rule"])

    assert (digest(CODE) == digest(CODE.replace(old, new))) == same


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("work/lib.py", True),
        (".local/lib/python3.11/site-packages/lib.py", False),
        ("lib/python3/dist-packages/lib.py", False),
    ],
)
def test_installed_modules_are_not_the_users(tmp_path, monkeypatch, path, expected):
    module = ModuleType("lib")
    module.__file__ = str(tmp_path / path)
    monkeypatch.setitem(sys.modules, "lib", module)
    assert is_users("lib") == expected
    assert not is_users("functools")
