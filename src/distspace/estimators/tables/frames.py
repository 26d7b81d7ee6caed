"""From arrays and data frames to one matrix of numbers, category codes and dates."""

import datetime
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_pandas_dataframe
from scipy.sparse import issparse
from sklearn.utils.validation import check_array

from distspace.estimators.tables.limits import MAX_COLUMNS, MAX_SPARSE_CELLS, check_size
from distspace.support.arrays import Array
from distspace.support.stored import stored

KINDS = ("number", "category", "date")
FEW_ROWS = 32  # below this, asking a frame for each column costs more than reading every cell


@stored("table/column")
@dataclass(frozen=True)
class Column:
    """How a column is read. A category's code is its place in `levels`, or one of two more."""

    name: str
    kind: str
    levels: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.kind not in KINDS or not all(isinstance(t, str) for t in (self.name, *self.levels)):
            raise ValueError(f"column {self.name!r} has a kind, name or level that is not valid")

    @property
    def missing_code(self) -> int:
        return len(self.levels)

    @property
    def other_code(self) -> int:
        return len(self.levels) + 1

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        return {level: code for code, level in enumerate((*self.levels, None))}

    def read(self, cells: Array) -> Array:
        """Numbers, codes, or days since 1970; NaN for a missing number or date."""
        try:
            if self.kind == "category":
                listed = cells.tolist()
                known = {
                    cell: self._codes.get(_text(cell), self.other_code) for cell in set(listed)
                }
                return np.fromiter(map(known.__getitem__, listed), np.float64, len(listed))
            return _days(cells) if self.kind == "date" else _numbers(cells)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"column {self.name!r} must hold {self.kind} values: {error}"
            ) from None


def is_missing(cell: Any) -> bool:
    """None, NaN, NaT or pandas' NA, which is the only one whose comparison is no boolean."""
    return cell is None or ((same := cell == cell) is not True and same is not np.True_)


def _text(cell: Any) -> str | None:
    if is_missing(cell):
        return None
    cell = cell.item() if isinstance(cell, np.floating) else cell
    whole = isinstance(cell, float) and cell.is_integer()  # integers turn float beside a NaN
    return str(int(cell) if whole else cell)


def _number(cell: Any) -> float:
    if is_missing(cell):
        return np.nan
    if isinstance(cell, datetime.time):
        return cell.hour * 3600 + cell.minute * 60 + cell.second + cell.microsecond / 1e6
    return cell.total_seconds() if isinstance(cell, datetime.timedelta) else float(cell)


def _numbers(cells: Array) -> Array:
    if cells.dtype.kind in "Mc":
        raise TypeError(f"it is of type {cells.dtype}")
    if cells.dtype.kind == "m":
        return np.asarray(cells / np.timedelta64(1, "s"))
    if cells.dtype.kind == "O":
        return np.array([_number(cell) for cell in cells.tolist()], np.float64)
    return np.asarray(cells, np.float64)


def _moment(cell: Any) -> Any:
    if is_missing(cell):
        return None
    if isinstance(cell, numbers.Number):
        raise TypeError(f"{cell} is a number")
    if isinstance(cell, datetime.datetime) and cell.tzinfo:
        return cell.astimezone(datetime.UTC).replace(tzinfo=None)
    return cell


def _days(cells: Array) -> Array:
    moments = cells if cells.dtype.kind == "M" else [_moment(cell) for cell in cells.tolist()]
    since = np.asarray(moments, "datetime64[us]") - np.datetime64("1970-01-01")
    return np.asarray(since / np.timedelta64(1, "D"))


def _kind(cells: Array) -> str:
    if cells.dtype.kind in "US":  # NumPy turns a whole array to text for the sake of one column
        try:
            _numbers(cells)
        except ValueError:
            return "category"
    if cells.dtype.kind != "O":
        return "date" if cells.dtype.kind == "M" else "number"
    types = {type(cell) for cell in cells.tolist() if not is_missing(cell)}
    if types and all(issubclass(kind, datetime.date | np.datetime64) for kind in types):
        return "date"
    numeric = numbers.Number | np.bool_ | datetime.time | datetime.timedelta
    return "number" if types and all(issubclass(kind, numeric) for kind in types) else "category"


def as_table(X: Any) -> Any:
    """`X` as a data frame, a CSR matrix or an array, with at least one row and column."""
    if is_into_dataframe(X):
        if 0 in X.shape:
            raise ValueError(f"X has {X.shape[0]} rows and {X.shape[1]} columns; it needs both")
        return X
    if hasattr(X, "collect"):
        raise ValueError("X is a lazy frame; call its collect() first")
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US":
        X = np.array(X, dtype=object)
    return check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)


def column_labels(table: Any) -> list[Any]:
    """The labels of a frame's columns; none for an array."""
    if is_pandas_dataframe(table):  # narwhals takes longer to wrap it than we take to predict
        return list(table.columns.tolist())
    return nw.from_native(table, eager_only=True).columns if is_into_dataframe(table) else []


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
    if not is_into_dataframe(table):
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
    if is_into_dataframe(table):
        schema = nw.from_native(table, eager_only=True).schema
        names = [str(name) for name in schema]
        declared = {str(name) for name in schema if schema[name] in (nw.Categorical, nw.Enum)}
    columns = []
    for name, cells in zip(names, _cells(table), strict=True):
        kind = "category" if name in declared else _kind(cells)
        texts = set(map(_text, cells.tolist())) if kind == "category" else set()
        columns.append(Column(name, kind, tuple(sorted(t for t in texts if t is not None))))
    return tuple(columns)


def read_table(table: Any, columns: Sequence[Column]) -> Array:
    """The table as float64, of shape (columns, rows)."""
    values = np.empty(table.shape[::-1])
    for row, column, cells in zip(values, columns, _cells(table), strict=True):
        row[:] = column.read(cells)
    if np.isinf(values).any():
        index = np.argwhere(np.isinf(values))[0, 0]
        raise ValueError(f"column {columns[index].name!r} holds an infinite value")
    return values
