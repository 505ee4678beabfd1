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
FENCE = re.compile(r'^```([\w ]+?)(?: title="(.+?)")?\n((?s:.*?))^```', re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, capsys, is_printed):
    """A `text output` block holds lines that the last block printed. An indent continues a line."""
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for language, title, text in FENCE.findall(page.read_text()):
        if title:
            Path(title).write_text(text)
        elif language == "python":
            exec(compile(text, page.name, "exec"), vars(module))
            output = capsys.readouterr().out
        elif language == "sh":
            output = ""
            for line in re.findall(r"^bidsim (.*)", text.replace("\\\n", ""), re.MULTILINE):
                result = CliRunner().invoke(app, shlex.split(line, comments=True))
                assert result.exit_code == 0, f"bidsim {line}\n{result.output}"
                output += result.stdout
        elif language == "text output":
            for line in text.replace("\n  ", " ").splitlines():
                assert is_printed(line, output), f"{line}\nis not in\n{output}"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", FENCE.sub("", page.read_text()))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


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
