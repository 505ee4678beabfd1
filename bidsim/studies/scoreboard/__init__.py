"""The scoreboard: how near each bidder comes to her best fixed multiplier, over many markets."""

from bidsim.studies.scoreboard.markets import GROUPS, MARKETS, StandardMarket
from bidsim.studies.scoreboard.scoring import groups, score

__all__ = ["GROUPS", "MARKETS", "StandardMarket", "groups", "score"]
