"""Sweeps: a grid of markets, each under many seeds."""

from bidsim.studies.sweeps.results import Sweep, load_sweep
from bidsim.studies.sweeps.running import run_sweep, sweep

__all__ = ["Sweep", "load_sweep", "run_sweep", "sweep"]
