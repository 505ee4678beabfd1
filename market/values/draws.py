"""Random numbers that depend on the seed, the round and the bidder alone, in any order."""

import functools
import math
from typing import Any

import numpy as np

from bidsim.compiler.functions import kernel
from bidsim.protocol import seeds
from bidsim.protocol.plugin import Floats
from bidsim.protocol.seeds import Stream

_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(9, -1, -1))


def uniform_by_round(seed: int, stream: Stream, start: int, stop: int, use: int = 1) -> Floats:
    draws = np.empty((stop - start, 1))
    draw_dense(stream_keys(seed, stream, use, 1), start, np.zeros(1), np.ones(1), draws)
    return draws[:, 0]


@functools.lru_cache(maxsize=32)
def stream_keys(seed: int, stream: Stream, use: int, count: int) -> Any:
    return seeds.sequence(seed, stream, use).generate_state(count, np.uint64)


def _state(key: np.uint64, position: int) -> np.uint64:
    """SplitMix64's state. Unlike NumPy's generators it can start anywhere, and it vectorises."""
    return key + np.uint64(position + 1) * np.uint64(0x9E3779B97F4A7C15)


def _mix(z: np.uint64) -> float:
    """SplitMix64's output, strictly between 0 and 1."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    one_to_two: float = np.uint64((z >> np.uint64(12)) | np.uint64(0x3FF << 52)).view(np.float64)
    return one_to_two - (1 - 2.0**-53)


def uniform_at(key: int, position: int) -> float:
    """One draw of the stream whose key is the bits of `key`, for compiled code."""
    return _mix(_state(np.uint64(key), position))


@kernel
def draw_dense(keys: Any, start: int, lows: Floats, widths: Floats, draws: Floats) -> None:
    for t in range(draws.shape[0]):
        for i in range(draws.shape[1]):
            draws[t, i] = lows[i] + widths[i] * _mix(_state(keys[i], start + t))


@kernel
def draw_sparse(keys: Any, start: int, starts: Any, bidders: Any, draws: Floats) -> None:
    states = draws.view(np.uint64)  # gathered first, so that the mixing vectorises
    for t in range(len(starts) - 1):
        for k in range(np.uint64(starts[t]), np.uint64(starts[t + 1])):
            states[k] = _state(keys[np.uint32(bidders[k])], start + t)
    for k in range(len(draws)):
        draws[k] = _mix(np.float64(draws[k]).view(np.uint64))


def normal(radii: Floats, angles: Floats) -> Floats:
    """Box and Muller's normal draws from two arrays of uniform ones, the first of which it uses up.

    It costs a quarter of what the inverse distribution function does.
    """
    _box_muller(np.log(radii, out=radii).reshape(-1), angles.reshape(-1))
    return radii


@kernel
def _box_muller(logs: Floats, angles: Floats) -> None:
    for k in range(len(logs)):
        x, series = math.pi * (angles[k] - 0.5), 0.0
        for coefficient in _SINE:  # a call to the C library's sine would keep the loop scalar
            series = series * (x * x) + coefficient
        logs[k] = math.sqrt(-2 * logs[k]) * x * series
