"""Small markets as mixed-integer programs: their distinct auctions, and a way to write one down."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bidsim.market.values.base import Grid
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints

MAX_ROUNDS = 20_000_000


class Good(NamedTuple):
    """An auction that was held `copies` times."""

    bidders: Ints
    values: Floats
    click_rates: Floats
    copies: int


def distinct_goods(blocks: Iterable[tuple[Grid, Floats]], max_bids: int, hint: str) -> list[Good]:
    """The auctions that have a bidder. It refuses as soon as their bids × slots pass `max_bids`."""
    goods: dict[tuple[bytes, ...], Good] = {}
    size = rounds = 0
    for values, rates in blocks:
        rounds += values.shape[0]
        if rounds > MAX_ROUNDS:
            raise InputError(f"an exact solution takes at most {MAX_ROUNDS:,} rounds; {hint}")
        # Rows with the same random projection are the same, up to rounding.
        marks = values @ np.random.default_rng(0).uniform(1, 2, values.shape[1])
        _, firsts, counts = np.unique(marks, return_index=True, return_counts=True)
        for (bidders, row), count in zip(bids_by_auction(values[firsts]), counts, strict=True):
            key = bidders.tobytes(), row.tobytes(), rates.tobytes()
            copies = goods[key].copies if key in goods else 0
            goods[key] = Good(bidders, row, rates, copies + int(count))
            size += 0 if copies else len(row) * len(rates)
            if size > max_bids:
                raise InputError(
                    f"an exact solution takes at most {max_bids:,} bids × slots, counting "
                    f"identical auctions once; {hint}"
                )
    return [good for good in goods.values() if len(good.bidders)]


def bids_by_auction(values: Grid) -> Iterable[tuple[Ints, Floats]]:
    """Each auction's eligible bidders, and their values."""
    for t in range(values.shape[0]):
        if isinstance(values, np.ndarray):
            bidders, row = np.arange(values.shape[1]), values[t]
        else:
            cells = slice(*values.indptr[t : t + 2])
            bidders, row = values.indices[cells], values.data[cells]
        yield bidders[row > 0], row[row > 0]


class IntegerProgram:
    """Variables are arrays of column numbers, and a term is a pair of variables and factors."""

    def __init__(self) -> None:
        self._tops: list[float] = []
        self._whole: list[bool] = []
        self._cells: list[Any] = []
        self._limits: list[tuple[float, float]] = []

    def variables(self, tops: Any, whole: bool = False) -> Ints:
        """One variable between zero and each of `tops`."""
        first = len(self._tops)
        self._tops += np.ravel(tops).tolist()
        self._whole += [whole] * np.size(tops)
        return np.arange(first, len(self._tops)).reshape(np.shape(tops))

    def require(self, *terms: tuple[Any, Any], low: float = -np.inf, high: float = np.inf) -> None:
        """Keep the sum of all the terms between `low` and `high`."""
        for term in terms:
            columns, factors = (part.ravel() for part in np.broadcast_arrays(*term))
            self._cells.append((factors, np.full(len(columns), len(self._limits)), columns))
        self._limits.append((low, high))

    def minimise(
        self,
        term: tuple[Any, Any],
        gap: float,
        seconds: float,
        presolve: bool = False,
        scale: float = 1.0,
    ) -> Any:
        """SciPy's result. Its `x` is None if time ran out before a solution was found.

        The solver's tolerance is absolute, so constraints times `scale` hold that much closer.
        """
        from scipy.optimize import milp

        cost, whole = np.zeros(len(self._tops)), np.array(self._whole)
        cost[term[0]] = term[1]
        factors, rows, columns = map(np.concatenate, zip(*self._cells, strict=True))
        matrix = sparse.csr_array((factors, (rows, columns)), (len(self._limits), len(cost)))
        constraints = (matrix * scale, *np.transpose(self._limits) * scale)
        # Presolve is slower on these, and far more often makes HiGHS print a stray line.
        options = {"mip_rel_gap": gap, "time_limit": seconds, "presolve": presolve}
        bounds = np.array([np.zeros(len(cost)), self._tops])
        found = milp(
            cost, integrality=whole, bounds=tuple(bounds), constraints=constraints, options=options
        )
        if found.x is not None:
            # HiGHS takes 0.999999 for a whole number, which a large factor turns into real slack.
            bounds[:, whole] = found.x[whole].round()
            polished = milp(cost, bounds=tuple(bounds), constraints=constraints)
            found.x = found.x if polished.x is None else polished.x
        return found
