"""The manual's examples run, its links lead somewhere, and its generated pages are up to date."""

import configparser
import doctest
import importlib
import pkgutil
import re
import runpy
import shlex
import sys
import types
from pathlib import Path

import pytest
from typer.testing import CliRunner

import bidsim
from bidsim.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r'^```(\w+)(?: title="([^"\n]+)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for language, title, text in FENCE.findall(page.read_text()):
        if title:
            Path(title).write_text(text)
        elif language == "python":
            exec(compile(text, page.name, "exec"), vars(module))
        elif language == "sh":
            for line in re.findall(r"^bidsim (.*)", text.replace("\\\n", ""), re.MULTILINE):
                result = CliRunner().invoke(app, shlex.split(line, comments=True))
                assert result.exit_code == 0, f"bidsim {line}\n{result.output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", FENCE.sub("", page.read_text())):
        assert (page.parent / target).exists()


def test_generated_pages_are_up_to_date():
    for name, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert (ROOT / "docs" / name).read_text() == text, "run `make docs`"


def test_docstring_examples():
    for module in pkgutil.walk_packages(bidsim.__path__, "bidsim."):
        if not module.name.endswith("__main__"):
            assert doctest.testmod(importlib.import_module(module.name)).failed == 0


def test_the_wheel_lists_every_package():
    found = {each.name for each in pkgutil.walk_packages(bidsim.__path__, "bidsim.") if each.ispkg}
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    listed = setup["options"]["packages"].split()
    assert found | {"bidsim"} == set(listed)
