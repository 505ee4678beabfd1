"""The audit: how each bidder did against benchmarks in hindsight, and what that implies."""

from bidsim.market.metrics.audit.guarantees import Guarantee
from bidsim.market.metrics.audit.history import History, histories
from bidsim.market.metrics.audit.table import Audit, audit, perfect_pacing_path

__all__ = ["Audit", "Guarantee", "History", "audit", "histories", "perfect_pacing_path"]
