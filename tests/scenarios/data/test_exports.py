"""What ad platforms and warehouses export loads as it was saved."""

import csv
import gzip
import json
import re
import zipfile
from datetime import date, datetime, timedelta

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest

import bidsim
from bidsim.agents import Truthful
from bidsim.mechanisms import SecondPrice
from bidsim.protocol.errors import InputError
from bidsim.scenarios.data import CampaignFile, Log, Matrix, TrafficFile, formats

REPORT = [
    ["Campaign report"],
    ["May 1, 2024 - May 7, 2024"],
    [
        "Campaign status",
        "Campaign",
        "Budget",
        "Budget type",
        "Currency code",
        "Target ROAS",
        "Cost",
    ],
    ["Enabled", "Mugs, café", "2,400.00", "Daily", "USD", "350.00%", "1,980.25"],
    ["Paused", "Rugs", "$15.50", "Daily", "USD", " --", "0.00"],
    ["Enabled", "Total Wine", "600", "Campaign Total", "USD", "0.00%", "12.40"],
    ["Total: Campaigns", " --", " --", " --", "USD", " --", "1992.65"],
    ["Total: Account", "", "", "", "USD", "", "1992.65"],
]
CAMPAIGNS = {
    "Mugs, café": {"budget_type": "daily", "budget": 2400, "roi_target": 3.5, "status": "enabled"},
    "Rugs": {"budget_type": "daily", "budget": 15.5, "status": "paused"},
    "Total Wine": {"budget_type": "total", "budget": 600, "status": "enabled"},
}
COLUMNS = {"bidder": "Campaign", "roi_target": "Target ROAS"}


def write(path, rows, encoding="utf-8", **dialect):
    opener = {".gz": gzip.open, ".zst": formats.zstd.open}.get(path.suffix, open)
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    elif ".jsonl" in path.suffixes:
        with opener(path, "wt") as file:
            file.writelines(json.dumps(dict(zip(rows[2], r, strict=True))) + "\n" for r in rows[3:])
    else:
        with opener(path, "wt", encoding=encoding, newline="") as file:
            csv.writer(file, **dialect).writerows(rows)
    return path


@pytest.fixture
def save(tmp_path):
    def saved(*lines):
        (tmp_path / "table.csv").write_text("\n".join(lines), encoding="utf-8")
        return tmp_path / "table.csv"

    return saved


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("report.csv", {}),
        ("report.csv", {"encoding": "utf-16", "delimiter": "\t"}),
        ("report.csv.gz", {"encoding": "utf-8-sig", "quoting": csv.QUOTE_ALL}),
        ("report.csv.zst", {"delimiter": ";"}),
        ("report.xlsx", {}),
        ("report.jsonl.gz", {}),
    ],
)
def test_a_report_loads_as_saved_and_its_totals_are_counted(tmp_path, caplog, name, how):
    path = write(tmp_path / name, REPORT, **how)
    assert CampaignFile(path, columns=COLUMNS).read().parameters == CAMPAIGNS
    assert "skipped 2 rows of totals" in caplog.text


def test_an_encoding_is_named_and_never_guessed(tmp_path):
    path = write(tmp_path / "report.csv", REPORT, "cp1252")
    with pytest.raises(InputError, match='encoding = "cp1252"'):
        CampaignFile(path, columns=COLUMNS).read()
    assert CampaignFile(path, columns=COLUMNS, encoding="cp1252").read().parameters == CAMPAIGNS
    with pytest.raises(InputError, match="'rot13' is not known"):
        CampaignFile(path, encoding="rot13")


