"""Means over seeds, with Student's t intervals."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bidsim.protocol.errors import InputError, unknown
from bidsim.protocol.plugin import Floats

if TYPE_CHECKING:
    import pandas as pd

    Runs = pd.DataFrame | Mapping[Any, pd.DataFrame]

CONFIDENCE = 0.95
HEADLINES = ("revenue", "liquid_welfare", "poa", "fill_rate")
ROUNDING = 1e-9  # a difference under this share of the amounts that it comes from is none
_DETAILS = {"seed", "optimum_lower", "optimum_upper", "poa_whole_lower"}
OWN_COLUMNS = "bidsim columns"  # in a table's `attrs`: those that a sweep made, and no user added


class Estimate(NamedTuple):
    mean: Floats
    low: Floats
    high: Floats
    p_value: Floats  # of the two-sided test against a mean of zero


def estimate(samples: Floats, shared: Floats | float = 0.0) -> Estimate:
    """Along the first axis. A NaN is never skipped.

    Samples that do not vary say nothing of their error. They get no interval, unless all are zero.
    `shared` is the variance of an error that they have in common, which no number of them removes.
    """
    from scipy import special

    count = len(samples)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.where((samples == samples[0]).all(axis=0), samples[0], samples.mean(axis=0))
        spread = ((samples - mean) ** 2).sum(axis=0) / (count - 1)
        error = np.sqrt(spread / count + shared)
        error = np.where(error < ROUNDING * np.abs(mean), np.nan, error)
        margin = t_quantile(count - 1) * error
        p_value = 2 * special.stdtr(count - 1, -np.abs(mean / error))
        return Estimate(mean, mean - margin, mean + margin, np.where(mean == 0, 1.0, p_value))


def t_quantile(freedom: float, confidence: float = CONFIDENCE) -> float:
    """How many standard errors an interval reaches to either side."""
    from scipy import special

    return float(special.stdtrit(freedom, (1 + confidence) / 2))


def discoveries(p_values: Floats) -> Any:
    """Which of many tests to believe, so that 5% of those are false (Benjamini and Hochberg)."""
    ordered = np.sort(p_values)
    passed = ordered <= (1 - CONFIDENCE) * np.arange(1, len(ordered) + 1) / len(ordered)
    return p_values <= ordered[passed].max(initial=-1.0)


def as_table(runs: "Runs") -> "pd.DataFrame":
    """With the labels of a dictionary of tables, or those that `pd.concat` made of one, as keys."""
    import pandas as pd

    for table in runs.values() if isinstance(runs, Mapping) and runs else [runs]:
        require(table, ["seed"])
    table = pd.concat(runs) if isinstance(runs, Mapping) else runs
    if table.index.nlevels == 1:
        return table
    free = (x for x in ("label" + "_" * k for k in itertools.count()) if x not in table)
    names = [name or next(free) for name in table.index.names[:-1]]
    lacking = [name for name in names if name not in table]
    return table.rename_axis([*names, None]).reset_index(lacking).reset_index(drop=True)


def varied_keys(runs: "pd.DataFrame") -> list[str]:
    """In a sweep's table, the columns before `seed`."""
    require(runs, ["seed"])
    return list(runs.columns[: list(runs.columns).index("seed")])


def cell_keys(
    runs: "pd.DataFrame", measured: Sequence[str], known: Sequence[str] = ()
) -> list[str]:
    """The columns that tell a table's cells apart: its `varied_keys`, and labels added since.

    Columns that are `measured`, or `known` to be keys, are no labels.
    """
    keys = [key for key in varied_keys(runs) if not _is_row_number(runs, key)]
    fixed = keys + [key for key in ("seed", *known) if key in runs]
    fixed += ["name"] if "name" in runs and "kind" in runs else []  # a sweep's bidders share a cell
    labels = [key for key in runs.select_dtypes(exclude="number").columns if key not in fixed]
    own = {*varied_keys(runs), *fixed, *measured, *runs.attrs.get(OWN_COLUMNS, ())}
    numbers = [key for key in runs.select_dtypes("number").columns if key not in own]
    if runs.duplicated(fixed + labels).any():  # tables with the same seeds were joined
        labels += [x for x in numbers if runs.groupby(x, dropna=False)["seed"].nunique().min() > 1]
    if runs.duplicated(fixed + labels).any():
        raise InputError(
            "some rows have the same keys and seed; put the column that tells them apart before "
            "`seed`, or name in `by` the keys to keep"
        )
    for label in labels:
        others = [key for key in labels if key != label]
        if not (_groups_runs(runs, label) or runs.duplicated(fixed + others).any()):
            labels = others
    for key in numbers:
        if key not in labels and _labels_seeds(runs, key, keys + labels):
            labels.append(key)
    return keys + labels


