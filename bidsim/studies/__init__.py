"""Studies of many runs: sweeps, comparisons, figures, reports and reproductions."""
