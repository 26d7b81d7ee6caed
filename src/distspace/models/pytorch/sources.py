"""Where rows are read from, by number and in any order: arrays, a dataset, or a temporary file."""

import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.utils import data

from distspace.models.pytorch.batches import Batch, sent, split_item, to_numpy
from distspace.support.arrays import Array

SAMPLED_ROWS = 64


class Source(ABC):
    """Inputs by row number."""

    @abstractmethod
    def read(self, batches: Sequence[Array]) -> Iterator[Batch]:
        """The inputs of each batch of row numbers."""

    @property
    def most_rows(self) -> int:
        """How many to read at once."""
        return sys.maxsize

    @property
    def random(self) -> bool:
        """Whether a row changes from one reading to the next."""
        return False

    def groups(self, rows: Array) -> Array | None:
        """A number for each row, if only rows of equal numbers can share a batch."""
        return None


@dataclass(frozen=True, eq=False)
class Indexed(Source):
    """Tensors, or arrays that may be memory-mapped."""

    arrays: Sequence[Tensor | Array]
    keys: tuple[str, ...]

    def read(self, batches: Sequence[Array]) -> Iterator[Batch]:
        for rows in batches:
            yield Batch(tuple(_picked(values, rows) for values in self.arrays), self.keys)


def _picked(values: Tensor | Array, rows: Array) -> Tensor:
    if not isinstance(values, Tensor):
        return torch.from_numpy(values[rows])
    if (np.diff(rows) == 1).all():
        return values[int(rows[0]) : int(rows[-1]) + 1]
    return values.index_select(0, sent(rows, values.device))


@dataclass(frozen=True, eq=False)
class Loaded(Source):
    """A loader's dataset, read again on each pass, so that its random transforms stay random."""

    loader: data.DataLoader[Any]
    keys: list[Any]
    arity: int | None
    targets: Array | None = None

    @property
    def most_rows(self) -> int:
        # A function of the user's may pad every row to the longest beside it.
        if self.loader.collate_fn in (data.default_collate, data.default_convert):
            return 1024
        return max(self.loader.batch_size or 1, 32)

    def sample(self) -> Batch:
        """Rows from all over the dataset."""
        count = len(self.keys)
        return next(self.pairs([np.arange(0, count, -(-count // SAMPLED_ROWS))]))[0]

    @cached_property
    def random(self) -> bool:
        first, second = self.sample().tensors, self.sample().tensors
        return not all(map(torch.equal, first, second))

    def items(self, keys: Sequence[Any]) -> Iterator[tuple[Batch, Any]]:
        """What the loader would yield if its sampler gave these batches of keys."""
        loader, several = self.loader, len(keys) > 1
        order: Any = {"batch_sampler": keys}
        if loader.batch_sampler is None:
            order = {"sampler": keys, "batch_size": None}
        ordered = data.DataLoader(
            loader.dataset,
            collate_fn=loader.collate_fn,
            num_workers=loader.num_workers if several else 0,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context if several else None,
            pin_memory=loader.pin_memory,
            **order,
        )
        return (split_item(item, self.arity) for item in ordered)

    def pairs(self, batches: Sequence[Array]) -> Iterator[tuple[Batch, Any]]:
        items = self.items([[self.keys[row] for row in rows] for rows in batches])
        for rows, (x, y) in zip(batches, items, strict=True):
            if len(x) != len(rows):
                raise ValueError(
                    f"the DataLoader made {len(rows)} rows into inputs of shape "
                    f"{tuple(x.tensors[0].shape)}; rows must come first"
                )
            yield x, y

    def read(self, batches: Sequence[Array]) -> Iterator[Batch]:
        for rows, (x, y) in zip(batches, self.pairs(batches), strict=True):
            if self.targets is not None and not np.array_equal(to_numpy(y), self.targets[rows]):
                raise ValueError("the DataLoader's targets change from one pass to the next")
            yield x


class Spool(Source):
    """Batches kept in a temporary file. Rows whose tensors have the same shapes form a group."""

    def __init__(self, batches: Iterable[tuple[Array, Batch]]) -> None:
        """Each batch comes with its row numbers."""
        forms: dict[Any, int] = {}
        index = []
        with tempfile.TemporaryFile() as file:
            for rows, batch in batches:
                parts = [_bytes(t).cpu() for t in batch.tensors if not t.is_meta]
                records = torch.cat(parts, dim=1).numpy()
                size = records.shape[1]
                group = forms.setdefault(batch.form, len(forms))
                starts = file.tell() + size * np.arange(len(rows))
                index.append(np.stack([rows, starts, np.full(len(rows), group)]))
                file.write(records.data)
            if not index:
                raise ValueError("the DataLoader has no rows")
            file.flush()
            self.file = np.memmap(file, np.uint8, "r")
        rows, *columns = np.concatenate(index, axis=1)
        self.forms, self.index = list(forms), np.zeros((2, rows.max() + 1), np.int64)
        self.index[:, rows] = columns

    def groups(self, rows: Array) -> Array | None:
        return self.index[1, rows] if len(self.forms) > 1 else None

    def read(self, batches: Sequence[Array]) -> Iterator[Batch]:
        for rows in batches:
            each, keys, saved = self.forms[self.index[1, rows[0]]]
            tensors, starts = [], self.index[0, rows]
            for shape, dtype, meta in each:
                if meta:
                    tensors.append(torch.empty(len(rows), *shape, dtype=dtype, device="meta"))
                    continue
                size = shape.numel() * dtype.itemsize
                values = torch.from_numpy(sliding_window_view(self.file, size)[starts])
                tensors.append(values.flatten().view(dtype).view(len(rows), *shape))
                starts = starts + size
            yield Batch(tuple(tensors), keys, saved)


def _bytes(tensor: Tensor) -> Tensor:
    flat = tensor.clone(memory_format=torch.contiguous_format).view(-1)
    return flat.view(torch.uint8).view(len(tensor), -1)
