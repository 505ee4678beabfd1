"""One check that every bidder and mechanism should pass, built in or a user's own."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from bidsim.agents.fixed_multiplier import FixedMultiplier
from bidsim.agents.truthful import Truthful
from bidsim.market.engine.log import Bids
from bidsim.market.engine.programs import rules_of
from bidsim.market.market import Market
from bidsim.market.run import Run
from bidsim.mechanisms.first_price import FirstPrice
from bidsim.mechanisms.gsp import GSP
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.errors import InputError, PlainPythonWarning, PluginError
from bidsim.protocol.mechanism import Mechanism
from bidsim.protocol.money import with_scaled_money
from bidsim.protocol.plugin import Floats, refuse_class
from bidsim.protocol.valuation import Valuation

Build = Callable[[Any, Any, float], Market]  # from a plug-in, values, and the unit of money

_ROUNDS = 240
_UNIT = 1024.0
_DRAWS = 2000  # of one auction, under a mechanism that draws lots


def check_plugin(
    plugin: Bidder | Mechanism | Valuation, bidders: int = 4, scale_free: bool = True
) -> None:
    """Run a plug-in in small markets with values in [0, 1]; raise `AssertionError` on a fault.

    Budgets and the optimum must hold. The result must follow from the seed alone, and be the same
    compiled or as plain Python, on dense or sparse values, and when all money is multiplied by
    1024. For that last check the class lists its amounts of money in `money`; `scale_free=False`
    skips it. A bidder must survive budget periods and unlimited or zero budgets, though dividing by
    a budget of zero only warns. A mechanism must keep to its reserve, heed the outside bid, quote
    what it would really do, and be truthful if it says so. If it draws lots, the last two are
    judged in expectation.
    """
    refuse_class(plugin)
    levers = (plugin.reserve, plugin.boosts) if isinstance(plugin, Mechanism) else ()
    if not all(isinstance(lever, float | tuple) for lever in levers):
        raise InputError(
            "the check makes up its own auctions, so give the reserve and the boosts as one "
            "number, or a list"
        )
    rng = np.random.default_rng(0)
    values = rng.random((_ROUNDS, bidders)) * (rng.random((_ROUNDS, bidders)) < 0.8)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PlainPythonWarning)
            if isinstance(plugin, Bidder):
                _check_shared(plugin, _with_bidder, values, scale_free)
                _check_bidder(plugin, values)
            elif isinstance(plugin, Valuation):
                _check_shared(plugin, _with_valuation, values, scale_free)
            else:
                _check_shared(plugin, _with_mechanism, values, scale_free)
                _check_mechanism(plugin, values)
    except (AssertionError, PluginError) as error:
        raise AssertionError(f"{type(plugin).__name__} does not conform: {error}") from error


def _require(condition: Any, complaint: str) -> None:
    if not np.all(condition):
        raise AssertionError(complaint)


def _with_bidder(bidder: Bidder, values: Any, unit: float, **options: Any) -> Market:
    own = bidder.replace(budget=options.pop("budget", 12 * unit), budget_per_round=None, name=None)
    rivals = [FixedMultiplier(budget=20 * unit, multiplier=0.5)] * (values.shape[1] - 2)
    options.setdefault("mechanism", FirstPrice(reserve=0.05 * unit))
    return Market(bidders=[own, *rivals, own], values=values * unit, **options)


def _with_valuation(valuation: Valuation, values: Any, unit: float) -> Market:
    return _with_bidder(Truthful(valuation=valuation), values, unit)


def _with_mechanism(mechanism: Mechanism, values: Any, unit: float) -> Market:
    budgets = np.geomspace(2, 200, values.shape[1]) * unit
    bidders: list[Bidder] = [Truthful(budget=budget) for budget in budgets]
    return Market(bidders=bidders, mechanism=mechanism, values=values * unit)


def _sound(market: Market) -> Run:
    run = market.run(seed=1, trace="full")
    sales = run.trace.sales
    sold = sales["winner"] >= 0
    paid = np.zeros_like(run.by_period["budget"])
    periods = np.searchsorted(run.campaigns.bounds, sales["round"][sold], side="right") - 1
    np.add.at(paid, (periods, sales["winner"][sold]), (sales["price"] * sales["clicks"])[sold])
    _require(paid <= run.by_period["budget"] * (1 + 1e-8), "a budget was overspent")
    _require(run.trace.sales["price"] <= run.trace.sales["bid"], "a price was above its bid")
    _require(run.liquid_welfare <= run.optimum.upper * (1 + 1e-9), "welfare beat the optimum")
    return run


def _check_shared(plugin: Any, build: Build, values: Floats, scale_free: bool) -> None:
    run = _sound(build(plugin, values, 1.0))

    def same(market: Market, unit: float, complaint: str) -> None:
        other = _sound(market)
        _require(other.trace.sales["winner"] == run.trace.sales["winner"], complaint)
        _require(np.allclose(other.spend, run.spend * unit, rtol=1e-9, atol=0), complaint)

    same(run.own_market, 1, "one seed gave two results; draw only from the generator it is given")
    same(build(plugin, sparse.csr_array(values), 1.0), 1, "sparse values gave another result")
    if run.compiled:
        plain = type(type(plugin).__name__, (type(plugin),), {"compiled": False, "kind": ""})
        same(
            build(plain(**plugin.parameters()), values, 1.0), 1, "plain Python gave another result"
        )
    if scale_free:
        complaint = (
            "multiplying all money by 1024 changed the result; list the parameters that are "
            "amounts in the class's `money`, or pass scale_free=False if it depends on the unit"
        )
        same(build(with_scaled_money(plugin, _UNIT), values, _UNIT), _UNIT, complaint)


def _check_bidder(bidder: Bidder, values: Floats) -> None:
    called = dict(rules_of(type(bidder)).methods)
    for name, method in vars(type(bidder)).items():
        if inspect.isfunction(method) and "outcome" in inspect.signature(method).parameters:
            _require(name in called, f"nothing calls {name}; the rule for an outcome is `learn`")
    try:
        _require(
            _sound(_with_bidder(bidder, values, 1, budget=0)).wins[0] == 0, "won with a budget of 0"
        )
    except PluginError as error:
        # Dividing by what she plans to spend is sound until nothing is left, and then it is loud.
        if not isinstance(error.__cause__, ZeroDivisionError):
            raise
        warnings.warn(f"with a budget of 0, {error}", stacklevel=3)
    _sound(_with_bidder(bidder, values, 1, budget=None))
    _require(_sound(_with_bidder(bidder, values * 0, 1)).wins == 0, "won with no values")
    _sound(_with_bidder(bidder, values, 1, period=100))
    single = bidder.one_slot or bidder.feedback in ("winning_price", "own_price")
    _sound(_with_bidder(bidder, values, 1, mechanism=GSP(click_rates=(1,) if single else (1, 0.5))))


def _unbudgeted(mechanism: Mechanism, values: Floats, **options: Any) -> Market:
    bidders: list[Bidder] = [Truthful()] * values.shape[1]
    return Market(bidders=bidders, mechanism=mechanism, values=values, **options)


def _check_mechanism(mechanism: Mechanism, values: Floats) -> None:
    sales = _sound(_unbudgeted(mechanism.replace(reserve=0.5), values)).trace.sales
    _require(sales["bid"][sales["winner"] >= 0] >= 0.5, "a bid under the reserve won")
    _sound(_unbudgeted(mechanism, np.round(values)))  # all ties

    sales = _unbudgeted(mechanism, values, competing_bids=100.0).run(trace="full").trace.sales
    complaint = "a bid of at most 1 won the top slot against an outside bid of 100"
    _require(sales["winner"][sales["slot"] == 0] < 0, f"{complaint}; see `book.outside_bid`")

    # One auction at a time, so that a mechanism with a memory starts each in the same state. One
    # that draws lots holds it many times over.
    rounds, cases = (_DRAWS, 12) if _draws_lots(mechanism, values) else (1, 40)
    for bids, other_bid in zip(values[:cases], values[40:, 0] + 0.01, strict=False):
        if bids[0] == 0:
            continue
        run, other = (
            _unbudgeted(mechanism, np.tile(row, (rounds, 1))).run(trace="full")
            for row in (bids, [other_bid, *bids[1:]])
        )
        case = f"with bids {bids.round(3).tolist()}, had bidder 0 bid {other_bid:.3f}"
        if mechanism.truthful:
            gains = [bids[0], -1] @ (_won(other) - _won(run))
            _require(not _is_positive(gains), f"it is not truthful: {case} she would have gained")
        if mechanism.quotes:
            errors = _quoted(run, other_bid) - _won(other)
            wrong = any(_is_positive(each) or _is_positive(-each) for each in errors)
            _require(not wrong, f"its quote is wrong {case}")


def _draws_lots(mechanism: Mechanism, values: Floats) -> bool:
    """Whether the seed changes what it does with bids that do not tie."""
    market = _unbudgeted(mechanism.replace(ties="first"), values)
    one, other = (market.run(seed) for seed in (1, 2))
    return not (np.array_equal(one.value, other.value) and np.array_equal(one.spend, other.spend))


def _is_positive(samples: Floats) -> bool:
    """Whether their mean is above zero by more than rounding or chance would explain."""
    if len(samples) == 1:
        return bool(samples[0] > 1e-8)
    # The second term allows for outcomes too rare to have come up.
    return bool(samples.mean() > 4.5 * samples.std() / len(samples) ** 0.5 + 5 / len(samples))


def _won(run: Run) -> Floats:
    """Bidder 0's clicks and payment in each round, as two rows."""
    sales = run.trace.sales
    hers = sales["winner"] == 0
    rounds = sales["round"][hers]
    return np.array(
        [np.bincount(rounds, sales[x][hers], run.rounds) for x in ("clicks", "payment")]
    )


def _quoted(run: Run, bid: float) -> Floats:
    """The same, as she was quoted them for `bid`."""
    seen: list[Bids] = []
    run.replay(seen.append, quotes=True)
    quote = {
        field: np.concatenate([bids.quotes[field][bids.bidders == 0] for bids in seen])
        for field in seen[0].quotes
    }
    clicks = quote["clicks"] * ((quote["threshold"] <= bid) & (bid < quote["ceiling"]))
    prices = np.where(clicks > 0, quote["base"] + quote["share"] * bid, 0.0)
    return np.array([clicks.sum(axis=1), (clicks * prices).sum(axis=1)])
