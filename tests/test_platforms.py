"""Files on other platforms and on full disks, as far as they can be imitated."""

import os
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bidsim
from bidsim.cli.outputs import write_figure
from bidsim.studies.tables import read_csv, write_csv


def test_duckdb_writes_no_file_that_python_holds_open(tmp_path, monkeypatch):
    opened, open_path, connect = [], Path.open, duckdb.connect

    def noted(*args, **options):
        opened.append(open_path(*args, **options))
        return opened[-1]

    def refusing(**options):
        assert all(file.closed for file in opened)
        return connect(**options)

    monkeypatch.setattr(Path, "open", noted)
    monkeypatch.setattr(duckdb, "connect", refusing)
    write_csv(pd.DataFrame({"x": [1, 2]}), tmp_path / "x.csv")
    assert read_csv(tmp_path / "x.csv")["x"].tolist() == [1, 2]


def test_data_on_another_drive_is_saved_by_its_whole_path(tmp_path, monkeypatch):
    def across_drives(path, start):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    (tmp_path / "values.csv").write_text("a,b\n3,2\n")
    table = {"mechanism": {"kind": "first_price"}, "bidders": [{"kind": "truthful"}]}
    scenario = bidsim.Scenario(
        table | {"values": {"kind": "matrix", "path": "values.csv"}}, tmp_path
    )
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", across_drives)
        text = scenario.to_toml(tmp_path / "out")
    assert (tmp_path / "values.csv").resolve().as_posix() in text


def test_a_figure_that_cannot_be_finished_leaves_the_old_one(small, tmp_path, monkeypatch):
    def half(self, path, **options):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    (tmp_path / "figure.png").write_bytes(b"old")
    monkeypatch.setattr(Figure, "savefig", half)
    with pytest.raises(OSError, match=r"figure\.png"):
        write_figure(small.run(), tmp_path / "figure.png")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"figure.png": b"old"}
