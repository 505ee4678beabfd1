"""Scenario files: a market written down as data, with the readers of the files that it names."""
