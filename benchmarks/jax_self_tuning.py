"""The default bidders in JAX, without what the benchmark's markets do not need: periods, delay.

Each function returns a job that gives value, spend and wins by `scan`, from inputs that are already
in JAX's memory. Values and rates are rounds × bidders.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.baselines import load_jax
from bidsim.agents.leader import MULTIPLIERS
from bidsim.market.values.draws import stream_keys
from bidsim.protocol.seeds import Stream

jax = load_jax()
jnp = jax.numpy


class Pacers(NamedTuple):
    left: Any
    pending: Any
    value: Any
    wins: Any
    tuned: Any  # the multiplier, and then what else changes only when she takes a step


def _start(budgets: Any, tops: Any, payments: Any) -> Pacers:
    level, zeros = jnp.minimum(budgets / (payments**0.5 * tops), 4), jnp.zeros(len(budgets))
    return Pacers(budgets, zeros, zeros, zeros, (jnp.minimum(level, 1), level, *[zeros] * 4))


def _pace(
    pacers: Pacers, budgets: Any, rounds: int, now: Any, row: Any, gain: Any, paid: Any
) -> Pacers:
    multiplier, level, top, squares, learned, due = pacers.tuned
    planned = budgets / rounds
    left, pending = pacers.left - paid, pacers.pending + planned
    steps = (paid > 0) | (pending > due)

    top, squares = jnp.maximum(top, row), squares + paid * paid
    plan, spent, largest = planned * (rounds - 1 - now), budgets - left, level * top
    ahead, scale = left / jnp.maximum(plan, planned), 1.25 * largest + learned
    grows = (learned**2 * spent <= 16 * squares * budgets) & (learned < spent)
    counts = (paid > 0) | (left > 0.5 * multiplier * row)
    change = jnp.where(counts, pending * jnp.minimum(ahead, 4) - paid, 0)
    span = 2 * jnp.maximum(scale, jnp.abs(change))
    highest = (scale + 3 * largest) / (scale * jnp.minimum(jnp.sqrt(ahead), 1))
    level = jnp.minimum(level * (span + change) / (span - change), highest)
    multiplier = jnp.minimum(level * jnp.sqrt(ahead), 1)
    learned = learned + jnp.where(grows, pending, 0)
    due = jnp.minimum(largest / 2, 0.030001 * jnp.minimum(scale, plan))
    due = jnp.where((level < highest) | (ahead < 1), due, 0.030001 * plan)
    stepped = multiplier, level, top, squares, learned, due
    tuned = jax.tree.map(functools.partial(jnp.where, steps), stepped, pacers.tuned)
    pending = jnp.where(steps, 0, pending)
    return Pacers(left, pending, pacers.value + gain, pacers.wins + (gain > 0), tuned)


def _job(
    simulate: Callable[..., Pacers],
    values: np.ndarray,
    budgets: np.ndarray,
    *more: Any,
    paying: Any = 1,
) -> Any:
    @jax.jit
    def totals(values: Any, budgets: Any, tops: Any, *more: Any) -> Any:
        pacers = simulate(_start(budgets, tops, paying * len(values)), values, budgets, *more)
        return pacers.value, budgets - pacers.left, pacers.wins

    arguments = list(map(jnp.asarray, (values, budgets, values.max(axis=0), *more)))
    return lambda: jax.block_until_ready(totals(*arguments))


def pacers(values: np.ndarray, budgets: np.ndarray) -> Callable[[], Any]:
    """BG pacers at second price."""

    def simulate(start: Pacers, values: Any, budgets: Any) -> Any:
        rounds, bidders = values.shape

        def auction(pacers: Pacers, inputs: Any) -> Any:
            now, row = inputs
            bids = jnp.minimum(row * pacers.tuned[0], pacers.left)
            won = jnp.arange(bidders) == jnp.argmax(bids)
            paid = jnp.where(won, jnp.max(jnp.where(won, 0, bids)), 0)
            return _pace(pacers, budgets, rounds, now, row, jnp.where(won, row, 0), paid), None

        return jax.lax.scan(auction, start, (jnp.arange(float(rounds)), values))[0]

    return _job(simulate, values, budgets)


def _uniform(key: Any, position: Any) -> Any:
    """bidsim's own draw, so that the two can be compared."""
    z = key + (position + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return ((z ^ (z >> 31)) >> 12) * 2.0**-52


def drawn_clicks(values: np.ndarray, budgets: np.ndarray, ctr: np.ndarray) -> Callable[[], Any]:
    """BG pacers at second price, ranked by ctr × bid and billed for drawn clicks, with seed 0."""

    def simulate(start: Pacers, values: Any, budgets: Any, ctr: Any, keys: Any) -> Any:
        rounds, bidders = values.shape

        def auction(pacers: Pacers, inputs: Any) -> Any:
            now, row, rates = inputs
            scores = rates * jnp.minimum(row * pacers.tuned[0], pacers.left)
            winner = jnp.argmax(scores)
            won, rate = jnp.arange(bidders) == winner, rates[winner]
            price = jnp.max(jnp.where(won, 0, scores)) / rate
            paid = jnp.where(won & (_uniform(keys[winner], now) < rate), price, 0)
            gain = jnp.where(won, row * rate, 0)
            return _pace(pacers, budgets, rounds, now, row, gain, paid), None

        return jax.lax.scan(auction, start, (jnp.arange(rounds, dtype="uint64"), values, ctr))[0]

    keys = stream_keys(0, Stream.CLICKS, 0, len(budgets))
    return _job(simulate, values, budgets, ctr, keys, paying=ctr.mean(axis=0))


def _near_best(counts: Any, margin: Any) -> Any:
    gains, columns = jnp.cumsum(counts), jnp.arange(len(MULTIPLIERS))
    utility = gains - gains * MULTIPLIERS
    most = utility.max()
    best, enough = (
        jnp.max(jnp.where(utility >= most, columns, 0)),
        most - margin * (most - utility[0]),
    )
    weights = jnp.maximum(utility - enough, 0)
    middle = (weights @ columns / weights.sum() + 0.5).astype(int)
    moves = (best < columns[-1]) & (weights.sum() > 0) & (utility[middle] >= enough)
    return jnp.asarray(MULTIPLIERS)[jnp.where(moves, middle, best)]


def competitive(values: np.ndarray, budgets: np.ndarray) -> Callable[[], Any]:
    """Competitive learners at first price. Only those whose review is due pay for one."""

    def review(state: Any) -> Any:
        table, leaders, fresh, due, memory = state
        i = jnp.argmax(due)
        # Discounting first moves no leader, and lets XLA change the table in place.
        table = table.at[i].multiply(memory[i] / (memory[i] + fresh[i]))
        leaders = leaders.at[i].set(_near_best(table[i], 0.5 / jnp.sqrt(memory[i])))
        return table, leaders, fresh.at[i].set(0), due.at[i].set(False), memory

    def simulate(start: Pacers, values: Any, budgets: Any) -> Any:
        rounds, bidders = values.shape
        everyone, lowest = jnp.arange(bidders), np.float64(2.0**-12).view(np.int64) >> 49

        def auction(state: Any, inputs: Any) -> Any:
            (pacers, table, leaders, seen, fresh), (now, row) = state, inputs
            affordable = pacers.tuned[0]
            bids = jnp.minimum(row * jnp.minimum(leaders, affordable), pacers.left)
            won = everyone == jnp.argmax(bids)
            thresholds = jnp.where(won, jnp.max(jnp.where(won, 0, bids)), bids.max())
            could_win, worth = thresholds <= row, jnp.where(won, row, row * (1 - 1e-6))
            odds = thresholds / jnp.maximum(worth - thresholds, 1e-12)
            columns = jnp.clip(
                ((odds.view("int64") - 1) >> 49) + 1 - lowest, 0, len(MULTIPLIERS) - 1
            )
            table = table.at[everyone, columns].add(jnp.where(thresholds <= worth, worth, 0))
            seen, fresh = seen + could_win, fresh + could_win
            memory = jnp.minimum(1 + seen, 20_000)
            due = could_win & (fresh * jnp.where(leaders < affordable, 512, 16) >= memory)
            reviewed = table, leaders, fresh, due, memory
            table, leaders, fresh, *_ = jax.lax.while_loop(lambda x: x[3].any(), review, reviewed)
            gain, paid = jnp.where(won, row, 0), jnp.where(won, bids, 0)
            pacers = _pace(pacers, budgets, rounds, now, row, gain, paid)
            return (pacers, table, leaders, seen, fresh), None

        zeros = jnp.zeros(bidders)
        first = start, jnp.zeros((bidders, len(MULTIPLIERS))), zeros + 1, zeros, zeros
        return jax.lax.scan(auction, first, (jnp.arange(float(rounds)), values))[0][0]

    return _job(simulate, values, budgets)
