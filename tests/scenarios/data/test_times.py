"""A log's times are the same, however its columns spell them."""

from datetime import datetime

import duckdb
import pytest

import bidsim
from bidsim.protocol.errors import InputError
from bidsim.scenarios.data import CampaignFile, Log, Prices
from bidsim.scenarios.drafting import draft

MIDNIGHT = datetime(2024, 3, 14)


@pytest.fixture
def log(tmp_path):
    """A log whose later auction has the lower id."""

    def saved(header, first, second):
        rows = [f"auction,bidder,value,{header}", f"2,a,1,{first}", f"1,a,2,{second}"]
        (tmp_path / "log.csv").write_text("\n".join(rows))
        return tmp_path / "log.csv"

    return saved


def drafted(path):
    scenario = path.with_name("draft.toml")
    scenario.write_text(draft(path, None, path.parent, {}))
    return bidsim.load(scenario)


@pytest.mark.parametrize(
    ("header", "first", "second", "hours"),
    [
        ("Date,Hour", "2024-03-14,7", "2024-03-15,23", [7, 47]),
        ("Timestamp,hr", "14 Mar 2024,7", "15 Mar 2024,23", [7, 47]),
        ("Day,Hour of day", "14/03/2024,07", "14/03/2024,23.0", [7, 23]),
        ("Date,Time", "2024-03-14,07:30:00", "2024-03-15,0:00:01.8", [7.5, 24.0005]),
        ("Date,Hour,Time", "20240314,0,12:15 AM", "20240314,13,1:30:00 pm", [0.25, 13.5]),
        ("event_date,event_time", "2024-03-14,07:30Z", "2024-03-14,9PM", [7.5, 21]),
        ("Date,Hour", "2024-03-14 00:00:00,07:00 - 07:59", "2024-03-15 00:00:00,8", [7, 32]),
        ("Date,Hour", "2024-03-14 00:00:00,0", "2024-03-15 08:30:00,8", [0, 32.5]),
    ],
)
def test_a_draft_joins_a_date_and_a_time_of_day(header, first, second, hours, log):
    scenario = drafted(log(header, first, second))
    assert scenario.table["values"]["columns"]["time_of_day"] == header.split(",")[-1]
    data = scenario.dataset()
    assert (data.values.times.tolist(), data.origin) == (pytest.approx(hours), MIDNIGHT)
    assert data.values.values.toarray().ravel().tolist() == [1, 2]


def test_an_hour_needs_no_mapping_and_counts_only_beside_whole_days(log):
    def times(first, second, **keys):
        return Log(log("time,hour", first, second), **keys).read().values.times.tolist()

    assert times("2024-03-14,7", "2024-03-15,8") == [7, 32]
    assert times("2024-03-14 00:00-08:00,7", "2024-03-15 00:00-08:00,8") == [7, 32]
    assert times("45365,7", "45366,8", time_unit="days") == [7, 32]
    assert times("2024-03-14,7", "2024-03-15,8", columns={"time_of_day": False}) == [0, 24]
    assert times("2024-03-14 15:00,7", "2024-03-15 16:00,dawn") == [15, 40]
    path = log("price,time,hour", "1,2024-03-14,9", "1,2024-03-14,8")
    assert Prices(path).read().values.values.ravel().tolist() == [2, 1]


@pytest.mark.parametrize(
    ("second", "problem"),
    [
        ("2024-03-15,24", "'24' is not an hour from 0 to 23"),
        ("2024-03-15,0.5", "'0.5' is not an hour"),
        ("2024-03-15,", "'' is not an hour"),
        ("2024-03-15 16:00,8", "has another time of day"),
    ],
)
def test_a_doubtful_time_of_day_is_refused(second, problem, log):
    with pytest.raises(InputError, match=f"row 3, column 'h': .*{problem}"):
        Log(log("time,h", "2024-03-14,7", second), columns={"time_of_day": "h"}).read()


def test_half_a_time_is_pointed_out(log, caplog):
    with pytest.raises(InputError, match=r"'07:30' is a time of day; .* time_of_day"):
        Log(log("date,time", "2024-03-14,07:30", "2024-03-14,08:30")).read()
    with pytest.raises(InputError, match="time_of_day needs dates"):
        Log(log("h", "7", "8"), columns={"time_of_day": "h"}).read()
    drafted(log("Date,Stunde", "2024-03-14,7", "2024-03-15,8"))
    assert "'Date' seems to hold whole days" in caplog.text


@pytest.mark.parametrize("as_parquet", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "hours"),
    [
        ("20240314", "20240315", [0, 24]),
        ("2024031407", "2024031523", [7, 47]),
        ("2024031407.0", "2024031523.0", [7, 47]),
        ("202403140730", "202403152315", [7.5, 47.25]),
        ("20240314073036", "20240315000000", [7.51, 24]),
        ("20240314073001800", "20240315000000000", [7.5005, 24]),
        ("1710399600", "1710543600", [7, 47]),  # Unix times
    ],
)
def test_digits_may_spell_a_date(first, second, hours, as_parquet, log):
    path = log("Timestamp", first, second)
    if as_parquet:
        duckdb.read_csv(path).write_parquet(str(path := path.with_suffix(".parquet")))
    data = drafted(path).dataset()
    assert (data.values.times.tolist(), data.origin) == (pytest.approx(hours), MIDNIGHT)


def test_other_digits_need_a_format(log):
    for cell in ("2024131407", "20240314007", "2403140700"):
        with pytest.raises(InputError, match=rf"'{cell}' .* time_unit .* date_format"):
            drafted(log("time", cell, cell)).dataset()
    path = log("time", "24031407", "24031523")
    duckdb.read_csv(path).write_parquet(str(path.with_suffix(".parquet")))
    for each in (path, path.with_suffix(".parquet")):
        assert Log(each, date_format="%y%m%d%H").read().values.times.tolist() == [7, 47]


def test_digits_may_spell_a_flights_dates(tmp_path):
    path = tmp_path / "campaigns.csv"
    path.write_text("bidder,flight_start,flight_end\na,202403140730,2024031600\nb,5,20240316")
    assert CampaignFile(path).read(origin=MIDNIGHT).parameters == {
        "a": {"flight_start": 7.5, "flight_end": 48},
        "b": {"flight_start": 5, "flight_end": 72},
    }
