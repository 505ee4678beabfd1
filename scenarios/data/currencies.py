"""Whether the amounts of a market are all in one currency. bidsim converts none."""

import itertools
from collections.abc import Iterable

HEADERS = ("currency", "currency code", "account currency", "budget currency")
_CODES = {
    "$": "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP BRL",
    "¥": "JPY CNY",
    "￥": "JPY CNY",
    "kr": "SEK NOK DKK ISK",
    **{"€": "EUR", "£": "GBP", "₹": "INR", "₩": "KRW", "₺": "TRY", "₪": "ILS", "₽": "RUB"},
    **{"₫": "VND", "₱": "PHP", "฿": "THB", "zł": "PLN", "Kč": "CZK", "US$": "USD", "R$": "BRL"},
    **{"CA$": "CAD", "C$": "CAD", "A$": "AUD", "AU$": "AUD", "NZ$": "NZD", "MX$": "MXN"},
    **{"S$": "SGD", "HK$": "HKD", "NT$": "TWD", "CN¥": "CNY", "JP¥": "JPY"},
}
CODES = frozenset(" ".join(_CODES.values()).split())


def clash(currencies: Iterable[str]) -> tuple[str, str] | None:
    """Two of these signs or codes that cannot be the same currency, if there are any."""
    codes = {each: set(_CODES.get(each, each.upper()).split()) for each in currencies}
    pairs = itertools.combinations(codes, 2)
    return next(((one, other) for one, other in pairs if not codes[one] & codes[other]), None)
