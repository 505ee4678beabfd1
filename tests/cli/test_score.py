import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from bidsim.cli import app

# With 4 to spend on values of 5 at a price of 2, the best multiplier wins twice, and earns 6.
SCENARIO = """
rounds = 4
mechanism = { kind = "second_price", reserve = 2 }
values = { kind = "constant", value = 5 }
bidders = [{ kind = "truthful", budget = 4 }]
"""
PLUGIN = """
import bidsim

class Late(bidsim.Bidder):
    compiled = False
    def bid(self, auction):
        return auction.value if auction.round == 3 else 0.0
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s.toml").write_text(SCENARIO)
    Path("late.py").write_text(PLUGIN)


def score(line):
    return CliRunner().invoke(app, f"score {line} --market s.toml", catch_exceptions=False)


def test_own_kinds_and_parameters_are_scored():
    result = score("truthful late fixed_multiplier:multiplier=0.1 --plugin late.py --json")
    assert result.exit_code == 0
    assert [
        (row["bidder"], row["share"], row["delivery"]) for row in json.loads(result.stdout)
    ] == [
        ("truthful", 1, 1),
        ("late", 0.5, 0.5),
        ("fixed_multiplier(multiplier=0.1)", 0, 0),
    ]


def test_an_unknown_kind_is_named_and_the_rest_is_kept():
    result = score("truthful:name=<b>$x$ bg_pasing --report page.html")
    assert result.exit_code == 1
    page = Path("page.html").read_text()
    for text in (result.stdout, page):
        assert "1.000 (1.00)" in text
        assert "did you mean" in text
    assert "image/svg+xml" in page
    assert "<b>$x$" not in page


def test_nothing_to_score_is_bad_input():
    result = score("late_bidder")
    assert result.exit_code == 2
    assert "unknown kind 'late_bidder'" in result.stderr
    assert "--plugin" in result.stderr
