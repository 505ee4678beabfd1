"""Assertions on a scenario's liquid welfare and PoA, for your own test suite.

Each takes what `bidsim.sweep` takes: a scenario, its file or name, a `Market`, or a function.
"""

import json
import math
import os
import warnings
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bidsim.protocol.errors import InputError
from bidsim.studies.formatting import heading
from bidsim.studies.intervals import HEADLINES
from bidsim.studies.sweeps import Sweep, run_sweep
from bidsim.studies.sweeps.grid import Seeds
from bidsim.studies.sweeps.running import FailedRunsWarning
from bidsim.studies.sweeps.sources import Source
from bidsim.studies.tables import Location, replacing

__all__ = ["assert_baseline", "assert_liquid_welfare", "assert_poa"]

FORMAT = "bidsim baseline"
FORMAT_VERSION = 1
UPDATE = "BIDSIM_UPDATE_BASELINES"  # set it to 1, and `assert_baseline` rewrites its file

# Where budgets bind, only welfare shows that the wrong bidders win. A baseline may lack it.
_METRICS = (*HEADLINES, "welfare")
_OF_BIDDERS = ("liquid_welfare", "spend")
_MOST_LINES = 8
_SLACK = {"liquid_welfare": 1e-9, "poa": 1e-6}  # for rounding, and the optimum's tolerance

Over = Literal["each", "mean"]


def assert_liquid_welfare(
    scenario: Source,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    seeds: Seeds = 5,
    over: Over = "each",
    jobs: int | None = 1,
) -> None:
    """The liquid welfare is within the bounds under `"each"` seed, or in the `"mean"`."""
    __tracebackhide__ = True
    _assert_within("liquid_welfare", scenario, at_least, at_most, seeds, over, jobs)


def assert_poa(
    scenario: Source,
    *,
    at_most: float | None = None,
    at_least: float | None = None,
    seeds: Seeds = 5,
    over: Over = "each",
    jobs: int | None = 1,
) -> None:
    """The PoA is within the bounds under `"each"` seed, or in the `"mean"`.

    It may miss a bound by a millionth, the optimum's tolerance. An undefined PoA fails.
    """
    __tracebackhide__ = True
    _assert_within("poa", scenario, at_least, at_most, seeds, over, jobs)


def assert_baseline(
    scenario: Source,
    path: Location,
    *,
    seeds: Seeds = 5,
    tolerance: float = 0.01,
    jobs: int | None = 1,
) -> None:
    """Mean revenue, liquid welfare, PoA, fill rate and welfare are as in the JSON file `path`.

    Each may differ by the share `tolerance`, up or down. With BIDSIM_UPDATE_BASELINES=1 in the
    environment, the file is written instead.
    """
    __tracebackhide__ = True
    if not 0 <= tolerance < math.inf:
        raise InputError(f"tolerance must be a share from 0, such as 0.01, not {tolerance!r}")
    file, updating = Path(path), os.environ.get(UPDATE) == "1"
    hint = f"If that is intended, run the test again with {UPDATE}=1 to write {file}."
    if not file.exists() and not updating:
        raise AssertionError(f"There is no baseline yet. {hint}")
    old = _read(file, updating) if file.exists() else {}
    sweep = _run(scenario, seeds, jobs, poa=True)
    new = _baseline(sweep)
    if updating:
        with replacing(file) as out:
            out.write(_text(new))
    elif old["seeds"] != new["seeds"]:
        raise AssertionError(f"The baseline has seeds {old['seeds']}, not {new['seeds']}. {hint}")
    elif lines := _what_moved(old, new, tolerance):
        head = f"{sweep.record['name']} moved by more than {100 * tolerance:g}% from its baseline"
        raise AssertionError("\n".join([f"{head}, over seeds {new['seeds']}:", *lines, hint]))


def _run(scenario: Source, seeds: Seeds, jobs: int | None, poa: bool) -> Sweep:
    __tracebackhide__ = True
    with warnings.catch_warnings(action="ignore", category=FailedRunsWarning):
        sweep = run_sweep(scenario, seeds=seeds, jobs=jobs, poa=poa)
    if len(sweep.failures):
        seed, error = sweep.failures.to_numpy()[0]
        raise AssertionError(f"{sweep.record['name']} failed under seed {seed}: {error}")
    return sweep


