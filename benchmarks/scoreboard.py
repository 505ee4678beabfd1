"""The whole scoreboard for one bidder, once her rules are compiled.

The time covers building the markets, running her in each, and finding her best fixed multipliers.
"""

from functools import partial

import bidsim
from benchmarks.baselines import best_time


def measure() -> list[tuple[str, str, str, str]]:
    rows = []
    for kind in ("bg_pacing", "competitive", "sew"):
        seconds = best_time(partial(bidsim.score, kind), 1)
        rows.append(
            (f"Scoring `{kind}`", f"{seconds:.1f} s", "the limit, 60 s", f"{seconds / 60:.2f}×")
        )
    return rows


if __name__ == "__main__":
    for row in measure():
        print(*row, sep=" | ")
