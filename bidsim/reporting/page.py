"""A summary as one page that runs no script and asks for no other file."""

import base64
import io
import warnings
from pathlib import Path
from typing import Any

import jinja2
import matplotlib

import bidsim
from bidsim.reporting.summary import Chart, Summary
from bidsim.studies.figures import style
from bidsim.studies.tables import Location, replacing

_MOST_ROWS = 1000


def write_page(summary: Summary, path: Location) -> None:
    source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    tables = [*summary.tables, *summary.page_tables]
    page = jinja2.Template(source, autoescape=True, trim_blocks=True).render(
        summary=summary,
        images=[(chart.caption, _svg_in_base64(chart)) for chart in summary.charts],
        tables=[table.as_text(_MOST_ROWS) for table in tables if table.rows],
        version=bidsim.__version__,
        zip=zip,
    )
    with replacing(path) as file:
        file.write(page)


def _svg_in_base64(chart: Chart) -> str:
    figure, ax = style.figure()
    chart.draw(ax=ax)
    svg = io.BytesIO()
    # Text is left to the browser, which has the glyphs that matplotlib's font lacks.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "bidsim"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Type"]))
    return base64.b64encode(svg.getvalue()).decode()
