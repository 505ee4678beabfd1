"""Click and conversion rates, true and predicted: checked, and read for each block of bids."""

import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bidsim.compiler.functions import kernel
from bidsim.market.predictors import NORMALS, Learned, Noisy, Predictor
from bidsim.market.values import Constant, Distribution, Generated, Recorded, Values
from bidsim.market.values.base import Grid, read_only
from bidsim.market.values.by_bid import ByBid, bidders_of, by_bid, flat
from bidsim.protocol.distributions import is_distribution
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints, Plugin, refuse_class
from bidsim.protocol.seeds import Stream

if TYPE_CHECKING:
    from bidsim.market.market import Market

RATES = ("ctr", "pctr", "cvr", "pcvr")

MAX_ESTIMATES = 50_000_000  # bidders × segments, for a learned rate

_SAMPLED_BIDS = 2**17  # of generated traffic, for the means
_ROUNDING = 1e-9


def as_source(name: str, given: Any, market: "Market") -> Values:
    """What was `given` for each bid of a market whose values and rounds are settled."""
    try:
        source = _source(given)
        if isinstance(source, Recorded):
            _check_rows(source, market)
        if source.shape[1] not in (None, len(market.names)):
            raise InputError(
                f"there are {len(market.names)} bidders, but it is for {source.shape[1]}; give "
                "one number, one for each bidder, or rounds × bidders"
            )
        if not isinstance(source, Recorded):
            return source
        if not source.names and market.value_columns:
            source = source.replace(names=market.value_columns)
        return source.for_bidders(market.names)
    except InputError as error:
        cause = str(error).removeprefix("Recorded: ").removeprefix("Constant: ")
        raise InputError(f"{name}: {cause}") from None


def _source(given: Any) -> Values:
    refuse_class(given)
    if isinstance(given, Mapping):
        given = Plugin.build(given)
    if isinstance(given, Generated | Recorded):
        return given
    if isinstance(given, Plugin | str | bool):
        raise InputError(f"give a number, an array or a value model, not {given!r}")
    if is_distribution(given):
        return Distribution(distribution=given)
    first = given[0] if isinstance(given, list | tuple) and given else None
    if isinstance(given, numbers.Real) or isinstance(first, numbers.Real):
        return Constant(value=given)
    if getattr(given, "ndim", 2) < 2:
        return Constant(value=given.tolist())
    return Recorded(values=given)


def _check_rows(source: Recorded, market: "Market") -> None:
    data, count = market.recorded, source.values.shape[0]
    allowed = [data.values.shape[0]] if data else []
    if market.known_rounds and not (data and data.resample):
        allowed.append(market.known_rounds)
    if source.resample:
        raise InputError("it is resampled along with the values, so set resample only on those")
    if not allowed:
        raise InputError("arrivals with a rate need a number or a value model here, not an array")
    if count not in allowed:
        raise InputError(
            f"its shape is {source.values.shape}; give rounds × bidders, "
            f"({allowed[0]}, {len(market.names)})"
        )


def as_rate(name: str, market: "Market") -> Values | Predictor | None:
    """One of the market's `RATES`, checked."""
    given = getattr(market, name)
    if isinstance(given, Mapping) and given.get("kind") in Predictor.kinds():
        given = Predictor.build(given)
    if given is None:
        return None
    if not isinstance(given, Predictor):
        return as_source(name, given, market)
    if name in ("ctr", "cvr"):
        raise InputError(f"{type(given).__name__} is a prediction; give it as p{name}")
    if isinstance(given, Learned) and market.clicks != "drawn":
        raise InputError(f'{name} is learned from drawn outcomes, so set clicks = "drawn"')
    return given


def check_estimates(market: "Market", segments: int) -> None:
    """Refuse a learned rate that would take too much memory with so many segments."""
    predictions = market.pctr, market.pcvr
    kinds = [x.get("kind") if isinstance(x, Mapping) else type(x) for x in predictions]
    pairs = len(market.bidders) * segments
    if pairs > MAX_ESTIMATES and (Learned in kinds or Learned.kind in kinds):
        raise InputError(
            f"a learned rate is kept for at most {MAX_ESTIMATES:,} bidders × segments, and this "
            f"market has {pairs:,}"
        )


def check_probabilities(market: "Market", top_click_rate: float) -> None:
    """Refuse true rates whose highest would make a chance above 1."""
    count = len(market.names)
    if market.cvr is not None:
        _check_cvr(market.cvr.profile(count).top, np.arange(count), market)
    if market.clicks == "drawn":
        top = np.ones(count) if market.ctr is None else market.ctr.profile(count).top
        _check_ctr(top, np.arange(count), market, top_click_rate)


def _check_cvr(cvr: Floats, bidders: Ints, market: "Market") -> None:
    if cvr.max(initial=0) > 1:
        raise InputError(
            f"cvr is the chance that a click converts, but {market.names[bidders[cvr.argmax()]]} "
            f"has one of {cvr.max():.6g}; keep it between 0 and 1"
        )


