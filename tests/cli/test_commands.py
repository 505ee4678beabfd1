"""`bidsim run --audit`, `bidsim reproduce` and `bidsim worst-case`."""

import json
import sys
import types

import pandas as pd
import pytest
from typer.testing import CliRunner

import bidsim
from bidsim.agents import BGPacing, Truthful
from bidsim.cli import app
from bidsim.mechanisms import FirstPrice, SecondPrice
from bidsim.studies import reproductions
from bidsim.studies.figures import style
from bidsim.studies.reproductions import Claim, Findings


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke(line, status=0):
    result = CliRunner().invoke(app, line.split())
    assert result.exit_code == status, result.output
    return result


def test_the_audit_is_shown_printed_and_written():
    shown = invoke("run hard_poa_two --audit").stdout
    assert "best fixed" in shown
    assert "2.414" in shown
    audit = json.loads(invoke("run hard_poa_gamma --audit --json --out results").stdout)["audit"]
    assert audit["gamma"] is None
    assert [row["gamma"] for row in audit["bidders"]] == [4, None]
    assert [each["covers"] for each in audit["guarantees"]] == [False, True]
    assert pd.read_csv("results/audit.csv").regret.tolist() == [756, 0.75]


@pytest.fixture
def papers(monkeypatch):
    measured = {"sound": 1.05, "unsound": float("nan")}
    monkeypatch.setattr(reproductions, "names", lambda: list(measured))
    for name, number in measured.items():
        module = types.ModuleType(f"{reproductions.__name__}.{name}", f"The {name} paper.")
        findings = Findings([Claim.near("It is 1", number, 1, 0.1)], style.figure(size=(1, 1))[0])
        module.reproduce = lambda findings=findings: findings
        monkeypatch.setitem(sys.modules, module.__name__, module)


def test_a_failed_claim_fails_the_command(papers, tmp_path):
    assert "1 of 1 worked examples hold" in invoke("reproduce sound").stdout
    found = json.loads(invoke("reproduce --jobs 1 --json", status=1).stdout)
    assert [each["claims"][0]["holds"] for each in found["reproductions"]] == [True, False]
    assert (tmp_path / "reproductions/unsound.png").read_bytes().startswith(b"\x89PNG")
    assert "choose from sound, unsound" in invoke("reproduce other", status=2).stderr


@pytest.mark.parametrize(
    ("measured", "other", "known_miss", "status", "line"),
    [
        (1, 3, False, 0, "1 of 1 controls fail"),
        (1, 1, False, 1, "0 of 1 controls fail"),
        (3, 4, False, 1, "0 of 1 claims about performance hold"),
        (3, 4, True, 0, "Known not to hold at these horizons: 1"),
    ],
)
def test_a_control_must_fail(papers, monkeypatch, measured, other, known_miss, status, line):
    claim = Claim.at_most("It is small", measured, 2, ("a bad rule", other)).noting("", known_miss)
    findings = Findings([claim], style.figure(size=(1, 1))[0])
    monkeypatch.setattr(
        sys.modules[f"{reproductions.__name__}.sound"], "reproduce", lambda: findings
    )
    assert line in invoke("reproduce sound", status).stdout
    (row,) = json.loads(invoke("reproduce sound --json", status).stdout)["claims"]
    assert (row["holds"], row["control"]) == (measured <= 2, "a bad rule")
    assert row["control_holds"] == (other <= 2)


def test_a_claim_needs_a_finite_limit_and_a_measured_control():
    with pytest.raises(ValueError, match="finite limit"):
        Claim.at_most("It is small", 1, float("inf"))
    with pytest.raises(ValueError, match="control"):
        Claim.at_most("It is small", 1, 2, ("a bad rule", float("nan")))


def test_no_command_replaces_a_users_file(papers, tmp_path):
    (tmp_path / "sound.png").write_text("mine")
    invoke("reproduce sound --out .", status=2)
    invoke("worst-case hard_pacing --out sound.png", status=2)
    assert (tmp_path / "sound.png").read_text() == "mine"


def test_every_reproduction_has_a_title():
    titles = json.loads(invoke("reproduce --list --json").stdout)
    assert {"gaitonde", "balseiro_gur", "fikioris_tardos"} <= titles.keys()
    assert "None" not in titles.values()


def test_the_search_finds_the_tight_instance_for_pacers():
    line = "worst-case --bidder bg_pacing --bidder bg_pacing --trials 200 --seed 3 --json"
    found = json.loads(invoke(line).stdout)
    assert 1.9 <= found["poa"] <= 2.02  # the guarantee, with room for its additive error
    run = bidsim.load(found["scenario"]).run()
    assert (run.rounds, run.poa) == (20_000, found["poas"][0])
    assert run.budgets.min() >= 10 * 10


def test_the_search_keeps_parameters_and_follows_its_seed():
    bidders, mechanism = [BGPacing(5, step=0.1, name="a"), Truthful()], FirstPrice(ties="first")
    one, again = (bidsim.worst_case(bidders, mechanism, segments=2, trials=10) for _ in range(2))
    assert one.scenario.table == again.scenario.table
    market = one.scenario.market()
    assert (market.bidders[0].step, market.names[0], market.mechanism.ties) == (0.1, "a", "first")
    assert market.profile.top == pytest.approx(one.values.max(axis=0))


@pytest.mark.parametrize(
    ("count", "options", "word"),
    [(2, {"rounds": 500}, "2,000"), (100, {}, "limit"), (0, {}, "bidders")],
)
def test_a_search_that_would_mislead_is_refused(count, options, word):
    with pytest.raises(bidsim.InputError, match=word):
        bidsim.worst_case([BGPacing()] * count, SecondPrice(), **options)


@pytest.mark.parametrize(
    ("bidders", "mechanism", "words"),
    [
        ([BGPacing, BGPacing], SecondPrice(), "give an instance, BGPacing"),
        ([BGPacing()], SecondPrice, "give an instance, SecondPrice"),
        (["bg_pacing"], SecondPrice(), "expected a Bidder"),
        (BGPacing(), SecondPrice(), "a list of bidders"),
    ],
)
def test_the_search_takes_instances(bidders, mechanism, words):
    with pytest.raises(bidsim.InputError, match=words):
        bidsim.worst_case(bidders, mechanism)
