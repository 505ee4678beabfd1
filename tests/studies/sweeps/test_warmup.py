import pytest

import bidsim
from bidsim.agents import Truthful
from bidsim.market.values import Constant
from bidsim.mechanisms import SecondPrice

# In each period of 10, the first wins three auctions at 2. Then the second wins seven for nothing.
BIDDERS = [Truthful(budget=7, when_short="skip"), Truthful()]
MARKET = bidsim.Market(BIDDERS, SecondPrice(), Constant(value=[3, 2]), rounds=30, period=10)


@pytest.mark.parametrize(
    ("warmup", "revenue", "welfare", "liquid_welfare"),
    [(10, 12, 46, 42), ("12 rounds", 8, 40, 3 + 14 + 21), (29, 0, 2, 2)],
)
def test_the_totals_are_those_after_the_warmup(warmup, revenue, welfare, liquid_welfare):
    sweep = bidsim.run_sweep(MARKET, seeds=1, warmup=warmup)
    row = sweep.runs.drop(columns="seed").iloc[0].tolist()
    assert row == [revenue, welfare, liquid_welfare, 1]
    assert sweep.bidders[["spend", "value"]].sum().tolist() == [revenue, welfare]


def test_a_comparison_leaves_it_out_on_both_sides_and_says_so():
    found = bidsim.compare(MARKET, {"bidders.0.budget": 9}, 1, warmup=20, audit=False)
    assert found.metrics.loc["revenue", ["base", "against"]].tolist() == [6, 8]
    assert any("warmup of 20" in note for note in found.notes)


@pytest.mark.parametrize(
    ("warmup", "words"),
    [(30, "leaves nothing"), ("1 day", "times"), (0.2, "share"), (-1, "negative")],
)
def test_a_warmup_that_does_not_fit_is_refused(warmup, words):
    with pytest.raises(bidsim.InputError, match=words):
        bidsim.sweep(MARKET, seeds=2, warmup=warmup)


def test_a_folder_is_not_resumed_with_another_warmup(tmp_path):
    bidsim.sweep(MARKET, seeds=1, warmup=10, out=tmp_path)
    with pytest.raises(bidsim.InputError, match="another warmup"):
        bidsim.sweep(MARKET, seeds=1, warmup=20, out=tmp_path)
