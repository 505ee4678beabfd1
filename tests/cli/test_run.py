"""The commands run, list and new, as a user meets them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import bidsim
from bidsim.cli import app, shared

# The first bidder wins three auctions at 2, and then cannot pay: the second wins the rest for 0.
WORKED = """
rounds = 10
[mechanism]
kind = "second_price"
[values]
kind = "constant"
value = [3, 2]
[[bidders]]
kind = "truthful"
name = ["[bold]a[/b] :smile:", "=1+1"]
budget = [7, inf]
when_short = "skip"
"""
PLUGIN = """
from __future__ import annotations
import bidsim
from bidsim.protocol.plugin import Positive
print("loading")

class HouseBidder(bidsim.Bidder):
    '''Bids a fixed amount.'''
    compiled = False
    amount: Positive = 1.0

    def bid(self, auction):
        return self.amount
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("s.toml").write_text(WORKED)


def invoke(line, status=0):
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def summary(line):
    return json.loads(invoke(f"{line} --json").stdout, parse_constant=pytest.fail)


def refusal(line):
    result = invoke(line, status=2)
    assert not result.stdout
    return result.stderr


def test_json_is_strict_and_matches_a_worked_case():
    found = summary("run s.toml")
    assert (found["revenue"], found["liquid_welfare"]) == (6, 7 + 14)
    optimum = 7 + 2 * (10 - 7 / 3)
    assert found["optimum"]["lower"] == pytest.approx(optimum) == found["optimum"]["upper"]
    assert found["poa"] == pytest.approx(optimum / 21)
    rows = [[row[key] for key in ("budget", "value", "spend", "wins")] for row in found["bidders"]]
    assert rows == [[7, 9, 6, 3], [None, 14, 0, 7]]


def test_seed_and_changes_reach_the_run():
    changes = {"rounds": 300, "mechanism.kind": "first_price"}
    expected = bidsim.load("first_market").with_changes(changes).run(seed=7)
    found = summary("run first_market --seed 7 --set rounds=300 --set mechanism.kind=first_price")
    assert (found["seed"], found["revenue"]) == (7, expected.revenue)


def test_the_table_shows_names_as_text_and_qualifies_the_poa():
    text = invoke("run s.toml").stdout
    assert "[bold]a[/b] :smile:" in text
    assert "1.0635 (this run's ratio to the fractional hindsight optimum" in text
    assert "whole-auction hindsight optimum" in invoke("run submodular --set rounds=20").stdout
    assert "Whole auctions  1.0000 to 1.0635" in text
    assert "Whole auctions" not in invoke("run s.toml --set rounds=5000").stdout
    escaped = invoke(["run", "s.toml", "--set", r'bidders.name=["\u001b[2J", "b"]']).stdout
    assert r"\x1b[2J" in escaped


def test_the_table_stays_short_with_many_bidders():
    text = invoke("run search_ads --set bidders.count=2000 --set rounds=5").stdout
    assert "1,985 others" in text
    assert len(text.splitlines()) < 40


def test_periods_and_roi_violations_are_shown():
    line = "run s.toml --set period=5 --set bidders.roi_target=2"
    assert [row["revenue"] for row in summary(line)["periods"]] == [6, 6]
    text = invoke(line).stdout
    assert "10 auctions, 2 budget periods (5 rounds)" in text
    assert "budget, all periods" in text
    assert "mean price" in text
    assert "broken by 1 bidder, by 3.00000 in all" in text  # 6 spent for 9 / 2, twice


@pytest.mark.parametrize("command", ["run", "sweep --seeds 2", "compare s.toml --seeds 2"])
def test_output_and_report_say_that_data_is_taken_as_values(command):
    assert "taken as values" not in invoke(f"{command} s.toml").stdout
    Path("v.csv").write_text("3,2\n" * 10)
    Path("s.toml").write_text(
        WORKED.replace('constant"\nvalue = [3, 2]', 'matrix"\npath = "v.csv"')
    )
    for text in invoke(f"{command} s.toml --report r.html").stdout, Path("r.html").read_text():
        assert "taken as values" in text
        assert ("replays the same" in text) == command.startswith("sweep")


def test_the_header_gives_the_time_span():
    text = invoke("run price_switch --set arrivals.rate=5").stdout
    assert "over 168 hours, 7 budget periods (daily)" in text


