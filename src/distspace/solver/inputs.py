"""From what the user gives to checked rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse

from distspace.losses import Loss, checked_labels
from distspace.solver.likelihoods import Names, as_likelihoods
from distspace.solver.objective import Shard
from distspace.solver.tiles import Computed
from distspace.support.arrays import Array, checked_sample_weight, unmasked
from distspace.support.partitions import is_dask, with_known_shape


def named_columns(columns: Any) -> tuple[Any, Names]:
    """The columns as an array of some kind, and their names if they came as a data frame."""
    names = None
    if hasattr(columns, "to_dask_array"):
        columns, names = _dask_frame_values(columns)
    elif hasattr(columns, "columns"):
        columns, names = _frame_values(columns)
    elif type(columns) in (np.ndarray, np.memmap, csr_array, Computed):
        pass
    elif is_dask(columns):
        columns = with_known_shape(columns)
    else:
        columns = csr_array(columns) if issparse(columns) else unmasked(columns)
    if len(columns.shape) not in (2, 3) or 0 in columns.shape:
        raise ValueError(
            "columns must have shape (rows, columns) or (rows, columns, outputs), none of them "
            f"zero; its shape is {columns.shape}"
        )
    if not isinstance(columns, Computed) and columns.dtype.kind not in "biuf":
        raise ValueError(f"columns must hold real numbers, not {columns.dtype}")
    return columns, names


def lazy_array(values: Any) -> Any:
    """A Dask array, series or frame as a Dask array of known shape. Anything else is left."""
    if hasattr(values, "to_dask_array"):
        dtype = np.float32 if np.all(values.dtypes == np.float32) else np.float64  # not nullable
        return values.astype(dtype).to_dask_array(lengths=True)
    return with_known_shape(values) if is_dask(values) else values


def _dask_frame_values(frame: Any) -> tuple[Any, Names]:
    if frame.ndim == 1:
        return lazy_array(frame), None
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise ValueError(f"column {name!r} holds {dtype}, not numbers")
    return lazy_array(frame), tuple(frame.columns)


def _frame_values(native: Any) -> tuple[Array, Names]:
    if hasattr(native, "dtypes") and hasattr(native, "to_numpy"):
        # Narwhals reads a wide schema slowly, and plain floats need none.
        kinds, names = {str(dtype).lower() for dtype in set(native.dtypes)}, tuple(native.columns)
        plain = kinds in ({"float64"}, {"float32"}) and len(set(names)) == len(names)
        if plain and (values := native.to_numpy()).dtype.kind == "f":
            return values, names

    import narwhals as nw

    frame = nw.from_native(native, eager_only=True)
    for name, dtype in frame.schema.items():
        if not (dtype.is_numeric() or dtype == nw.Boolean):
            raise ValueError(f"column {name!r} holds {dtype}, not numbers")
    if set(frame.schema.values()) not in ({nw.Float64()}, {nw.Float32()}):
        frame = frame.select(nw.all().cast(nw.Float64))
    values = frame.to_numpy()
    return values if values.dtype.kind == "f" else values.astype(float), tuple(frame.columns)


def checked_pairing(columns: Any, y: Any, loss: Loss, log: bool) -> Any:
    """`y`, once it is clear that these columns, targets and loss can go together."""
    if log and loss.needs_targets:
        raise ValueError(f"log=True is for log-likelihoods, not for the {loss.name} loss")
    if y is None and (loss.needs_targets or len(columns.shape) == 3):
        raise ValueError(f"the {loss.name} loss needs y for columns of shape {columns.shape}")
    if y is not None and not loss.needs_targets and len(columns.shape) == 2:
        raise ValueError(
            f"the {loss.name} loss takes likelihoods (rows, columns) with no y, or class "
            "probabilities (rows, columns, classes) with class numbers y"
        )
    count, y = columns.shape[0], lazy_array(y)
    if y is not None and np.shape(y)[:1] != (count,):
        raise ValueError(f"y has shape {np.shape(y)}, but the columns have {count} rows")
    return y


def shares(sample_weight: ArrayLike | None, count: int) -> Array:
    """Each row's share of the objective."""
    if sample_weight is None:
        return np.full(count, 1 / count) if count < 1 << 16 else np.broadcast_to(1 / count, count)
    weight = checked_sample_weight(sample_weight, count)
    weight = weight / weight.max()
    return np.asarray(weight / weight.sum())


def checked_shard(
    columns: Any,
    y: Any,
    share: Array,
    loss: Loss,
    log: bool,
    names: Names,
    n_jobs: int | None = None,
) -> Shard:
    """Rows that this process can read, with checked targets."""
    if loss.needs_targets:
        y = loss.checked_targets(y, columns.shape[2:])
        return Shard(columns, y, share, loss, n_jobs=n_jobs)
    y = np.broadcast_to(0.0, len(share)) if y is None else checked_labels(y, columns.shape[2])
    return as_likelihoods(Shard(columns, y, share, loss, n_jobs=n_jobs), log, names)


def checked_weights(name: str, weights: Any, count: int, names: Names) -> Array:
    """Non-negative weights, one a column, scaled to sum to one. Named ones are matched by name."""
    if hasattr(weights, "keys"):
        keys = names or range(count)
        if set(weights.keys()) != set(keys):
            raise ValueError(
                f"{name} is labelled {list(weights.keys())}, but the columns {list(keys)}"
            )
        weights = [weights[key] for key in keys]
    weights = unmasked(weights, np.float64)
    if weights.shape != (count,):
        raise ValueError(f"{name} has shape {weights.shape}; expected ({count},), one a column")
    if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise ValueError(f"{name} must be finite, non-negative and not all zero")
    return np.asarray(weights / weights.sum())
