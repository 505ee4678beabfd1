"""Every notebook runs from top to bottom, and is stored with figures for those who only read it."""

import json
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


@each_notebook
def test_it_runs(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")  # so that figures are shown as they are for a user
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    check_outputs(notebook)


@each_notebook
def test_it_is_stored_with_clean_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    check_outputs(notebook)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    assert not re.search(r"[\s\"'(]/(home|Users|root|tmp)/", json.dumps(notebook))