def _labels_seeds(runs: "pd.DataFrame", column: str, keys: list[str]) -> bool:
    """Whether it has one number for each of some stretches of seeds, and so divides a cell."""
    pairs = runs[["seed", column]].drop_duplicates().sort_values("seed")
    numbers = pairs[column].factorize(use_na_sentinel=False)[0]
    if not pairs["seed"].is_unique or (np.diff(numbers) < 0).any():
        return False
    cells = runs.groupby(keys or np.zeros(len(runs)), dropna=False)[column]
    return bool(cells.nunique(dropna=False).max() > 1 and np.bincount(numbers).min() > 1)


def _groups_runs(runs: "pd.DataFrame", label: str) -> bool:
    """Whether some runs share it. A bidder's `kind` and `budget_bound` are not."""
    is_own = runs[label].dtype == bool or (label == "kind" and "name" in runs)
    return not is_own and 1 < runs[label].nunique(dropna=False) < len(runs)


def _is_row_number(runs: "pd.DataFrame", key: str) -> bool:
    """Whether pandas made this column of the table's index, and no sweep varied it."""
    if not re.fullmatch(r"index|Unnamed: \d+|level_\d+", str(key)):
        return False
    rows = runs[key]
    counts_up = rows.equals(rows.groupby((rows == 0).cumsum()).cumcount())  # in each joined table
    once = runs.groupby(key)["seed"].nunique().max() == 1
    return bool((counts_up or once) and runs["seed"].nunique() > 1)


def metric_names(runs: "pd.DataFrame") -> list[str]:
    """In a sweep's table: the headlines, then the others, without the optimum's details."""
    hidden = {*varied_keys(runs), *_DETAILS}
    names = dict.fromkeys([*HEADLINES, *map(str, runs)])
    return [name for name in names if name in runs and name not in hidden]


def in_reading_order(metrics: Iterable[str]) -> list[str]:
    """With welfare beside liquid welfare, which can stand still while welfare falls."""
    return sorted(metrics, key=lambda name: {"revenue": 0, "welfare": 1}.get(name, 2))


def shown_metrics(runs: "pd.DataFrame") -> list[str]:
    return in_reading_order(name for name in metric_names(runs) if runs[name].notna().any())


def listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def require(runs: Any, columns: Sequence[str]) -> None:
    if not hasattr(runs, "columns"):
        raise InputError(
            f"give a table of runs, not a {type(runs).__name__}: what bidsim.sweep returns, "
            "or a Sweep's .runs"
        )
    for name in columns:
        if name not in runs:
            raise InputError(unknown("column", name, map(str, runs.columns)))


def summarise(
    runs: "Runs",
    metrics: str | Sequence[str] | None = None,
    by: str | Sequence[str] | None = None,
) -> "pd.DataFrame":
    """A row for each cell of a sweep: `seeds`, and each metric's mean, `_low` and `_high`.

    - `runs`: a sweep's table, or a dictionary from labels to such tables.
    - `metrics`: which columns; by default all that are numbers.
    - `by`: the keys to keep; by default all. Runs under one seed meet the same traffic, so those
      that differ in other keys are averaged first, and the interval is over seeds.
    """
    import pandas as pd

    runs = as_table(runs)
    keys = listed(cell_keys(runs, [] if metrics is None else listed(metrics)) if by is None else by)
    if metrics is None:
        others = {*varied_keys(runs), *keys, "seed"}
        metrics = [str(x) for x in runs.select_dtypes("number") if x not in others]
    metrics = listed(metrics)
    require(runs, [*keys, *metrics])
    values, seeds = runs[metrics].to_numpy(float), runs["seed"].to_numpy()
    cells = runs.groupby(keys, sort=False, dropna=False).ngroup() if keys else np.zeros(len(runs))
    groups, rows = list(runs.groupby(np.asarray(cells)).indices.values()), []
    for members in groups:
        _, which, counts = np.unique(seeds[members], return_inverse=True, return_counts=True)
        sums = np.zeros((len(counts), len(metrics)))
        np.add.at(sums, which, values[members])
        rows.append([len(counts), *np.array(estimate(sums / counts[:, None])[:3]).T.ravel()])
    names = [f"{metric}{end}" for metric in metrics for end in ("", "_low", "_high")]
    labels = runs[keys].iloc[[members[0] for members in groups]].reset_index(drop=True)
    return pd.concat([labels, pd.DataFrame(rows, columns=["seeds", *names])], axis=1)