def test_running_out_is_a_time_and_a_bound_budget_is_named():
    Path("v.csv").write_text("auction,time,bidder,value\n0,0.5,a,1\n1,7.25,a,1\n2,30,a,1\n")
    Path("t.toml").write_text("""
        period = "daily"
        mechanism = { kind = "first_price" }
        values = { kind = "log", path = "v.csv", time_unit = "hours" }
        bidders = [{ kind = "truthful", budget = 2 }]
    """)
    found = summary("run t.toml")
    assert (found["time_unit"], found["bidders"][0]["exhausted"]) == ("hour", 7.25)
    assert [row["budgets_bound"] for row in found["periods"]] == [1, 0]
    assert "ran out in hour" in invoke("run t.toml").stdout


def test_a_wide_bracket_is_pointed_out(monkeypatch):
    from bidsim.market.metrics.optimum import Optimum

    monkeypatch.setattr(bidsim.Run, "optimum", Optimum(22.0, 23.0, None, 1e-6))
    assert "not converged" in invoke("run s.toml").stdout


def test_against_outside_bids_there_is_regret_and_no_poa():
    # Alone at first price, she pays 3 where 1 would do: ten auctions of utility 2 are lost.
    alone = (
        "--set values.value=3 --set bidders.name=a --set bidders.budget=99 --set bidders.count=1"
    )
    line = f"run s.toml {alone} --set competing_bids=1 --set mechanism.kind=first_price"
    found = summary(line)
    assert found["poa"] is found["optimum"]["upper"] is None
    assert found["bidders"][0]["regret"] == pytest.approx(20)
    assert "regret" in invoke(line).stdout


def test_out_writes_a_folder_that_reruns_and_spares_other_files():
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    invoke("run s.toml --out out --set period=5")
    invoke("run s.toml --out out --seed 4 --set rounds=300 --trace --figure f.svg")
    names = "auctions.csv bidders.csv figure.png notes.txt scenario.toml summary.json"
    assert " ".join(sorted(path.name for path in Path("out").iterdir())) == names
    assert "<svg" in Path("f.svg").read_text()
    assert len(Path("out/auctions.csv").read_text().splitlines()) == 1 + 300
    assert "\n=1+1" not in Path("out/bidders.csv").read_text()
    stored, again = (
        json.loads(Path("out/summary.json").read_text()),
        summary("run out/scenario.toml"),
    )
    assert (stored["format_version"], stored["bidsim_version"]) == (1, bidsim.__version__)
    assert (stored["seed"], stored["bidders"]) == (again["seed"], again["bidders"])

    Path("out/scenario.toml").write_text("# edited")
    assert "scenario.toml is not as an earlier run left it" in refusal("run s.toml --out out")
    assert Path("out/scenario.toml").read_text() == "# edited"


@pytest.mark.parametrize("name", ["bidders.csv", "summary.json"])
def test_out_never_replaces_a_users_file(name):
    Path(name).write_text("{}")
    assert name in refusal("run s.toml --out .")
    assert Path(name).read_text() == "{}"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run s.tom", "s.tom: no such file, and no packaged scenario of that name; did you mean"),
        ("run first_markt", "did you mean 'first_market'"),
        ("run s.toml --set rounds", "is not KEY=VALUE"),
        ("run s.toml --set rounds=", "rounds: '' is not a value"),
        ("run s.toml --set values.value=[1,", "values.value: '[1,' is not a value"),
        ("run s.toml --set bidders.budget=-1 --json", "s.toml: bidders.0"),
        ("run s.toml --seed -1", "seed must be a whole number"),
        ("run s.toml --trace", "give --out DIR too"),
        ("run s.toml --out s.toml", "s.toml is not a folder"),
        ("run s.toml --figure s.toml", "end the name in .png"),
        ("run s.toml --set bidders.kind=mine", "needs --plugin FILE.py"),
        ("compare s.toml --against rounds=5 period=2", "period=2 needs an option of its own"),
        ("run s.toml --plugin none.py", "none.py: no such plug-in file"),
        ("list bg_pasing", "did you mean 'bg_pacing'"),
        ("new s.toml", "s.toml exists already"),
    ],
)
def test_bad_input_gets_a_message_and_status_2(line, message):
    assert message in refusal(line)
    assert Path("s.toml").read_text() == WORKED


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"rounds = 5\nkind = gsp", "line 2"), ("rounds = 5".encode("utf-16"), "as UTF-8")],
)
def test_a_file_that_is_not_toml_is_named(content, message):
    Path("bad.toml").write_bytes(content)
    error = refusal("run bad.toml")
    assert error.startswith("error: bad.toml: ")
    assert message in error


