"""A scenario's run beside the real market that its log records."""

from bidsim.studies.validation.comparing import Validation, validate

__all__ = ["Validation", "validate"]
