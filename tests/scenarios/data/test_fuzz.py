"""Damaged files give a table or an `InputError`, and a file with a checksum never another table.

`BIDSIM_FUZZ` sets the number of trials of each kind, for a longer search than the suite's.
"""

import contextlib
import gzip
import io
import os
import random

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest

from bidsim.protocol.errors import InputError
from bidsim.scenarios.data import CampaignFile, Keywords, Log, Matrix, Prices, TrafficFile, formats

TRIALS = int(os.environ.get("BIDSIM_FUZZ", 6))
BIDS = pd.DataFrame(
    {
        "auction": [k // 2 for k in range(24)],
        "bidder": ["acme", "bolt"] * 12,
        "value": [1 + k / 4 for k in range(24)],
        "time": [f"2024-03-01 {k // 2:02}:30:00" for k in range(24)],
        "price": 0.5,
        "keyword": "hats",
        "hour": range(24),
        "traffic": 7,
        "budget": 100,
        "status": "enabled",
        "flight_end": "2024-03-14",
    }
)
READERS = {
    "log": lambda path: Log(path).read().values.values.toarray(),
    "prices": lambda path: Prices(path).read().values.values,
    "matrix": lambda path: Matrix(path, columns=["value", "price"]).read().values.values,
    "keywords": lambda path: Keywords(path, arrivals=path, arrivals_column="keyword").read().names,
    "campaigns": lambda path: CampaignFile(path).read(origin=pd.Timestamp(2024, 3, 1)).parameters,
    "traffic": lambda path: TrafficFile(path).read(),
}
ODD = [
    *(
        "",
        " ",
        "--",
        '"',
        '""',
        "'",
        ",",
        "\n",
        "\r",
        "\0",
        "\x01",
        "\ufeff",
        "Total",
        "%",
        "$",
        "²",
    ),
    *("-1", "nan", "1e999", "9" * 400, "1,5", "1.234,5", "５", "€1", "5%", "=1+1", "{0}", "\\"),
    *("0000-00-00", "99/99/9999", "1/1/1", "24:61", "Mar", "2024-03-01 09:00 A/../b", "infinity"),
    *("2024-03-01 09:00+99:99", "1 Mar 99999999999999999999", "9999-12-31 23:59:59-12:00"),
]


def saved(suffix, folder):
    text = BIDS.to_csv(index=False).encode()
    if suffix == ".parquet":
        duckdb.from_df(BIDS.astype(object)).write_parquet(str(folder / "whole.parquet"))
        return (folder / "whole.parquet").read_bytes()
    if suffix == ".xlsx":
        book, file = openpyxl.Workbook(), io.BytesIO()
        for row in [list(BIDS), *BIDS.to_numpy().tolist()]:
            book.active.append(row)
        book.save(file)
        return file.getvalue()
    checked = {formats.zstd.CompressionParameter.checksum_flag: 1}
    return {
        ".csv": text,
        ".txt": text.decode().encode("utf-16"),
        ".jsonl": BIDS.to_json(orient="records", lines=True).encode(),
        ".csv.gz": gzip.compress(text, mtime=0),
        ".csv.zst": formats.zstd.compress(text, options=checked),
    }[suffix]


def damaged(whole, rng):
    data, at = bytearray(whole), rng.randrange(len(whole))
    how = rng.choice(["cut", "flip", "shuffle"])
    if how == "flip":
        data[at] ^= 1 << rng.randrange(8)
    elif how == "shuffle":
        data[at : at + 12] = rng.sample(data[at : at + 12], len(data[at : at + 12]))
    return data[:at] if how == "cut" else data


@pytest.mark.parametrize(
    "suffix", [".csv", ".txt", ".jsonl", ".parquet", ".csv.gz", ".csv.zst", ".xlsx"]
)
def test_damaged_bytes(tmp_path, suffix):
    rng, path, whole = random.Random(suffix), tmp_path / f"bids{suffix}", saved(suffix, tmp_path)
    path.write_bytes(whole)
    assert READERS["log"](path).tolist() == BIDS["value"].to_numpy().reshape(12, 2).tolist()
    has_checksum = suffix in (".csv.gz", ".csv.zst", ".xlsx")
    for _ in range(TRIALS * (3 if has_checksum else 1)):
        path.write_bytes(damaged(whole, rng))
        with contextlib.suppress(InputError):
            found = READERS["log" if has_checksum else rng.choice(list(READERS))](path)
            assert not has_checksum or found.ravel().tolist() == BIDS["value"].tolist()


@pytest.mark.parametrize("reader", READERS)
def test_an_odd_cell_is_refused_or_leaves_the_other_rows_alone(tmp_path, reader):
    rng, path = random.Random(reader), tmp_path / "bids.csv"
    BIDS.to_csv(path, index=False)
    clean = READERS[reader](path)
    used = {"log": 4, "prices": 5, "matrix": 5}.get(reader, BIDS.shape[1])
    for _ in range(TRIALS):
        cells = BIDS.astype(object)
        cells.iloc[rng.randrange(24), rng.randrange(used)] = rng.choice(ODD)
        cells.to_csv(path, index=False)
        with contextlib.suppress(InputError):
            found = READERS[reader](path)
            if isinstance(clean, np.ndarray):
                assert len(set(clean.ravel()) - set(found.ravel())) <= 1
            elif reader == "traffic":
                assert sum(np.not_equal(found, clean)) <= 1
            else:
                assert set(clean) <= set(found)
