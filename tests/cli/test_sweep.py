import json
import re

import pytest
from typer.testing import CliRunner

from bidsim.cli import app
from bidsim.studies.tables import read_csv


@pytest.fixture
def sweep(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.toml").write_text(small.to_toml())
    return lambda *options: CliRunner().invoke(app, ["sweep", "s.toml", "--seeds", "2", *options])


def test_it_writes_a_row_for_each_run(sweep):
    vary = ["--vary", "mechanism.kind=first_price,second_price", "--vary", "rounds=10,100"]
    result = sweep(*vary, "--out", "out")
    assert result.exit_code == 0
    assert "not a worst case" in result.stdout
    assert re.search("revenue +welfare +liquid welfare", result.stdout)
    runs = read_csv("out/runs.csv")
    assert list(runs)[:4] == ["mechanism.kind", "rounds", "seed", "revenue"]
    assert runs["rounds"].tolist() == [10, 10, 100, 100] * 2
    assert (runs["poa"] >= 1).all()


def test_audit_finds_no_regret_among_truthful_bidders_at_second_price(sweep):
    truthful = ["--set", 'bidders=[{kind="truthful", count=2}]']
    for run in json.loads(sweep(*truthful, "--audit", "--json").stdout)["runs"]:
        assert (run["max_regret"], run["gamma"]) == pytest.approx((0, 1))


def test_commas_in_brackets_and_quotes_do_not_part_values(sweep):
    vary = ["--vary", "values.scales=[1,1,1], [1,2,3]", "--vary", 'description="a,b",c']
    cells = json.loads(sweep(*vary, "--no-poa", "--json").stdout)["cells"]
    assert [cell["values.scales"] for cell in cells[::2]] == ["[1, 1, 1]", "[1, 2, 3]"]
    assert [cell["description"] for cell in cells[:2]] == ["a,b", "c"]


def test_failed_runs_are_listed_and_give_status_1(sweep):
    vary = ["--vary", "bidders.kind=competitive,truthful", "--vary", "feedback=win_loss,full"]
    result = sweep(*vary, "--out", "out")
    assert result.exit_code == 1
    assert "2 of 8 runs failed" in result.stderr
    assert (len(read_csv("out/runs.csv")), len(read_csv("out/failures.csv"))) == (6, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--vary", "rounds"], "KEY=A,B"),
        (["--vary", "rounds=10,,20"], "not a value"),
        (["--vary", "rounds=10", "--vary", "rounds=20"], "comes twice"),
        (["--vary", "rounds=10,-5"], "rounds"),
        (["--report", "s.toml"], ".html"),
        (["--out", "s.toml"], "is a file"),
    ],
)
def test_bad_input_gives_status_2(sweep, options, message):
    result = sweep(*options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
