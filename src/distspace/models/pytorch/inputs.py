"""Rows of a tensor, an array or a `DataLoader`, read a batch at a time and in any order."""

import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from distspace.support.arrays import Array, unmasked

SHUFFLERS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)


def to_numpy(values: Any) -> Array:
    """An array on the host. NumPy has no bfloat16."""
    if not isinstance(values, Tensor):
        return unmasked(values)
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def sent(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor on `device`. Sending it to a GPU does not wait for the work that is queued there."""
    tensor = values if isinstance(values, Tensor) else torch.tensor(values)
    return tensor.to(device, dtype, non_blocking=device.type == "cuda")


class Source(ABC):
    """Inputs by row number."""

    most_rows: ClassVar[int] = sys.maxsize  # to read at once

    @abstractmethod
    def read(self, batches: Sequence[Array]) -> Iterator[Tensor]:
        """The inputs of each batch of row numbers."""


@dataclass(frozen=True, eq=False)
class Inputs:
    """Some rows of a source."""

    source: Source
    rows: Array
    # Class numbers. Given these, a classifier's columns are likelihoods of the labels.
    labels: Array | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: Any) -> Self:
        labels = None if self.labels is None else self.labels[places]
        return replace(self, rows=self.rows[places], labels=labels)

    @cached_property
    def example(self) -> Tensor:
        """The first few inputs."""
        return next(self.source.read([self.rows[:3]]))

    def batches(self, places: Sequence[Any]) -> Iterator[tuple[Self, Tensor]]:
        """For each slice or array of `places`: those rows, and their inputs."""
        parts = [self[place] for place in places]
        return zip(parts, self.source.read([part.rows for part in parts]), strict=True)


@dataclass(frozen=True, eq=False)
class _Indexed(Source):
    """A tensor, or an array that may be memory-mapped."""

    values: Tensor | Array

    def read(self, batches: Sequence[Array]) -> Iterator[Tensor]:
        for rows in batches:
            if not isinstance(self.values, Tensor):
                yield torch.from_numpy(self.values[rows])
            elif (np.diff(rows) == 1).all():
                yield self.values[int(rows[0]) : int(rows[-1]) + 1]
            else:
                yield self.values.index_select(0, sent(rows, self.values.device))


@dataclass(frozen=True, eq=False)
class _Loaded(Source):
    """A loader's dataset, read again on each pass, so that its random transforms stay random."""

    most_rows = 1024  # each is a Python object until it is collated

    loader: data.DataLoader[Any]
    keys: list[Any]
    targets: Array | None = None

    def pairs(self, batches: Sequence[Array]) -> Iterator[tuple[Tensor, Any]]:
        loader = self.loader
        ordered = data.DataLoader(
            loader.dataset,
            batch_sampler=[[self.keys[row] for row in rows] for rows in batches],
            collate_fn=loader.collate_fn,
            num_workers=loader.num_workers if len(batches) > 1 else 0,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context if len(batches) > 1 else None,
            pin_memory=loader.pin_memory,
        )
        for rows, (x, y) in zip(batches, map(_pair, ordered), strict=True):
            if len(x) != len(rows):
                raise ValueError(
                    f"the DataLoader made {len(rows)} rows into inputs of shape {tuple(x.shape)}; "
                    "rows must come first"
                )
            yield x, y

    def read(self, batches: Sequence[Array]) -> Iterator[Tensor]:
        for rows, (x, y) in zip(batches, self.pairs(batches), strict=True):
            if self.targets is not None and not np.array_equal(to_numpy(y), self.targets[rows]):
                raise ValueError("the DataLoader's targets change from one pass to the next")
            yield x


def as_inputs(X: Any, with_targets: bool = False) -> tuple[Inputs, Array | None]:
    """The rows of `X`; and, if they are asked for, the targets that a loader yields."""
    if isinstance(X, Inputs):
        return X, None
    if isinstance(X, data.Dataset):
        X = data.DataLoader(X, batch_size=256)
    if isinstance(X, data.DataLoader):
        streams = isinstance(X.dataset, data.IterableDataset) or X.batch_sampler is None
        return _spooled(X) if streams else _from_dataset(X, with_targets)
    if isinstance(X, dict) or (isinstance(X, tuple) and any(map(torch.is_tensor, X))):
        raise ValueError("X must be one tensor, array or DataLoader: the module takes one input")
    values = X.detach() if isinstance(X, Tensor) else unmasked(X)
    if isinstance(values, np.ndarray) and values.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, not {values.dtype}")
    if values.ndim == 0 or len(values) == 0:
        raise ValueError(f"X has no rows: its shape is {tuple(values.shape)}")
    return Inputs(_Indexed(values), np.arange(len(values))), None


def _pair(batch: Any) -> tuple[Tensor, Any]:
    """The inputs of a loader's batch, and its targets or None."""
    parts = list(batch) if isinstance(batch, tuple | list) else [batch]
    if len(parts) not in (1, 2) or not isinstance(parts[0], Tensor):
        kinds = ", ".join(type(part).__name__ for part in parts)
        raise ValueError(f"a DataLoader must yield a tensor x or a pair (x, y), not ({kinds})")
    return parts[0].detach(), parts[1] if len(parts) == 2 else None


def _joined(targets: list[Any]) -> Array | None:
    return None if targets[0] is None else np.concatenate([to_numpy(y) for y in targets])


def _from_dataset(loader: data.DataLoader[Any], with_targets: bool) -> tuple[Inputs, Array | None]:
    """The rows that the sampler visits; in the dataset's order, if it shuffles them."""
    batches: Any = loader.batch_sampler
    sampler = batches.sampler if type(batches) is data.BatchSampler else None
    visited = [key for batch in batches for key in batch] if sampler is None else sampler
    keys: list[Any] = [key.item() if isinstance(key, Tensor) else key for key in visited]
    if not keys:
        raise ValueError("the DataLoader has no rows")
    if with_targets and len(set(keys)) < len(keys):
        raise ValueError(
            "the DataLoader's sampler repeats rows, which would then be both trained on and held "
            "out; use a plain sampler, and give fit a sample_weight"
        )
    if isinstance(sampler, SHUFFLERS):
        keys.sort()
    dataset, rows = loader.dataset, np.arange(len(keys))
    if type(dataset) is data.TensorDataset and loader.collate_fn is data.default_collate:
        x, y = _pair(dataset.tensors)
        return Inputs(_Indexed(x), np.array(keys)), None if y is None else to_numpy(y)[keys]
    source, targets = _Loaded(loader, keys), None
    if with_targets:
        size = loader.batch_size or 256
        targets = _joined([y for _, y in source.pairs(np.split(rows, rows[size::size]))])
    return Inputs(replace(source, targets=targets), rows), targets


def _spooled(loader: data.DataLoader[Any]) -> tuple[Inputs, Array | None]:
    """One pass over a stream, kept in a temporary file: growth needs the same rows many times."""
    forms, targets = set(), []
    with tempfile.TemporaryFile() as file:
        for x, y in map(_pair, loader):
            values = to_numpy(x)
            forms.add((values.shape[1:], values.dtype))
            file.write(values.tobytes())
            targets.append(y)
        if not file.tell():
            raise ValueError("the DataLoader has no rows")
        if len(forms) > 1:
            raise ValueError(f"the rows of a stream must share one shape and type, not {forms}")
        file.flush()
        shape, dtype = forms.pop()
        spool = np.memmap(file, dtype, "r").reshape(-1, *shape)
    return Inputs(_Indexed(spool), np.arange(len(spool))), _joined(targets)
