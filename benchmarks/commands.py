"""The command line, in wall-clock seconds and peak memory, from the start of a new process.

"First time" is with an empty compile cache. The large market has 100 BG pacers at second price with
uniform values and the budgets of the engine's benchmark. Where a row has a tenth of the work beside
it, the ratio shows how time grows.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.baselines import benchmark_budgets

LARGE = """
rounds = 1
mechanism = {{ kind = "second_price" }}
values = {{ kind = "uniform" }}
bidders = [{{ kind = "bg_pacing", budget_per_round = {} }}]
"""
CAMPAIGNS = """
rounds = 100_000
mechanism = { kind = "gsp", click_rates = [1, 0.5] }
values = { kind = "lognormal" }
targeting = { kind = "random", segments = 500, per_segment = 8 }
bidders = [{ kind = "bg_pacing", budget = 50 }]
"""
FIRST_PRICE = "--against mechanism.kind=first_price --jobs 1"
GROWING = {  # a command, and the size that it is timed at
    "`run`, 100 bidders × 10,000,000 rounds, with the optimum": (
        "run large.toml --set rounds={}",
        10**7,
    ),
    "`run --audit`, 6 bidders × 1,000,000 rounds": (
        "run first_market --audit --set rounds={}",
        10**6,
    ),
    "`run --trace --out`, 1,000,000 rounds": (
        "run first_market --trace --out o --set rounds={}",
        10**6,
    ),
    "`run --trace --out`, 2,000 campaigns × 100,000 rounds": (
        "run campaigns.toml --trace --out c --set bidders.count={}",
        2000,
    ),
    "`run --report`, 1,000,000 rounds": ("run first_market --report r.html --set rounds={}", 10**6),
    "`sweep`, 200 runs on one core": ("sweep first_market --jobs 1 --seeds {}", 200),
    "`compare`, 100 seeds on one core": (f"compare first_market {FIRST_PRICE} --seeds {{}}", 100),
    "`worst-case`, 1,500 trials": (
        "worst-case --bidder bg_pacing --bidder bg_pacing --out w{0}.toml --trials {0}",
        1500,
    ),
}


def timed(arguments: str, folder: str, **env: str) -> tuple[float, float]:
    """Seconds and megabytes."""
    command, start = [sys.executable, "-m", "bidsim", *arguments.split()], time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, cwd=folder, env=os.environ | env, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"bidsim {arguments} failed"
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def measure() -> list[tuple[str, str, str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "large.toml").write_text(LARGE.format(benchmark_budgets(100, 1).tolist()))
        Path(folder, "campaigns.toml").write_text(CAMPAIGNS)
        warm = [timed("run first_market", folder) for _ in range(4)]
        rows = [
            ("`--help`", f"{timed('--help', folder)[0]:.2f} s", "", ""),
            ("`run first_market`, once compiled", f"{min(warm)[0]:.1f} s", "", "(goal 2 s)"),
        ]
        for name, (command, size) in GROWING.items():
            timed(command.format(size // 10 + 1), folder)  # compiles
            tenth, whole = (timed(command.format(each), folder) for each in (size // 10, size))
            ours, theirs = ("{:.1f} s, {:.0f} MB".format(*each) for each in (whole, tenth))
            rows.append((name, ours, f"a tenth {theirs}", f"{whole[0] / tenth[0]:.1f}×"))
        everything = timed("reproduce", folder, NUMBA_CACHE_DIR=f"{folder}/empty")[0]
        return [*rows, ("`reproduce`, first time", f"{everything:.0f} s", "", "(goal 300 s)")]


if __name__ == "__main__":
    for row in measure():
        print(*row, sep=" | ")
