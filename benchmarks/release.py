"""Whole jobs beside the first release, commit 7eed7e2, in processor seconds on one core.

Each side has its default bidders and a process of its own, and builds each market afresh. They take
turns, and each figure is the best of seven, or two of a slow job, after one that compiles. The week
has 2,000 pacers with daily budgets, GSP with four slots, and 500,000 auctions of 12 log-normal
bids. The other markets are the engine benchmark's. The three kinds are BG pacers, adaptive pacers
and competitive learners.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import timed

ROOT = Path(__file__).parent.parent
RELEASE = "7eed7e2"
# Each job's description and its goal against the release.
ROWS = {
    "week": ("The week", None),
    "week_poa": ("The week with its PoA", 4),
    "week_audit": ("The week with its audit", 4),
    "slack_week_audit": ("The same with 12 times the budgets", 4),
    "dense_800_poa": ("800 pacers × 20,000 rounds with their PoA", 4),
    "dense_1000_poa": ("1,000 pacers × 50,000 rounds with their PoA", 4),
    "grouped": ("60 bidders of three kinds × 100,000 rounds, grouped", None),
    "alternating": ("The same, alternating", None),
    "pacers_grouped": ("Grouped, with truthful bidders for the learners", None),
    "pacers_alternating": ("The same, alternating", None),
    "competitive": ("60 competitive learners × 100,000 rounds", 3),
    "short": ("200 runs of 5 pacers × 1,000 rounds", 2.5),
}


def release_folder() -> Path:
    folder = ROOT / "build" / RELEASE
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


def worker(folder: Path) -> subprocess.Popen[str]:
    env = os.environ | {"PYTHONPATH": str(folder), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, str(ROOT / "benchmarks" / "jobs.py")]
    return subprocess.Popen(command, stdin=-1, stdout=-1, env=env, text=True)


def ask(process: subprocess.Popen[str], name: str) -> float:
    print(name, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def first_run(folder: Path) -> float:
    """The seconds of `bidsim run first_market` with an empty compile cache, by the clock."""
    with tempfile.TemporaryDirectory() as empty:
        return timed("run first_market", empty, PYTHONPATH=str(folder), NUMBA_CACHE_DIR=empty)[0]


def measure(names: list[str] | None = None) -> list[tuple[str, str, str, str]]:
    rows, best = [], {}
    with worker(ROOT) as now, worker(release_folder()) as then:
        for name in names or ROWS:
            times = [(ask(now, name), ask(then, name))]
            turns = 2 if times[0][1] > 5 else 7
            times += [(ask(now, name), ask(then, name)) for _ in range(turns)]
            best[name], released = map(min, zip(*times[1:], strict=True))
            label, goal = ROWS[name]
            ratio = f"{released / best[name]:.1f}× as fast" + (f" (goal {goal}×)" if goal else "")
            if "alternating" in name and (
                grouped := best.get(name.replace("alternating", "grouped"))
            ):
                ratio += f"; {best[name] / grouped:.2f}× the grouped time (at most 1.3×)"
            rows.append((label, f"{best[name]:.3f} s", f"{released:.3f} s", ratio))
    if not names:
        times = [(first_run(ROOT), first_run(release_folder())) for _ in range(2)]
        ours, released = map(min, zip(*times, strict=True))
        ratio = f"{released / ours:.1f}× as fast (goal 1×)"
        rows.append(
            ("The first `bidsim run`, by the clock", f"{ours:.1f} s", f"{released:.1f} s", ratio)
        )
    return rows


if __name__ == "__main__":
    for row in measure(sys.argv[1:]):
        print(*row, sep=" | ")
