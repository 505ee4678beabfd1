"""Files as people save them: the clean file's result, or a message that names the cause."""

import gzip
import subprocess
import sys

import duckdb
import hypothesis.strategies as st
import numpy as np
import pytest
from hypothesis import given

from bidsim.protocol.errors import InputError
from bidsim.scenarios.data import Log, Matrix
from bidsim.scenarios.data.table import FileTable, opened

CLEAN = "auction,bidder,value\na1,007,1.5\na1,NA,2.25\na2,7,3\n"
BODY = CLEAN.partition("\n")[2]
BY_POSITION = {"auction": 0, "bidder": 1, "value": 2}


@pytest.fixture
def save(tmp_path):
    def write(text, name="bids.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


def assert_clean(dataset):
    assert dataset.names == ["007", "7", "NA"]
    assert dataset.values.values.toarray().tolist() == [[1.5, 0, 2.25], [0, 3, 0]]


FORMS = {
    "clean": lambda text: text,
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "aligned": lambda text: "  " + text.replace(",", "   "),
    "mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2),
    "stray spaces": lambda text: text.replace(",", " , ").replace("value", "VALUE"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n  \n,,\n"),
    "title": lambda text: "Bids of 2024\n\n" + text,
    "padded title": lambda text: "Bids of 2024,,\n,,\n" + text,
    "trailing commas": lambda text: text.replace("\n", ",\n"),
    "quotes": lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"',
}


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_give_the_clean_result(save, form):
    assert_clean(Log(save(FORMS[form](CLEAN))).read())
    assert_clean(Log(save(FORMS[form](CLEAN)), columns=BY_POSITION).read())
    assert_clean(Log(save(FORMS[form](BODY)), columns=BY_POSITION).read())


@pytest.mark.parametrize("delimiter", ";\t|,")
def test_spaces_in_a_title_and_a_header_are_no_delimiter(save, delimiter):
    text = "Auction log by bidder 2024\nAuction ID,Bidder,Bid Value\n" + BODY
    path = save(text.replace(",", delimiter))
    assert_clean(Log(path, columns={"auction": 0, "value": 2}).read())
    with pytest.raises(InputError, match="unknown column 'auction'; did you mean 'auction id'"):
        Log(path).read()


def test_gzip_and_parquet(save, tmp_path):
    assert_clean(Log(save(gzip.compress(CLEAN.encode()), "bids.CSV.GZ")).read())
    table = duckdb.read_csv(str(save(CLEAN)), dtype={"bidder": "VARCHAR"})
    table.write_parquet(str(tmp_path / "bids.parquet"))
    assert_clean(Log("bids.parquet").read(tmp_path))
    table.select("auction, bidder, 2.5 - value AS value").write_parquet(str(tmp_path / "bad.pq"))
    with pytest.raises(InputError, match=r"bad\.pq, row 3, column 'value': '-0\.5' is out of"):
        Log("bad.pq").read(tmp_path)


@pytest.mark.parametrize("cell", ["oops", "NaN", "inf", "-1", "", "#DIV/0!"])
def test_a_bad_cell_is_reported_with_the_editors_line(save, cell):
    text = f'Title\n\nauction,bidder,value,note\na1,x,1,"two\nlines"\n\n,,,\na2,x,{cell},\n'
    with pytest.raises(InputError, match=r"bids\.csv, row 8, column 'value'"):
        Log(save(text)).read()


def test_a_bad_cell_far_down(save):
    text = CLEAN + "a3,x,1\n\n" * 5000 + "a4,x,one\n"
    with pytest.raises(InputError, match="row 10005, column 'value': 'one' is not a number"):
        Log(save(text)).read()


@pytest.mark.parametrize(
    "first", ["a1,x,oops", "a0,x,n/a", "a0,x,", "a0,12,oops", "a0,x", "a,x,€1k"]
)
def test_a_spoilt_first_row_is_not_taken_for_a_header(save, first):
    with pytest.raises(InputError, match=r"row [12]\b"):
        Log(save(f"{first}\n{BODY}"), columns=BY_POSITION).read()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n1,2,3\n4,5,6\n", "row 1: it has 2 cells where the table has 3"),
        ("a,b\n1,2\n3\n4,5\n", "row 3: it has 1 cell"),
        ("a,b\n1,2\n3,4,5\n", "row 3: it has 3 cells"),
        ("a,b\n" + "1,2\n" * 300 + "3,4,5\n", "row 302: it has 3 cells"),
        ("1 2\n3 4\n5 6 7\n", "row 3: it has 3 cells"),
        ('a,b\n1,2\n3,"4\n5,6\n', "row 3: check its quotation marks"),
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b\n", "no rows of data"),
        ("é,b\n1,2\n".encode("cp1252"), "not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16-le"), "not UTF-8 text.* encoding ="),
        ("a,a\n1,2\n", "2 columns are named 'a'"),
        (",a,b\n0,1,2\n", "seems to label the rows"),
        ("Round,a,b\n0,1,2\n", "seems to label the rows"),
        ("0,1,2\n.5,.2,.1\n", "set header = true or header = false"),
        ("ann\n1,5\n2,25\n", "two values, or one with a decimal comma"),
        ("a;b\n950;1.234\n", r"row 2: '1\.234' may mean 1234 .* set decimal"),
        ("a\tb\n950\t1,234\n", "row 2: '1,234' may mean 1234 .* set decimal"),
        ("a;b\n1,5;1.234\n", "row 2, column 'b': '1.234' may mean 1234"),
        (
            'a,b\n1.5,"2.480,00"\n',
            "row 2, column 'b': .* has the decimal mark ',', .* decimal = \",\"",
        ),
    ],
    ids=range(20),
)
def test_faulty_and_ambiguous_files_name_the_cause(save, text, message):
    with pytest.raises(InputError, match=message):
        Matrix(save(text)).read()


