"""Reports, and users' names in them, as a browser shows them."""

import base64
import contextlib
import io
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import image
from typer.testing import CliRunner

import bidsim
from bidsim.agents import Truthful
from bidsim.cli import app
from bidsim.mechanisms import FirstPrice
from bidsim.studies.report import write_report

NAMES = ["<b>x</b>", "$a_b$", "=1+1", "_$\\frac{ 広告"]
TABLE = {
    "description": "</pre><b>x</b>",
    "rounds": 100,
    "mechanism": {"kind": "second_price"},
    "values": {"kind": "uniform"},
    "bidders": [{"kind": "bg_pacing", "name": NAMES, "budget": 10}],
}
FIGURES = {"run": 4, "sweep": 5, "compare": 2, "experiment": 2, "optimise": 3}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    (folder / "s.toml").write_text(bidsim.Scenario(TABLE).to_toml(), encoding="utf-8")
    vary = ["--vary", "budget_scale=1,2", "--vary", f"description={','.join(NAMES)}"]
    options = {
        "run": [],
        "sweep": [*vary, "--seeds", 2, "--jobs", 1, "--out", folder / "out"],
        "compare": ["--against", "mechanism.kind=first_price", "--seeds", 3, "--jobs", 1],
        "experiment": ["--against", "mechanism.reserve=0.9", "--seeds", 3, "--jobs", 1],
        "optimise": ["--vary", "budget_scale=1:2", "--seeds", 2, "--jobs", 1],
    }
    for name, rest in options.items():
        command = [name, folder / "s.toml", *rest, "--report", folder / f"{name}.html"]
        result = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        assert all(each in result.stdout for each in NAMES)
    return folder


@pytest.mark.parametrize(
    ("name", "at"), [("run", 0), ("sweep", 0), ("compare", 1), ("optimise", 2)]
)
def test_names_stay_text_in_the_figures(folder, name, at):
    page = (folder / f"{name}.html").read_text(encoding="utf-8")
    first = [base64.b64decode(data) for data in re.findall('base64,([^"]*)', page)]
    drawn = ElementTree.fromstring(first[at])
    texts = {(each.text or "").lstrip("\u200b") for each in drawn.findall(".//{*}text")}
    assert set(NAMES) <= texts


def test_names_stay_text_in_the_csv_and_in_jupyter(folder):
    assert ",'=1+1," in (folder / "out/bidders.csv").read_text(encoding="utf-8")
    sweep = bidsim.load_sweep(folder / "out")
    assert sweep.bidders["name"][:4].tolist() == NAMES
    scenario = bidsim.Scenario(TABLE)
    for shown in (scenario.run(), sweep, bidsim.compare(scenario, {"rounds": 9}, seeds=2)):
        html = shown._repr_html_()
        assert "&lt;b&gt;x&lt;/b&gt;" in html
        assert "<b>" not in html
        assert "mathjax_ignore" in html


def test_a_page_shows_the_markets_clicks_conversions_and_segments(tmp_path):
    """She pays 4 a click in one segment and 2 in the other, and every second click converts."""
    log = bidsim.values.Recorded([[4], [2]], segments=[0, 1], segment_names=("<a>", "b"))
    market = bidsim.Market([Truthful()], FirstPrice(), log, ctr=0.5, cvr=0.5)
    write_report(market.run(), tmp_path / "r.html")
    text = " ".join(re.sub("<[^>]*>", " ", (tmp_path / "r.html").read_text("utf-8")).split())
    assert "Clicks 1 Conversions 0.5 ROAS 1 CPA 6" in text
    assert re.search(r"&lt;a&gt; 1 1 0\.50* 0\.250* 2 2", text)


def test_a_third_key_gets_its_own_heat_maps_and_constants_get_no_figure(small, tmp_path):
    kinds = ["first_price", "second_price"]
    vary = {"rounds": [20, 40], "budget_scale": [1, 2], "mechanism.kind": kinds}
    scenario = small.with_changes({"bidders.budget_per_round": [0.05, 0.1, 2]})  # all is sold
    write_report(bidsim.run_sweep(scenario, vary, 2, jobs=1), tmp_path / "r.html")
    drawn = re.findall('alt="([^"]*)', (tmp_path / "r.html").read_text(encoding="utf-8"))
    assert drawn.count("PoA by rounds and budget_scale") == 2
    assert "fill rate against rounds" not in drawn


class Browser:
    """One tab, driven through the DevTools protocol on a pair of pipes."""

    def __init__(self, process):
        self.process, self.events, self.session = process, [], {}
        self.ids, self.pending = itertools.count(1), b""
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Network", "Page", "Log"):
            self.call(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.pending:
            chunk = self.process.stdout.read1()
            assert chunk, "the browser has ended"
            self.pending += chunk
        text, _, self.pending = self.pending.partition(b"\0")
        self.events.append(json.loads(text))
        return self.events[-1]

    def call(self, method, **params):
        message = {"id": next(self.ids), "method": method, "params": params} | self.session
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (reply := self.receive()).get("id") != message["id"]:
            pass
        return reply["result"]

    def heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def ask(self, script):
        return self.call("Runtime.evaluate", expression=script, returnByValue=True)["result"][
            "value"
        ]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.ask("location.protocol == 'file:' && document.readyState == 'complete'"):
            self.receive()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if os.name != "posix" or not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", "--remote-debugging-pipe"),
        *("--window-size=1200,1500", f"--user-data-dir={tmp_path_factory.mktemp('profile')}"),
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    # The protocol's pipes are descriptors 3 and 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", "chromium", *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, "about:blank"], start_new_session=True, **pipes) as process:
        try:
            yield Browser(process)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("name", FIGURES)
def test_the_page_draws_its_figures_and_asks_for_nothing(folder, browser, name):
    page = folder / f"{name}.html"
    browser.open(page)
    boxes = browser.ask("[...document.images].map(i => i.getBoundingClientRect().toJSON())")
    assert len(boxes) == FIGURES[name]
    assert browser.ask("[...document.images].every(i => i.naturalWidth > 300)")
    shot = base64.b64decode(browser.call("Page.captureScreenshot")["data"])
    pixels = image.imread(io.BytesIO(shot))[..., :3]
    top, bottom, left, right = (int(boxes[0][side]) for side in ("top", "bottom", "left", "right"))
    assert (np.ptp(pixels[top:bottom, left:right], axis=2) > 0.15).sum() > 100  # coloured ink

    finding = browser.ask("document.querySelector('.finding').getBoundingClientRect().toJSON()")
    assert 0 < finding["top"] < finding["bottom"] <= top
    cells = browser.ask("[...document.querySelectorAll('td')].map(cell => cell.textContent)")
    assert set(NAMES) <= set(cells)
    assert browser.ask("document.querySelectorAll('b, script').length") == 0
    asked = [each["request"]["url"] for each in browser.heard("Network.requestWillBeSent")]
    assert [url for url in asked if not url.startswith("data:")] == [page.as_uri()]
    assert not browser.heard("Log.entryAdded")  # where a blocked request would show
