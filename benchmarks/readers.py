"""Loading a log of 10,000,000 bids, against DuckDB's own read of the same file.

The log has 1,000,000 auctions of 10 bids each among 10,000 advertisers, with text ids. bidsim's
time runs from the path to the checked sparse matrix. DuckDB's is `CREATE TABLE ... AS FROM 'file'`
with its default settings, which leaves the rows as they are. Both use all cores. Each figure is the
lower process time of two runs, the two sides taking turns.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from bidsim.scenarios.data import Log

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
    return rows


if __name__ == "__main__":
    for row in measure():
        print(*row, sep=" | ")
