"""The scoreboard: how near each bidder comes to her best fixed multiplier, over many markets."""

from bidsim.studies.scoreboard.markets import GROUPS, MARKETS, StandardMarket
from bidsim.studies.scoreboard.scoring import FEW_WINS, groups, score

__all__ = ["FEW_WINS", "GROUPS", "MARKETS", "StandardMarket", "groups", "score"]