def test_a_workbooks_cells_keep_their_types_and_rows(tmp_path):
    rows = [["bidder", "budget", "roi_target", "flight_end"], [7, 1.234, 4, date(2024, 3, 2)]]
    path = write(tmp_path / "a.xlsx", [*rows, [], ["x", 5]])
    book = openpyxl.load_workbook(path)
    book.active["C2"].number_format = "0.00%"
    book.save(path)
    assert CampaignFile(path).read(origin=datetime(2024, 3, 1)).parameters == {
        "7": {"budget": 1.234, "roi_target": 4, "flight_end": 48},
        "x": {"budget": 5},
    }
    book.active["B4"] = "#DIV/0!"
    book.create_sheet("Notes").append(["Made by hand"])
    for row in rows:
        (book["Old"] if "Old" in book else book.create_sheet("Old")).append(row)
    book.save(path)
    with pytest.raises(InputError, match="has the sheets 'Sheet', 'Old'; choose one"):
        CampaignFile(path).read()
    with pytest.raises(InputError, match=r"a\.xlsx, row 4, column 'budget': '#DIV/0!'"):
        CampaignFile(path, sheet="Sheet").read()


def test_a_folder_of_parquet_parts(tmp_path):
    for day, query in enumerate(["1 AS auction, 2 AS value", "2.5::DOUBLE AS value, 2 AS auction"]):
        (part := tmp_path / "log" / f"segment=s{day}").mkdir(parents=True)
        duckdb.sql(f"SELECT {query}, 'a' AS bidder").write_parquet(str(part / "part-0.parquet"))
    (tmp_path / "log" / "_SUCCESS").touch()
    values = Log("log").read(tmp_path).values
    assert values.values.toarray().tolist() == [[2], [2.5]]
    assert values.segment_names == ("s0", "s1")
    assert len(Log("log").files(tmp_path)) == 2


@pytest.mark.parametrize(
    ("lines", "budgets"),
    [
        (['a,"1.250,00"', 'b,"40,50 €"', 'Total: Campañas,"1290,50"'], [1250, 40.5]),
        (['a,"$1,250"', "b,$40"], [1250, 40]),
        (['a,"1,250"', "b,40.50"], [1250, 40.5]),
        (['a,"₹1,25,000.00"', "b,INR 40"], [125_000, 40]),
        ([",0", "a,1'250.00", "b,40", "a,1250"], [1250, 40]),
    ],
)
def test_amounts_that_read_one_way(save, lines, budgets):
    campaigns = CampaignFile(save("bidder,budget", *lines)).read().parameters
    assert [each["budget"] for each in campaigns.values()] == budgets


def test_amounts_that_read_two_ways_and_percentages_by_header(save):
    with pytest.raises(InputError, match=r"row 3: '1,250' may mean 1250"):
        CampaignFile(save("bidder,budget", "b,40", 'a,"1,250"')).read()
    source = CampaignFile(save("bidder,ROAS (%)", "a,400", "b,250%"), columns={"roi_target": 1})
    assert source.read().parameters == {"a": {"roi_target": 4}, "b": {"roi_target": 2.5}}


@pytest.mark.parametrize("none", ["", "0", "--"])
def test_daily_and_lifetime_budgets_in_a_column_each(save, none):
    path = save("bidder,Daily budget,Lifetime budget", f"a,{none},300", f"b,100,{none}")
    campaigns = CampaignFile(path, columns={"budget": "Daily budget"}).read().parameters
    assert campaigns == {"a": {"budget": 300, "budget_type": "total"}, "b": {"budget": 100}}


def test_a_campaign_with_both_budgets_keeps_one(save, caplog):
    path = save("bidder,budget,total_budget,budget_type", "a,10,300,daily", "b,10,300,total")
    assert [row["budget"] for row in CampaignFile(path).read().parameters.values()] == [10, 300]
    assert "1 with a 'budget' go without 'total_budget'" in caplog.text
    assert "budget" not in CampaignFile(path, columns={"budget": False}).read().parameters["b"]


def test_a_lifetime_budget_under_another_header_is_not_passed_over(save):
    with pytest.raises(InputError, match='total_budget = "Ad set lifetime budget"'):
        CampaignFile(save("bidder,budget,Ad set lifetime budget", "a,,300")).read()


def test_a_shared_budget_is_not_given_to_each_campaign(save):
    head = "bidder,budget,Budget name,status"
    path = save(head, "a,100,Pool,on", "b,100,--,on", "c,100,Pool,paused")
    assert CampaignFile(path).read().parameters["a"] == {"budget": 100, "status": "enabled"}
    with pytest.raises(InputError, match="'a' and 'c' share the budget 'Pool'"):
        CampaignFile(save(head, "a,100,Pool,on", "b,100,--,on", "c,100,Pool,on")).read()


