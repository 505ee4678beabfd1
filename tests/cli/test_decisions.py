"""`bidsim experiment` and `bidsim optimise` give what their functions do."""

import json

import pytest
from typer.testing import CliRunner

import bidsim
from bidsim.cli import app


@pytest.fixture
def invoke(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.toml").write_text(small.to_toml())
    return lambda name, line: CliRunner().invoke(app, f"{name} s.toml --seeds 2 -j 1 {line}")


def test_an_experiments_options_reach_it_and_its_folder_resumes(invoke, small):
    line = "--against mechanism.reserve=0.3 --design switchback --share 0.3 --block 20 --washout 2"
    line += " --warmup '40 rounds' --detect 0.1 --out out --json"
    options = {"share": 0.3, "block": 20, "washout": 2, "warmup": 40, "detect": 0.1, "jobs": 1}
    test = bidsim.experiment(small, {"mechanism.reserve": 0.3}, 2, designs="switchback", **options)
    for _ in range(2):
        printed = json.loads(invoke("experiment", line).stdout)
        assert printed["designs"] == test.designs.to_dict("records")
    assert "other settings" in invoke("experiment", f"{line} --share 0.5").stderr


def test_a_searchs_options_reach_it(invoke, small):
    vary = {"mechanism.reserve": (0, 1), "mechanism.kind": ["first_price", "second_price"]}
    found = bidsim.optimise(
        small, vary, at_least={"welfare": -0.1}, seeds=2, evaluations=24, jobs=1
    )
    line = "--vary mechanism.reserve=0:1 --vary mechanism.kind=first_price,second_price"
    result = invoke("optimise", f"{line} --at-least welfare=-0.1 --evaluations 24 --json")
    printed = json.loads(result.stdout)
    assert (printed["changes"], printed["finding"]) == (found.changes, found.finding)
    assert len(printed["evaluations"]) <= 24


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("experiment", "", "say what to compare"),
        ("experiment", "--against mechanism.reserve=1 --share 1.5", "share must be above 0"),
        ("optimise", "", "say what to search"),
        ("optimise", "--vary mechanism.reserve=0:high", "two finite numbers"),
        ("optimise", "--vary mechanism.reserve=0:1 --at-least welfare=-2%", "relative changes"),
    ],
)
def test_bad_input_gives_status_2(invoke, name, line, message):
    result = invoke(name, line)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
