"""Learning from samples: estimate each marginal distribution, solve for it, and test on the truth.

Wherever a function takes `distributions`, each may be a `Discrete`, a SciPy distribution or a table
such as `{"kind": "uniform"}`. Learn a policy by passing `product_empirical(samples)` or
`dominated_empirical(samples)` in their place.
"""

from bidsim.mechanisms.samples.empirical import dominated_empirical, product_empirical
from bidsim.mechanisms.samples.hellinger import hellinger
from bidsim.mechanisms.samples.ironing import virtual_values
from bidsim.mechanisms.samples.marginals import Discrete
from bidsim.mechanisms.samples.pandora import pandora_utility, weitzman_indices
from bidsim.mechanisms.samples.prophet import (
    optimal_thresholds,
    prophet_value,
    single_threshold,
    stopping_value,
)

__all__ = [
    "Discrete",
    "dominated_empirical",
    "hellinger",
    "optimal_thresholds",
    "pandora_utility",
    "product_empirical",
    "prophet_value",
    "single_threshold",
    "stopping_value",
    "virtual_values",
    "weitzman_indices",
]