def test_targets_and_caps_as_platforms_write_them(save):
    path = save("bidder,Target ACOS,Max CPC", "a,25%,0.00", "b,0%,1.5")
    campaigns = CampaignFile(path, columns={"roi_target": "Target ACOS"}).read().parameters
    assert campaigns == {"a": {"roi_target": 4}, "b": {"max_bid": 1.5}}
    with pytest.raises(InputError, match="'Target ACOS' would be ignored"):
        CampaignFile(path).read()


@pytest.mark.parametrize(("header", "cell"), [("Target ROAS", "400"), ("Target ACOS", "25")])
def test_a_percentage_without_its_sign_is_not_taken_for_a_ratio(save, header, cell):
    def target(name, text):
        file = CampaignFile(save(f"bidder,{name}", f"a,{text}"), columns={"roi_target": name})
        return file.read().parameters["a"]["roi_target"]

    assert target(header, f"{cell}%") == target(f"{header} (%)", cell) == 4
    with pytest.raises(InputError, match=f"may mean {cell}% or {cell}00%"):
        target(header, cell)


@pytest.fixture
def four_days(tmp_path):
    """A lone bidder with one auction a day, and a reserve of 1."""
    rows = (f"{day},a,5,2024-03-0{day} 12:00" for day in (1, 2, 3, 4))
    (tmp_path / "log.csv").write_text("\n".join(["auction,bidder,value,time", *rows]))
    table = {"values": {"kind": "log", "path": "log.csv"}, "campaigns": {"path": "table.csv"}}
    table |= {"mechanism": {"kind": "gsp", "reserve": 1}, "bidders": [{"kind": "truthful"}]}
    return bidsim.Scenario(table, tmp_path)


def test_a_campaign_that_has_ended_ran_until_then(save, four_days):
    save("bidder,status,flight_end", "a,Ended,2024-03-02")
    assert four_days.run().revenue == 2


def test_a_total_budget_that_cannot_be_cut_to_the_log_is_named(save, four_days, caplog):
    save("bidder,total_budget,flight_start", "a,80,2024-01-01")
    assert four_days.run().budgets.tolist() == [80]
    assert "1 of the total budgets began before the log" in caplog.text


@pytest.mark.parametrize(
    ("changes", "budget"),
    [
        ({}, 40),
        ({"rounds": 1}, 10),
        ({"arrivals": {"kind": "poisson", "duration": "2 days"}}, 20),
        ({"bidders.a.budget": 80}, 40),
        ({"bidders.a.budget": 60}, 30),
        ({"bidders.0.budget": 60}, 30),
        ({"bidders.a.flight_end": "2024-03-14"}, 20),
        ({"bidders.a.flight_start": "2024-03-02"}, 48),
        ({"bidders.a.flight_start": "1 day"}, 48),
        ({"bidders.a.flight_end": None}, 80),
        ({"bidders.a.budget_type": "daily"}, 80),
        ({"events": [{"kind": "change", "at": 1, "budgets": {"a": 60}}]}, 30),
        ({"events": [{"kind": "change", "at": 1, "budgets": {"0": 60}}]}, 30),
        (
            {"events": [{"kind": "change", "at": 1, "budgets": {"a": 60}}]}
            | {"bidders.a.budget": None},
            30,
        ),
    ],
    ids=repr,
)
def test_a_run_gets_its_share_of_a_total_budget_however_it_is_changed(
    save, four_days, changes, budget
):
    save("bidder,total_budget,flight_start,flight_end", "a,80,2024-02-28,2024-03-06")  # 8 days
    four_days.run()
    assert four_days.with_changes(changes).run().budgets.tolist() == [pytest.approx(budget)]


def test_totals_in_a_log_are_skipped_but_a_bidder_called_total_is_not(save):
    lines = ["Total,1,5", "b,1,2", "Total,--,7", "Total,2,3", "Grand total,,10"]
    data = Log(save("bidder,auction,value", *lines)).read()
    assert (data.names, data.values.values.toarray().tolist()) == (["b", "Total"], [[2, 5], [0, 3]])
    assert Log(save("auction,bidder,value", "1,a,5", "Total,1,5")).read().names == ["a"]


