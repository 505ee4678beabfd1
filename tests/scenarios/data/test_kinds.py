"""What each kind of table means."""

from datetime import datetime

import hypothesis.strategies as st
import numpy as np
import pytest
from hypothesis import given

from bidsim.protocol.errors import InputError
from bidsim.scenarios.data import (
    CampaignFile,
    Keywords,
    Log,
    Prices,
    Source,
    TrafficFile,
    numbering,
)


@pytest.fixture
def save(tmp_path):
    def write(*lines, name="table.csv"):
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
        return tmp_path / name

    return write


def test_sources_are_built_by_kind(tmp_path):
    assert {"keywords", "log", "matrix", "prices"} <= set(Source.kinds())
    source = Source.build({"kind": "keywords", "path": "a.csv", "arrivals": "b.txt"})
    assert source.files(tmp_path) == [tmp_path / "a.csv", tmp_path / "b.txt"]
    assert CampaignFile.build({"path": "a.csv"}).files(tmp_path) == [tmp_path / "a.csv"]


@given(st.lists(st.tuples(*[st.integers(0, 12)] * 3), min_size=1, max_size=60))
def test_a_log_is_each_bidders_highest_bid_in_the_order_of_the_ids(tmp_path_factory, bids):
    path = tmp_path_factory.getbasetemp() / "log.csv"
    rows = "".join(f"a{a},b{b},{v},2024-03-01\n" for a, b, v in bids)
    path.write_text("auction,bidder,value,time\n" + rows)
    auctions, bidders = (sorted({bid[k] for bid in bids}) for k in (0, 1))
    expected = [
        [max([v for a, b, v in bids if (a, b) == (i, j)], default=0) for j in bidders]
        for i in auctions
    ]
    dataset = Log(path).read()
    assert dataset.names == [f"b{j}" for j in bidders]
    assert dataset.values.values.toarray().tolist() == expected
    assert dataset.values.values.data.all()


def test_a_log_with_times_segments_and_budgets_in_any_order(save):
    rows = [
        "a,x,1,2024-03-02T01:30:00+02:00,sport,",
        "b,x,2,2024-03-01 06:00:00,news,10",
        "b,y,3,2024-03-01 06:00:05,news,",
        "c,y,4,2024-03-02 00:15,news,",
        "d,y,5,2024-03-01T23:30:00Z,news,",
    ]
    for order in (rows, rows[::-1]):
        dataset = Log(save("auction,bidder,value,time,segment,budget", *order)).read()
        values = dataset.values
        assert values.values.toarray().tolist() == [[2, 3], [1, 0], [0, 5], [0, 4]]
        assert values.times.tolist() == [6, 23.5, 23.5, 24.25]
        assert [values.segment_names[k] for k in values.segments] == [
            "news",
            "sport",
            "news",
            "news",
        ]
        assert dataset.parameters == {"budget": [10, None]}
        assert dataset.origin == datetime(2024, 3, 1)


def test_a_long_shuffled_log_keeps_its_columns_in_step(save):
    rng = np.random.default_rng(1)
    auction, bidder = np.divmod(rng.permutation(300_000), 30)  # several of DuckDB's row groups
    rows = [f"{a},{b},{a * 30 + b}" for a, b in zip(auction.tolist(), bidder.tolist(), strict=True)]
    values = Log(save("auction,bidder,value", *rows)).read().values.values
    assert np.array_equal(values.toarray().ravel(), np.arange(300_000))


def test_ids_whose_hashes_collide_are_noticed():
    keys = np.array([5, 9, 5])
    assert not numbering._look_up(keys, keys, np.full(8, -1, np.int32), np.empty(3, np.int32))


