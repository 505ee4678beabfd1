"""Studies as tables of text and sentences, the same in a terminal, a report and a notebook."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bidsim.studies.notes import RECORDED, REPLAYED

if TYPE_CHECKING:
    from bidsim.studies.comparison import Comparison
    from bidsim.studies.sweeps import Sweep

POA_NOTE = (
    "The PoA is a run's ratio to its own hindsight optimum, not a worst case. "
    "That optimum is fractional, unless bidders have valuations."
)
HEADLINES = ("revenue", "liquid_welfare", "poa", "fill_rate")

_DETAILS = {"seed", "welfare", "optimum_lower", "optimum_upper", "poa_whole_lower"}


def heading(name: str) -> str:
    """A metric's name for people to read."""
    return "PoA" if name == "poa" else name.replace("_", " ")


def amount(number: float, margin: float = math.nan, sign: str = "") -> str:
    """To the second digit of the `margin`; without one, to five digits."""
    if not math.isfinite(number):
        return "-" if math.isnan(number) else f"{number:{sign}}"
    if number == 0:
        return "0"
    sure = margin > 1e-9 * abs(number) and math.isfinite(margin)
    places = max(0, (1 if sure else 4) - math.floor(math.log10(margin if sure else abs(number))))
    if places > 10 or abs(number) >= 1e15:
        return f"{number:{sign}.5g}"
    text = f"{number:{sign},.{places}f}"
    return text if sure or not places else text.rstrip("0").rstrip(".")


def _with_margin(mean: float, high: float) -> str:
    margin = high - mean
    spread = f" ± {amount(margin, margin)}" if margin > 1e-9 * abs(mean) else ""
    return amount(mean, margin) + spread


def count_of_runs(sweep: "Sweep") -> str:
    cells, seeds = (len(sweep.record[key]) for key in ("cells", "seeds"))
    part = f"{len(sweep.runs):,} of " * (len(sweep.runs) < sweep.planned)
    return f"{part}{sweep.planned:,} runs ({cells:,} × {seeds:,} seeds)"


def shown_metrics(sweep: "Sweep") -> list[str]:
    """The headline metrics that are defined, then the user's own."""
    names = (name for name in dict.fromkeys([*HEADLINES, *sweep.runs]) if name in sweep.runs)
    defined = (name for name in names if sweep.runs[name].notna().any())
    return [name for name in defined if name not in {*sweep.keys, *_DETAILS}]


def cells(sweep: "Sweep") -> pd.DataFrame:
    """A row for each cell of the grid."""
    summary = sweep.summary()
    table = summary[sweep.keys].astype(str)
    if len(sweep.runs) < sweep.planned:
        table["seeds"] = summary["seeds"].astype(str)
    for name in shown_metrics(sweep):
        table[heading(name)] = list(map(_with_margin, summary[name], summary[f"{name}_high"]))
    if _is_lumpy(sweep):
        table["PoA, whole auctions"] = [f"≥ {each:.4f}" for each in summary["poa_whole_lower"]]
    return table


def _is_lumpy(sweep: "Sweep") -> bool:
    runs = sweep.runs
    return "poa_whole_lower" in runs and bool((runs["poa"] > 1.01 * runs["poa_whole_lower"]).any())


def _poa_notes(sweep: "Sweep") -> list[str]:
    runs = sweep.runs
    if "poa" not in runs:
        return []
    if runs["optimum_upper"].isna().all():
        return ["There is no PoA against outside bids."]
    notes = [POA_NOTE]
    if _is_lumpy(sweep):
        gap = (1 - runs["poa_whole_lower"] / runs["poa"]).max()
        notes.append(f"If it had to sell each slot whole, the PoA would be up to {gap:.1%} lower.")
    width = (1 - runs["optimum_lower"] / runs["optimum_upper"]).max()
    if width > 1e-5:
        notes.append(f"Some optimum is bracketed only to {width:.1e}, so its PoA may be too high.")
    return notes