def test_a_campaign_is_not_taken_for_totals(save):
    path = save("budget_type,bidder,budget", "total,a,1", "daily,Total - Brand,2", "total,b,3")
    for columns in ({}, {"budget_type": False}):
        assert len(CampaignFile(path, columns=columns).read().parameters) == 3


def test_an_accent_is_the_same_however_it_is_encoded(save):
    path = save("auction,bidder,value", "1,Zo\u00eb,1", "2,Zoe\u0308,1")
    assert Log(path).read().names == ["Zo\u00eb"]


def times(save, *cells, **options):
    rows = [f'{k},a,1,"{cell}"' for k, cell in enumerate(cells)]
    data = Log(save("auction,bidder,value,time", *rows), **options).read()
    return [data.origin.replace(tzinfo=None) + timedelta(hours=t) for t in data.values.times]


@pytest.mark.parametrize(
    "form",
    [
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%y %I:%M:%S %p",
        "%d.%m.%Y %H:%M:%S.%f",
        "%d %b %Y %H:%M:%S PDT",
        "%A, %B %d, %Y %I:%M:%S %p",
        "%Y-%m-%d %H:%M:%S Europe/Paris",
        "%Y-%m-%d %H:%M:%S GMT+0530",
    ],
)
def test_dates_that_read_one_way(save, form):
    dates = [datetime(2024, 3, 14, 9, 5, 7), datetime(2024, 4, 2, 22, 30, 59)]
    assert times(save, *(each.strftime(form) for each in dates)) == dates


def test_summer_time_by_name(save):
    cells = ["2024-03-30 23:30 GMT", "2024-03-31 00:45 GMT", "2024-03-31 02:15 BST"]
    assert times(save, *cells) == [datetime.fromisoformat(each[:-4]) for each in cells]
    for zones, named in [(("GMT", "IST"), "IST"), (("CET", "XYZT"), "XYZT")]:
        with pytest.raises(InputError, match=f"row 3, .* the time zone '{named}'"):
            times(save, *(f"2024-03-30 09:00 {zone}" for zone in zones))


@pytest.mark.parametrize("cell", ["March 2024", "09:00", "14/03/24", "31/02/2024", "Monday 9:00"])
def test_a_date_is_never_completed_by_a_guess(save, cell):
    with pytest.raises(InputError, match="row 2, column 'time'"):
        times(save, cell)


@pytest.mark.parametrize("stray", ["1970-01-01 00:00", "2099-12-31 00:00", "2024-02-01 09:00"])
def test_a_stray_date_is_named(save, stray):
    cells = [datetime(2024, 3, 1) + timedelta(minutes=50 * k) for k in range(200)]
    cells.insert(50, stray)
    with pytest.raises(InputError, match=r"row 52, column 'time': this time lies .* max_pause"):
        times(save, *cells)
    assert len(times(save, *cells, max_pause="100000 days")) == 201


def test_traffic_by_day_names_and_times_of_day(save):
    days = ["Sunday", "mon", "Tue", "WEDNESDAY", "Thursday", "Friday", "Sat"]
    rows = [f"{day},{h:02}:00 - {h:02}:59,{k}%" for k, day in enumerate(days) for h in range(24)]
    curve = TrafficFile(save("Day of the week,Hour,traffic", *rows)).read()
    assert curve[::24] == (0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0)


def test_stray_quotation_marks_swallow_no_rows(save):
    path = save("auction\tbidder\tvalue\tquery", '1\ta\t1\t"red', "1\tb\t2\that", '2\ta\t3\t9"')
    with pytest.raises(
        InputError, match=r"row 2: check its quotation marks, or set quoted = false"
    ):
        Log(path).read()
    assert Log(path, quoted=False).read().values.values.nnz == 3
    assert Log(path, quoted=True).read().values.values.nnz == 1


