"""The tree of exponential weights that competes with every Lipschitz bid function.

Values and bids lie in [0, 1]. Level ℓ, from 0, cuts the values into `cells` × 2^ℓ equal cells. Each
cell has a node for each of the overlapping bid ranges [j, j + 2] / 2^(ℓ+1). A node runs exponential
weights over four options: its children 2j, 2j + 1 and 2j + 2, and bidding the top of its range.
Below the last level, a child bids the middle of its range. The top wins whenever a child does, and
pays at most the range's width more, which is why narrow nodes can learn fast.

A tree is one flat array. A cell holds three rows, with each child's lead over the top by node, and
keeps its count of visits in the spare last place.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
import pydantic

from bidsim.compiler.vectors import fold
from bidsim.protocol.bidder import Outcome, in_slot
from bidsim.protocol.plugin import Floats
from bidsim.protocol.weights import exp_negative

MAX_DEPTH = 12  # 1 GiB a tree
DEFAULT_DEPTH_LIMIT = 10
Depth = Annotated[int, pydantic.Field(ge=1, le=MAX_DEPTH)]

PROVABLE_RATE, PROVABLE_CAP = math.sqrt(math.log(4)), 0.25


class Tree(NamedTuple):
    leads: Floats
    depth: int
    cells: int  # at the root
    rate: float  # a node's learning rate is min(cap, rate × √(2^ℓ / its cell's visits))
    cap: float
    visit: float  # how much this round counts as one


class Payoff(NamedTuple):
    """A bid b is placed as base + min(b, safe) × unit, and earns gain × clicks − cost × paid."""

    gain: float
    cost: float
    safe: float
    unit: float
    base: float


def tree_size(depth: int, cells: int) -> int:
    return 2 * cells * ((1 << 2 * depth) - 1)


def visit(provable: bool, most: float) -> float:
    """Counting a round by the square of the `most` that it can earn speeds up the low values."""
    return 1.0 if provable else max(most * most, 1e-30)


def workspace(depth: int) -> Floats:
    """Room for `update` to work in."""
    return np.zeros((4, (2 << depth) + 4))


def _cell(tree: Tree, level: int, value: float) -> tuple[int, int, float]:
    """Where a value's cell begins, the length of its rows, and its learning rate."""
    count, row = tree.cells << level, 2 << level
    start = tree_size(level, tree.cells) + 3 * row * max(math.ceil(value * count) - 1, 0)
    visits = tree.leads[start + 3 * row - 1] + tree.visit
    return start, row, min(tree.cap, tree.rate * math.sqrt((1 << level) / visits))


def _weights(low: float, middle: float, high: float, rate: float) -> tuple[float, ...]:
    """The weights of three children with these leads, and of the top."""
    best = low if low > middle else middle
    best = best if best > high else high
    best = best if best > 0 else 0.0
    return (
        exp_negative(rate * (low - best)),
        exp_negative(rate * (middle - best)),
        exp_negative(rate * (high - best)),
        exp_negative(-rate * best),
    )


def descend(tree: Tree, value: float, uniform: float) -> float:
    """The bid that a uniform number draws at `value`."""
    leads, node = tree.leads, 0
    for level in range(tree.depth):
        start, row, rate = _cell(tree, level, value)
        at = start + node
        weights = _weights(leads[at], leads[at + row], leads[at + 2 * row], rate)
        left, option = uniform * (weights[0] + weights[1] + weights[2] + weights[3]), 0
        while option < 3 and left >= weights[option]:
            left -= weights[option]
            option += 1
        if option == 3:
            return (node + 2) / row
        node, uniform = 2 * node + option, left / weights[option]
    return (node + 1) / (2 << tree.depth)


def update(tree: Tree, value: float, payoff: Payoff, outcome: Outcome, work: Floats) -> float:
    """Credit every option at `value` with its expected reward, and return the whole tree's.

    Bids under the threshold all earn nothing, and those over the safe bid all earn the same, so
    only the nodes from `first` to `last`, which reach between the two, have anything to learn.
    Rows 0 and 1 of `work` hold a level's expected rewards and its tops' rewards, node j in place
    j + 2, and rows 2 and 3 take turns with them.
    """
    threshold, leaves = (outcome.threshold - payoff.base) / payoff.unit, 2 << tree.depth
    winnable = threshold <= payoff.safe
    first = last = 0
    beyond = 0.0
    if winnable:
        first = max(int(threshold * leaves) - 3, 0)
        last = min(int(payoff.safe * leaves) + 1, leaves - 2)
        _price_leaves(work, first, last, leaves, payoff, outcome)
        beyond = work[1, last + 2]
    side = 0
    for level in range(tree.depth - 1, -1, -1):
        start, row, rate = _cell(tree, level, value)
        tree.leads[start + 3 * row - 1] += tree.visit
        if winnable:
            for k in range(side, side + 2):
                work[k, first] = work[k, first + 1] = 0.0
                work[k, last + 3] = work[k, last + 4] = beyond
            first, last = max(first - 1, 0) // 2, min(last // 2, row - 2)
            below, here = (work[side], work[side + 1]), (work[2 - side], work[3 - side])
            fold(_credit, first, last + 1, 0, tree.leads[start:], row, rate, below, here)
            side = 2 - side
    return float(work[side, 2]) if winnable else 0.0


def _price_leaves(
    work: Floats, first: int, last: int, leaves: int, payoff: Payoff, outcome: Outcome
) -> None:
    middles, tops = work[0, first + 2 : last + 4], work[1, first + 2 : last + 3]
    middles[:] = 0.0
    for slot in range(outcome.slots):
        quote = outcome.quotes[slot]
        if quote.threshold < math.inf:
            for k in range(len(middles)):
                bid = payoff.base + min((first + k + 1) * (1 / leaves), payoff.safe) * payoff.unit
                clicks, payment = in_slot(quote, bid)
                middles[k] += payoff.gain * clicks - payoff.cost * payment
    for k in range(len(tops)):
        tops[k] = middles[k + 1]


def _credit(
    node: int,
    nothing: int,
    leads: Floats,
    row: int,
    rate: float,
    below: tuple[Floats, Floats],
    here: tuple[Floats, Floats],
) -> int:
    # Unsigned indices skip the test for negative ones, which would keep the loop scalar.
    i, j, k = np.uint64(node), np.uint64(node + row), np.uint64(node + 2 * row)
    weights = _weights(leads[i], leads[j], leads[k], rate)
    top = below[1][np.uint64(2 * node + 4)]  # a node's top is that of its last child
    low = below[0][np.uint64(2 * node + 2)] - top
    middle = below[0][np.uint64(2 * node + 3)] - top
    high = below[0][np.uint64(2 * node + 4)] - top
    leads[i] += low
    leads[j] += middle
    leads[k] += high
    lead = weights[0] * low + weights[1] * middle + weights[2] * high
    total = weights[0] + weights[1] + weights[2] + weights[3]
    here[0][np.uint64(node + 2)], here[1][np.uint64(node + 2)] = top + lead / total, top
    return nothing
