import numpy as np
import pytest

from bidsim import Market
from bidsim.agents import QLearning
from bidsim.market.values import Constant, Uniform
from bidsim.mechanisms import FirstPrice, SecondPrice


def test_worked_example():
    # Both Qs start at 1 / (1 − ½) = 2. Bidding ⅓ loses: Q = 2 + ½ (0 + ½ × 2 − 2) = 3/2. Bidding ⅔
    # wins ⅓: Q = 2 + ½ (⅓ + ½ × 2 − 2) = 5/3, and then 5/3 + ½ (⅓ + ½ × 5/3 − 5/3) = 17/12.
    learner = QLearning(arms=2, learning_rate=0.5, discount=0.5, exploration=0)
    simulation = Market([learner], FirstPrice(), Constant(), rounds=3, competing_bids=0.5).start()
    assert simulation.finish().wins[0] == 2
    assert simulation.state(0).q == pytest.approx([3 / 2, 17 / 12])


def test_two_keep_prices_low_at_first_price_and_not_at_second():
    # Banchio and Skrzypacz report bids of about 0.24 and 0.95.
    def late_price(mechanism):
        market = Market([QLearning()] * 2, mechanism, Constant(), rounds=500_000)
        return np.median([market.run(seed).trace.multipliers[-1].min() for seed in range(3)])

    assert late_price(FirstPrice()) < 0.4
    assert late_price(SecondPrice()) == 0.95


def test_her_budget_lasts():
    learner = QLearning(budget_per_round=0.005)
    run = Market([learner], FirstPrice(), Uniform(), rounds=20_000, competing_bids=Uniform()).run()
    assert run.spend[0] > 0.97 * run.budgets[0]
    assert not run.exhausted[0] < 0.95 * run.rounds
