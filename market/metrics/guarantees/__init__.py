"""The welfare theorems: their bounds, and whether they cover a run."""