def _assert_within(
    metric: str,
    scenario: Source,
    at_least: float | None,
    at_most: float | None,
    seeds: Seeds,
    over: Over,
    jobs: int | None,
) -> None:
    __tracebackhide__ = True
    if (at_least is None and at_most is None) or over not in ("each", "mean"):
        raise InputError('give at_least, at_most or both; over is "each" or "mean"')
    low = -math.inf if at_least is None else at_least
    high = math.inf if at_most is None else at_most
    if not low <= high:
        raise InputError(f"no number is at least {low} and at most {high}")
    sweep = _run(scenario, seeds, jobs, poa=metric == "poa")
    runs, found = sweep.runs, sweep.runs[metric].to_numpy()
    if np.isnan(found).any():
        seed = runs["seed"][np.isnan(found)].iloc[0]
        raise AssertionError(
            f"{sweep.record['name']}: the PoA is undefined under seed {seed}, as it is against "
            "outside bids or with no liquid welfare to be had; use assert_liquid_welfare"
        )
    low, high = low * (1 - _SLACK[metric]), high / (1 - _SLACK[metric])
    inside = (low <= found) & (found <= high)
    if inside.all() if over == "each" else low <= found.mean() <= high:
        return
    limits = {"at least": at_least, "at most": at_most}
    bounds = " and ".join(f"{words} {x:.11g}" for words, x in limits.items() if x is not None)
    where = "under each seed" if over == "each" else "in the mean"
    lines = [
        f"{sweep.record['name']}: {heading(metric)} should be {bounds} {where}. Its mean is "
        f"{found.mean():.11g}, and {np.sum(~inside)} of {len(found)} seeds are outside:"
    ]
    for row in runs[~inside].head(_MOST_LINES).to_dict("records"):
        shown = (
            name for name in dict.fromkeys([metric, *HEADLINES, "optimum_upper"]) if name in row
        )
        lines.append(
            f"  seed {row['seed']}: " + ", ".join(f"{heading(k)} {row[k]:.11g}" for k in shown)
        )
    raise AssertionError("\n".join(lines))


def _baseline(sweep: Sweep) -> dict[str, Any]:
    means = sweep.bidders.groupby("name", sort=False)[list(_OF_BIDDERS)].mean()
    return {
        "seeds": sweep.record["seeds"],
        "metrics": {name: sweep.runs[name].tolist() for name in _METRICS},
        "bidders": dict(zip(means.index, means.to_numpy().tolist(), strict=True)),
    }


def _text(baseline: dict[str, Any]) -> str:
    """Strict JSON with a line for each metric and bidder, so that a diff can be read."""

    def block(key: str) -> str:
        rows = baseline[key].items()
        strict = {name: [x if math.isfinite(x) else str(x) for x in row] for name, row in rows}
        lines = (f"    {json.dumps(name)}: {json.dumps(row)}" for name, row in strict.items())
        return f'  "{key}": {{\n' + ",\n".join(lines) + "\n  }"

    head = {"format": FORMAT, "format_version": FORMAT_VERSION, "seeds": baseline["seeds"]}
    head["bidder_columns"] = _OF_BIDDERS
    fields = [f'  "{key}": {json.dumps(part)}' for key, part in head.items()]
    return "{\n" + ",\n".join([*fields, block("metrics"), block("bidders")]) + "\n}\n"


def _read(file: Path, updating: bool) -> dict[str, Any]:
    try:
        stored = json.loads(file.read_bytes())
        is_baseline, version = stored["format"] == FORMAT, stored["format_version"]
        if is_baseline and version == FORMAT_VERSION:
            names = _METRICS if "welfare" in stored["metrics"] else HEADLINES
            return {
                "seeds": stored["seeds"],
                "metrics": {name: np.array(stored["metrics"][name], float) for name in names},
                "bidders": {name: np.array(row, float) for name, row in stored["bidders"].items()},
            }
    except (ValueError, KeyError, TypeError, AttributeError):
        is_baseline = False
    if not is_baseline:
        raise InputError(f"{file} is not a bidsim baseline; delete it or choose another path")
    if updating:
        return {}
    raise InputError(
        f"{file} has format version {version}, and this bidsim reads {FORMAT_VERSION}; "
        f"rewrite it with {UPDATE}=1"
    )


def _what_moved(old: dict[str, Any], new: dict[str, Any], tolerance: float) -> list[str]:
    """Nothing if all is within the tolerance; else each metric, then the bidders who moved most."""
    means = {k: [np.mean(side["metrics"][k]) for side in (old, new)] for k in old["metrics"]}
    same = {k: np.isclose(b, a, tolerance, 0, equal_nan=True) for k, (a, b) in means.items()}
    if all(same.values()):
        return []
    lines = [f"  {heading(k):15} {_change(*means[k])}{'' if same[k] else '  MOVED'}" for k in means]
    names = dict.fromkeys([*old["bidders"], *new["bidders"]])
    pairs = {n: np.array([side["bidders"].get(n, [0, 0]) for side in (old, new)]) for n in names}
    moves = {name: np.abs(pair[1] - pair[0]).sum() for name, pair in pairs.items()}
    lines.append("The bidders who moved most:")
    for name in sorted(filter(moves.get, names), key=lambda n: -moves[n])[:_MOST_LINES]:
        changes = (f"{heading(k)} {_change(*pairs[name][:, j])}" for j, k in enumerate(_OF_BIDDERS))
        lines.append(f"  {name!r}: {', '.join(changes)}")
    return lines


def _change(old: float, new: float) -> str:
    share = f" ({new / old - 1:+.2%})" if old and math.isfinite(old) and math.isfinite(new) else ""
    return f"{old:.6g} -> {new:.6g}{share}"
