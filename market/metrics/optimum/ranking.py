"""The highest few of some bids, for compiled solvers. An auction's own ranking, which also breaks
ties and admits the outside bid, is `book.rank`."""

from typing import Any

from bidsim.protocol.plugin import Floats
from bidsim.protocol.weights import largest


def rank_bids(bids: Floats, count: int, top: Floats, places: int) -> None:
    """Fill top[:places] with the largest of bids[:count] from the highest down, then zeros."""
    if places == 1 and count > 0:
        top[0] = largest(bids[:count])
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


def insert_ranked(top: Floats, owners: Any, bid: float, owner: int) -> None:
    """Put one more bid in its place among the falling `top`, and keep track of whose each is."""
    k = len(top) - 1
    if bid > top[k]:
        while k > 0 and bid > top[k - 1]:
            top[k], owners[k] = top[k - 1], owners[k - 1]
            k -= 1
        top[k], owners[k] = bid, owner
