"""The market as the optimum sees it, and what happens when a run beats that optimum."""

import numpy as np
import pytest

import bidsim
from bidsim.agents import Truthful
from bidsim.mechanisms import SecondPrice


def test_welfare_above_the_optimum_is_an_error():
    class Fading(bidsim.values.Generated):
        worth = [2.0]  # noqa: RUF012

        def draw(self, cells):
            return self.worth[0]

    run = bidsim.Market([Truthful()] * 2, SecondPrice(), Fading(), rounds=10).run()
    Fading.worth[0] = 1.0
    for name in ("optimum", "poa", "poa_range"):
        with pytest.raises(bidsim.PluginError, match="above the optimum"):
            getattr(run, name)


def test_a_valuation_with_increasing_returns_is_an_error():
    class Growing(bidsim.Valuation):
        compiled = False

        def start(self, segments):
            self.wins = 0.0

        def gain(self, segment, amount):
            return amount * (1 + self.wins)

        def add(self, segment, amount):
            self.wins += 1

    run = bidsim.Market([Truthful(valuation=Growing())], SecondPrice(), np.ones((20, 1))).run()
    with pytest.raises(bidsim.PluginError, match="submodular"):
        _ = run.poa
