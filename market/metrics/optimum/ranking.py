"""The highest few of some bids, for compiled solvers. An auction's own ranking, which also breaks
ties and admits the outside bid, is `book.rank`."""

from typing import Any

from bidsim.protocol.plugin import Floats
from bidsim.protocol.weights import largest

_LONG = 64  # among fewer bids, a test for skipping one is mispredicted too often to pay


def rank_bids(bids: Floats, count: int, top: Floats, places: int) -> None:
    """Fill top[:places] with the largest of bids[:count] from the highest down, then zeros."""
    if places == 1 and count > 0:
        top[0] = largest(bids[:count])
        return
    if places <= 5:  # these stay in registers
        a = b = c = d = e = 0.0
        for j in range(count):
            if count < _LONG or bids[j] > (b if places == 2 else e):
                a, bid = _ordered(a, bids[j])
                b, bid = _ordered(b, bid)
                if places > 2:
                    c, bid = _ordered(c, bid)
                    d, bid = _ordered(d, bid)
                    e, bid = _ordered(e, bid)
        for k in range(places):
            top[k], a, b, c, d = a, b, c, d, e
        return
    for k in range(places):
        top[k] = 0.0
    least = 0.0
    for j in range(count):
        if bids[j] > least:
            bid = bids[j]
            for k in range(places):
                least, bid = max(top[k], bid), min(top[k], bid)
                top[k] = least


def _ordered(one: float, other: float) -> tuple[float, float]:
    return one if one > other else other, one if one < other else other


def insert_ranked(top: Floats, owners: Any, bid: float, owner: int) -> None:
    """Put one more bid in its place among the falling `top`, and keep track of whose each is."""
    k = len(top) - 1
    if bid > top[k]:
        while k > 0 and bid > top[k - 1]:
            top[k], owners[k] = top[k - 1], owners[k - 1]
            k -= 1
        top[k], owners[k] = bid, owner