@pytest.mark.parametrize(
    ("time", "options", "hours", "origin"),
    [
        ("01/02/2024 06:30", {"date_format": "%d/%m/%Y %H:%M"}, 6.5, datetime(2024, 2, 1)),
        ("1706769000", {"time_unit": "seconds"}, 6.5, datetime(2024, 2, 1)),
        ("1.25", {"time_unit": "days"}, 6, None),
        ("90", {"time_unit": "minutes"}, 1.5, None),
    ],
)
def test_times(save, time, options, hours, origin):
    dataset = Log(save("auction,bidder,value,time", f"a,x,1,{time}"), **options).read()
    assert (dataset.values.times.tolist(), dataset.origin) == ([hours], origin)


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        ("time", ["2024-02-01", "01/02/2024"], "row 3, column 'time': .* date_format"),
        ("time", ["2024-02-01", "01-02-03"], "row 3, column 'time': .* date_format"),
        ("time", ["3/12/2024 0:01"] * 2, '03 December 2024 or 12 March .* "%d/%m/%Y %H:%M"'),
        ("time", ["12.3.2024 1:01:07 PM"] * 2, 'date_format = "%d.%m.%Y %I:%M:%S %p"'),
        ("time", ["1706769000", "1"], "row 2, column 'time': .* time_unit"),
        ("segment", ["news", "sport"], "row 3, .* has 'sport' here and 'news' above"),
        ("budget", ["10", "20"], "row 3, .* has 20.0 here and 10.0 above"),
    ],
)
def test_doubtful_logs_are_refused(save, column, cells, message):
    with pytest.raises(InputError, match=message):
        Log(save(f"auction,bidder,value,{column}", *(f"a,x,1,{cell}" for cell in cells))).read()


@pytest.mark.parametrize(
    ("times", "hours"),
    [
        (["2024-03-01 23:30:00-08:00", "2024-03-02T00:30-0800"], [23.5, 24.5]),
        (["2024-03-01 00:30+09", "2024-03-01T23:30:00.0+09:00"], [0.5, 23.5]),
        (["2024-03-01 06:30:00 CET"], [6.5]),
        # Summer time begins, and the third day still starts at hour 48.
        (["2024-03-30 12:00+01:00", "2024-04-01 00:00+02:00"], [12, 48]),
        # It ends, and time does not run backwards.
        (
            ["2024-10-27 02:30+02:00", "2024-10-27 02:15+01:00", "2024-10-28 00:00+01"],
            [2.5, 2.5, 24],
        ),
        # Zones are mixed, and the commonest counts.
        (["2024-03-01 01:00+09", "2024-03-01T00:00Z", "2024-03-01 10:00+09"], [1, 9, 10]),
    ],
)
def test_days_start_at_the_logs_own_midnight(save, times, hours):
    rows = [f"{k},x,1,1,{time}" for k, time in enumerate(times)]
    path = save("auction,bidder,value,price,time", *reversed(rows))
    for reader in (Log, Prices):
        assert reader(path).read().values.times.tolist() == hours


@pytest.mark.parametrize("form", ["%M/%d/%Y %H:%M", "%d/%M/%Y", "%m/%d/%Y %H:%m"])
def test_a_date_format_that_mixes_up_month_and_minute_is_refused(form):
    with pytest.raises(InputError, match="%M is the minute"):
        Log("bids.csv", date_format=form)


def test_a_header_with_commas_is_not_split_at_its_spaces(save):
    path = save("Auction ID,Timestamp,Advertiser,Bid", "1,3/13/2024 0:01,a,0.5")
    with pytest.raises(InputError, match=r"auction id(?!,\w)"):
        Log(path).read()


def test_a_date_format_may_end_in_an_offset(save):
    path = save("value,price,time", "1,1,01/03/2024 11:30 PM -0800")
    assert Prices(path, date_format="%d/%m/%Y %I:%M %p %z").read().values.times.tolist() == [23.5]


def test_mapping_one_column_keeps_the_others_that_are_found_by_name(save):
    path = save("auction,bidder,bid,time,segment", "a,x,1,2024-03-01 09:00,news")
    values = Log(path, columns={"value": "bid"}).read().values
    assert (values.times.tolist(), values.segment_names) == ([9], ("news",))
    assert Log(path, columns={"value": "bid", "time": False}).read().values.times is None
    assert Log(path, columns={"value": "bid", "bidder": "segment"}).read().values.segments is None
    with pytest.raises(InputError, match="value cannot be left out"):
        Log(path, columns={"value": False})


TWO_DAYS = [
    "auction,bidder,value,time",
    *("1,x,1,2024-03-01 09:00:00", "1,y,2,2024-03-01 09:00:01"),
    *("2,x,3,2024-03-01 23:59:59", "2,y,4,2024-03-02 00:00:01"),
    *("1,x,5,2024-03-02 09:00:00", "1,y,6,2024-03-02 09:00:00"),
    *("2,x,7,2024-03-02 10:00:00", "2,y,8,2024-03-02 10:00:00"),
]


