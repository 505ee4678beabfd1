import pytest

from bidsim import Market
from bidsim.agents import BudgetedBandit
from bidsim.market.values import Uniform
from bidsim.mechanisms import FirstPrice, SecondPrice


# Against a uniform rival, λ × value wins a value of λ / 3 a round. It pays λ² / 3 at first price,
# where λ = ½ is best, and half as much at second, where λ = 1 is.
@pytest.mark.parametrize(
    ("mechanism", "rate", "utility"),
    [
        (FirstPrice(), None, 1 / 12),
        (FirstPrice(), 1 / 48, 1 / 16),
        (SecondPrice(), None, 1 / 6),
        (SecondPrice(), 1 / 96, 7 / 96),
    ],
)
def test_she_nears_the_best_multiplier_on_wins_and_losses_alone(mechanism, rate, utility):
    options = {"rounds": 100_000, "competing_bids": Uniform(), "feedback": "win_loss"}
    run = Market([BudgetedBandit(budget_per_round=rate)], mechanism, Uniform(), **options).run(1)
    assert run.utility[0] / run.rounds == pytest.approx(utility, rel=0.05)
