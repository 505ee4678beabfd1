"""Whether a market's bidders, mechanism and feedback can work together."""

from typing import TYPE_CHECKING, get_args

from bidsim.market.levers import Levers
from bidsim.market.rates import check_probabilities
from bidsim.protocol.bidder import Feedback
from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import Mechanism

if TYPE_CHECKING:
    from bidsim.market.market import Market


def check_fit(market: "Market", mechanism: Mechanism) -> None:
    """Refuse a mechanism or a kind of feedback that some bidder cannot work with."""
    Levers(mechanism, market)
    check_probabilities(market, mechanism.click_rates[0])
    mechanism.check(len(market.bidders))
    several = len(mechanism.click_rates) > 1
    if several and market.feedback in ("winning_price", "own_price"):
        raise InputError(f'feedback "{market.feedback}" is defined for one slot only')
    revealed = get_args(Feedback) if market.feedback == "full" else (market.feedback, "win_loss")
    for cls, needs in {(type(each), each.feedback) for each in market.bidders}:
        who = f'{cls.__name__} needs "{needs}" feedback'
        if needs not in revealed:
            raise InputError(f'{who}, but the market reveals only "{market.feedback}"')
        if needs != "win_loss" and not mechanism.quotes:
            raise InputError(f"{who}, but {type(mechanism).__name__} defines no quote method")
        if needs not in ("win_loss", "full") and several:
            raise InputError(f"{who}, which is defined for one slot only")
        if several and cls.one_slot:
            raise InputError(f"{cls.__name__} is defined for one slot only")
        if market.is_delayed and not cls.tolerates_delay:
            raise InputError(f"{cls.__name__} must learn at once, so it cannot work with a delay")


def check_campaigns(market: "Market") -> None:
    """Refuse bidders whose terms have no meaning in this market."""
    with_cpa = [bidder.cpa_target is not None for bidder in market.bidders]
    if market.cvr is None and any(with_cpa) and not all(with_cpa):
        one, other = (market.names[with_cpa.index(has)] for has in (True, False))
        raise InputError(
            f"{one} has a cpa_target and {other} has none, so their values would be in different "
            "units. Give the market `cvr`, the conversions per click, and values in money; or "
            "give her roi_target = a conversion's value / her CPA target"
        )
    for name, bidder in zip(market.names, market.bidders, strict=True):
        if bidder.valuation is None:
            continue
        if market.cvr is not None or market.clicks == "drawn":
            raise InputError(f"{name} has a valuation, which needs expected clicks and no cvr")
        if bidder.budget_type == "total" and market.period is not None:
            raise InputError(f"{name}'s valuation restarts each period, so her budget must too")
