import pytest

import bidsim
from bidsim.market.metrics.hindsight import Hindsight


@pytest.fixture
def small():
    """Three pacers, two of them short of money."""
    table = {
        "rounds": 200,
        "mechanism": {"kind": "second_price"},
        "values": {"kind": "uniform"},
        "bidders": [{"kind": "bg_pacing", "budget_per_round": [0.05, 0.1, 0.6]}],
    }
    return bidsim.Scenario(table, name="small")


@pytest.fixture
def solved(monkeypatch):
    """A list that grows with each optimum solved in this process."""
    calls, solve = [], Hindsight.optimum

    def counted(self, *args, **options):
        calls.append(self)
        return solve(self, *args, **options)

    monkeypatch.setattr(Hindsight, "optimum", counted)
    return calls
