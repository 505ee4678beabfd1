"""SEW against NumPy, its memory, and the learners' shares of the best surplus on iPinYou.

Values and rival bids are uniform. bidsim is timed over a whole `Market.run`. The NumPy version is
the same online rule, with one softmax over all levels, one pass a level, and no update in the
rounds that cannot be won; it must earn the same expected surplus. It is timed over the first 10,000
rounds of a tree of the full size. Memory is the peak that `tracemalloc` sees in a run.

The iPinYou rows need BIDSIM_DATA. They replay campaign 2997 at first price with no budget: the
rival bid is the market price, and the value is the predicted click rate times the training set's
cost a click. Shares are of the upper bound on the best 1-Lipschitz function, and means over three
seeds.
"""

import functools
import math
import os
import time
import tracemalloc
from pathlib import Path

import numpy as np

from benchmarks.baselines import best_time
from bidsim import Bidder, Market, agents
from bidsim.agents.first_price.learner import BidLearner
from bidsim.market.metrics.bid_functions import best_lipschitz
from bidsim.market.values import Uniform
from bidsim.mechanisms import FirstPrice

SAMPLE, COST_PER_CLICK = 10_000, 19_689_072 / 1386

Row = tuple[str, str, str, str]


def numpy_sew(values: np.ndarray, rivals: np.ndarray, depth: int) -> float:
    """Bid and learn round by round with the default constants, and return the expected surplus."""
    levels = np.arange(depth)
    nodes, cells = (2 << levels) - 1, 4 << levels
    ends, first_cells = np.cumsum(nodes), np.cumsum(cells) - cells
    spans = [slice(end - count, end) for end, count in zip(ends, nodes, strict=True)]
    scores = [np.zeros((cells[k], 4, nodes[k])) for k in levels]
    visits, bids = np.zeros(cells.sum()), np.arange(1, (2 << depth) + 1) / (2 << depth)
    tops = np.concatenate([np.arange(2, nodes[k] + 2) << (depth - k) for k in levels]) - 1
    rewards, earned, rng = np.empty((4, ends[-1])), 0.0, np.random.default_rng(0)
    for value, rival in zip(values.tolist(), rivals.tolist(), strict=True):
        places = np.ceil(value * cells).astype(int) - 1
        visits[first_cells + places] += value * value
        rates = 10 * np.sqrt(cells / 4 / visits[first_cells + places])
        own = [table[place] for table, place in zip(scores, places.tolist(), strict=True)]
        chances = np.concatenate(own, axis=1)
        chances -= chances.max(axis=0)
        chances *= np.repeat(rates, nodes)
        np.exp(chances, out=chances)
        chances /= chances.sum(axis=0)

        node = 0
        for span, uniform in zip(spans, rng.random(depth).tolist(), strict=True):
            low, middle, high, _ = chances[:, span.start + node].tolist()
            if uniform >= low + middle + high:
                break
            node = 2 * node + (uniform >= low) + (uniform >= low + middle)

        if value >= rival:
            below = np.maximum(value - bids, 0) * (bids >= rival)
            rewards[3] = below[tops]
            below = below[:-1]
            for span, table in zip(spans[::-1], own[::-1], strict=True):
                options = rewards[:, span]
                options[0], options[1], options[2] = below[:-2:2], below[1::2], below[2::2]
                table += options
                below = np.einsum("ij,ij->j", chances[:, span], options)
            earned += below[0]
    return earned


def against_numpy(rounds: int, target: int) -> Row:
    values, rivals = np.random.default_rng(0).random((2, rounds))
    depth, learner = int(math.log2(rounds) / 2), agents.SEW(max_value=1)
    market = Market([learner], FirstPrice(), values[:, None], competing_bids=rivals)
    start = time.process_time()
    expected = numpy_sew(values[:SAMPLE], rivals[:SAMPLE], depth)
    theirs = (time.process_time() - start) / SAMPLE
    simulation = market.start()
    simulation.advance(SAMPLE)
    assert math.isclose(simulation.state(0).expected_utility, expected, rel_tol=1e-6)
    ours = best_time(market.run, 1 if rounds > SAMPLE else 5) / rounds
    return (
        f"SEW, {rounds:,} rounds",
        f"{ours * 1e6:.2f} µs a round",
        f"NumPy {theirs * 1e6:.0f} µs",
        f"{theirs / ours:.0f}× the rate (at least {target}×)",
    )


def peak_memory(rounds: int) -> float:
    market = Market(
        [agents.SEW()], FirstPrice(), Uniform(), rounds=rounds, competing_bids=Uniform()
    )
    tracemalloc.start()
    market.run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def memory() -> Row:
    small, large = peak_memory(1_500_000 // 16), peak_memory(1_500_000)
    return (
        "SEW's memory, 1,500,000 rounds",
        f"{large:.0f} MiB",
        f"{small:.1f} MiB at a sixteenth of the rounds",
        f"{large / small:.1f}× (at most 16×)",
    )


def ipinyou(folder: Path) -> list[Row]:
    _, prices, rates = np.loadtxt(folder / "ipinyou" / "2997.test.theta.txt").T
    values = rates * COST_PER_CLICK
    best = best_lipschitz(values, prices, steps=16_384).upper
    learners = [
        cls(objective="utility") if hasattr(cls, "lipschitz") else cls()
        for cls in BidLearner.kinds().values()
    ]
    learners += [agents.MSE(mirror=True), agents.ISUCB(multi_stage=True)]
    replay = functools.partial(Market, values=values[:, None], competing_bids=prices)

    def row(learner: Bidder) -> Row:
        market = replay([learner], FirstPrice(), feedback=learner.feedback)
        surplus = np.mean([market.run(seed).utility[0] for seed in range(3)])
        return (
            f"Surplus of {learner!r} on iPinYou",
            f"{surplus:,.0f}",
            f"best Lipschitz function {best:,.0f}",
            f"{surplus / best:.1%}",
        )

    return [row(learner) for learner in learners]


def measure() -> list[Row]:
    rows = [against_numpy(10_000, 10), against_numpy(1_500_000, 3), memory()]
    data = os.environ.get("BIDSIM_DATA")
    return rows + (ipinyou(Path(data)) if data else [])


if __name__ == "__main__":
    for row in measure():
        print(*row, sep=" | ")