def test_reused_ids_are_refused_until_a_gap_settles_them(save):
    path = save(*TWO_DAYS)
    with pytest.raises(InputError, match=r"row 6, column 'auction': .* reused; set auction_gap"):
        Log(path).read()
    with pytest.raises(InputError, match="row 6, column 'auction': the ids start again"):
        Log(path, columns={"time": False}).read()
    for gap, bids in [("1 min", [[1, 2], [3, 4], [5, 6], [7, 8]]), ("2 days", [[5, 6], [7, 8]])]:
        assert Log(path, auction_gap=gap).read().values.values.toarray().tolist() == bids


def test_a_log_sorted_by_bidder_does_not_seem_to_reuse_ids(save):
    path = save(TWO_DAYS[0], *TWO_DAYS[1:5:2], *TWO_DAYS[2:5:2])
    assert Log(path, columns={"time": False}).read().values.shape == (2, 2)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["7,x,1", "1.23457E+15,x,2"], r"row 3, column 'auction': '1.23457E\+15' .* rounded"),
        (['7,"1,23457E+11",1'], "row 2, column 'bidder': .* rounded"),
        (["123456789012345000,x,1", "123456789012345000,x,2"], "zeros after its 15th digit"),
    ],
)
def test_ids_that_a_spreadsheet_rounded_are_refused(save, rows, message):
    with pytest.raises(InputError, match=message):
        Log(save("auction,bidder,value", *rows)).read()


@pytest.mark.parametrize("twin", ["Zo\u00eb.", "ZO\u00cb"])
def test_bidders_who_only_look_the_same_are_refused(save, twin):
    path = save("auction,keyword,bidder,value", "a,a,Zo\u00eb,1", f"b,b,{twin},1")
    for source in (Log(path), Keywords(path, arrivals=save("a", name="queries.txt"))):
        with pytest.raises(InputError, match="look the same"):
            source.read()


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (["hats", "red, shoes", "caps", "Hats"], {}),
        (["Searches", "", "Query", "hats", '"red, shoes"', "caps", "hats "], {}),
        (["n;text", "1;hats", "2;red, shoes", "3;caps", "4;hats"], {"arrivals_column": "text"}),
        (["x;hats", "y;red, shoes", "z;caps", "w;hats"], {"arrivals_column": 1}),
    ],
)
def test_keywords(save, lines, options):
    bids = save("bidder,keyword,value,budget", 'z,"red, shoes",1,', "z,hats,2,9", "a,HATS,3,")
    dataset = Keywords(bids, arrivals=save(*lines, name="queries.txt"), **options).read()
    assert (dataset.names, dataset.parameters) == (["z", "a"], {"budget": [9, None]})
    assert dataset.values.values.toarray().tolist() == [[2, 3], [1, 0], [0, 0], [2, 3]]
    assert dataset.values.segment_names == ("red, shoes", "hats", "caps")
    assert dataset.values.segments.tolist() == [1, 0, 2, 1]


def test_queries_that_match_nothing_are_refused(save):
    bids, queries = save("bidder,keyword,value", "z,hats,2"), save("1,hats", name="queries.txt")
    with pytest.raises(InputError, match="nobody bids on any"):
        Keywords(bids, arrivals=queries).read()


def test_prices_follow_their_times_and_may_be_resampled(save):
    path = save("v,m,c,t,s", "1,2,0,7,x", "3,4,1,5,y", "5,6,0,7,x")
    columns = {"value": "v", "price": "m", "it's clicks": "c", "time": "t", "segment": "s"}
    values = Prices(path, columns=columns, time_unit="hours", resample=True).read().values
    assert values.values.tolist() == [[3], [1], [5]]
    assert values.competing_bids.tolist() == [4, 2, 6]
    assert values.outcomes["it's clicks"].tolist() == [1, 0, 0]
    assert values.segments.tolist() == [1, 0, 0]
    assert values.shape == (None, 1)
    with pytest.raises(InputError, match="did you mean 'price'"):
        Prices(path, columns={"prices": "m"})


