"""Parquet keeps its types, and those of pandas and Arrow become Polars' own."""

import io
from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from files import forms

from distspace.cli.reader import parquet

OLD_POLARS = not hasattr(pl, "BaseExtension")


def saved(column, skip=OLD_POLARS):
    if skip and (
        isinstance(column.type, pa.BaseExtensionType) or pa.types.is_decimal256(column.type)
    ):
        pytest.skip("this Polars cannot open such a file")
    table = pa.table({"x": column, "y": range(len(column))})
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    "frequency",
    ["Y", "Y-MAR", "Q", "Q-JAN", "M", "2M", "W", "W-WED", "W-SAT", "D", "h", "min", "s", "ms"],
)
def test_a_period_is_its_start(frequency, read):
    periods = pd.PeriodIndex(["1961-05-17 08:30", "2024-02-29 23:59", None], freq=frequency)
    starts = read(saved(pa.array(periods.array)))[1]["0"].cast(pl.Datetime)
    assert starts.to_list() == [*periods.start_time[:2], None]


@pytest.mark.parametrize(
    ("column", "values"),
    [
        (pa.array(pd.arrays.IntervalArray.from_tuples([(0, 1.5), None])), ["(0.0, 1.5]", None]),
        (pa.array(pd.interval_range(0, 1, closed="left").array), ["[0, 1)"]),
        (pa.array(['{"a": 1}', None], pa.json_()), ['{"a": 1}', None]),
        (pa.array([0], pa.timestamp("ms", "+05:30")), [datetime(1970, 1, 1, tzinfo=UTC)]),
        (pa.array(["a", "b", None]).dictionary_encode(), ["a", "b", None]),
    ],
)
def test_foreign_types(column, values, read):
    assert read(saved(column))[1]["0"].to_list() == values


@pytest.mark.parametrize(
    "column",
    [
        pa.array([b"a" * 16], pa.uuid()),
        pa.array([[1]]),
        pa.array([1], pa.decimal256(50, 2)),
        pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
        pa.array([[0]], pa.list_(pa.timestamp("ms", "+05:30"))),
        pa.array([0], pa.timestamp("ms", "Nowhere/Else")),
        pa.array([None]),
    ],
    ids=lambda column: str(column.type),
)
def test_an_odd_column_does_not_stop_the_others(column, read):
    assert read(saved(column))[1]["1"].to_list() == [0]


@pytest.mark.skipif(not OLD_POLARS, reason="this Polars opens such a file")
def test_old_polars_is_named_as_the_cause(read):
    with pytest.raises(ValueError, match=r"needs a newer Polars.*arrow\.json"):
        read(saved(pa.array(["1"], pa.json_()), skip=False))


def test_slices_make_up_the_table(read, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_CELLS", 100)
    frame = read(forms.parquet(forms.FRAME))[1]
    assert frame.rows() == forms.FRAME.with_row_index(offset=1).rows()
    assert read(forms.parquet(forms.FRAME.clear()))[1].shape == (0, 8)


def test_a_file_cut_short_is_refused(read):
    with pytest.raises(ValueError, match="Parquet file is cut short"):
        read(forms.FORMS["Parquet"][:-40])
