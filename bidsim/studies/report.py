"""A run, a sweep or a comparison as one self-contained page, or as tables in a notebook."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd

import bidsim
from bidsim.market.run import Run
from bidsim.protocol.errors import InputError
from bidsim.scenarios.scenario import Scenario
from bidsim.studies import wording
from bidsim.studies.comparison import Comparison
from bidsim.studies.notes import RECORDED, budget_heading, describe, poa_note
from bidsim.studies.sweeps import Sweep
from bidsim.studies.tables import Location, replacing

_PAGE_ROWS, _NOTEBOOK_ROWS = 1000, 20
_MOST_HEAT_MAPS = 8


class Part(NamedTuple):
    title: str = ""
    table: pd.DataFrame | None = None
    images: Sequence[tuple[str, str]] = ()  # a description, and an SVG file in base64
    notes: Sequence[str] = ()
    listings: Sequence[str] = ()


def write_report(
    result: Run | Sweep | Comparison, path: Location, scenario: Scenario | None = None
) -> None:
    """Write a page that runs no script and asks for no other file.

    A run does not know its `scenario`; give it, and the page shows it.
    """
    if isinstance(result, Run):
        head = scenario.name if scenario else "A run", describe(result)
        listing = scenario.to_toml() if scenario else repr(result.market)
        parts = [*_of_run(result), Part("Scenario", listings=[listing])]
    elif isinstance(result, Sweep | Comparison):
        head, (first, *rest) = _head(result), _tables(result, _PAGE_ROWS)
        record = (result if isinstance(result, Sweep) else result.sweep).record
        files = [f"{name}: SHA-256 {sha}." for name, sha in record.get("data_files", {}).items()]
        scenarios = Part("Scenario", notes=files, listings=record["scenarios"])
        parts = [first, Part(images=list(_images(result))), *rest, scenarios]
    else:
        raise InputError(
            f"a report is of a Run, a Sweep or a Comparison, not a {type(result).__name__}; "
            "run_sweep and load_sweep give a Sweep"
        )
    page = _render(*head, parts, whole=True)
    with replacing(path) as file:
        file.write(page)


def fragment(result: Sweep | Comparison) -> str:
    """The first rows of its tables, as HTML."""
    parts = [part._replace(title="") for part in _tables(result, _NOTEBOOK_ROWS)]
    return _render(*_head(result), parts, whole=False)


def _render(title: str, subtitle: str, parts: list[Part], whole: bool) -> str:
    source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True)
    version = bidsim.__version__
    text = template.render(
        title=title, subtitle=subtitle, parts=parts, whole=whole, version=version
    )
    return str(text).strip() + "\n"


def _head(result: Sweep | Comparison) -> tuple[str, str]:
    if isinstance(result, Sweep):
        return result.record["name"], wording.count_of_runs(result)
    return result.title, f"{len(result.seeds):,} seeds"


def _tables(result: Sweep | Comparison, most: int) -> list[Part]:
    if isinstance(result, Sweep):
        sweep, notes = result, wording.sweep_notes(result)
        parts = [_cut("Results", wording.cells(result), most, notes)]
    else:
        sweep, bidders = result.sweep, wording.bidder_differences(result, most)
        parts = [
            Part("Differences", wording.differences(result), (), wording.comparison_notes(result)),
            Part("Bidders", bidders, notes=[f"{wording.verdicts(result, most)}."]),
        ]
    if len(sweep.failures):
        parts.append(_cut("Failed runs", sweep.failures.astype(str), most))
    return parts


def _cut(title: str, table: pd.DataFrame, most: int, notes: Sequence[str] = ()) -> Part:
    cut = [f"The first {most:,} of {len(table):,} rows."] * (len(table) > most)
    return Part(title, table.head(most), notes=[*cut, *notes])


def _images(result: Sweep | Comparison) -> Iterator[tuple[str, str]]:
    from bidsim.studies import figures

    if isinstance(result, Comparison):
        yield _image("What changes", figures.differences, result)
        yield _image("Who gains and who loses", figures.gains, result)
        return
    runs: Any = result.runs
    metrics = [name for name in wording.shown_metrics(result) if _varies(runs[name])]
    # Along the x axis goes a key that is a number, and has the most values.
    keys: list[str] = [key for key in result.keys if runs[key].nunique() > 1]
    keys.sort(key=lambda key: (not figures.grids.is_numeric(runs[key]), -runs[key].nunique()))
    x = keys[0] if keys else "seed"
    for metric in metrics:
        name = f"{wording.heading(metric)} against {x}"
        yield _image(name, figures.curve, runs, x, metric, keys[1:])
    if len(keys) < 2 or not metrics:
        return
    metric = "poa" if "poa" in metrics else metrics[0]
    panels = [rows for _, rows in runs.groupby(keys[2:], sort=False)] if keys[2:] else [runs]
    if len(panels) <= _MOST_HEAT_MAPS:
        for rows in filter(lambda rows: _varies(rows[metric]), panels):
            name = f"{wording.heading(metric)} by {x} and {keys[1]}"
            yield _image(name, figures.heat_map, rows[[*keys, "seed", metric]], x, keys[1], metric)


def _varies(column: "pd.Series[float]") -> bool:
    """By more than the optimum's tolerance."""
    return not math.isclose(column.min(), column.max(), rel_tol=1e-6)


def _of_run(run: Run) -> list[Part]:
    from bidsim.studies import figures

    numbers = {wording.heading(name): [wording.amount(x)] for name, x in run.summary().items()}
    notes = [f"The PoA is {poa_note(run.market)}."]
    if run.poa > 1.01 * (least := run.poa_range[0]):
        notes.append(
            f"Against an optimum that sells each slot whole: {least:.4f} to {run.poa:.4f}."
        )
    if math.isfinite(run.optimum.upper) and not run.optimum.converged:
        notes.append("The optimum's bracket did not converge, so the PoA may be too high.")
    notes += [RECORDED] * bool(run.market.recorded)
    drawn = (figures.multipliers, figures.spend, figures.prices, figures.welfare)
    images = [_image(draw.__name__, draw, run) for draw in drawn]
    budget = budget_heading(len(run.campaigns.period_times))
    bidders = run.bidders().rename(columns={"exhausted": "ran out at", "budget": budget})
    if len(bidders) > _PAGE_ROWS:
        bidders = bidders.sort_values("spend", ascending=False)
    tables = {"Bidders": bidders} | ({"Periods": run.periods()} if run.market.period else {})
    cut = [_cut(title, table, _PAGE_ROWS) for title, table in tables.items()]
    readable = [part._replace(table=_readable(part.table)) for part in cut]
    return [Part("Results", pd.DataFrame(numbers), (), notes), Part(images=images), *readable]


def _readable(table: Any) -> Any:
    def cell(entry: Any) -> str:
        if isinstance(entry, str):
            return entry
        return "-" if pd.isna(entry) else wording.amount(float(entry))

    return table.astype(object).map(cell).rename(columns=wording.heading)


def _image(description: str, draw: Callable[..., object], *arguments: Any) -> tuple[str, str]:
    import matplotlib

    from bidsim.studies.figures import style

    figure, ax = style.figure()
    draw(*arguments, ax=ax)
    svg = io.BytesIO()
    # Text is left to the browser, which has the glyphs that matplotlib's font lacks.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "bidsim"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Type"]))
    return description, base64.b64encode(svg.getvalue()).decode()
