"""Markets with rates and drawn outcomes, on one core.

The retail-media week is the packaged one with 2,000 campaigns and 5,000,000 auctions, drawn on the
way. Beside it stands the same with expected clicks and, since those cannot be learned from, right
predictions in place of learned ones. Memory is the peak of a process that runs it and builds
`run.pacing()` and `run.table` by bidder, hour and segment.

The AuctionNet-like day has 48 PID controllers, and both sides are given its rates as arrays. The
baseline clears all of a tick's auctions at once in NumPy, draws exposures and conversions, and
enforces budgets only between ticks. Its bidders do a sum for each auction and step once a tick, as
ours do with fixed gains; self-tuning ones also step at each payment. Its times are the best of
five turns.
"""

import subprocess
import sys

import numpy as np

import bidsim
from benchmarks.baselines import best_times
from bidsim.agents import PID

TICKS = 48
LARGE = {"rounds": 5_000_000, "bidders.count": 500, "targeting.segments": 1000}
WITH_TABLES = f"""
import resource, bidsim
run = bidsim.load("retail_media").with_changes({LARGE}).run()
tables = run.pacing(), run.table(["bidder", "hour", "segment"])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, len(tables[1]))
"""


def numpy_day(cvr: np.ndarray, pcvr: np.ndarray, market: bidsim.Market) -> np.ndarray:
    rng, rates = np.random.default_rng(0), np.array(market.mechanism.click_rates)
    budgets, targets = np.array([[each.budget, each.cpa_target] for each in market.bidders]).T
    multipliers, spend, conversions = np.full(len(budgets), 0.5), *np.zeros((2, len(budgets)))
    blocks = zip(np.array_split(cvr, TICKS), np.array_split(pcvr, TICKS), strict=True)
    for tick, (true, predicted) in enumerate(blocks, 1):
        bids = predicted * (targets * multipliers * (spend < budgets))
        top = np.argpartition(bids, -4, axis=1)[:, -4:]
        best = np.take_along_axis(bids, top, axis=1)
        order = np.argsort(-best, axis=1)
        winners = np.take_along_axis(top, order[:, :3], axis=1)
        seen = rng.random(winners.shape) < rates
        payments = np.take_along_axis(best, order[:, 1:], axis=1) * seen
        converted = seen & (rng.random(winners.shape) < np.take_along_axis(true, winners, axis=1))
        spend += np.bincount(winners.ravel(), payments.ravel(), len(budgets))
        conversions += np.bincount(winners.ravel(), converted.ravel(), len(budgets))
        multipliers = np.clip(multipliers * np.exp(tick / TICKS - spend / budgets), 0, 1)
    return conversions


def auctionnet_day() -> list[tuple[str, str, str, str]]:
    packaged = bidsim.load("auctionnet").market()
    cvr = packaged.cvr.reader(0, 48)(0, packaged.rounds).values
    pcvr = cvr * np.random.default_rng(0).lognormal(0, 0.15, cvr.shape)
    bidders = [PID(each.budget, cpa_target=each.cpa_target) for each in packaged.bidders]
    day = packaged.replace(bidders=bidders, values=100 * cvr, cvr=cvr, pcvr=pcvr)
    fixed = day.replace(bidders=[each.replace(kp=0.12) for each in bidders])
    theirs, *times = best_times(lambda: numpy_day(cvr, pcvr, day), fixed.run, day.run, repeats=5)
    names = "An AuctionNet-like day, fixed gains", "The same, self-tuning"
    return [
        (name, f"{ours:.3f} s", f"NumPy {theirs:.3f} s", f"{theirs / ours:.1f}× (goal 3×)")
        for name, ours in zip(names, times, strict=True)
    ]


def retail_week() -> list[tuple[str, str, str, str]]:
    drawn = bidsim.load("retail_media").with_changes(LARGE).market()
    expected = drawn.replace(clicks="expected", pcvr=None)
    ours, plain = best_times(drawn.run, expected.run, repeats=1)
    megabytes, rows = subprocess.check_output([sys.executable, "-c", WITH_TABLES]).split()
    ratio = f"{plain / ours:.2f}× the rate (at least 0.5×)"
    memory = f"{float(megabytes):.0f} MB", f"{int(rows):,} rows", "at most 1,000 MB"
    return [
        ("A retail-media week", f"{ours:.1f} s", f"expected clicks {plain:.1f} s", ratio),
        ("The same with its tables", *memory),
    ]


def measure() -> list[tuple[str, str, str, str]]:
    return [*retail_week(), *auctionnet_day()]


if __name__ == "__main__":
    for row in measure():
        print(*row, sep=" | ")