def data_notes(sweep: "Sweep") -> list[str]:
    traffic = set(sweep.record.get("traffic", ()))
    return [REPLAYED] * (traffic == {"replayed"}) + [RECORDED] * bool(traffic - {"drawn"})


def sweep_notes(sweep: "Sweep") -> list[str]:
    notes = ["Means over seeds ± their 95% intervals.", *_poa_notes(sweep), *data_notes(sweep)]
    if "resampled" in sweep.record.get("traffic", ()):
        notes.append(
            "The intervals leave out the data's own sampling error, so more seeds narrow them "
            "however short the data. Those of a comparison cover it."
        )
    if "gamma" in sweep.runs:
        notes.append(
            "gamma is the largest ratio of a bidder's best fixed multiplier's utility to her own; "
            "inf if she could have gained and did not. Regret is in each bidder's own objective."
        )
    if "mechanism.kind" in sweep.runs:
        notes.append("Auctions compare differently if bidders learn to shade; pacers do not.")
    if len(sweep.failures):
        notes.append(f"Runs that failed, and are left out: {len(sweep.failures):,}.")
    return notes


def _paired(rows: pd.DataFrame) -> dict[str, list[str]]:
    margins = (rows["high"] - rows["difference"]).tolist()

    def column(name: str, sign: str = "") -> list[str]:
        return [amount(x, margin, sign) for x, margin in zip(rows[name], margins, strict=True)]

    ends = zip(column("low", "+"), column("high", "+"), strict=True)
    return {
        "base": column("base"),
        "against": column("against"),
        "difference": column("difference", "+"),
        "95% interval": ["-" if low == "-" else f"{low} to {high}" for low, high in ends],
        "change": [f"{each:+.2%}" if np.isfinite(each) else "-" for each in rows["relative"]],
    }


def differences(comparison: "Comparison") -> pd.DataFrame:
    rows = comparison.metrics
    return pd.DataFrame({"metric": list(map(heading, rows.index))} | _paired(rows))


def changed_bidders(comparison: "Comparison") -> pd.DataFrame:
    """Those for whom anything changes, if only outside their objective."""
    rows = comparison.bidders
    moved = (rows.filter(like="_difference") != 0).any(axis=1)
    return rows[moved | (rows["verdict"] != "unchanged")].reset_index(drop=True)


def bidder_differences(comparison: "Comparison", count: int) -> pd.DataFrame:
    """The `count` bidders who change most."""
    rows = changed_bidders(comparison)
    rows = rows.loc[rows["difference"].abs().nlargest(count).index].sort_index()
    table = {name: rows[name].tolist() for name in ("name", "verdict", "objective")}
    table |= {key: part for key, part in _paired(rows).items() if key not in ("base", "against")}
    for key in ("value", "spend", "utility"):
        changes = zip(rows[f"{key}_difference"], rows["high"] - rows["difference"], strict=True)
        table[key] = [amount(change, margin, "+") for change, margin in changes]
    return pd.DataFrame(table)


def verdicts(comparison: "Comparison", shown: int) -> str:
    counts = comparison.bidders["verdict"].value_counts()
    words = {"gains": "gaining", "loses": "losing"}
    keys = (key for key in (*words, "mixed", "unclear", "unchanged") if key in counts)
    parts = ", ".join(f"{counts[key]:,} {words.get(key, key)}" for key in keys)
    cut = f"; these {shown:,} change most" * (len(changed_bidders(comparison)) > shown)
    return f"Bidders, each by her own objective: {parts}{cut}"


def comparison_notes(comparison: "Comparison") -> list[str]:
    return [
        "Each difference is 'against' minus 'base', paired by seed; so are a bidder's value, "
        "spend and utility.",
        "Verdicts allow for the number of bidders tested, so they are stricter than the intervals.",
        *_poa_notes(comparison.sweep),
        *comparison.notes,
    ]
