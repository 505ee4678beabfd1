"""Readers of users' tables: values, campaigns and traffic curves."""

from bidsim.scenarios.data.campaigns import Campaigns
from bidsim.scenarios.data.curve import Curve
from bidsim.scenarios.data.keywords import Keywords
from bidsim.scenarios.data.log import Log
from bidsim.scenarios.data.matrix import Matrix
from bidsim.scenarios.data.prices import Prices
from bidsim.scenarios.data.source import Dataset, Source

__all__ = ["Campaigns", "Curve", "Dataset", "Keywords", "Log", "Matrix", "Prices", "Source"]
