"""From scenario files, `bidsim run` reproduces the reference numbers of two public data sets."""

import json

import pytest
import tomli_w
from typer.testing import CliRunner

import bidsim
from bidsim.cli import app

OPTIMA = {"adwords": 17_843.829396, "adx": 115_174_314.96}  # from HiGHS
MECHANISMS = [
    {"kind": "first_price"},
    {"kind": "second_price"},
    {"kind": "gsp", "click_rates": [1, 0.5]},
]


@pytest.fixture(scope="module")
def files(data, tmp_path_factory):
    keywords = {
        "kind": "keywords",
        "path": f"{data}/adwords/bidder_dataset.csv",
        "arrivals": f"{data}/adwords/queries.txt",
        "columns": {"bidder": 0, "keyword": "Keyword", "value": "Bid Value", "budget": "Budget"},
    }
    sources = {
        "adwords": {"values": keywords},
        "adx": {
            "values": {"kind": "matrix", "path": f"{data}/adx/pub1-sample.txt"},
            "campaigns": {
                "path": f"{data}/adx/pub1-budgets.csv",
                "columns": {"bidder": 0, "budget": 1},
            },
        },
    }
    rest = {
        "mechanism": {"kind": "first_price", "ties": "first"},
        "bidders": [{"kind": "truthful", "when_short": "skip"}],
    }
    folder = tmp_path_factory.mktemp("scenarios")
    for name, source in sources.items():
        (folder / f"{name}.toml").write_text(tomli_w.dumps(source | rest))
    return {name: folder / f"{name}.toml" for name in sources}


def summary(path, *options):
    result = CliRunner().invoke(app, ["run", str(path), "--json", *options])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def brackets(found, optimum):
    lower, upper = found["optimum"]["lower"], found["optimum"]["upper"]
    rounded = 1e-10 * optimum  # the reference has eleven digits
    return lower - rounded <= optimum <= upper + rounded and upper - lower <= 1e-6 * upper


def test_adwords(files):
    found = summary(files["adwords"])
    assert found["revenue"] == pytest.approx(16_734.60, abs=1e-6)
    assert brackets(found, OPTIMA["adwords"])
    assert brackets(summary(files["adwords"], "--set", "budget_scale=1.5"), 18_929.327778)


def test_adx(files):
    assert brackets(summary(files["adx"]), OPTIMA["adx"])


@pytest.mark.parametrize("name", OPTIMA)
def test_every_family_runs_compiled_and_near_the_optimum(files, name):
    scenario = bidsim.load(files[name])
    for mechanism in MECHANISMS:
        runs = [
            scenario.with_changes({"mechanism": mechanism, "bidders": [{"kind": kind}]}).run()
            for kind in ("bg_pacing", "adaptive_pacing", "competitive")
        ]
        assert all(run.compiled for run in runs)
        optimum = runs[0].optimum.upper  # the same for all three
        assert max(optimum / run.liquid_welfare for run in runs) <= 1.2, mechanism
