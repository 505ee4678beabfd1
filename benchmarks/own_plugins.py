"""A user's own pacer beside `bg_pacing` with a fixed step, and what the checks on her code cost.

The pacers meet copies of themselves at second price, on recorded uniform values. `Shader`
multiplies, as the manual's first bidder does. `Divider` divides, which is checked, as Balseiro and
Gur's pacer does. The last rows are runs of 1,000 rounds, with her code already compiled.
"""

import time
from collections.abc import Callable

import numpy as np

import bidsim
from benchmarks.baselines import best_time, best_times
from bidsim.agents import BGPacing
from bidsim.market.engine import cross_check, groups
from bidsim.mechanisms import SecondPrice


class Shader(bidsim.Bidder):
    def start(self, setting):
        self.multiplier, self.step = 0.5, 0.005 * setting.rounds / setting.budget

    def bid(self, auction):
        return self.multiplier * auction.value

    def learn(self, outcome):
        change = self.step * (outcome.planned - outcome.payment)
        self.multiplier = min(1.0, max(0.01, self.multiplier + change))


class Divider(bidsim.Bidder):
    def start(self, setting):
        self.mu, self.step = 0, setting.rounds**-0.5

    def bid(self, auction):
        return auction.value / (1 + self.mu)

    def learn(self, outcome):
        self.mu = min(100.0, max(0.0, self.mu - self.step * (outcome.planned - outcome.payment)))


def built_in_pacer(budget: float) -> BGPacing:
    return BGPacing(budget=budget, step=0.01)


def market(cls: Callable[..., bidsim.Bidder], bidders: int, rounds: int) -> bidsim.Market:
    values = np.random.default_rng(0).random((rounds, bidders))
    return bidsim.Market([cls(budget=rounds / bidders / 4)] * bidders, SecondPrice(), values)


def first_run(small: bidsim.Market) -> float:
    """With notes that say nothing, as for a new class."""
    notes = cross_check.Notes(time.time_ns())
    notes._path = None
    groups.CrossCheck = lambda group, kernels, _: cross_check.CrossCheck(group, kernels, notes)
    try:
        began = time.process_time()
        small.run()
        return time.process_time() - began
    finally:
        groups.CrossCheck = cross_check.CrossCheck


def measure() -> list[tuple[str, str, str, str]]:
    rows = []
    for bidders in (2, 10, 100, 1000):
        rounds = 10**7 // (bidders + 20)
        runs = (market(cls, bidders, rounds).run for cls in (built_in_pacer, Shader, Divider))
        built_in, *own = best_times(*runs, repeats=5)
        for name, seconds in zip(("Shader", "Divider"), own, strict=True):
            hers, beside = (f"{each / rounds * 1e9:,.0f} ns" for each in (seconds, built_in))
            label = f"`{name}`, {bidders:,} bidders, a round"
            rows.append((label, hers, f"`bg_pacing` {beside}", f"{built_in / seconds:.2f}×"))
    small = market(Divider, 10, 1000)
    built_in, later = best_time(market(built_in_pacer, 10, 1000).run, 20), best_time(small.run, 20)
    for label, seconds in (("Her first run", first_run(small)), ("A later run", later)):
        beside = f"`bg_pacing` {built_in * 1e3:.1f} ms"
        rows.append(
            (label, f"{seconds * 1e3:.1f} ms", beside, f"+{(seconds - built_in) * 1e3:.1f} ms")
        )
    return rows


if __name__ == "__main__":
    for row in measure():
        print(*row, sep=" | ")
