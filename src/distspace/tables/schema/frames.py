"""From arrays, sparse matrices and data frames to columns of cells."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_pandas_dataframe, is_polars_dataframe
from scipy.sparse import issparse

from distspace.support.arrays import Array
from distspace.tables.schema.cells import EXACT, Cells, Factor, Zoned, factorize

FEW_ROWS = 32  # below this, asking pandas for each column costs more than reading every cell


def is_frame(table: Any) -> bool:
    # Narwhals' general test is slow beside the prediction of one row.
    if isinstance(table, np.ndarray):
        return False
    return is_pandas_dataframe(table) or is_polars_dataframe(table) or is_into_dataframe(table)


def as_table(X: Any) -> Any:
    """`X` as a data frame, a CSR matrix or a matrix that is not empty. A vector is a column."""
    if hasattr(X, "collect"):
        raise ValueError("X is a lazy frame; call its collect() first")
    if issparse(X):
        X = X.tocsr()
    elif isinstance(X, list | tuple) and any(isinstance(row, np.ma.MaskedArray) for row in X):
        X = np.ma.array(X)
    elif isinstance(X, list | tuple):  # each cell keeps its type, and a long code its digits
        plain = np.asarray(X)
        exact = plain.dtype.kind == "f" and not (np.abs(plain) >= EXACT).any()
        X = plain if exact or plain.dtype.kind in "bic" else np.array(X, dtype=object)
    elif not is_frame(X) and not np.ma.is_masked(X):
        X = np.asarray(X)
    X = X[:, None] if len(X.shape) == 1 else X
    if len(X.shape) != 2 or 0 in X.shape:
        raise ValueError(f"X has shape {X.shape}; it needs rows and columns")
    return X


def take_rows(table: Any, rows: Array) -> Any:
    return (
        nw.from_native(table, eager_only=True)[rows].to_native() if is_frame(table) else table[rows]
    )


def column_labels(table: Any) -> list[Any]:
    """The labels of a frame's columns; none for an array."""
    if is_pandas_dataframe(table):  # narwhals takes longer to wrap it than we take to predict
        return list(table.columns.tolist())
    return nw.from_native(table, eager_only=True).columns if is_frame(table) else []


def as_matrix(table: Any) -> Array | None:
    """The table as (columns, rows), if all its types are plain numbers. It can be a view."""
    if is_pandas_dataframe(table):
        plain = all(isinstance(t, np.dtype) and t.kind in "biuf" for t in set(table.dtypes.array))
        return table.to_numpy(np.float64).T if plain else None
    if is_polars_dataframe(table):
        plain = all(dtype.is_float() for dtype in set(table.dtypes))
    else:
        plain = not is_frame(table) and table.dtype.kind in "biuf" and not np.ma.is_masked(table)
    return np.asarray(_dense(table), np.float64).T if plain else None


def _dense(table: Any) -> Any:
    return table.toarray() if issparse(table) else table


def column_cells(table: Any, places: Sequence[int], declared: bool = False) -> list[Cells]:
    """The columns at `places`. With `declared`, categories are sure to be marked as such."""
    convert: Any
    if not is_frame(table):
        columns, convert = _dense(table).T, array_cells
    elif not is_pandas_dataframe(table):
        frame = nw.from_native(table)
        columns = frame.to_polars().get_columns()
        # Polars keeps only the values of an Arrow dictionary that does not hold text.
        marked = {n for n, t in frame.schema.items() if t == nw.Categorical} if declared else ()
        convert = lambda series: polars_cells(series, series.name in marked)  # noqa: E731
    elif len(table) > FEW_ROWS or declared:
        columns, convert = [series for _, series in table.items()], _pandas_cells
    else:
        first = table.iloc[0].to_numpy() if len(table) == 1 else None
        objects = first is not None and first.dtype == object
        columns, convert = (np.c_[first] if objects else table.to_numpy(object).T), array_cells
    labels = column_labels(table) or [f"x{place}" for place in range(len(columns))]
    return [named_cells(labels[place], columns[place], convert) for place in places]


def named_cells(name: object, column: Any, convert: Any = None) -> Cells:
    """A column's cells, or an error that names it. It is of Polars unless `convert` is given."""
    try:
        return (convert or polars_cells)(column)
    except TypeError as error:
        raise ValueError(
            f"column {str(name)!r} must hold single values ({error}); leave it out"
        ) from None


def array_cells(array: Array) -> Cells:
    """The cells of a NumPy column, in which a masked value is missing."""
    if array.dtype.kind in "cV":
        raise TypeError(f"it is of type {array.dtype}")
    if not isinstance(array, np.ma.MaskedArray):
        return array if array.dtype.kind in "biufMm" else factorize(array)
    hidden = np.ma.getmaskarray(array)
    if array.dtype.kind == "f":
        return np.where(hidden, np.nan, array.data)
    shown, places = factorize(array.data[~hidden]), np.full(len(array), -1)
    places[~hidden] = shown.places
    return Factor(shown.values, places)


def _pandas_cells(series: Any) -> Cells:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return array_cells(series.to_numpy())
    if dtype == "category":
        return Factor(list(dtype.categories), series.array.codes.astype(np.intp), declared=True)
    if hasattr(dtype, "pyarrow_dtype"):
        import polars as pl

        is_dictionary = hasattr(dtype.pyarrow_dtype, "index_type")
        return polars_cells(pl.Series(series.array.__arrow_array__()), is_dictionary)
    if hasattr(dtype, "tz"):
        clocks = series.dt.tz_convert(None), series.dt.tz_localize(None)
        return Zoned.of(clocks[0].to_numpy(), clocks[1].to_numpy(), dtype.tz)
    if dtype.kind == "f":
        return np.asarray(series.to_numpy(f"f{getattr(dtype, 'itemsize', 8)}", na_value=np.nan))
    places, values = series.factorize()
    return Factor(list(values), places)


def polars_cells(series: Any, declared: bool = False) -> Cells:
    """The cells of a Polars column. With `declared` they are categories, whatever their type."""
    import polars as pl

    if hasattr(series.dtype, "ext_name"):
        from distspace.tables.schema.arrow_types import simplify_type

        series = series.to_frame().select(simplify_type(pl.first(), series.dtype)).to_series()
    dtype = series.dtype
    if dtype.is_nested() or dtype == pl.Object:
        raise TypeError(f"it is of type {dtype}")
    if dtype in (pl.Categorical, pl.Enum):
        return factorize(series.cast(pl.String))._replace(declared=True)
    if declared:
        return factorize(polars_cells(series))._replace(declared=True)
    if dtype == pl.String:
        return series  # type: ignore[no-any-return]
    if zone := getattr(dtype, "time_zone", None):
        return Zoned.of(series.to_numpy(), series.dt.replace_time_zone(None).to_numpy(), zone)
    if dtype.is_float() or dtype in (pl.Date, pl.Datetime, pl.Duration):
        return np.asarray(series.to_numpy())
    if dtype.is_integer() and not (series.cast(pl.Float64).abs() >= EXACT).any():
        return np.asarray(series.cast(pl.Float64).to_numpy())
    return factorize(series)
