"""Whether a path of evenly spaced points is steady, noisy, a cycle, a drift or chaos."""

import math
from collections.abc import Callable

import numpy as np
from scipy import fft
from scipy.spatial import KDTree

from bidsim.protocol.plugin import Floats

_RECURRENCE = 0.6  # the correlation of a cycle with itself, one turn later
_CLEAR_RECURRENCE = 0.85  # the same where the movement is small, or shows only after smoothing
_TREND = 0.7  # the share of a large drift's variance that a straight line explains
_CLEAR_TREND = 12.0  # standard errors, for a small one
_FEW_POINTS = 8  # independent ones, with which noise cannot be told from anything else
_MEMORY, _AHEAD, _SAMPLE = 4, 24, 2_000  # points, in the test for chaos


def swing(path: Floats) -> float:
    """The standard deviation over the mean."""
    return float(path.std() / path.mean()) if path.mean() > 0 else 0.0


def path_kind(
    path: Floats, tolerance: float, is_sensitive: Callable[[], bool]
) -> tuple[str, float]:
    """The verdict, and a cycle's length in points or else NaN.

    Noise may swing by `tolerance`, but a cycle, a drift or chaos counts from a tenth of that.
    `is_sensitive` says whether a tiny change to the market leads to another path altogether.
    """
    size, centred = swing(path), path - path.mean()
    if size <= tolerance / 10:
        return "settled", math.nan
    if _is_chaotic(centred):
        return "chaotic", math.nan
    match = _autocorrelation(centred)
    lag = _cycle(match, _RECURRENCE if size > tolerance else _CLEAR_RECURRENCE)
    if size > tolerance and not _cycle(match, _CLEAR_RECURRENCE) and is_sensitive():
        return "chaotic", lag or math.nan
    if lag:
        return "cycling", lag
    for width in (4, 16, 64, 256):  # noise can hide a cycle
        smooth = centred[: len(path) // width * width].reshape(-1, width).mean(axis=1)
        if len(smooth) < 100 or smooth.std() <= tolerance / 10 * path.mean():
            break
        if lag := _cycle(_autocorrelation(smooth - smooth.mean()), _CLEAR_RECURRENCE):
            return "cycling", lag * width
    steps = np.linspace(-1, 1, len(path))
    line = steps * (steps @ centred) / (steps @ steps)
    explained = line.var() / path.var()
    points = _independent_points(_autocorrelation(centred - line))
    significance = explained * points / max(1 - explained, 1e-12)
    if (size > tolerance and explained > _TREND) or (
        significance > _CLEAR_TREND**2 and line.std() > tolerance / 10 * path.mean()
    ):
        return "drifting", math.nan
    if size > tolerance / 4 and _independent_points(match) < _FEW_POINTS:
        return "unknown", math.nan
    return "settled" if size <= tolerance else "wandering", math.nan


def _autocorrelation(path: Floats) -> Floats:
    """How well a centred path matches itself at each lag."""
    count, padded = len(path), fft.next_fast_len(2 * len(path), real=True)
    products = fft.irfft(abs(fft.rfft(path, padded)) ** 2, padded)[:count]
    return np.asarray(products / np.arange(count, 0, -1) / max(path.var(), 1e-300))


def _independent_points(match: Floats) -> float:
    """How many independent draws a path with this autocorrelation is worth."""
    return float(len(match) / (1 + 2 * match[1 : int(np.argmax(match <= 0))].sum()))


def _cycle(match: Floats, recurrence: float) -> int:
    """The first lag at which a path that has come to oppose itself matches itself again, or 0.

    The path must hold three such turns, and match itself after two as well.
    """
    lags = np.arange(1, len(match) // 3 + 1)
    opposed = np.minimum.accumulate(match)[lags] < 0
    recurs = opposed & (match[lags] > recurrence) & (match[2 * lags] > 0.75 * recurrence)
    if not recurs.any():
        return 0
    # An earlier turn may have missed the mark only by noise.
    first = int(lags[np.argmax(opposed & (match[lags] > 0.9 * match[lags[recurs.argmax()]]))])
    return first + int(match[first : first + (first + 1) // 2].argmax())


def _is_chaotic(path: Floats) -> bool:
    """Whether moments that look alike go on alike for a step, and then come far apart.

    The first part is the forecasting test of Sugihara and May (1990): the most similar moment
    must predict the next point much better than any linear rule, which noise does not allow.
    """
    path = path[np.diff(path, prepend=np.nan) != 0][:_SAMPLE]  # she may move only on ticks
    if len(path) < 10 * _AHEAD:
        return False
    runs = np.lib.stride_tricks.sliding_window_view(path, _MEMORY + _AHEAD)
    past, future = runs[:, :_MEMORY], runs[:, _MEMORY:]
    if len(np.unique(past, axis=0)) < len(past) / 2:  # it repeats itself exactly
        return False
    gaps = abs(future - future[KDTree(past).query(past, 2)[1][:, 1]])
    linear = future[:, 0] - past @ np.linalg.lstsq(past, future[:, 0])[0]
    soon, later = np.median(gaps[:, [0, -1]], axis=0)
    determined = (gaps[:, 0] ** 2).mean() < 0.1 * linear.var()
    return bool(determined and later > max(10 * soon, 0.01 * path.std()))
