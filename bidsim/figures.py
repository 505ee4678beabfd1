"""The figures, under the short name that users import."""

from bidsim.studies.figures import *  # noqa: F403
from bidsim.studies.figures import __all__ as __all__
