"""Numbers and names as people read them: in terminals, pages, figures and messages."""

import math

_HEADINGS = {"name": "bidder"}
_ACRONYMS = {"poa": "PoA", "roi": "ROI", "roas": "ROAS", "cpa": "CPA"}
_UNITS = dict.fromkeys(
    ["revenue", "welfare", "liquid_welfare", "max_regret", "realised_value", "unbilled"],
    "money a run",
) | {
    "clicks": "a run",
    "conversions": "a run",
    "fill_rate": "share of slots",
    "poa": "optimum / liquid welfare",
    "gamma": "best utility / her own",
    "roas": "value / spend",
    "cpa": "money a conversion",
}


def heading(column: str) -> str:
    return _HEADINGS.get(column) or " ".join(_ACRONYMS.get(x, x) for x in column.split("_"))


def with_unit(metric: str) -> str:
    return f"{heading(metric)} ({_UNITS[metric]})" if metric in _UNITS else heading(metric)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: object) -> str:
    """`text` with its control characters spelt out, so that a terminal does not obey them."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))


def shortened(text: object, longest: int) -> str:
    """Printable, and without its middle if it is too long."""
    shown = printable(text)
    return shown if len(shown) <= longest else f"{shown[: longest - 9]}…{shown[-8:]}"


def decimals(x: float, digits: int) -> int:
    """The decimal places that show `digits` significant ones."""
    if x == 0 or not math.isfinite(x):
        return 0
    return max(0, digits - 1 - math.floor(math.log10(abs(x))))


def number(x: float, places: int, sign: str = "") -> str:
    """To so many decimal places, or with an exponent where that would be long. NaN is a dash."""
    if math.isnan(x):
        return "-"
    return f"{x:{sign}.5g}" if places > 10 or abs(x) >= 1e15 else f"{x:{sign},.{places}f}"


def significant(x: float, digits: int = 6) -> str:
    return number(x, decimals(x, digits))


def amount(x: float, margin: float = math.nan, sign: str = "", digits: int = 5) -> str:
    """To the second digit of its `margin` of error or, without one, to at most `digits`."""
    if x == 0:
        return "0"
    if 1e-9 * abs(x) < margin < math.inf:
        return number(x, decimals(margin, 2), sign)
    text = number(x, decimals(x, digits), sign)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def with_margin(mean: float, margin: float) -> str:
    spread = f" ± {amount(margin, margin)}" if margin > 1e-9 * abs(mean) else ""
    return amount(mean, margin) + spread


def change(share: float) -> str:
    """A relative change, as a percentage with its sign."""
    return f"{share:+.2%}" if math.isfinite(share) else "-"


def percentage(share: float, margin: float = math.nan, sign: str = "") -> str:
    """With its `margin` of error, if it has one, and to the first digit of that."""
    if not math.isfinite(share):
        return "-"
    if not 5e-6 < margin < math.inf:
        return f"{share:{sign}.1%}"
    places = min(max(decimals(100 * margin, 1), 1), 3)
    return f"{share:{sign}.{places}%} ± {margin:.{places}%}"
