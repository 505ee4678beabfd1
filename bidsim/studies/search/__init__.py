"""Searches: the values of some scenario keys that give the best metric."""

from bidsim.studies.search.results import Search
from bidsim.studies.search.running import optimise

__all__ = ["Search", "optimise"]
