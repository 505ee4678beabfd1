"""Figures. Each takes an optional matplotlib `ax` and returns it; `overview` returns a figure."""

from bidsim.studies.figures import style
from bidsim.studies.figures.comparisons import differences, gains
from bidsim.studies.figures.decisions import designs, frontier
from bidsim.studies.figures.graphs import price_graph, targeting_graph
from bidsim.studies.figures.grids import curve, heat_map
from bidsim.studies.figures.runs import multipliers, overview, pacing, prices, spend, welfare
from bidsim.studies.figures.scoreboards import scores
from bidsim.studies.figures.validations import real_by_hour, real_by_part

__all__ = [
    "curve",
    "designs",
    "differences",
    "frontier",
    "gains",
    "heat_map",
    "multipliers",
    "overview",
    "pacing",
    "price_graph",
    "prices",
    "real_by_hour",
    "real_by_part",
    "scores",
    "spend",
    "style",
    "targeting_graph",
    "welfare",
]
