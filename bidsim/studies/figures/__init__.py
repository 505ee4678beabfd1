"""Figures. Each takes an optional matplotlib `ax` and returns it; `overview` returns a figure."""

from bidsim.studies.figures import style
from bidsim.studies.figures.runs import multipliers, overview, prices, spend, welfare

__all__ = ["multipliers", "overview", "prices", "spend", "style", "welfare"]
