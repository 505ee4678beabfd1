"""Loading a log of 10,000,000 bids, against DuckDB's own read of the same file.

The log has 1,000,000 auctions of 10 bids each among 10,000 advertisers, with text ids. bidsim's
time runs from the path to the checked sparse matrix. DuckDB's is `CREATE TABLE ... AS FROM 'file'`
with its default settings, which leaves the rows as they are. Both use all cores. Each figure is the
lower process time of two runs, the two sides taking turns.

Estimating what a log hides is timed on one core, from the loaded log, and those rows give the
growth as the section on scaling does. The log is a week of auctions of 5 bids in 100 segments. A
twelfth of the bids are at their `max_bid`, and half of the campaigns run out of money each day.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.scaling import Job, growth
from bidsim.market.values import Recorded
from bidsim.scenarios.data import Log
from bidsim.scenarios.data.budget_gaps import Budget
from bidsim.scenarios.data.capped import with_hidden_values
from bidsim.scenarios.data.exhausted import with_missing_bids
from bidsim.scenarios.data.source import Dataset

ROWS = 10_000_000
LOGS = {
    "rows grouped by auction": ("grouped.csv", "", "i"),
    "rows shuffled, with timestamps": (
        "shuffled.csv",
        ", TIMESTAMP '2024-01-01' + to_milliseconds(i // 10 * 600) AS time",
        "hash(i, 2)",
    ),
}


def write(path: Path, more_columns: str, order: str, rows: int = ROWS) -> None:
    duckdb.sql(
        f"""SELECT 'a' || i // 10 AS auction, 'adv' || hash(i) % 10000 AS bidder,
            (1 + hash(i, 1) % 100000) / 10000 AS value {more_columns}
        FROM range({rows}) AS t(i) ORDER BY {order}"""
    ).write_csv(str(path))


def plain_read(path: Path) -> None:
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        database.read_csv(str(path)).create("log")


def seconds(job: Callable[[], object]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def estimating(count: int, campaigns: int) -> Job:
    """The job for a log that would have had `count` bids if no budget had run out."""
    rng, shape = np.random.default_rng(0), (count // 5, 5)
    times, segments = np.sort(rng.uniform(0, 168, shape[0])), rng.integers(100, size=shape[0])
    bidders = (rng.integers(campaigns // 5, size=shape) * 5 + np.arange(5)).ravel()
    bids = np.minimum(rng.lognormal(0, 0.5, shape), 2)
    paid = np.where(bids == bids.max(axis=1, keepdims=True), bids / 2, 0).ravel()
    budgets = np.bincount(bidders, paid) / 7 * rng.choice([0.6, 10], campaigns)
    spent = pd.Series(paid).groupby([bidders, times.repeat(5) // 24]).cumsum().to_numpy()
    left = budgets[bidders] - (spent - paid)
    held, rounds = np.unique(np.flatnonzero(left > 0) // 5, return_inverse=True)
    bids, paid = (
        sparse.csr_array((each[left > 0], (rounds, bidders[left > 0])))
        for each in (bids.ravel(), np.minimum(paid, left))
    )
    recorded = Recorded(bids, segments=segments[held], times=times[held])
    data = Dataset(
        recorded, list(map(str, range(campaigns))), {}, by_bid={"bid": bids, "paid": paid}
    )
    caps, daily = np.full(campaigns, 2.0), [Budget(each, False, np.inf) for each in budgets]
    return lambda: with_missing_bids(with_hidden_values(data, caps), daily)


def hidden_bids() -> list[tuple[str, str, str, str]]:
    name, count = "Estimate what a log hides, 4,000,000 bids of 1,000 campaigns", 4_000_000
    return [
        growth(f"{name}, by bids", lambda bids: estimating(bids, 1000), count),
        growth("The same, by bids and campaigns", lambda b: estimating(b, b // 4000), count),
    ]


def measure() -> list[tuple[str, str, str, str]]:
    rows = []
    with TemporaryDirectory() as folder:
        for label, (name, more_columns, order) in LOGS.items():
            path = Path(folder, name)
            write(path, more_columns, order)
            jobs = Log(path=str(path)).read, partial(plain_read, path)
            ours, theirs = map(min, *([seconds(job) for job in jobs] for _ in range(2)))
            rows.append(
                (
                    f"Load a CSV log of {ROWS:,} bids, {label}",
                    f"{ours:.2f} s",
                    f"{theirs:.2f} s (DuckDB's own read)",
                    f"{ours / theirs:.1f}x its time (target: at most 3x)",
                )
            )
    return rows + hidden_bids()


if __name__ == "__main__":
    for row in measure():
        print(*row, sep=" | ")
