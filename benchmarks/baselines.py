"""The benchmark market, and the fastest other ways that we know to simulate it.

n pacers meet at second price. Values are U[0, 1] times a scale from U[0.5, 1] for each bidder, and
budgets run geometrically from 0.1 to 4 times rounds / n, so that some bind and some do not.
"""

import functools
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np


def best_times(*jobs: Callable[[], object], repeats: int) -> list[float]:
    """Each job's least processor time, in seconds, over some calls after a first that compiles.

    The jobs take turns, so that a slow spell of a shared machine meets them all.
    """
    times = np.empty((1 + repeats, len(jobs)))
    for turn, k in np.ndindex(times.shape):
        start = time.process_time()
        jobs[k]()
        times[turn, k] = time.process_time() - start
    return times[1:].min(axis=0).tolist()


def best_time(job: Callable[[], object], repeats: int = 3) -> float:
    return best_times(job, repeats=repeats)[0]


def benchmark_budgets(bidders: int, rounds: int) -> np.ndarray:
    return np.geomspace(0.1, 4, bidders) * rounds / bidders


def benchmark_market(bidders: int, rounds: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Its values and budgets."""
    rng = np.random.default_rng(seed)
    scales = rng.uniform(0.5, 1, bidders)
    values = rng.random((rounds, bidders))
    values *= scales
    return values, benchmark_budgets(bidders, rounds)


def numpy_pacing(values: np.ndarray, budgets: np.ndarray) -> tuple[np.ndarray, ...]:
    """Value, spend and wins, from values of rounds × seeds × bidders: one NumPy step a round."""
    rounds, seeds, _ = values.shape
    step, rows = np.sqrt(rounds) / budgets, np.arange(seeds)
    drift = step * budgets / rounds
    mu, value, wins, bids = np.zeros((4, *values.shape[1:]))
    left = mu + budgets
    for row in values:
        np.divide(row, np.add(mu, 1, out=bids), out=bids)
        np.minimum(bids, left, out=bids)
        winner = bids.argmax(axis=1)
        won = rows, winner
        bids[won] = 0
        price = bids.max(axis=1)
        left[won] -= price
        value[won] += row[won]
        wins[won] += 1
        mu[won] += step[winner] * price
        np.maximum(np.subtract(mu, drift, out=mu), 0, out=mu)
    return value, budgets - left, wins


@functools.cache
def load_jax() -> Any:
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def jax_pacing(values: np.ndarray, budgets: np.ndarray) -> Callable[[], Any]:
    """A job that gives value, spend and wins by `scan`, from values already in JAX's memory.

    Values are rounds × bidders, or seeds × rounds × bidders for `vmap`.
    """
    jax = load_jax()
    jnp = jax.numpy

    def simulate(values: Any, budgets: Any) -> Any:
        rounds, bidders = values.shape
        step, plan = rounds**0.5 / budgets, budgets / rounds

        def auction(state: Any, row: Any) -> Any:
            mu, left, value, wins = state
            bids = jnp.minimum(row / (1 + mu), left)
            won = jnp.arange(bidders) == jnp.argmax(bids)
            paid = jnp.where(won, jnp.max(jnp.where(won, 0, bids)), 0)
            mu = jnp.maximum(mu + step * (paid - plan), 0)
            return (mu, left - paid, value + jnp.where(won, row, 0), wins + won), None

        zeros = jnp.zeros(bidders)
        _, left, value, wins = jax.lax.scan(auction, (zeros, budgets, zeros, zeros), values)[0]
        return value, budgets - left, wins

    compiled = jax.jit(jax.vmap(simulate, (0, None)) if values.ndim == 3 else simulate)
    arguments = jnp.asarray(values), jnp.asarray(budgets)
    return lambda: jax.block_until_ready(compiled(*arguments))
