import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bidsim
from bidsim.agents import Truthful
from bidsim.market.values import Constant, Distribution, Drifting, Seasonal, Uniform
from bidsim.mechanisms import FirstPrice


def read(model, start, stop, bidders=1):
    return model.reader(0, bidders)(start, stop).values


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (Drifting(Constant(3), factor=4, start=1, end=3), [3, 3, 6, 12, 12]),
        (Drifting(Constant(3), factor=0.5, start=2), [3, 3, 1.5, 1.5, 1.5]),
        (Seasonal(Constant(2), period=4), [2, 3, 2, 1, 2]),
        (Seasonal(Constant(), period=4, amplitude=0.2, phase=0.25, scales=10), [12, 10, 8, 10, 12]),
        (Drifting(Seasonal(Constant(2), period=4), factor=2, start=1), [2, 6, 4, 2, 4]),
    ],
)
def test_worked_examples(model, expected):
    assert read(model, 0, 5)[:, 0] == pytest.approx(expected)
    assert model.profile(1).top == pytest.approx(max(expected))


@given(start=st.integers(0, 1100), length=st.integers(1, 600))
@pytest.mark.parametrize("model", [Uniform(scales=[1, 5]), Distribution("expon")], ids=repr)
def test_any_rounds_are_the_models_own_times_their_level(model, start, length):
    levels = np.where(np.arange(start, start + length) < 700, 1, 2)[:, None]
    changed = read(Drifting(model, factor=2, start=700), start, start + length, 2)
    assert np.array_equal(changed, levels * read(model, start, start + length, 2))


def test_a_scenario_names_them_and_targeting_keeps_the_levels():
    table = {
        "rounds": 4,
        "mechanism": {"kind": "first_price"},
        "values": {"kind": "seasonal", "period": 4, "phase": 0.25, "model": {"kind": "constant"}},
        "bidders": [{"kind": "truthful", "count": 3}],
    }
    market = bidsim.Scenario(table).market().replace(rounds=2)
    targeted = market.replace(targeting=bidsim.RandomTargeting(segments=2, per_segment=2))
    assert market.run().revenue == targeted.run().revenue == 1.5 + 1


def test_bad_parameters():
    with pytest.raises(bidsim.InputError, match="before start"):
        Drifting(Uniform(), factor=2, start=5, end=4)
    with pytest.raises(bidsim.InputError, match="different numbers of bidders"):
        Seasonal(Uniform(scales=[1, 2]), period=4, scales=[1, 2, 3])
    with pytest.raises(bidsim.InputError, match="the values are for 2"):
        bidsim.Market([Truthful()], FirstPrice(), Seasonal(Constant([1, 2]), period=4), rounds=1)