@pytest.mark.parametrize("slip", ["Bolt Inc.", "Bolt, Inc", "Bólt Inc", "BoltInc"])
def test_a_bidder_typed_once_another_way_is_named(save, slip):
    rows = ["1,Bolt Inc,1", "2,Bolt Inc,1", f'3,"{slip}",1']
    with pytest.raises(InputError, match=r"row \d, column 'bidder': .* look the same"):
        Log(save("auction,bidder,value", *rows)).read()


def test_bidders_whose_marks_matter_stay_apart(save):
    names = ["C", "C++", "1.5", "15", "Brand - US", "Brand US"]
    rows = [f"{k},{name},1" for k in range(2) for name in names]
    assert sorted(Log(save("auction,bidder,value", *rows)).read().names) == sorted(names)


def test_a_logs_multipliers_rates_and_payments(save):
    rows = ["2,a,1,0.25,,2%", "1,b,3,,0.5,0.1", "1,a,2,1,0.25,0.3", "1,a,2,0.5,1,0.4", "2,b,0,0,,0"]
    data = Log(save("auction,bidder,value,multiplier,paid,ctr", *rows)).read()
    assert data.values.values.toarray().tolist() == [[4, 3], [4, 0]]
    assert {name: each.toarray().tolist() for name, each in data.by_bid.items()} == {
        "bid": [[2, 3], [1, 0]],
        "ctr": [[0.4, 0.1], [0.02, 0]],
        "paid": [[1.25, 0.5], [0, 0]],
    }
    for row, problem in [("1,a,1,0,,0", "needs a multiplier above 0"), ("1,a,1,1,,2", "0 to 1")]:
        with pytest.raises(InputError, match=f"row 2, .*{problem}"):
            Log(save("auction,bidder,value,multiplier,paid,ctr", row)).read()


@pytest.mark.parametrize("start", ["", "a,b\n1,2\n"])
def test_limits_on_lines_and_columns(tmp_path, start):
    (tmp_path / "long.csv.gz").write_bytes(gzip.compress(f"{start}{'1' * 2_000_001}\n".encode()))
    with pytest.raises(InputError, match="a line above the limit of 2,000,000 characters"):
        Matrix(tmp_path / "long.csv.gz").read()
    (tmp_path / "wide.csv").write_text(start + "1," * 20_001)
    with pytest.raises(InputError, match="limit of 20,000 columns"):
        Matrix(tmp_path / "wide.csv").read()


def test_arrivals_from_pandas_and_masked_values():
    stamps = pd.Series(pd.to_datetime(["2024-03-01 06:00", "2024-03-02 07:30"]))
    bidders, values = [Truthful(), Truthful()], np.ma.array([[9, 2], [1, 4]], mask=[[1, 0], [0, 0]])
    for arrivals in (stamps, stamps.dt.tz_localize("Asia/Tokyo"), stamps - stamps[0].normalize()):
        run = bidsim.Market(bidders, SecondPrice(), values, arrivals=arrivals).run()
        assert (run.timeline.times[:2].tolist(), run.value.tolist()) == ([6, 31.5], [0, 6])
    with pytest.raises(InputError, match="competing_bids must be numbers"):
        bidsim.Market(bidders, SecondPrice(), values, competing_bids=stamps)
    with pytest.raises(InputError, match="competing_bids has masked entries"):
        bidsim.Market(bidders, SecondPrice(), values, competing_bids=values[:, 0])


@pytest.mark.parametrize("header", ["Period", "Budget interval", "Type", "Renews"])
def test_a_column_of_budget_periods_is_known_by_its_cells(header, save):
    def read(*cells, **columns):
        rows = (f"{name},7,{cell}" for name, cell in zip("ab", cells, strict=True))
        return CampaignFile(save(f"bidder,budget,{header}", *rows), columns=columns).read()

    assert read("Lifetime", "per day").parameters == {
        "a": {"budget": 7, "budget_type": "total"},
        "b": {"budget": 7, "budget_type": "daily"},
    }
    with pytest.raises(InputError, match=f"column '{header}': 'weekly' .* period = \"weekly\""):
        read("weekly", "")
    plain = {"a": {"budget": 7}, "b": {"budget": 7}}
    assert read("weekly", "weekly", budget_type=False).parameters == plain
    if "Budget" in header:
        with pytest.raises(InputError, match="'7 days' is neither daily nor total"):
            read("7 days", "7 days")
    else:
        assert read("March 2024", "Search").parameters == plain


