"""Dask columns. Each partition is a `Shard` on a worker; weights go out and sums come back.

A task depends on its partition and its arguments alone, so Dask can repeat it if a worker dies.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dask.array as da
import distributed
import numpy as np
from dask.base import compute, get_scheduler, persist
from dask.delayed import delayed
from dask.sizeof import sizeof

from distspace.losses import Loss
from distspace.solver.inputs import checked_shard, lazy_array, named_columns, shares
from distspace.solver.likelihoods import Names
from distspace.solver.objective import Shard
from distspace.support.arrays import Array, unmasked
from distspace.support.partitions import is_dask

FAN_IN = 32  # sums are added on the workers in groups of this many
SAMPLED_PARTITIONS = 4


class Partitions:
    """`Objective` over a Dask array, on the current cluster or else on Dask's local threads."""

    def __init__(
        self, columns: Any, y: Any, sample_weight: Any, loss: Loss, log: bool, names: Names
    ) -> None:
        self.loss, self.shape = loss, tuple(columns.shape)
        lengths = tuple(length for length in columns.chunks[0] if length)
        columns = columns.rechunk((lengths, *columns.shape[1:]))
        starts = np.cumsum([0, *lengths[:-1]]).tolist()
        chunks = _pieces(columns, lengths)
        targets = [None] * len(lengths) if y is None else _pieces(y, lengths)
        row_shares = _pieces(_shares(sample_weight, lengths), lengths)
        rests = [
            delayed(_prepare)(*pieces, start, _Opaque((loss, log, names)))
            for *pieces, start in zip(chunks, targets, row_shares, starts, strict=True)
        ]
        if _has_cluster():  # workers spill what does not fit; local threads would hold it all
            chunks, rests = persist(chunks, rests, optimize_graph=False)
        self.parts = list(zip(chunks, rests, strict=True))

    def with_loss(self, loss: Loss) -> "Partitions":
        other = copy.copy(self)
        other.loss = loss
        return other

    def total(self, term: Callable[..., Array], *arguments: Any, width: int = 0) -> Array:
        call = _Opaque((self.loss, "total", (term, *arguments), {"width": width}))
        sums = [delayed(_call)(*part, call) for part in self.parts]
        while len(sums) > 1:
            sums = [delayed(sum)(sums[at : at + FAN_IN]) for at in range(0, len(sums), FAN_IN)]
        return np.array(sums[0].compute(optimize_graph=False))

    def on_sample(self, function: Callable[[Shard], Array]) -> Array | None:
        call = _Opaque((self.loss, "on_sample", (function,), {}))
        spread = np.unique(np.linspace(0, len(self.parts) - 1, SAMPLED_PARTITIONS).astype(int))
        tasks = [delayed(_call)(*self.parts[index], call) for index in spread]
        results = [r for r in compute(*tasks, optimize_graph=False) if r is not None]
        return np.mean(results, axis=0) if results else None


class _Opaque:
    """Keeps Dask from taking dataclasses and tuples apart in search of tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _has_cluster() -> bool:
    scheduler = get_scheduler()
    return isinstance(getattr(scheduler, "__self__", None), distributed.Client)


def _pieces(array: Any, lengths: tuple[int, ...]) -> list[Any]:
    """The array as one delayed piece for each partition."""
    array = array if is_dask(array) else da.from_array(unmasked(array), chunks=-1, name=False)
    return list(array.rechunk((lengths, *array.shape[1:])).to_delayed().ravel())


def _shares(sample_weight: Any, lengths: tuple[int, ...]) -> Any:
    count = sum(lengths)
    if sample_weight is None:
        return da.full(count, 1 / count, chunks=(lengths,))
    if is_dask(weight := lazy_array(sample_weight)):
        weight = weight.map_blocks(unmasked, np.float64, meta=np.empty((0,) * weight.ndim))
        least, total = compute(weight.min(), weight.sum())
        if weight.shape == (count,) and least >= 0 and 0 < total < np.inf:
            return weight / total
        sample_weight = weight
    return shares(sample_weight, count)


def _prepare(chunk: Any, y: Any, share: Array, start: int, settings: _Opaque) -> Shard:
    """The partition's shard. It leaves out columns that are the chunk itself, so Dask can spill."""
    loss, log, names = settings.value
    try:
        shard = checked_shard(named_columns(chunk)[0], y, share, loss, log, names, n_jobs=1)
    except ValueError as error:
        error.args = (f"{error} (counting rows from row {start})",)
        raise
    return replace(shard, columns=None) if shard.columns is chunk else shard


def _call(chunk: Any, rest: Shard, call: _Opaque) -> Any:
    loss, method, arguments, options = call.value
    shard = replace(rest, columns=chunk if rest.columns is None else rest.columns, loss=loss)
    return getattr(shard, method)(*arguments, **options)


@sizeof.register(Shard)  # type: ignore[untyped-decorator]
def _bytes_held(shard: Shard) -> int:
    return int(sizeof([shard.columns, shard.y, shard.share, shard.profile]))
