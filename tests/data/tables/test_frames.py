import datetime
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from hanse.data.tables import Reading, is_frame, read_table
from hanse.errors import InputError


def test_pandas_types():
    frame = pd.DataFrame(
        {
            "mixed": [1.234, "2", None],
            "category": pd.Categorical(["b", None, "a"]),
            "nullable": pd.array([2**53 + 1, None, 3], dtype="Int64"),
            "flag": [True, False, True],
            "seen": pd.to_datetime(["2024-01-05", None, "2024-02-01"], utc=True),
            7: [0.5, np.nan, 1.5],
        },
        index=pd.Index(["P1", "P2", "P3"], name="id"),
    )
    table = read_table(frame)
    assert table.origin == "data frame"
    assert table.names == ("id", "mixed", "category", "nullable", "flag", "seen", "7")
    np.testing.assert_array_equal(table.column("mixed").numbers(), [1.234, 2, np.nan])
    np.testing.assert_array_equal(table.column("7").numbers(), [0.5, np.nan, 1.5])
    assert table.column("category").labels().codes.tolist() == [1, -1, 0]
    assert table.column("nullable").labels().keys == ("3", "9007199254740993")
    assert (table.column("flag").kind, table.column("flag").labels().keys) == ("text", ("false", "true"))
    assert (table.column("seen").kind, table.column("seen").absent().tolist()) == (
        "dates",
        [False, True, False],
    )


def test_columns_name_a_frame_that_has_only_positions():
    table = read_table(pd.DataFrame(np.eye(2)), Reading(columns=("a", "b")))
    assert table.column("b").numbers().tolist() == [0, 1]


def test_parquet_types(tmp_path):
    path = tmp_path / "site [1].PARQUET"
    pl.DataFrame(
        {
            "small": pl.Series([0.1, -99.9], dtype=pl.Float32),
            "wild": [1.0, float("inf")],
            "flag": [True, None],
            "stay": [datetime.timedelta(days=2), None],
            "nothing": [None, None],
            "nested": [[1], [2]],
        }
    ).write_parquet(path)
    table = read_table(path)
    assert [table.column(name).kind for name in table.names[:5]] == [
        "numbers",
        "faulty numbers",
        "text",
        "dates",
        "empty",
    ]
    labels = table.column("small", [-99.9]).labels()
    assert (labels.keys, labels.codes.tolist()) == (("0.1",), [0, -1])
    assert table.column("nothing").labels().codes.tolist() == [-1, -1]
    with pytest.raises(InputError, match="lists, records"):
        table.column("nested")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        read_table(path)


@pytest.mark.parametrize(
    ("source", "cause"),
    [({}, "no data rows"), ({"a": [1], "b": []}, "differ in length"), ({"a": 1}, "sequence"), (3, "not int")],
)
def test_sources_that_are_no_table(source, cause):
    with pytest.raises(InputError, match=cause):
        read_table(source)


def test_is_frame():
    assert is_frame(pd.DataFrame()) and is_frame(pl.DataFrame()) and is_frame({})
    assert not is_frame("site.csv")


def test_pandas_is_never_imported_and_pyarrow_never_needed():
    script = """
import sys
sys.modules["pyarrow"] = None
from hanse.data.tables import read_table
assert read_table({"a": ["x"]}).column("a").labels().keys == ("x",)
assert not {"pandas", "torch", "scipy"} & set(sys.modules)
import pandas
assert read_table(pandas.DataFrame({"a": ["x"]}, dtype="category")).column("a").kind == "text"
"""
    subprocess.run([sys.executable, "-c", script], check=True)
