"""With default parameters at first price, bidders come near their best fixed multiplier."""

import pytest

import bidsim

KEYWORD_COLUMNS = {"bidder": 0, "keyword": "Keyword", "value": "Bid Value", "budget": "Budget"}
SOURCES = {
    "adwords": {
        "values": {
            "kind": "keywords",
            "path": "adwords/bidder_dataset.csv",
            "arrivals": "adwords/queries.txt",
            "columns": KEYWORD_COLUMNS,
        }
    },
    "adx": {
        "values": {"kind": "matrix", "path": "adx/pub1-sample.txt"},
        "campaigns": {"path": "adx/pub1-budgets.csv", "columns": {"bidder": 0, "budget": 1}},
    },
}


@pytest.fixture(scope="module", params=SOURCES)
def scenario(data, request):
    rest = {"seed": 1, "mechanism": {"kind": "first_price"}, "bidders": [{"kind": "truthful"}]}
    return bidsim.Scenario(SOURCES[request.param] | rest, data)


@pytest.mark.parametrize(
    ("kind", "objective", "least"),
    [
        ("bg_pacing", "value", 0.85),
        ("adaptive_pacing", "value", 0.85),
        ("competitive", "utility", 0.9),
    ],
)
def test_share_of_the_best_fixed_multiplier(scenario, kind, objective, least):
    audit = scenario.with_changes({"bidders.0.kind": kind}).run().audit()
    upper = audit[f"best_fixed_{objective}"] * (1 + audit.accuracy)
    # A few are outbid even at their full value. They have no share, and are left out.
    assert (upper > 0).mean() >= 0.8
    assert (audit[objective] / upper)[upper > 0].mean() >= least