def test_periods_of_other_things_are_not_the_budgets(save):
    path = save("bidder,budget,Billing period,Frequency cap unit", "Daily,7,Monthly,week")
    assert CampaignFile(path).read().parameters == {"Daily": {"budget": 7}}


def with_edited_xml(path, old, new):
    with zipfile.ZipFile(path) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    with zipfile.ZipFile(path, "w") as book:
        for name, part in parts.items():
            book.writestr(name, re.sub(old, new, part))
    return path


@pytest.mark.parametrize("column", ["bidder", "budget", "status"])
def test_a_formula_without_a_saved_result_is_refused(column, tmp_path):
    row = {"bidder": "b", "budget": 5, "status": "on", "note": "=1+1"} | {column: "=A2"}
    path = write(tmp_path / "a.xlsx", [list(row), ["a", 1, "on", "=1+1"], list(row.values())])
    with pytest.raises(InputError, match=f"row 3, column '{column}': .*formula .* no saved result"):
        CampaignFile(path).read()


def test_a_formulas_saved_result_is_read_unless_it_is_a_placeholder(tmp_path):
    def saved(cell):
        path = write(tmp_path / "a.xlsx", [["bidder", "budget", "note"], ["a", "=2*3", "=1+1"]])
        return with_edited_xml(path, rb'<c r="B2".*?</c>', b'<c r="B2"' + cell + b"</c>")

    assert CampaignFile(saved(b"><f>2*3</f><v>6</v>")).read().parameters == {"a": {"budget": 6}}
    assert CampaignFile(saved(b' t="str"><f>""</f><v></v>')).read().parameters == {"a": {}}
    path = saved(b"><f>2*3</f><v>0</v>")  # as XlsxWriter leaves it, for Excel to work out
    with pytest.raises(InputError, match="no saved result"):
        CampaignFile(path).read()
    with_edited_xml(path, b'fullCalcOnLoad="1"', b"")
    assert CampaignFile(path).read().parameters == {"a": {"budget": 0}}


@pytest.mark.parametrize(
    ("form", "clash"),
    [
        ("[$€-407]#,##0.00", "€"),
        ('#,##0.00\\ "zł"', "zł"),
        ("[$GBP]\\ 0.00", "GBP"),
        ("[$$-409]#,##0.00", None),
        ("[$-407]0.00", None),
        ("#,##0.00\\ _€", None),  # a space as wide as the sign
    ],
)
def test_a_cells_format_shows_its_currency(form, clash, tmp_path):
    path = write(tmp_path / "a.xlsx", [["bidder", "budget"], ["a", 1.234], ["b", 2500]])
    book = openpyxl.load_workbook(path)
    book.active["B2"].number_format, book.active["B3"].number_format = '"$"#,##0.00', form
    book.save(path)
    if clash:
        with pytest.raises(InputError, match=f"row 3: its currency is '{clash}'"):
            CampaignFile(path).read()
    else:
        found = CampaignFile(path).read()
        assert found.parameters == {"a": {"budget": 1.234}, "b": {"budget": 2500}}
        assert found.currencies == ("$",)


def test_multipliers_that_may_be_percentages_are_refused_until_settled(save):
    def values(header, first, second, **keys):
        path = save(f"auction,bidder,value,{header}", f"1,a,2,{first}", f"2,a,6,{second}")
        log = Log(path, columns={"multiplier": header}, **keys)
        return log.read().values.values.toarray().ravel().tolist()

    with pytest.raises(InputError, match=r"row 3, column 'm': '100' .* multiplier = 100"):
        values("m", 50, 100)
    assert values("m", 50, 100, divide_by={"multiplier": 100}) == [4, 6]
    assert values("m", 50, 100, divide_by={"multiplier": 1}) == [0.04, 0.06]
    assert values("m %", 50, 600) == values("m", "50%", "600%") == [4, 1]
    assert values("m", 0.5, 2) == [4, 3]
