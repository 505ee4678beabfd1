"""A first scenario for a user's own log and campaign report, with the columns that it knows."""

from bidsim.scenarios.drafting.writing import draft

__all__ = ["draft"]
