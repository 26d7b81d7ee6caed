"""From arrays and data frames to one matrix of numbers, category codes and dates."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_pandas_dataframe, is_polars_dataframe
from scipy.sparse import issparse

from distspace.support.arrays import Array
from distspace.tables.columns import Column
from distspace.tables.limits import MAX_COLUMNS, MAX_SPARSE_CELLS, check_size

FEW_ROWS = 32  # below this, asking a frame for each column costs more than reading every cell


def is_frame(table: Any) -> bool:
    # Narwhals is slow to refuse an array.
    return not isinstance(table, np.ndarray) and is_into_dataframe(table)


def column_labels(table: Any) -> list[Any]:
    """The labels of a frame's columns; none for an array."""
    if is_pandas_dataframe(table):  # narwhals takes longer to wrap it than we take to predict
        return list(table.columns.tolist())
    return nw.from_native(table, eager_only=True).columns if is_frame(table) else []


def in_fitted_order(table: Any, names: list[str], required: bool) -> Any:
    """A frame's columns called `names`. Where it lacks some and need not have them, all of it."""
    labels = {str(label): label for label in column_labels(table)}
    if not labels or list(labels) == names:
        return table
    absent = [name for name in names if name not in labels]
    if absent and required:
        raise ValueError(f"X lacks columns that were fitted: {', '.join(map(repr, absent))}")
    if absent:
        return table
    return (
        table[[labels[name] for name in names]]
        if is_pandas_dataframe(table)
        else table.select(names)
    )


def _pandas_cells(series: Any) -> Array:
    if series.dtype != "category":
        return np.asarray(series.to_numpy())
    levels = series.array.categories.to_numpy(dtype=object)  # exact, which floats are not
    return np.asarray(np.append(levels, np.array([None]))[series.array.codes])


def _cells(table: Any) -> Sequence[Array]:
    if not is_frame(table):
        return list((table.toarray() if issparse(table) else table).T)
    if is_pandas_dataframe(table):
        if len(table) == 1 and (row := table.iloc[0].to_numpy()).dtype == object:
            return list(row[:, None])
        if len(table) <= FEW_ROWS:
            return list(table.to_numpy(dtype=object).T)
        return [_pandas_cells(series) for _, series in table.items()]
    frame = nw.from_native(table, eager_only=True)
    for name, dtype in frame.schema.items():
        if dtype.is_nested() or dtype == nw.Int128:
            raise ValueError(f"column {name!r} is of type {dtype}; cast it to numbers or text")
    return [series.to_numpy() for series in frame.iter_columns()]


def infer_columns(table: Any) -> tuple[Column, ...]:
    """Each column's name and kind, with every level that a category shows."""
    check_size("columns", table.shape[1], MAX_COLUMNS)
    names, declared = [f"x{index}" for index in range(table.shape[1])], set()
    if issparse(table):
        check_size("cells in this sparse matrix", table.shape[0] * len(names), MAX_SPARSE_CELLS)
        return tuple(Column(name, "number") for name in names)
    if is_frame(table):
        schema = nw.from_native(table, eager_only=True).schema
        names = [str(name) for name in schema]
        declared = {str(name) for name in schema if schema[name] in (nw.Categorical, nw.Enum)}
    pairs = zip(names, _cells(table), strict=True)
    return tuple(Column.inferred(name, cells, name in declared) for name, cells in pairs)


def read_table(table: Any, columns: Sequence[Column]) -> Array:
    """The table as float64, of shape (columns, rows). It can be a view of a table of floats."""
    if all(column.kind == "number" for column in columns) and _holds_plain_numbers(table):
        if is_pandas_dataframe(table):  # asarray would take booleans and numbers through objects
            table = table.to_numpy(np.float64)
        values = np.asarray(table.toarray() if issparse(table) else table, np.float64).T
    else:
        values = np.empty(table.shape[::-1])
        for row, column, cells in zip(values, columns, _cells(table), strict=True):
            row[:] = column.read(cells)
    if np.isinf(values).any():
        index = np.argwhere(np.isinf(values))[0, 0]
        raise ValueError(f"column {columns[index].name!r} holds an infinite value")
    return values


def _holds_plain_numbers(table: Any) -> bool:
    if is_pandas_dataframe(table):
        kinds = set(table.dtypes.to_numpy())
        return all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds)
    if is_polars_dataframe(table):
        return all(kind.is_float() for kind in set(table.dtypes))
    return not is_frame(table) and table.dtype.kind in "biuf"
