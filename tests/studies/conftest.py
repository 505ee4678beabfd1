import pytest

from bidsim.market.metrics.hindsight import Hindsight


@pytest.fixture
def solved(monkeypatch):
    """A list that grows with each optimum solved in this process."""
    calls, solve = [], Hindsight.optimum

    def counted(self, *args, **options):
        calls.append(self)
        return solve(self, *args, **options)

    monkeypatch.setattr(Hindsight, "optimum", counted)
    return calls
