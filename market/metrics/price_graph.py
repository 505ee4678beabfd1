"""Who set whose price in a run."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.compiler.functions import borrowing_kernel
from bidsim.market.breakdown import Sums
from bidsim.market.engine.log import Bids
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    from bidsim.market.run import Run

OTHER_NODES = {"(reserve)": "reserve", "(outside)": "outside", "(nobody)": "nobody"}
_RESERVE, _OUTSIDE, _NOBODY = range(3)  # their places after the bidders


def price_graph(run: "Run") -> Any:
    import networkx as nx

    market, count = run.own_market, len(run.names)
    if taken := OTHER_NODES.keys() & set(run.names):
        raise InputError(f"the price graph needs the name {min(taken)!r}; rename that bidder")
    if "boosts" in market.mechanism.levers:
        raise InputError("the price graph cannot tell a boost from a bid; leave the boosts out")
    # A reserve may vary, or an event may move it. Quotes say where it stood, but take some time.
    varies = bool(market.events or market.mechanism.levers)
    quoted = varies and market.mechanism.quotes
    if market.mechanism.levers and not quoted:
        raise InputError("under levers, the price graph needs a mechanism that gives quotes")
    reserves = np.zeros(count) + (0.0 if quoted else market.mechanism.reserve)
    edges = Sums(2, (count + len(OTHER_NODES)) * count)  # money and wins, by setter and payer

    def watch(bids: Bids) -> None:
        winners = bids.winners
        floors = (
            bids.quotes["threshold"][winners, -1] if quoted else reserves[bids.bidders[winners]]
        )
        floors *= bids.scores[winners] / bids.bids[winners]  # as scores
        auctions: Any = bids.starts, np.ascontiguousarray(bids.outside_bids)
        entries: Any = bids.bidders, bids.scores, bids.by_entry("click_rate")
        won: Any = winners, np.ascontiguousarray(bids.wins["payment"]), floors, count
        room = len(winners)  # unless runners-up tie
        while True:
            keys, amounts = np.empty(room, np.int64), np.empty((2, room))
            lists: Any = keys, *amounts
            needed = _credit(*auctions, *entries, *won, *lists)
            if needed <= room:
                break
            room = needed
        edges.add(keys[:needed], amounts[:, :needed])

    run.replay(watch, quotes=quoted)
    keys, (money, wins) = edges.result()
    names, graph = [*run.names, *OTHER_NODES], nx.DiGraph()
    for name, spend in zip(run.names, run.spend.tolist(), strict=True):
        graph.add_node(name, kind="bidder", spend=spend)
    setters, payers = np.divmod(keys, count)
    for setter in np.unique(setters[setters >= count]).tolist():
        graph.add_node(names[setter], kind=OTHER_NODES[names[setter]], spend=0.0)
    rows = zip(setters.tolist(), payers.tolist(), money.tolist(), wins.tolist(), strict=True)
    graph.add_edges_from((names[a], names[b], {"weight": w, "wins": n}) for a, b, w, n in rows)
    return graph


@borrowing_kernel
def _credit(
    starts: Ints,
    outside_bids: Floats,
    bidders: Ints,
    scores: Floats,
    rates: Floats,
    winners: Ints,
    payments: Floats,
    floors: Floats,
    count: int,
    keys: Ints,
    money: Floats,
    wins: Floats,
) -> int:
    """List each win as setter × bidders + payer, as far as there is room. Returns how many."""
    listed = t = 0
    for win, k in enumerate(winners):
        while starts[t + 1] <= k:
            t += 1
        first, end, rival = starts[t], starts[t + 1], 0.0
        for j in range(first, end):
            if scores[j] > rival and _is_below(j, k, scores, rates):
                rival = scores[j]
        outside = outside_bids[t] if outside_bids[t] <= scores[k] * (1 + TOLERANCE) else 0.0
        other, tied = -1, 0
        if floors[win] > max(rival, outside) * (1 + TOLERANCE):
            other = _RESERVE
        elif outside > rival * (1 + TOLERANCE):
            other = _OUTSIDE
        elif rival == 0:
            other = _NOBODY
        for j in range(first, end if other < 0 else first + 1):
            ties = scores[j] >= rival * (1 - TOLERANCE)
            if other >= 0 or (ties and _is_below(j, k, scores, rates)):
                setter = count + other if other >= 0 else bidders[j]
                if listed + tied < len(keys):
                    keys[listed + tied] = setter * count + bidders[k]
                tied += 1
        for place in range(listed, min(listed + tied, len(keys))):
            money[place], wins[place] = payments[win] / tied, 1 / tied
        listed += tied
    return listed


def _is_below(j: int, k: int, scores: Floats, rates: Floats) -> bool:
    """Whether entry j ranks below the winner k: by score, then by slot, then by index."""
    if abs(scores[j] - scores[k]) > scores[k] * TOLERANCE:
        return bool(scores[j] < scores[k])
    return bool(rates[k] > rates[j] or (rates[k] == rates[j] and j > k))