@pytest.mark.parametrize(
    ("rows", "message"),
    [("5,2\n3,nan\n", "row 2"), ("5,2\n3\n4,5\n", "row 2"), (None, "v.csv")],
)
def test_a_bad_data_file_is_named_with_its_row(rows, message):
    if rows:
        Path("v.csv").write_text(rows)
    error = refusal("run s.toml --set values.kind=matrix --set values.path=v.csv --set rounds=null")
    assert all(part in error for part in ("s.toml: [values]: ", "v.csv", message))


def test_a_plugin_file_is_known_to_run_and_list_and_cannot_spoil_the_json():
    Path("mine.py").write_text(PLUGIN)
    line = (
        "run s.toml --plugin mine.py --set bidders.kind=house_bidder --set bidders.amount=[2,0.5]"
    )
    assert summary(line)["revenue"] == 10 * 0.5
    assert "Bids a fixed amount." in invoke("list --plugin mine.py").stdout


def test_a_plugins_classes_reach_another_process_by_value():
    import cloudpickle

    Path("mine.py").write_text(PLUGIN)
    with shared.guarded([Path("mine.py")]):
        sent = cloudpickle.dumps(bidsim.Bidder.kinds()["house_bidder"])
    Path("mine.py").unlink()
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(amount=2))"
    worker = subprocess.run([sys.executable, "-c", script], input=sent, capture_output=True)
    assert worker.stdout.strip() == b"HouseBidder(amount=2.0)", worker.stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import bidsim\n", "import bidsimm\n", "mine.py, line 3: ModuleNotFoundError"),
        ("auction):", "auction)", "mine.py: this is not valid Python"),
        ("self.amount", "1 / 0", "mine.py, line 13: HouseBidder failed in round 0: ZeroDivision"),
        ("self.amount", "-1.0", "HouseBidder failed in round 0: a bid must be"),
        ("    def bid", "    def start(self, setting): {}[1]\n    def bid", "line 12: KeyError"),
        ("compiled = False", "kind = 'truthful'", "'truthful', which is built in"),
    ],
)
def test_a_faulty_plugin_is_named_without_a_traceback(old, new, message):
    Path("mine.py").write_text(PLUGIN.replace(old, new))
    assert message in refusal("run s.toml --plugin mine.py --set bidders.kind=house_bidder")


def test_ctrl_c_ends_quietly(monkeypatch):
    def interrupted(*args, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(bidsim.Scenario, "run", interrupted)
    assert invoke("run s.toml", status=130).output == "interrupted\n"


def test_the_progress_bar_is_for_long_runs_on_a_terminal(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "Auctions" not in invoke("run s.toml --json").stderr
    monkeypatch.setattr(shared, "_PATIENCE", 0)
    result = invoke("run s.toml --json")
    assert "Auctions" in result.stderr
    assert json.loads(result.stdout)["revenue"] == 6


def test_list_shows_scenarios_and_kinds_and_explains_each():
    text = invoke("list").stdout
    assert all(name in text for name in ("first_market", "bg_pacing", "gsp", "matrix", "poisson"))
    for line in text.splitlines():
        if line.startswith("  "):
            assert invoke(["list", line.split()[0]]).stdout
    assert "first_price_share  0.5" in invoke("list hybrid").stdout


def test_new_writes_a_starter_that_runs():
    invoke("new")
    assert len(summary("run scenario.toml --set rounds=200")["bidders"]) == 7


@pytest.mark.parametrize(
    ("line", "heavy"),
    [("--help", {"numba", "numpy", "pandas"}), ("run s.toml", {"pandas", "matplotlib", "duckdb"})],
)
def test_commands_import_only_what_they_need(line, heavy):
    command = [sys.executable, "-X", "importtime", "-m", "bidsim", *line.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {each.rpartition("|")[2].strip() for each in log.splitlines()}
    assert "typer" in imported
    assert not imported & heavy


@pytest.mark.parametrize(
    "line",
    [
        "run s.toml --report mine.html",
        "compare s.toml --against rounds=5 --seeds 2 --jobs 1 --report mine.html",
        "run s.toml --figure mine.png",
        "run s.toml --figure mine.pdf",
        "run s.toml --figure mine.svg",
    ],
)
def test_a_report_or_a_figure_replaces_only_an_earlier_one(line):
    path = Path(line.split()[-1])
    path.write_text("<p>My notes on bidsim run</p>")
    assert "would be lost" in refusal(f"{line} --out results")
    assert path.read_text() == "<p>My notes on bidsim run</p>"
    assert not Path("results").exists()
    path.unlink()
    invoke(line)
    invoke(line)
