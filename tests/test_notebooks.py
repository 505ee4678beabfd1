"""Every notebook runs from top to bottom, and is stored with figures for those who only read it."""

import json
import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def check_outputs(notebook):
    outputs = [each for cell in notebook.cells for each in cell.get("outputs", ())]
    assert any("image/png" in each.get("data", ()) for each in outputs)
    assert [each for each in outputs if each.get("name") == "stderr" or "ename" in each] == []


def printed(cell):
    outputs = cell.get("outputs", ())
    return "".join(each.get("text") or each.data.get("text/plain", "") + "\n" for each in outputs)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """One kernel for all, since its imports take as long as a notebook does."""
    folder = tmp_path_factory.mktemp("notebooks")
    env = os.environ | {"IPYTHONDIR": str(folder)}
    del env["MPLBACKEND"]  # so that figures are shown as they are for a user
    client = NotebookClient(nbformat.v4.new_notebook(), timeout=300)
    with client.setup_kernel(cwd=str(folder), env=env):
        yield client


@each_notebook
def test_it_runs_and_prints_what_is_stored(path, client, is_printed):
    client.nb = notebook = nbformat.read(path, as_version=4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))  # forget the last one's names
    client.reset_execution_trackers()
    for index, cell in enumerate(notebook.cells):
        stored = printed(cell)
        client.execute_cell(cell, index)
        for line in stored.splitlines():
            assert is_printed(line, printed(cell)), f"{line}\nis not in\n{printed(cell)}"
    check_outputs(notebook)


@each_notebook
def test_it_is_stored_with_clean_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    check_outputs(notebook)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    assert not re.search(r"[\s\"'(]/(home|Users|root|tmp)/", json.dumps(notebook))
