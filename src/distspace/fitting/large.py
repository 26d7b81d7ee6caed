"""Inputs on disk or on a cluster: components come from a sample, weights from every row."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from distspace.fitting.running import Context, reported
from distspace.losses import Loss
from distspace.mixture import Mixture
from distspace.solver import solve_quietly
from distspace.solver.inputs import is_dask, with_known_shape
from distspace.solver.tiles import Computed
from distspace.support.arrays import Array

SAMPLE_ROWS = 100_000
PARTITION_ENTRIES = 1 << 23


def is_large(X: Any) -> bool:
    """Whether `X` lies outside memory and has more rows than a sample."""
    return (is_dask(X) or isinstance(X, np.memmap)) and not X.shape[0] <= SAMPLE_ROWS


def sampled(X: Any, y: Any, sample_weight: Any, rng: np.random.Generator) -> list[Array | None]:
    """The same random rows of each, in memory."""
    given = [with_known_shape(part) if is_dask(part) else part for part in (X, y, sample_weight)]
    count = len(given[0])
    for name, part in zip(("y", "sample_weight"), given[1:], strict=True):
        if part is not None and len(part) != count:
            raise ValueError(f"X has {count} rows, but {name} has {len(part)}")
    rows = np.sort(rng.choice(count, min(count, SAMPLE_ROWS), replace=False))
    parts = (part if part is None or is_dask(part) else np.asarray(part) for part in given)
    return [None if part is None else np.asarray(part[rows]) for part in parts]


def weighed_on_all(
    mixture: Mixture, X: Any, y: Any, sample_weight: Any, loss: Loss, context: Context
) -> Mixture:
    """`mixture`, fitted on a sample, with its weights solved again over all the rows."""
    assert mixture.rows is not None
    columns_of = mixture.components.columns
    shape = columns_of(mixture.rows.X[:3]).shape[1:]
    if is_dask(X):
        columns = _mapped(columns_of, X, shape)
    else:
        columns = Computed(lambda rows: columns_of(X[rows]), (len(X), *shape))
    solution = solve_quietly(
        columns,
        y,
        loss=loss,
        sample_weight=sample_weight,
        init=mixture.weights,
        tol=min(context.tolerance(1e-10), 1e-8),
        max_seconds=context.seconds_left,
    )
    return replace(
        mixture,
        weights=solution.weights,
        loss=solution.loss,
        gap=solution.gap,
        estimated_gap=None,  # the search saw only the sample
        stopped=mixture.stopped if solution.converged else reported(solution),
    )


def _mapped(columns_of: Any, X: Any, shape: tuple[int, ...]) -> Any:
    """Dask columns, in partitions small enough for a worker however many components there are."""
    X = with_known_shape(X)
    X = X.reshape(len(X), -1)
    most = max(1, PARTITION_ENTRIES // math.prod(shape))
    lengths = tuple(min(most, n - at) for n in X.chunks[0] for at in range(0, n, most))
    return X.rechunk((lengths, -1)).map_blocks(
        columns_of,
        chunks=(lengths, *shape),
        new_axis=range(2, len(shape) + 1),
        meta=np.empty((0,) * (len(shape) + 1)),
    )