@pytest.mark.parametrize(
    ("text", "options", "values"),
    [
        ("a;b\n950;1.234\n", {"decimal": ","}, [[950, 1234]]),
        ("a;b\n950;1.234\n", {"decimal": "."}, [[950, 1.234]]),
        ("a;b\n1 234,5;1.234.567\n", {"decimal": ","}, [[1234.5, 1234567]]),
        ('a,b\n"1,234.5",2\n', {"decimal": "."}, [[1234.5, 2]]),
        ("a;b\n2.480,00;1 200\n", {}, [[2480, 1200]]),
        ('a,b\n"2,480.00","1,200,000"\n', {}, [[2480, 1_200_000]]),
        ("a;b\n1,234;0,5\n", {}, [[1.234, 0.5]]),
        ("1,5;2,5\n3,5;4,5\n", {}, [[1.5, 2.5], [3.5, 4.5]]),
        ("1;2\n" * 3000 + "0,5;1\n", {}, [[1, 2]] * 3000 + [[0.5, 1]]),
        ("ann\n1,5\n2,25\n", {"delimiter": ";"}, [[1.5], [2.25]]),
        ("0,1,2\n.5,.2,.1\n", {"header": True}, [[0.5, 0.2, 0.1]]),
        ("0,1,2\n.5,.2,.1\n", {"header": False}, [[0, 1, 2], [0.5, 0.2, 0.1]]),
        ("1,2,3\n.5,.2,.1\n", {}, [[1, 2, 3], [0.5, 0.2, 0.1]]),
        ("round,a,b\n0,1,2\n", {"columns": ["B", 1]}, [[2, 1]]),
        ("3\n4\n", {}, [[3], [4]]),
    ],
    ids=range(15),
)
def test_evidence_or_an_option_settles_the_reading(save, text, options, values):
    assert Matrix(save(text), **options).read().values.values.tolist() == values


@given(
    st.integers(1, 4).flatmap(
        lambda n: st.lists(st.lists(st.floats(0, 1e9), min_size=n, max_size=n), min_size=1)
    ),
    st.sampled_from(",;\t "),
    st.lists(st.sampled_from(["\n", "\r\n", "\n\n", "\r\n \r\n"]), min_size=1),
)
def test_a_matrix_survives_saving(tmp_path_factory, values, delimiter, ends):
    path = tmp_path_factory.getbasetemp() / "matrix.txt"
    lines = [delimiter.join(map(repr, row)) + ends[k % len(ends)] for k, row in enumerate(values)]
    path.write_bytes("".join(lines).encode())
    assert np.array_equal(Matrix(path, decimal=".").read().values.values, values)


@pytest.mark.parametrize("name", ["b*.csv", "[ab].csv", "?.csv", "it's.csv", "value=9/a.csv"])
def test_a_path_is_neither_a_pattern_nor_sql(save, name):
    save("auction,bidder,value\nz,z,9\n", "b.csv")
    assert_clean(Log(save(CLEAN, name)).read())


def test_a_header_is_not_sql(save):
    name = "x'); DROP TABLE file; --\""
    path = save(f"auction\tbidder\t{name}\n" + BODY.replace(",", "\t"))
    assert_clean(Log(path, columns={"value": name}).read())


def test_missing_files_columns_and_urls(save, tmp_path):
    with pytest.raises(InputError, match=r"nowhere\.csv does not exist"):
        Log("nowhere.csv").read(tmp_path)
    with pytest.raises(InputError, match=r"cannot read .* as a workbook"):
        Log(save(b"PK\x03\x04\xff", "bids.xlsx")).read()
    with pytest.raises(InputError, match="is a URL"):
        Log("https://example.invalid/bids.csv")
    with pytest.raises(InputError, match="unknown column 'valeu'; did you mean 'value'"):
        Log(save(CLEAN), columns={"value": "valeu"}).read()
    with pytest.raises(InputError, match="there is no column 3"):
        Log(save(CLEAN), columns={"value": 3}).read()
    with pytest.raises(InputError, match="unknown key 'bider'; did you mean 'bidder'"):
        Log("bids.csv", columns={"bider": 0})
    for name, content in [("a.parquet", b"text"), ("a.gz", gzip.compress(CLEAN.encode())[:-12])]:
        with pytest.raises(InputError, match="cannot read"):
            Log(save(content, name)).read()


def test_duckdb_fetches_no_extensions(save):
    path = save(CLEAN)
    with opened(path, Log(path)) as table:
        query = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
        assert table.rows(query) == [("false",), ("false",)]


def test_importing_is_light():
    code = (
        "import sys, bidsim.scenarios.data; sys.exit(bool({'duckdb', 'pandas'} & {*sys.modules}))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("last", ["", "Total,,$6.75\n"])
def test_no_join_may_reorder_the_rows(save, monkeypatch, last):
    # After a join the order is lost only now and then, in large files, so look at the plan.
    plans, run = [], FileTable.rows

    def explained(table, query):
        if "TABLE file" in query:
            plans.append(run(table, f"EXPLAIN (FORMAT json) {query}")[0][1])
        return run(table, query)

    monkeypatch.setattr(FileTable, "rows", explained)
    assert_clean(Log(save(CLEAN + last)).read())
    assert plans
    assert not any("JOIN" in plan for plan in plans)
