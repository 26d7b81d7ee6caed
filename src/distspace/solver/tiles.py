"""The products that the solver needs from a few rows of the columns, for each kind of storage.

Each takes a `centre`, one value a row, off every column first. On the simplex that shifts the
prediction and nothing else, and it keeps a large common offset from cancelling digits. All
arithmetic is float64.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from distspace.support.arrays import Array, read_only
from distspace.support.compiled import kernel

_COMPILED_TYPES = np.dtype(np.float64), np.dtype(np.float32)


@dataclass(frozen=True)
class Computed:
    """Columns that are never held whole: `read(rows)` makes the rows of a slice or an index."""

    read: Callable[[Any], Any]
    shape: tuple[int, ...]

    def __getitem__(self, rows: slice | Array) -> Any:
        return self.read(rows)


@dataclass
class Tile(ABC):
    """A few rows, (N, n) or (N, n, outputs)."""

    values: Any

    @abstractmethod
    def times(self, chosen: Array, weights: Array, centre: Array) -> Array:
        """`(Ψ[:, chosen] − centre) @ weights`."""

    @abstractmethod
    def transposed_times(self, slope: Array, centre: Array) -> Array:
        """`(Ψ − centre)ᵀ slope`."""

    @abstractmethod
    def scaled(self, chosen: Array, centre: Array, scale: Array) -> Any:
        """`diag(scale) (Ψ[:, chosen] − centre)`."""


class SparseTile(Tile):
    """Rows that are mostly zero. They have no common offset, and centring would fill them."""

    def times(self, chosen: Array, weights: Array, centre: Array) -> Array:
        every = np.bincount(chosen, weights, self.values.shape[1])
        return np.asarray(self.values @ every - centre)

    def transposed_times(self, slope: Array, centre: Array) -> Array:
        return np.asarray(slope @ self.values - slope @ centre)

    def scaled(self, chosen: Array, centre: Array, scale: Array) -> Any:
        block = self.values[:, chosen]
        block.data = block.data * np.repeat(scale, np.diff(block.indptr))
        return block


class RowMajorTile(Tile):
    """C-ordered rows, read in place."""

    def times(self, chosen: Array, weights: Array, centre: Array) -> Array:
        out = np.empty(len(centre))
        _rows_times(self.values, chosen.view(np.uintp), weights, centre, out)
        return out

    def transposed_times(self, slope: Array, centre: Array) -> Array:
        out = np.zeros(self.values.shape[1])
        _rows_transposed_times(self.values, slope, centre, out)
        return out

    def scaled(self, chosen: Array, centre: Array, scale: Array) -> Array:
        out = np.empty((len(centre), len(chosen)))
        _rows_scaled(self.values, chosen.view(np.uintp), centre, scale, out)
        return out

    def least_squares(self, chosen: Array, weights: Array, y: Array, share: Array) -> Array:
        """The gradient of `Σ share·r²` for `r = (Ψ − y)α`, then that sum, in one reading."""
        out = np.zeros(self.values.shape[1] + 1)
        _rows_least_squares(self.values, chosen.view(np.uintp), weights, y, share, out)
        return out


@dataclass
class ColumnMajorTile(Tile):
    """Rows from `start` on of a Fortran-ordered array, read in place through its transpose."""

    start: int

    def times(self, chosen: Array, weights: Array, centre: Array) -> Array:
        out = np.zeros(len(centre))
        _columns_times(self.values, self.start, chosen, weights, centre, out)
        return out

    def transposed_times(self, slope: Array, centre: Array) -> Array:
        out = np.empty(len(self.values))
        _columns_transposed_times(self.values, self.start, slope, centre, out)
        return out

    def scaled(self, chosen: Array, centre: Array, scale: Array) -> Array:
        out = np.empty((len(chosen), len(centre)))
        _columns_scaled(self.values, self.start, chosen, centre, scale, out)
        return out.T


class OutputsTile(Tile):
    """C-ordered rows with several outputs, read in place."""

    def times(self, chosen: Array, weights: Array, centre: Array) -> Array:
        out = np.zeros(centre.shape)
        _outputs_times(self.values, chosen.view(np.uintp), weights, centre, out)
        return out

    def transposed_times(self, slope: Array, centre: Array) -> Array:
        out = np.zeros(self.values.shape[1])
        _outputs_transposed_times(self.values, np.ascontiguousarray(slope), centre, out)
        return out

    def scaled(self, chosen: Array, centre: Array, scale: Array) -> Array:
        out = np.empty((len(chosen), *centre.shape))  # so that `flatten` need not copy
        _outputs_scaled(self.values, chosen.view(np.uintp), centre, scale, out)
        return out.swapaxes(0, 1)


def flatten(block: Any) -> Any:
    """A block with each output as a row of its own."""
    return block if block.ndim == 2 else block.swapaxes(0, 1).reshape(block.shape[1], -1).T


def dense(values: Any) -> Array:
    return np.asarray(values.toarray() if issparse(values) else values)


def tile_of(columns: Any, rows: slice) -> Tile:
    """The fastest reader of these rows of an array, a CSR array or `Computed` columns."""
    # Always read-only: Numba would otherwise compile each kernel for writable arrays too.
    if _is_column_major(columns):
        return ColumnMajorTile(read_only(columns.T), rows.start)
    part = columns[rows]
    if not isinstance(part, np.ndarray):
        if issparse(part) and part.nnz < 0.1 * part.shape[0] * part.shape[1]:
            return SparseTile(part)
        part = dense(part)
    if _is_column_major(part):
        return ColumnMajorTile(read_only(part.T), 0)
    part = np.ascontiguousarray(part, None if part.dtype in _COMPILED_TYPES else np.float64)
    return (RowMajorTile if part.ndim == 2 else OutputsTile)(read_only(part))


def _is_column_major(values: Any) -> bool:
    compiled = isinstance(values, np.ndarray) and values.dtype in _COMPILED_TYPES
    return compiled and values.ndim == 2 and values.flags.fnc


@kernel
def _rows_times(values: Array, chosen: Array, weights: Array, centre: Array, out: Array) -> None:
    for row in range(len(out)):
        total = 0.0
        for place in range(len(chosen)):
            total += (values[row, chosen[place]] - centre[row]) * weights[place]
        out[row] = total


@kernel
def _rows_transposed_times(values: Array, slope: Array, centre: Array, out: Array) -> None:
    for row in range(len(slope)):
        shift, factor = centre[row], slope[row]
        for column in range(len(out)):
            out[column] += (values[row, column] - shift) * factor


@kernel
def _rows_least_squares(
    values: Array, chosen: Array, weights: Array, y: Array, share: Array, out: Array
) -> None:
    squares = 0.0
    for row in range(len(y)):
        shift, residual = y[row], 0.0
        for place in range(len(chosen)):
            residual += (values[row, chosen[place]] - shift) * weights[place]
        slope = 2 * share[row] * residual
        squares += share[row] * residual * residual
        for column in range(values.shape[1]):
            out[column] += (values[row, column] - shift) * slope
    out[-1] = squares


@kernel
def _rows_scaled(values: Array, chosen: Array, centre: Array, scale: Array, out: Array) -> None:
    whole = len(chosen) == values.shape[1]
    for place in range(len(chosen)):
        whole &= chosen[place] == place
    for row in range(len(out)):
        shift, factor = centre[row], scale[row]
        if whole:  # without the look-up, the loop is vectorised
            for place in range(len(chosen)):
                out[row, place] = (values[row, place] - shift) * factor
        else:
            for place in range(len(chosen)):
                out[row, place] = (values[row, chosen[place]] - shift) * factor


@kernel
def _columns_times(
    values: Array, start: int, chosen: Array, weights: Array, centre: Array, out: Array
) -> None:
    for place in range(len(chosen)):
        column, weight = values[chosen[place], start:], weights[place]
        for row in range(len(out)):
            out[row] += (column[row] - centre[row]) * weight


@kernel
def _columns_transposed_times(
    values: Array, start: int, slope: Array, centre: Array, out: Array
) -> None:
    for index in range(len(out)):
        column, total = values[index, start:], 0.0
        for row in range(len(slope)):
            total += (column[row] - centre[row]) * slope[row]
        out[index] = total


@kernel
def _columns_scaled(
    values: Array, start: int, chosen: Array, centre: Array, scale: Array, out: Array
) -> None:
    for place in range(len(chosen)):
        column = values[chosen[place], start:]
        for row in range(len(centre)):
            out[place, row] = (column[row] - centre[row]) * scale[row]


@kernel
def _outputs_times(values: Array, chosen: Array, weights: Array, centre: Array, out: Array) -> None:
    for row in range(len(out)):
        for place in range(len(chosen)):
            column, weight = chosen[place], weights[place]
            for output in range(out.shape[1]):
                out[row, output] += (values[row, column, output] - centre[row, output]) * weight


@kernel
def _outputs_transposed_times(values: Array, slope: Array, centre: Array, out: Array) -> None:
    for row in range(len(slope)):
        for column in range(len(out)):
            total = 0.0
            for output in range(slope.shape[1]):
                total += (values[row, column, output] - centre[row, output]) * slope[row, output]
            out[column] += total


@kernel
def _outputs_scaled(values: Array, chosen: Array, centre: Array, scale: Array, out: Array) -> None:
    for place in range(len(chosen)):
        column = chosen[place]
        for row in range(len(centre)):
            for output in range(centre.shape[1]):
                away = values[row, column, output] - centre[row, output]
                out[place, row, output] = away * scale[row]
