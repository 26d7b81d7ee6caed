"""The products that the solver needs from a few rows of the columns, for each kind of storage.

Each takes a `centre`, one value a row, off every column first. On the simplex that shifts the
prediction and nothing else, and it keeps a large common offset from cancelling digits. All
arithmetic is float64.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from distspace.support.arrays import Array
from distspace.support.compiled import kernel

_COMPILED_TYPES = np.dtype(np.float64), np.dtype(np.float32)


@dataclass(frozen=True)
class Computed:
    """Columns that are never held whole: `read(rows)` makes the rows of a slice or an index."""

    read: Callable[[Any], Any]
    shape: tuple[int, ...]

    def __getitem__(self, rows: slice | Array) -> Any:
        return self.read(rows)


class Tile:
    """Any dense rows, (N, n) or (N, n, outputs), in plain NumPy."""

    def __init__(self, values: Any) -> None:
        self.values = values

    def block(self, chosen: Array | slice, centre: Array) -> Array:
        """`Ψ[:, chosen] − centre`."""
        return np.asarray(self.values[:, chosen] - centre[:, None])

    def times(self, chosen: Array, weights: Array, centre: Array) -> Array:
        """`(Ψ[:, chosen] − centre) @ weights`."""
        block = self.block(chosen, centre)
        return np.asarray(block @ weights if block.ndim == 2 else weights @ block)

    def transposed_times(self, slope: Array, centre: Array) -> Array:
        """`(Ψ − centre)ᵀ slope`."""
        block = self.block(slice(None), centre)
        if block.ndim == 2:
            return np.asarray(slope @ block)
        return np.asarray((block @ slope[:, :, None]).sum(axis=(0, 2)))

    def scaled(self, chosen: Array, centre: Array, scale: Array) -> Any:
        """`diag(scale) (Ψ[:, chosen] − centre)`, for columns with one output."""
        return self.block(chosen, centre) * scale[:, None]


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


class ColumnMajorTile(Tile):
    """Rows from `start` on of a Fortran-ordered array, read in place through its transpose."""

    def __init__(self, transposed: Array, start: int) -> None:
        self.values, self.start = transposed, start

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


def dense(values: Any) -> Array:
    return np.asarray(values.toarray() if issparse(values) else values)


def tile_of(columns: Any, rows: slice) -> Tile:
    """The fastest reader of these rows of an array, a CSR array or `Computed` columns."""
    if isinstance(columns, np.ndarray):
        order = columns.flags
        if columns.ndim != 2 or columns.dtype not in _COMPILED_TYPES or not order.forc:
            return Tile(columns[rows])
        view = np.asarray(columns[rows] if order.c_contiguous else columns.T)
        view.setflags(write=False)  # Numba would compile twice, for writable and for read-only
        return RowMajorTile(view) if order.c_contiguous else ColumnMajorTile(view, rows.start)
    part = columns[rows]
    if issparse(part):
        if part.nnz < 0.1 * part.shape[0] * part.shape[1]:
            return SparseTile(part)
        part = part.toarray()
    return tile_of(part, slice(0, len(part)))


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
