"""One check that every bidder and mechanism should pass, built in or a user's own."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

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
from bidsim.protocol.errors import PlainPythonWarning, PluginError
from bidsim.protocol.mechanism import Mechanism
from bidsim.protocol.plugin import Floats, Plugin, refuse_class
from bidsim.protocol.valuation import Valuation

AnyPlugin = TypeVar("AnyPlugin", bound=Plugin)
Build = Callable[[Any, Any, float], Market]  # from a plug-in, values, and the unit of money

_ROUNDS = 240
_UNIT = 1024.0


def check_plugin(
    plugin: Bidder | Mechanism | Valuation, bidders: int = 4, scale_free: bool = True
) -> None:
    """Run a plug-in in small markets with values in [0, 1]; raise `AssertionError` on a fault.

    Budgets and the optimum must hold. The result must follow from the seed alone, and be the same
    compiled or as plain Python, on dense or sparse values, and when all money is multiplied by
    1024. For that last check the class lists its amounts of money in `money`; `scale_free=False`
    skips it. A bidder must survive zero and unlimited budgets and budget periods. A mechanism must
    keep to its reserve, quote what it would really do, and be truthful if it says so.
    """
    refuse_class(plugin)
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
    _require(run.by_period["spend"] <= run.by_period["budget"], "a budget was overspent")
    _require(run.trace.sales["price"] <= run.trace.sales["bid"], "a price was above its bid")
    _require(run.liquid_welfare <= run.optimum.upper * (1 + 1e-9), "welfare beat the optimum")
    return run


def _check_shared(plugin: Any, build: Build, values: Floats, scale_free: bool) -> None:
    run = _sound(build(plugin, values, 1.0))

    def same(market: Market, unit: float, complaint: str) -> None:
        other = _sound(market)
        _require(other.trace.sales["winner"] == run.trace.sales["winner"], complaint)
        _require(np.allclose(other.spend, run.spend * unit, rtol=1e-9, atol=0), complaint)

    same(run.market, 1, "one seed gave two results; draw only from the generator it is given")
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
        same(build(_in_unit(plugin, _UNIT), values, _UNIT), _UNIT, complaint)


def _in_unit(plugin: AnyPlugin, unit: float) -> AnyPlugin:
    amounts = {name: getattr(plugin, name, None) for name in plugin.money}
    given = {name: amount for name, amount in amounts.items() if amount is not None}
    return plugin.replace(**{name: np.multiply(a, unit).tolist() for name, a in given.items()})


def _check_bidder(bidder: Bidder, values: Floats) -> None:
    called = dict(rules_of(type(bidder)).methods)
    for name, method in vars(type(bidder)).items():
        if inspect.isfunction(method) and "outcome" in inspect.signature(method).parameters:
            _require(name in called, f"nothing calls {name}; the rule for an outcome is `learn`")
    _require(_sound(_with_bidder(bidder, values, 1, budget=0)).wins[0] == 0, "won with no budget")
    _sound(_with_bidder(bidder, values, 1, budget=None))
    _require(_sound(_with_bidder(bidder, values * 0, 1)).wins == 0, "won with no values")
    _sound(_with_bidder(bidder, values, 1, period=100))
    single = bidder.one_slot or bidder.feedback in ("winning_price", "own_price")
    _sound(_with_bidder(bidder, values, 1, mechanism=GSP(click_rates=(1,) if single else (1, 0.5))))


def _check_mechanism(mechanism: Mechanism, values: Floats) -> None:
    bidders: list[Bidder] = [Truthful()] * values.shape[1]
    reserved = mechanism.replace(reserve=0.5)
    sales = _sound(Market(bidders=bidders, mechanism=reserved, values=values)).trace.sales
    _require(sales["bid"][sales["winner"] >= 0] >= 0.5, "a bid under the reserve won")
    _sound(Market(bidders=bidders, mechanism=mechanism, values=np.round(values)))  # all ties

    # One auction at a time, so that a mechanism with a memory starts each in the same state.
    for bids, other_bid in zip(values[:40], values[40:, 0] + 0.01, strict=False):
        if bids[0] == 0:
            continue
        run = Market(bidders=bidders, mechanism=mechanism, values=[bids]).run()
        other = Market(bidders=bidders, mechanism=mechanism, values=[[other_bid, *bids[1:]]]).run()
        case = f"with bids {bids.round(3).tolist()}, had bidder 0 bid {other_bid:.3f}"
        if mechanism.truthful:
            gain = other.clicks[0] * bids[0] - other.spend[0] - run.utility[0]
            _require(gain <= 1e-9, f"it is not truthful: {case} she would have gained")
        if mechanism.quotes:
            real = other.clicks[0], other.spend[0]
            _require(np.allclose(_quoted(run, other_bid), real), f"its quote is wrong {case}")


def _quoted(run: Run, bid: float) -> tuple[float, float]:
    """The clicks and payment that bidder 0 was quoted for `bid` in the first auction."""
    seen: list[Bids] = []
    run.replay(seen.append, quotes=True)
    quote = {field: column[0] for field, column in seen[0].quotes.items()}
    clicks = quote["clicks"] * ((quote["threshold"] <= bid) & (bid < quote["ceiling"]))
    won = clicks > 0
    return clicks.sum(), clicks[won] @ (quote["base"] + quote["share"] * bid)[won]
