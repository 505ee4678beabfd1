"""The random streams of a run. Each is its own, so changing one thing leaves the rest alone."""

import enum

import numpy as np

from bidsim.protocol.errors import InputError


class Stream(enum.IntEnum):
    VALUES = 0
    TIES = 1
    BIDDER = 2
    SEGMENTS = 3
    ARRIVALS = 4
    BUDGETS = 5
    TARGETING = 6
    COMPETING_BIDS = 7
    EXPERIMENT = 8
    CTR = 20
    PCTR = 21
    CVR = 22
    PCVR = 23
    CLICKS = 24
    CONVERSIONS = 25
    RESERVES = 26
    BOOSTS = 27
    FORECASTS = 28


def check_seed(seed: object) -> int:
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be a whole number from 0, not {seed!r}")
    return int(seed)


def sequence(seed: int, stream: Stream, *key: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(stream, *key))


def generator(seed: int, stream: Stream, *key: int) -> np.random.Generator:
    return np.random.default_rng(sequence(seed, stream, *key))
