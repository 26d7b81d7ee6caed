"""The objective as sums over rows. Targets and predictions never leave the rows they belong to."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from scipy.sparse import issparse

from distspace.losses import Loss, Squared
from distspace.solver.tiles import RowMajorTile, Tile, dense, flatten, tile_of
from distspace.support.arrays import Array, per_row
from distspace.support.threads import thread_map

TILE_ENTRIES = 1 << 19  # read twice in a row, so it should stay in the cache
TILE_ROWS = 1 << 15
BLOCK_ENTRIES = 1 << 17
SAMPLE_ENTRIES = 1 << 22
SAMPLE_ROWS = 2800  # with fewer, a sample of many columns misses some that the answer needs
THREADED_ENTRIES = 1 << 19  # on fewer entries, starting a thread costs more than it saves
FUSED_COLUMNS = 64  # a row this long is worth finishing before the next is read
MAX_SPANS = 16


class Objective(Protocol):
    """The loss as a sum over rows, which are in a `Shard` or on a cluster."""

    @property
    def loss(self) -> Loss: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    def with_loss(self, loss: Loss) -> "Objective":
        """The same rows, under a loss that takes the same targets."""

    def total(self, term: Callable[..., Array], *arguments: Any, width: int = 0) -> Array:
        """`Σ term(shard, rows, *arguments)` over slices of rows. A matrix has side `width`."""

    def on_sample(self, function: Callable[["Shard"], Array]) -> Array | None:
        """`function` of a small sample of the rows, or None if there are too few for one."""


@dataclass(frozen=True)
class Shard:
    """Rows that one process can read, with their targets and their shares of the objective."""

    columns: Any
    y: Array
    share: Array
    loss: Loss
    offset: float = 0.0  # what rescaling the rows took off the loss, for each unit of share
    profile: Array | None = None  # of likelihoods: each row's sum, and its mean column number
    n_jobs: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.columns.shape)

    def with_loss(self, loss: Loss) -> "Shard":
        return replace(self, loss=loss)

    def total(self, term: Callable[..., Array], *arguments: Any, width: int = 0) -> Array:
        count, entries = len(self.share), entries_of(self.columns)
        length, work = min(TILE_ENTRIES * count // entries, TILE_ROWS), float(entries)
        if width:  # the block should fit the cache, yet outweigh adding up the width² results
            each = width * entries / (count * self.columns.shape[1])
            length = int(max(min(2 * length, BLOCK_ENTRIES / each), 2 * width**2 / each))
            work = max(work, count * each * (1 + width / 32))

        add = partial(self._sum, term, arguments, max(length, 1))
        if work <= THREADED_ENTRIES:
            return add(slice(0, count))
        # The spans depend on the shape alone, so the sum is the same on any number of threads.
        pairs = min(MAX_SPANS, entries // max(TILE_ENTRIES, 32 * width**2)) // 2
        spans = _split(slice(0, count), min(count, max(2, 2 * pairs)))
        return np.asarray(sum(thread_map(add, spans, self.n_jobs)))

    @np.errstate(all="ignore")  # the solver checks the total
    def _sum(self, term: Callable[..., Array], arguments: Any, length: int, span: slice) -> Array:
        tiles = _split(span, math.ceil((span.stop - span.start) / length))
        result = term(self, tiles[0], *arguments)
        for rows in tiles[1:]:
            result += term(self, rows, *arguments)
        return result

    def on_sample(self, function: Callable[["Shard"], Array]) -> Array | None:
        count, entries = len(self.share), entries_of(self.columns)
        size = SAMPLE_ENTRIES * count // entries
        size = min(count // 8, max(size, min(2 * size, SAMPLE_ROWS)))
        if size < 500 or entries < 1 << 19:
            return None
        rows, share = self._runs(size) if self.profile is None else self._strata(self.profile, size)
        if not share.any():
            return None
        profile = None if self.profile is None else self.profile[rows]
        columns, y = self._copy(rows), self.y[rows]
        return function(
            replace(self, columns=columns, y=y, share=share / share.sum(), profile=profile)
        )

    def _copy(self, rows: Array) -> Any:
        """These rows of the columns. Copying them costs as much as several passes over the copy."""
        if not (isinstance(self.columns, np.ndarray) and self.columns.flags.c_contiguous):
            return self.columns[rows]
        out = np.empty((len(rows), *self.shape[1:]), self.columns.dtype)

        def fill(part: slice) -> None:
            np.take(self.columns, rows[part], axis=0, out=out[part], mode="clip")  # unbuffered

        thread_map(fill, _split(slice(0, len(rows)), 1 + out.size // TILE_ENTRIES), self.n_jobs)
        return out

    def _runs(self, size: int) -> tuple[Array, Array]:
        """Evenly spread runs of rows, so that Fortran-ordered columns are not read whole."""
        starts = np.linspace(0, len(self.share) - 8, size // 8).astype(np.intp)
        rows = (starts[:, None] + np.arange(8)).ravel()
        return rows, self.share[rows]

    def _strata(self, profile: Array, size: int) -> tuple[Array, Array]:
        """One row for each group of like rows. A rare kind of row forms a group of its own.

        Rare rows decide the small weights of a mixture, and a plain sample would miss them.
        """
        order = np.argsort(profile[:, 1])
        share = self.share[order]
        position = np.cumsum(share) / (share.sum() or 1) + profile[order, 1] / self.shape[1]
        starts = np.flatnonzero(np.diff((position * (size / 2)).astype(np.intp), prepend=-1))
        rows = order[(starts + np.append(starts[1:], len(order))) // 2]
        return rows, np.add.reduceat(share, starts) * (self.share[rows] > 0)

    def predict(self, rows: slice, tile: Tile, weights: Array) -> tuple[Array, Array, Array]:
        """The targets and predictions to give the loss, and the centre to take off the columns."""
        support = weights.nonzero()[0]
        zero = np.zeros((rows.stop - rows.start, *self.columns.shape[2:]))
        y = self.y[rows]
        if self.loss.of_residual:  # the copy is contiguous and writable, as the kernels expect
            y, centre = zero, y.copy()
            prediction = tile.times(support, weights[support], centre)
        else:
            prediction = centre = tile.times(support, weights[support], zero)
        if not self.share[rows].all():  # a row of no weight may lie outside the loss's domain
            prediction = np.where(per_row(self.share[rows], prediction) > 0, prediction, 1.0)
        return y, prediction, centre


def _damped_root_times(loss: Loss, damping: float, y: Array, p: Array, block: Array) -> Array:
    """`root_hessian_times`, with `damping` times the secant `(J'(r) − J'(0))/r` in the curvature.

    For a large residual `r` a robust loss is straight, so its curvature would allow any step.
    """
    rise, residual = loss.gradient(y, p) - loss.gradient(y, y), p - y
    secant = np.abs(rise / np.where(residual == 0, 1, residual))
    return np.asarray(np.sqrt(loss.curvature(y, p) + damping * secant)[:, None] * block)


def _split(rows: slice, parts: int) -> list[slice]:
    if parts == 1:
        return [rows]
    cuts = [rows.start + (rows.stop - rows.start) * part // parts for part in range(parts + 1)]
    return list(map(slice, cuts, cuts[1:]))


def entries_of(columns: Any) -> int:
    """The numbers that one pass reads: at least one a row."""
    stored = columns.nnz if hasattr(columns, "nnz") else math.prod(columns.shape)
    return int(max(stored, columns.shape[0]))


def gradient_and_loss(shard: Shard, rows: slice, weights: Array) -> Array:
    """`Ψᵀ J'(Ψα)`, up to a constant that the simplex ignores, followed by `J[Ψα]`."""
    tile, share = tile_of(shard.columns, rows), shard.share[rows]
    large = shard.shape[1] >= FUSED_COLUMNS and math.prod(shard.shape) > THREADED_ENTRIES
    if large and type(shard.loss) is Squared and isinstance(tile, RowMajorTile):
        used = weights.nonzero()[0]
        return tile.least_squares(used, weights[used], shard.y[rows].copy(), share.copy())
    y, prediction, centre = shard.predict(rows, tile, weights)
    slope = shard.loss.gradient(y, prediction) * per_row(share, prediction)
    loss = shard.loss.value(y, prediction) @ share
    if shard.offset:
        loss += shard.offset * share.sum()
    return np.concatenate([tile.transposed_times(slope, centre), [loss]])


def hessian(
    shard: Shard, rows: slice, weights: Array, chosen: Array, known: int, damping: float
) -> Array:
    """The rows from `known` on of `BᵀB`, where `B = √J''(Ψα) (Ψ[:, chosen] − centre)`."""
    tile, loss = tile_of(shard.columns, rows), shard.loss
    if loss.quadratic and loss.of_residual:
        centre = shard.y[rows].copy()
        y = prediction = np.zeros(centre.shape)
    else:
        y, prediction, centre = shard.predict(rows, tile, weights)
    root_times = partial(_damped_root_times, loss, damping) if damping else loss.root_hessian_times
    root_share = np.sqrt(shard.share[rows])
    if prediction.ndim == 1:
        scale = root_times(y, prediction, root_share[:, None])[:, 0]
        block = tile.scaled(chosen, centre, scale)
    else:
        block = tile.scaled(chosen, centre, root_share)
        block = flatten(root_times(y, prediction, block))
    if not isinstance(block, np.ndarray):
        return np.asarray((block[:, known:].T @ block).toarray())
    new = block[:, known:]
    square: Array = new.T @ new  # NumPy sees the symmetry, and does half the work
    return np.hstack([new.T @ block[:, :known], square]) if known else square


def mean_target(shard: Shard, rows: slice) -> Array:
    return np.asarray(np.tensordot(shard.share[rows], shard.y[rows], 1)[None])


def loss_of_constant(shard: Shard, rows: slice, constant: Array) -> Array:
    """The loss of predicting `constant` for every row."""
    share = shard.share[rows]
    prediction = np.full((len(share), *shard.shape[2:]), constant)
    return np.array([shard.loss.value(shard.y[rows], prediction) @ share])


def bad_entries(shard: Shard, rows: slice) -> Array:
    """How many entries of each column are not finite."""
    values = shard.columns[rows]
    if issparse(values):
        return np.bincount(values.indices[~np.isfinite(values.data)], minlength=values.shape[1])
    return np.asarray((~np.isfinite(values)).sum(axis=(0, *range(2, values.ndim))))


def underflows(shard: Shard, rows: slice) -> Array:
    """Whether these columns differ from the targets, but only by amounts too small to square."""
    values = dense(shard.columns[rows])
    return np.array([0 < np.abs(values - shard.y[rows, None]).max() < 1e-140], dtype=float)
