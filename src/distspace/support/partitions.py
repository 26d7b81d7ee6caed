"""Rows on disk or on a cluster, handled a part at a time. Dask is imported only if given."""

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from distspace.support.alignment import aligned, require_fixed_order
from distspace.support.alignment import is_lazy as is_lazy
from distspace.support.arrays import Array, blocks


def is_dask(array: Any) -> bool:
    """Whether this is a Dask array."""
    return "dask.array" in sys.modules and isinstance(array, sys.modules["dask.array"].Array)


def compute_together(*parts: Any) -> tuple[Any, ...]:
    """The parts in memory, with their rows still matched, or an error if they cannot be.

    A Dask frame, series or array becomes a pandas or NumPy one, and an Arrow dictionary column
    its values. Anything else is left as it is.
    """
    parts = aligned(*map(_decode_dictionary, parts))
    if not any(map(is_lazy, parts)):
        return parts
    from dask.base import compute

    result = dict(enumerate(parts))
    for arrays in (True, False):  # Dask warns if arrays and frames are computed in one call
        places = [at for at, part in enumerate(parts) if is_lazy(part) and is_dask(part) == arrays]
        result.update(zip(places, compute(*(parts[at] for at in places)), strict=True))
    return tuple(result.values())


def _decode_dictionary(part: Any) -> Any:
    """On its way to NumPy, a chunked Arrow dictionary would have a level put in each null."""
    if "pyarrow" not in sys.modules or not isinstance(part, sys.modules["pyarrow"].ChunkedArray):
        return part
    return part.cast(part.type.value_type) if hasattr(part.type, "index_type") else part


def with_known_shape(array: Any) -> Any:
    """A Dask array whose length is known: filtering its rows hides that until they are counted."""
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def partitions(rows: Any) -> list[tuple[Any, float]]:
    """Each run of whole rows, delayed, with its length; that is NaN where it is unknown."""
    if not is_dask(rows):
        return [(part, np.nan) for part in rows.to_delayed()]
    rows = rows.rechunk(dict.fromkeys(range(1, rows.ndim), -1))
    return list(zip(rows.to_delayed().ravel(), rows.chunks[0], strict=True))


def first_row(rows: Any) -> Any:
    """The first row, in memory. Only the partitions up to it are computed."""
    for part, _ in partitions(rows):
        if len(values := part.compute()):
            return values[:1]
    raise ValueError("X has no rows")


def in_blocks(answer: Callable[[Array], Array], rows: Array) -> Array:
    """`answer(rows)`, with no more than a block of the rows copied at once."""
    answers = []
    for block in blocks(len(rows), rows[0].size):
        try:
            answers.append(answer(rows[block]))
        except ValueError as error:
            error.add_note(f"Rows are counted from row {block.start}.")
            raise
    return np.concatenate(answers)


def map_partitions(
    answer: Callable[..., Array], rows: Any, example: Array, beside: Any = None
) -> Any:
    """A lazy Dask array of `answer` for each partition, and for its rows of any column `beside`.

    `example` is the answer for any rows.
    """
    import dask.array
    from dask.delayed import delayed

    require_fixed_order(rows)

    def guarded(part: Any, *others: Any) -> Array:
        return answer(part, *others) if len(part) else example[:0]

    shared, parts = delayed(guarded), partitions(rows)  # as an argument, it is sent once
    others = [()] * len(parts) if beside is None else zip(_cut_alike(beside, rows))
    return dask.array.concatenate(
        [
            dask.array.from_delayed(
                delayed(operator.call)(shared, part, *own),
                (length, *example.shape[1:]),
                example.dtype,
            )
            for (part, length), own in zip(parts, others, strict=True)
        ]
    )


def _cut_alike(column: Any, rows: Any) -> list[Any]:
    """`column` in the partitions of `rows`. Unless it is cut so already, it is loaded."""
    from dask.base import compute
    from dask.delayed import delayed

    require_fixed_order(column)
    parts = partitions(rows)
    lengths = [length for _, length in parts]
    if is_lazy(column):
        own = partitions(column)
        if np.array_equal([length for _, length in own], lengths, equal_nan=True):
            return [part for part, _ in own]
    if np.isnan(lengths).any():
        lengths = compute(*(delayed(len)(part) for part, _ in parts))
    if len(column := np.asarray(compute_together(column)[0])) != sum(lengths):
        raise ValueError(f"X has {sum(lengths)} rows, but the column beside it has {len(column)}")
    return np.split(column, np.cumsum(lengths)[:-1])
