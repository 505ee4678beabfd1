"""A market's segments. Their totals need a replay, so only pages show them."""

from collections.abc import Iterator

from bidsim.market.market import Market
from bidsim.market.run import Run
from bidsim.protocol.errors import InputError
from bidsim.reporting.summary import Table, headed

_MOST_SEGMENTS = 20


def of_run(run: Run) -> Iterator[Table]:
    if len(run.own_market.segment_names) < 2:
        return
    try:
        rows = run.table("segment").nlargest(_MOST_SEGMENTS, "spend").astype({"segment": str})
    except InputError:  # it was changed while being stepped through, and cannot be replayed
        return
    yield Table("The segments with most revenue", headed(rows.to_dict("records")))


def of_sides(base: Market, against: Market, seed: int) -> Iterator[Table]:
    if len(base.segment_names) < 2 or base.segment_names != against.segment_names:
        return
    old, new = (x.run(seed, trace=1).table("segment").set_index("segment") for x in (base, against))
    rows = old[["auctions"]].copy()
    for metric, column in (("revenue", "spend"), ("welfare", "value")):
        rows[f"{metric}_base"], rows[f"{metric}_against"] = old[column], new[column]
    rows = rows.nlargest(_MOST_SEGMENTS, "revenue_base").reset_index().astype({"segment": str})
    title = "The segments with most revenue, over the whole of the first seed's runs"
    yield Table(title, headed(rows.to_dict("records")))
