"""Readers of users' tables: values, campaigns and traffic curves."""

from bidsim.scenarios.data.campaigns import CampaignFile
from bidsim.scenarios.data.keywords import Keywords
from bidsim.scenarios.data.log import Log
from bidsim.scenarios.data.matrix import Matrix
from bidsim.scenarios.data.prices import Prices
from bidsim.scenarios.data.source import Dataset, Source
from bidsim.scenarios.data.traffic import TrafficFile

__all__ = [
    "CampaignFile",
    "Dataset",
    "Keywords",
    "Log",
    "Matrix",
    "Prices",
    "Source",
    "TrafficFile",
]
