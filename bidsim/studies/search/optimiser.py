"""Maximise a costly function on the unit cube, under bounds on others.

A market's metrics are flat wherever a reserve is too low to matter or too high to sell, and a local
optimiser that starts there stays there. So each coordinate is first scanned across its range, and
SciPy's COBYQA, which needs no derivatives, goes on from the best point.
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from bidsim.protocol.plugin import Floats

# From points to a row for each: the objective, then each bound's slack, negative if it is broken.
Evaluate = Callable[[Floats], Floats]

SCAN = 9  # points along each coordinate
_LAST_STEP = 1e-3
_LAST_SCAN_STEP = 1 / 64
_MARGIN = 1e-5  # COBYQA nears a bound from either side, so it is given a slightly stricter one


def best_row(scores: Floats) -> int:
    """The best that keeps the bounds or, if none does, the one that breaks them least."""
    broken = np.maximum(-scores[:, 1:], 0).sum(axis=1)
    return int(np.lexsort((-scores[:, 0], broken))[0])


def maximise(evaluate: Evaluate, size: int, most: int) -> None:
    """Call `evaluate` on at most `most` distinct points. The caller keeps the best."""
    step = 1 / (SCAN - 1)
    point, bound = _scan(evaluate, np.full(size, 0.5), np.linspace(-0.5, 0.5, SCAN))
    most -= size * (SCAN - 1) + 2
    # Scans place many coordinates at once, but cannot follow a bound.
    while size > 1 and not bound and step > _LAST_SCAN_STEP and most > 2 * size:
        step, most = step / 2, most - 2 * size - 1
        point, bound = _scan(evaluate, point, step * np.array([0, -1, 1]))
    if most <= 2 * size + 1:
        return

    def scores(x: Floats) -> Floats:
        return np.asarray(evaluate(x[None])[0])

    slacks = optimize.NonlinearConstraint(lambda x: scores(x)[1:], _MARGIN, np.inf)
    optimize.minimize(
        lambda x: -scores(x)[0],
        point,
        method="COBYQA",
        bounds=[(0, 1)] * size,
        constraints=[slacks] if len(scores(point)) > 1 else [],
        options={"maxfev": most, "initial_tr_radius": step, "final_tr_radius": _LAST_STEP},
    )


def _scan(evaluate: Evaluate, start: Floats, offsets: Floats) -> tuple[Floats, bool]:
    """Move each coordinate alone, then all to their best.

    It gives the best point, and whether a bound ruled out a better one.
    """
    size = len(start)
    lines = np.clip(start + offsets[:, None] * np.eye(size)[:, None], 0, 1)
    points = lines.reshape(-1, size)
    scores = evaluate(points)
    bests = map(best_row, scores.reshape(size, len(offsets), -1))
    together = np.array([[lines[k, at, k] for k, at in enumerate(bests)]])
    points, scores = np.vstack([together, points]), np.vstack([evaluate(together), scores])
    best = best_row(scores)
    return points[best], bool(scores[best, 0] < scores[:, 0].max())
