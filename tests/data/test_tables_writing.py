import errno

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest

from subpool_dgl.data.io.tables.writing import write_table
from subpool_dgl.errors import InputError

FORMULAS = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\tx", " =A1"]
PLAIN = ["-5", "+4479", "-1.5e3", "007", "a=b", "é", 'a,"b"\n;=c']


@pytest.mark.parametrize("name", ["out.csv", "out.TSV", "out.csv.gz", "out.tsv.gz"])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_formulas_stay_text_and_floats_round_trip(tmp_path, name, dtype):
    scores = 1 - np.random.default_rng(0).random(len(FORMULAS + PLAIN)) * 1e-13
    frame = pd.DataFrame({"id": pd.Series(FORMULAS + PLAIN, dtype=dtype), "=p": scores})
    write_table(frame, tmp_path / name)
    separator = "\t" if "tsv" in name.lower() else ","
    result = pd.read_csv(tmp_path / name, sep=separator, dtype=str)
    assert list(result["id"]) == [f"'{text}" for text in FORMULAS] + PLAIN
    assert list(map(float, result["'=p"])) == list(scores)


def test_plain_csv_has_no_quotes_or_index(tmp_path):
    frame = pd.DataFrame({"id": ["a", "b"], "p": [0.25, -0.5], "label": [None, "ok"]}, index=[5, 3])
    write_table(frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == b"id,p,label\na,0.25,\nb,-0.5,ok\n"


def test_parquet_is_verbatim(tmp_path):
    frame = pd.DataFrame({"=id": FORMULAS + PLAIN, "p": 1 / 3})
    write_table(frame, tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), frame)


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pyarrow.csv, "write_csv", raise_disk_full)
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(InputError, match=r"out\.csv: No space left"):
        write_table(pd.DataFrame({"p": [1.0]}), tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
