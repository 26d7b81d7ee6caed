"""Array types, and the checks that every entry point shares."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from distspace.support.alignment import is_lazy

Array: TypeAlias = NDArray[Any]
Seed: TypeAlias = int | np.random.Generator | None

BLOCK_ENTRIES = 1 << 21


def blocks(count: int, entries_each: int, entries: int = BLOCK_ENTRIES) -> Iterator[slice]:
    """Slices over `count` items, each covering about `entries` numbers."""
    step = max(1, entries // max(1, entries_each))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def per_row(values: Array, like: Array) -> Array:
    """`values`, one a row, shaped to broadcast against `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def unmasked(values: Any, dtype: DTypeLike | None = None) -> Array:
    """`np.asarray`, with NaN for masked entries: it would bring their hidden values back."""
    if type(values) is np.ndarray:
        return np.asarray(values, dtype=dtype)
    if is_lazy(values):  # Dask's chunks may be masked
        values = values.compute()
    if isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values)):
        values = np.ma.stack(values)
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        floats = values if values.dtype.kind in "fc" else values.astype(np.float64)
        values = np.ma.filled(floats, np.nan)
    return np.asarray(values, dtype=dtype)


def read_only(array: Array) -> Array:
    """A view that cannot be written to."""
    view = array.view(np.ndarray)
    view.setflags(write=False)
    return view


def require_width(X: Any, inputs: int | None) -> None:
    """Refuse rows of another width than `inputs`, where that is known: they might broadcast."""
    if inputs is not None and (given := math.prod(np.shape(X)[1:])) != inputs:
        raise ValueError(f"X has {given} columns; expected {inputs}")


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """The place of one of each distinct row, and each row's number among those."""
    keys = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel()  # far faster than axis=0
    _, places, owner = np.unique(keys, return_index=True, return_inverse=True)
    return places, owner


def root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


class BadRowError(ValueError):
    """A fault in one `row`, whose number goes between `before` and `after`."""

    def __init__(self, before: str, row: int, after: str = "") -> None:
        self.before, self.row, self.after = before, int(row), after
        super().__init__(self.naming(self.row))

    def naming(self, number: int) -> str:
        """The message, for someone who numbers the rows otherwise."""
        return f"{self.before} row {number}{self.after}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.before, self.row, self.after), {"args": self.args}


def checked_sample_weight(sample_weight: ArrayLike | None, rows: int) -> Array:
    """One finite, non-negative weight a row, not all zero."""
    if sample_weight is None:
        return np.ones(rows)
    weights = unmasked(sample_weight, np.float64)
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected ({rows},)")
    bad = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if bad.size:
        raise ValueError(
            f"sample_weight must be finite and non-negative; row {bad[0]} is {weights[bad[0]]}"
        )
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; at least one weight must be above")
    return weights


def require_array(name: str, array: Array, dtype: type, shape: tuple[int | None, ...]) -> None:
    """Refuse an array of another type or shape (None is any length), or one that is not finite."""
    if not isinstance(array, np.ndarray) or array.dtype != dtype:
        raise ValueError(f"{name} must be an array of {np.dtype(dtype)}")
    if array.ndim != len(shape) or any(
        wanted not in (None, length) for wanted, length in zip(shape, array.shape, strict=True)
    ):
        raise ValueError(f"{name} has shape {array.shape}; expected {shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds a value that is not finite")


def require_simplex(name: str, weights: Array, count: int) -> None:
    """Refuse anything but `count` non-negative weights that sum to one."""
    require_array(name, weights, np.float64, (count,))
    if (weights < 0).any() or abs(weights.sum() - 1) > 1e-9:
        raise ValueError(f"{name} must be non-negative and sum to one")


def require_indices(name: str, indices: Array, stop: int | Array, start: int | Array = 0) -> None:
    """Refuse indices outside `start <= index < stop`: compiled kernels do not check bounds."""
    if ((indices < start) | (indices >= stop)).any():
        raise ValueError(f"{name} holds an index that is out of range")


def require_count(name: str, value: int, most: float = np.inf) -> None:
    """Refuse anything but an integer from 1 to `most`."""
    if not isinstance(value, int | np.integer) or not 1 <= value <= most:
        limit = "" if most == np.inf else f" up to {most}"
        raise ValueError(f"{name} must be a positive integer{limit}, not {value!r}")
