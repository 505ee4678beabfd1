"""The same bidders and values under first price, second price and two-slot GSP."""

import bidsim
from bidsim.agents import AdaptivePacing, BGPacing, CompetitiveLearner
from bidsim.market.values import Uniform
from bidsim.mechanisms import GSP, FirstPrice, SecondPrice

bidders = [BGPacing(budget=6000), AdaptivePacing(budget=900), CompetitiveLearner(budget=1700)]

for mechanism in (FirstPrice(), SecondPrice(), GSP(click_rates=(0.7, 0.3))):
    market = bidsim.Market(bidders, mechanism, Uniform(), rounds=10_000)
    run = market.run(seed=1)
    print(f"{mechanism.kind:12}  revenue {run.revenue:6.0f}  PoA {run.poa:.3f}")