def test_campaigns(save):
    path = save(
        "Who;Budget;ROI target;quality;flight_start;flight_end",
        "NA;10,5;;0,5;2024/03/02;2024-03-02",
        "007;;2;;1,5;3 days",
        "x;0;;;2023-01-01;2024-03-01T12:00+02:00",
    )
    campaigns = CampaignFile(path, columns={"bidder": "who"}).read(origin=datetime(2024, 3, 1))
    assert list(campaigns.parameters.items()) == [
        ("NA", {"budget": 10.5, "quality": 0.5, "flight_start": 24, "flight_end": 48}),
        ("007", {"roi_target": 2, "flight_start": 1.5, "flight_end": "3 days"}),
        ("x", {"budget": 0, "flight_start": 0, "flight_end": 10}),
    ]
    with pytest.raises(InputError, match=r"row 2, .* the auctions have none"):
        CampaignFile(path, columns={"bidder": "who"}).read()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            ["bidder,budget", "a,1", "a,2"],
            "row 3, column 'budget': 'a' has 2.0 here, but 1.0 in row 2",
        ),
        (["bidder,budget", "a,1", "Total,1", "b,1"], "row 3: this seems a row of totals"),
        (["bidder,quality", "a,0"], "row 2, column 'quality': .* above 0"),
        (["bidder,quality,Daily budget", "a,1,5"], 'add budget = "Daily budget" to `columns`'),
        (["bidder,budgte", "a,1"], "'budgte' would be ignored"),
        (["bidder,budget", "a,400%"], "'400%' is a percentage"),
        (["bidder,money", "a,1"], "has none of budget"),
        (["bidder,flight_end", "a,01/02/2024"], "row 2, .* date_format"),
        (["bidder,flight_end", "a,3/14/2024", "b,14/3/2024"], "row 3, .* unlike the dates above"),
        (["bidder,status", "a,maybe"], 'row 2, .* statuses = { "maybe" = "enabled" }'),
        (["bidder,budget_type", "a,monthly"], "row 2, .* neither daily nor total"),
        (["bidder,budget", ",5", "a,1"], "row 2, column 'bidder': the cell is empty"),
        (
            ["bidder,budget", "a,$5", "b,€5"],
            "row 3: its currency is '€', but that of row 2 is '\\$'",
        ),
        (["bidder,budget,Currency", "a,5,USD", "b,5,CAD"], "row 3: its currency is 'CAD'"),
        (["bidder,budget,Currency", "a,£5,EUR"], "convert all amounts to one currency"),
        (["bidder,Target CPA", "a,5"], "A CPA target needs the market's conversions per click"),
        (["bidder,flight_end", "a,45352"], "row 2, .* spreadsheet's day number"),
    ],
)
def test_doubtful_campaigns_are_refused(save, lines, message):
    with pytest.raises(InputError, match=message):
        CampaignFile(save(*lines)).read(origin=datetime(2024, 3, 1))


def test_columns_that_seem_to_be_parameters_are_mapped_or_left_out(save):
    header = "id,Budget,Start date,End date,Target ROAS,Spend,Vendor"
    path = save(header, "a,5,2024-03-02,2024-03-03,4,1,v")
    columns = {"bidder": "id", "budget": "Budget"}
    cure = 'add flight_start = "Start date", flight_end = "End date", roi_target = "Target ROAS" to'
    with pytest.raises(InputError, match=cure):
        CampaignFile(path, columns=columns).read()
    columns |= {"flight_start": "Start date", "flight_end": False, "roi_target": "Target ROAS"}
    campaigns = CampaignFile(path, columns=columns).read(origin=datetime(2024, 3, 1))
    assert campaigns.parameters == {"a": {"budget": 5, "flight_start": 24, "roi_target": 4}}
    with pytest.raises(InputError, match="'daily_budget' would be ignored"):
        Log(save("auction,bidder,value,daily_budget", "1,a,1,5")).read()


def test_curves(save):
    rows = [
        f"{region},{hour},{hour * k}" for hour in range(24) for region, k in [("07", 1), (7, 3)]
    ]
    path = save("region,hour,traffic", *reversed(rows))
    assert TrafficFile(path).read() == tuple(range(0, 48, 2))
    assert TrafficFile(path, where={"Region": "07"}).read() == tuple(range(24))
    with pytest.raises(InputError, match="no row has"):
        TrafficFile(path, where={"region": "' OR true --"}).read()
    with pytest.raises(InputError, match="no row for hour 23"):
        TrafficFile(save("region,hour,traffic", *rows[:-2])).read()
    with pytest.raises(InputError, match="row 50, column 'hour': 24 is not a whole number from 0"):
        TrafficFile(save("region,hour,traffic", *rows, "7,24,1")).read()
