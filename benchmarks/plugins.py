"""The cost of each built-in bidder and mechanism, in nanoseconds a round, on one core.

A bidder runs alone with default parameters at first price, against uniform outside bids, with a
budget of 0.05 a round. A mechanism serves 10 truthful bidders. Both include the engine's own cost,
which is about that of `truthful`. The figure is for 100,000 rounds; the last column says how it
grows from 10,000. The grids of most first-price learners grow with the square root of the rounds.
"""

import bidsim
from benchmarks.baselines import best_time
from bidsim import Market
from bidsim.agents import Truthful
from bidsim.market.values import Uniform
from bidsim.mechanisms import FirstPrice


def example(cls: type, bidders: int) -> object:
    return cls.example(bidders) if hasattr(cls, "example") else cls()


def measure() -> list[tuple[str, str, str, str]]:
    markets = {}
    for name in bidsim.agents.__all__:
        bidder = example(getattr(bidsim.agents, name), 1).replace(budget_per_round=0.05)
        market = Market([bidder], FirstPrice(), Uniform(), rounds=1, competing_bids=Uniform())
        markets[bidder.kind] = market
    for name in bidsim.mechanisms.__all__:
        mechanism = example(getattr(bidsim.mechanisms, name), 10)
        markets[mechanism.kind] = Market([Truthful()] * 10, mechanism, Uniform(), rounds=1)
    rows = []
    for kind, market in markets.items():
        short, long = (
            best_time(market.replace(rounds=rounds).run, 2) / rounds * 1e9
            for rounds in (10_000, 100_000)
        )
        rows.append(
            (
                f"`{kind}`",
                f"{long:,.0f} ns",
                f"10,000 rounds {short:,.0f} ns",
                f"{long / short:.1f}×",
            )
        )
    return rows


if __name__ == "__main__":
    for row in measure():
        print(*row, sep=" | ")
