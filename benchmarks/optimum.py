"""The offline optimum against HiGHS, and against JAX's simulation of the same market.

bidsim is timed through `offline_optimum`, checks of its input included, to its default bracket of
1e-6. HiGHS runs its interior-point method once on the LP, whose construction is not timed, and its
answer must lie in the bracket. Times are processor seconds on one core.
"""

import time
import tracemalloc

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from benchmarks.baselines import benchmark_market, best_time, jax_pacing
from bidsim import offline_optimum

Row = tuple[str, str, str, str]


def highs(values, budgets, click_rates=(1.0,)) -> tuple[float, float]:
    """The optimum and the seconds that HiGHS took."""
    bids, n, slots = sparse.coo_array(values), len(budgets), len(click_rates)
    each = np.arange(bids.nnz)
    gain = sparse.coo_array((bids.data, (bids.col, each)), (n, bids.nnz))
    auction = sparse.coo_array((np.ones(bids.nnz), (bids.row, each)), (bids.shape[0], bids.nnz))
    limits = [sparse.kron(sparse.eye_array(slots), auction)]
    if slots > 1:
        limits.append(sparse.kron(np.ones((1, slots)), sparse.eye_array(bids.nnz)))
    gains = [sparse.eye_array(n), -sparse.kron([click_rates], gain)]
    matrix = sparse.block_array([gains, [None, sparse.vstack(limits)]], format="csc")
    matrix.eliminate_zeros()
    highest = np.append(budgets, np.full(slots * bids.nnz, np.inf))
    start = time.process_time()
    result = linprog(
        np.append(-np.ones(n), np.zeros(slots * bids.nnz)),
        matrix,
        np.append(np.zeros(n), np.ones(matrix.shape[0] - n)),
        bounds=np.column_stack([np.zeros_like(highest), highest]),
        method="highs-ipm",
    )
    return -result.fun, time.process_time() - start


def keyword_market(bidders: int, rounds: int, eligible: int = 20):
    """Keywords of Zipf-like popularity, each with its own bidders; heavy-tailed budgets."""
    rng, keywords = np.random.default_rng(0), bidders // 2
    who = np.sort([rng.choice(bidders, eligible, replace=False) for _ in range(keywords)])
    popularity = np.arange(1, keywords + 1) ** -0.7
    arrivals = rng.choice(keywords, rounds, p=popularity / popularity.sum())
    bids = (rng.lognormal(0, 0.5, who.shape) * rng.lognormal(0, 1, (keywords, 1)))[arrivals]
    bids *= rng.lognormal(0, 0.3, bids.shape)
    starts = np.arange(rounds + 1, dtype=np.int32) * eligible
    columns = who.astype(np.int32)[arrivals].ravel()
    budgets = rng.lognormal(0, 1.5, bidders)
    budgets *= bids.max(axis=1).sum() / budgets.sum()
    return sparse.csr_array((bids.ravel(), columns, starts), (rounds, bidders)), budgets


def sparse_market(bidders: int, rounds: int):
    """Log-normal values, each bidder eligible for a tenth of the auctions."""
    rng = np.random.default_rng(0)
    values = rng.lognormal(0, 2, (rounds, bidders)) * (rng.random((rounds, bidders)) < 0.1)
    return sparse.csr_array(values), np.geomspace(0.1, 2, bidders) * values.sum(axis=0)


def solved(*market):
    optimum = offline_optimum(*market)
    assert optimum.converged, optimum
    return optimum


def against_highs(name: str, target: int, *market) -> Row:
    truth, theirs = highs(*market)
    optimum, ours = solved(*market), best_time(lambda: solved(*market))
    assert optimum.lower * (1 - 1e-8) <= truth <= optimum.upper * (1 + 1e-8), (optimum, truth)
    ratio = f"{theirs / ours:.0f}× (target {target}×)"
    return f"Optimum, {name}", f"{ours:.3f} s", f"HiGHS {theirs:.2f} s", ratio


def against_jax(bidders: int, rounds: int, *factors: float) -> list[Row]:
    values, budgets = benchmark_market(bidders, rounds)
    theirs, rows = best_time(jax_pacing(values, budgets), 1), []
    for factor in factors:
        ours = best_time(lambda factor=factor: solved(values, factor * budgets), 1)
        name = f"Optimum, {bidders:,} × {rounds:,}, budgets × {factor}"
        ratio = f"{ours / theirs:.2f} of its time (goal 1)"
        rows.append((name, f"{ours:.2f} s", f"JAX's simulation {theirs:.2f} s", ratio))
    return rows


def many_bidders() -> Row:
    theirs = highs(*keyword_market(100, 10_000))[1]
    solved(*keyword_market(500, 10_000))  # compiles
    values, budgets = keyword_market(10_000, 1_000_000)
    tracemalloc.start()
    start = time.process_time()
    solved(values, budgets)
    ours, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (
        "Optimum, 10,000 × 1,000,000 with 20 eligible",
        f"{ours:.1f} s, {peak / 1e6:.0f} MB beside the values",
        f"HiGHS on 100 × 10,000 {theirs:.1f} s",
        f"{ours / theirs:.1f} of its time (limit 10)",
    )


def measure() -> list[Row]:
    values, budgets = benchmark_market(20, 10_000)
    return [
        against_highs("10 × 50,000", 100, *benchmark_market(10, 50_000)),
        against_highs("50 × 10,000", 100, *benchmark_market(50, 10_000)),
        against_highs("10 × 5,000, three slots", 20, *benchmark_market(10, 5000), (1, 0.6, 0.3)),
        against_highs("17 × 100,000, sparse", 1, *sparse_market(17, 100_000)),
        against_highs("20 × 10,000, all budgets fillable", 1, values, 0.3 * budgets),
        against_highs("5 × 1,000", 1, *benchmark_market(5, 1000)),
        *against_jax(10, 1_000_000, 1),
        *against_jax(100, 1_000_000, 0.1, 0.73, 1, 10),  # all fillable, nearly so, to few binding
        *against_jax(1000, 50_000, 1),
        many_bidders(),
    ]


if __name__ == "__main__":
    for row in measure():
        print(*row, sep=" | ")
