"""Experiments: what each design of A/B test would read, beside the truth."""

from bidsim.studies.experiments.results import Experiment
from bidsim.studies.experiments.running import experiment

__all__ = ["Experiment", "experiment"]
