"""Pacing equilibria, and whether a run came near one."""