def _check_ctr(ctr: Floats, bidders: Ints, market: "Market", top_click_rate: float) -> None:
    chances = ctr * np.array([bidder.quality for bidder in market.bidders])[bidders]
    chances *= top_click_rate
    if chances.max(initial=0) > 1 + _ROUNDING:
        raise InputError(
            "with drawn clicks, quality × ctr × the top slot's click rate is a chance, but "
            f"{market.names[bidders[chances.argmax()]]} has one of {chances.max():.6g}; keep it "
            "between 0 and 1"
        )


class Rates(NamedTuple):
    """For each stored value of a block. An empty true rate is absent; an empty prediction is right.

    In place of a `Learned` prediction stand the normal draws for Thompson sampling, if any.
    """

    ctr: Floats
    pctr: Floats
    cvr: Floats
    pcvr: Floats


def true_rates(market: "Market", numbers: ByBid) -> tuple[Floats, Floats]:
    """A block's click and conversion rates, each empty if the market has none."""
    ctr = np.empty(0) if market.ctr is None else numbers(market.ctr, Stream.CTR)
    cvr = np.empty(0) if market.cvr is None else numbers(market.cvr, Stream.CVR)
    return ctr, cvr


def read_rates(market: "Market", values: Grid, numbers: ByBid, top_clicks: float) -> Rates:
    """A block's rates. `top_clicks` is the highest quality × the top slot's click rate."""
    ctr, cvr = true_rates(market, numbers)
    # A model without an upper bound can pass the checks of the market, and still draw too much.
    drawn = market.clicks == "drawn" and isinstance(market.ctr, Generated)
    if drawn and ctr.max(initial=0) * top_clicks > 1:
        rate = top_clicks / max(bidder.quality for bidder in market.bidders)
        _check_ctr(ctr, bidders_of(values), market, rate)
    if isinstance(market.cvr, Generated) and cvr.max(initial=0) > 1:
        _check_cvr(cvr, bidders_of(values), market)
    if cvr.min(initial=1) == 0 and (worthless := (cvr == 0) & (flat(values) > 0)).any():
        raise InputError(
            f"cvr is 0 for a bid of {market.names[bidders_of(values)[worthless.argmax()]]} whose "
            "click has a value; a click is worth its conversions, so make both 0 or neither"
        )
    pctr = _prediction(market.pctr, ctr, numbers, Stream.PCTR)
    return Rates(ctr, pctr, cvr, _prediction(market.pcvr, cvr, numbers, Stream.PCVR))


def _prediction(given: Any, truth: Floats, numbers: ByBid, stream: Stream) -> Floats:
    if isinstance(given, Noisy):
        return given.predict(truth if len(truth) else 1.0, numbers(NORMALS, stream))
    if isinstance(given, Learned):
        return numbers(NORMALS, stream) if given.exploration == "thompson" else np.empty(0)
    return np.empty(0) if given is None else numbers(given, stream)


class MeanRates(NamedTuple):
    """By bidder, over her eligible auctions. They are the same for every seed."""

    ctr: Floats
    cvr: Floats
    conversion_values: Floats  # value / cvr for a bidder with a CPA target, and else 0


def mean_rates(market: "Market") -> MeanRates:
    """Over recorded values, or over a sample of generated ones."""
    count = len(market.names)
    if market.ctr is None and market.cvr is None:
        return MeanRates(np.ones(count), np.ones(count), np.zeros(count))
    sample = int(max(_SAMPLED_BIDS, 20 * count) / max(market.profile.eligible.sum(), 1))
    rounds = market.known_rounds or sample
    sampled = rounds if market.recorded else min(rounds, sample)
    read, sums = market.source.reader(0, count), np.zeros((4, count))
    for start in range(0, sampled, market.block_length):
        block = read(start, min(start + market.block_length, sampled))
        ctr, cvr = map(read_only, true_rates(market, by_bid(read, rounds, 0, start, block)))
        bidders = bidders_of(block.values).astype(np.int64, copy=False)
        _add_up(bidders, read_only(flat(block.values)), ctr, cvr, sums)
    # A bidder whom the sample never met gets the market's means.
    sums[:, sums[0] == 0] = sums.sum(axis=1, keepdims=True) if sums[0].any() else 1.0
    bids, values, ctr, cvr = sums
    has_target = np.array([bool(bidder.cpa_target and market.cvr) for bidder in market.bidders])
    worth = np.divide(values, cvr, out=np.zeros(count), where=has_target & (cvr > 0))
    return MeanRates(ctr / bids, cvr / bids, worth)


@kernel
def _add_up(bidders: Ints, values: Floats, ctr: Floats, cvr: Floats, sums: Floats) -> None:
    for k, i in enumerate(bidders):
        if values[k] > 0:
            sums[0, i] += 1
            sums[1, i] += values[k]
            sums[2, i] += ctr[k] if len(ctr) else 1.0
            sums[3, i] += cvr[k] if len(cvr) else 1.0
