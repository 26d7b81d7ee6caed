"""Keep the rows of features, targets and weights matched. Dask is imported only if given.

Dask optimises each column selection apart, so two selections from one merged frame are shuffled
apart. Its disk and peer-to-peer shuffles also give the rows in another order on every run.
"""

from typing import Any

import numpy as np

# Dask names a task after its operation.
_REORDERING = ("shuffle", "join", "merge")
_UNORDERED_TRANSFERS = ("shuffle-partition-", "shuffle-transfer-", "hash-join-transfer-")
_UNORDERED_RESULTS = ("diskshuffle-", "shuffle-barrier-")

_UNORDERED = (
    "Dask gives the rows of a shuffled frame (after merge, set_index, sort_values or the like) in "
    "another order on every run"
)


def is_lazy(rows: Any) -> bool:
    """Whether this is a Dask array or frame. Xarray has `__dask_graph__` too, even in memory."""
    return hasattr(type(rows), "to_delayed")


def aligned(*parts: Any) -> tuple[Any, ...]:
    """The parts, such that their rows match by position however often each is computed.

    Dask parts stay lazy, but those that come from a shuffle are persisted from one run of it.
    Parts that cannot be matched are refused. None and single numbers pass through.
    """
    if any(map(is_lazy, parts)):
        parts = _from_one_run(parts)
    _require_one_order(parts)
    return parts


def require_fixed_order(rows: Any) -> None:
    """Refuse rows whose answers could not be matched to them afterwards."""
    if is_lazy(rows) and _unordered_shuffles(_task_names(rows)):
        raise ValueError(
            f"{_UNORDERED}, so the answers could not be matched to them; call "
            "frame = frame.persist() first, or answer inside frame.map_partitions"
        )


def _is_frame(part: Any) -> bool:
    return hasattr(type(part), "to_dask_array")


def _task_names(part: Any) -> set[str]:
    graph = (part.expr.lower_completely() if _is_frame(part) else part).__dask_graph__()
    return {str(key[0] if isinstance(key, tuple) else key) for key in graph}


def _unordered_shuffles(names: set[str]) -> frozenset[str]:
    """The shuffles still to run whose order of rows depends on which task ends first."""
    pending = any(name.startswith(_UNORDERED_TRANSFERS) for name in names)
    return frozenset(name for name in names if pending and name.startswith(_UNORDERED_RESULTS))


def _from_one_run(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    from dask.base import persist

    names = {at: _task_names(part) for at, part in enumerate(parts) if is_lazy(part)}
    shuffles = set(map(_unordered_shuffles, names.values()))
    of_frames = (name for at in names if _is_frame(parts[at]) for name in names[at])
    if not any(shuffles) and not any(word in name for name in of_frames for word in _REORDERING):
        return parts
    in_memory = any(np.ndim(part) for part in parts if not is_lazy(part))
    if any(shuffles) and (len(shuffles) > 1 or in_memory):
        raise ValueError(
            f"{_UNORDERED}, so these inputs' rows cannot be matched; give them all as columns of "
            "that one Dask frame, or take them from it after frame = frame.persist()"
        )
    # Without optimisation the parts share the shuffle's tasks, so it runs once.
    pieces = {
        at: parts[at].to_delayed(optimize_graph=False) if _is_frame(parts[at]) else parts[at]
        for at in names
    }
    persisted = persist(*pieces.values(), optimize_graph=False)
    result = list(parts)
    for at, piece in zip(names, persisted, strict=True):
        if _is_frame(parts[at]):
            from dask.dataframe import from_delayed

            piece = from_delayed(piece, meta=parts[at], verify_meta=False).persist()
        result[at] = piece
    return tuple(result)


def _require_one_order(parts: tuple[Any, ...]) -> None:
    """Refuse pandas objects with the same labels in different orders: either could be meant."""
    indexes = [part.index for part in parts if hasattr(type(part), "iat")]  # pandas
    if indexes and _is_frame(parts[0]):
        indexes.append(parts[0].index.compute())
    for index in indexes[1:]:
        first = indexes[0]
        differs = len(index) == len(first) and not index.equals(first)
        if differs and index.nlevels == first.nlevels and set(index) == set(first):
            raise ValueError(
                "the inputs have the same index labels in different orders; match them by "
                "label, as in y.loc[X.index], or by position, as in y.to_numpy()"
            )
