"""The rows of tensors, arrays, a mapping of them or a `DataLoader`, read a batch at a time."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from torch import Tensor
from torch.utils import data

from distspace.models.pytorch.batches import Batch, checked_inputs, split_item, to_numpy
from distspace.models.pytorch.prefix import Prefix
from distspace.models.pytorch.sources import Indexed, Loaded, Source, Spool
from distspace.support.arrays import Array

LISTS = (Sequence, np.ndarray, Tensor)


@dataclass(frozen=True, eq=False)
class Inputs:
    """Some rows of a source."""

    source: Source
    rows: Array
    # Class numbers. Given these, a classifier's columns are likelihoods of the labels.
    labels: Array | None = None
    # The same rows, with the results of a module's frozen part.
    cache: tuple[Prefix, Spool] | None = None
    # By seed, the out-of-fold columns that stand for components which were fitted to these rows.
    out_of_fold: dict[int, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: Any) -> Self:
        labels = None if self.labels is None else self.labels[places]
        columns = {seed: column[places] for seed, column in self.out_of_fold.items()}
        return replace(self, rows=self.rows[places], labels=labels, out_of_fold=columns)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": None}

    @cached_property
    def example(self) -> Batch:
        """The first few inputs."""
        return next(self.source.read([self.rows[self._by_group(np.arange(len(self)))[0][:3]]]))

    def after(self, prefix: Prefix | None) -> Self:
        """These rows, read with the results of `prefix` if those were kept."""
        if self.cache is None or self.cache[0] is not prefix:
            return self
        return replace(self, source=self.cache[1])

    def _by_group(self, places: Array) -> list[Array]:
        if (groups := self.source.groups(self.rows[places])) is None:
            return [places]
        order = np.argsort(groups, kind="stable")
        return np.split(places[order], np.flatnonzero(np.diff(groups[order])) + 1)

    def in_order(self, most: int) -> list[Array]:
        """The places of all the rows, in batches of at most `most`."""
        most, groups = min(most, self.source.most_rows), self._by_group(np.arange(len(self)))
        return [part for own in groups for part in np.array_split(own, math.ceil(len(own) / most))]

    def shuffled(self, places: Array, size: int, rng: np.random.Generator) -> list[Array]:
        """`places` in random batches. They are even: batch normalisation fails on a lone row."""
        groups = self._by_group(rng.permutation(places))
        batches = [part for own in groups for part in np.array_split(own, len(own) // size or 1)]
        return [batches[at] for at in rng.permutation(len(batches))]

    def read(self, batches: Sequence[Array]) -> Iterator[tuple[Array, Batch]]:
        """Each batch of places, with its inputs."""
        return zip(batches, self.source.read([self.rows[at] for at in batches]), strict=True)


def as_inputs(X: Any, arity: int | None = None) -> tuple[Inputs, Array | None]:
    """The rows of `X`, and any targets that it holds.

    To predict, give the number of inputs that the module was fitted on. No targets are then read.
    """
    if isinstance(X, Inputs):
        return X, None
    if isinstance(X, data.Dataset) or (isinstance(X, list) and X and isinstance(X[0], Mapping)):
        X = data.DataLoader(X, batch_size=256)  # type: ignore[arg-type]
    if isinstance(X, data.DataLoader):
        if isinstance(X.dataset, data.IterableDataset):
            return _spooled(split_item(item, arity) for item in X)
        return _from_dataset(X, arity)
    arrays, keys, y = checked_inputs(X)
    inputs = Inputs(Indexed(arrays, keys), np.arange(len(arrays[0])))
    return inputs, None if y is None else to_numpy(y)


def _joined(targets: list[Any]) -> Array | None:
    if targets[0] is None:
        return None
    arrays = [to_numpy(y) for y in targets]
    if len({array.shape[1:] for array in arrays}) > 1:
        raise ValueError("the DataLoader's targets differ in shape from one batch to the next")
    return np.concatenate(arrays)


def _plain(keys: Iterable[Any]) -> list[Any]:
    return [key.tolist() if isinstance(key, Tensor | np.ndarray) else key for key in keys]


def _from_dataset(loader: data.DataLoader[Any], arity: int | None) -> tuple[Inputs, Array | None]:
    """The rows that the sampler visits: in the dataset's order, unless it is a plain list."""
    sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    size = None
    if type(sampler) is data.BatchSampler:
        sampler, size = sampler.sampler, sampler.batch_size  # without its `drop_last`
    if not (visited := _plain(sampler)):
        raise ValueError("the DataLoader has no rows")
    listed = isinstance(sampler, LISTS)
    if size is not None:
        batches = [visited[start : start + size] for start in range(0, len(visited), size)]
    elif loader.batch_sampler is not None or isinstance(visited[0], list):
        batches = [_plain(batch) for batch in visited]
    else:  # each item of the dataset is a whole batch
        return _spooled(Loaded(loader, [], arity).items(visited if listed else sorted(visited)))
    keys = [key for batch in batches for key in batch]
    if arity is None and len(set(keys)) < len(keys):
        raise ValueError(
            "the DataLoader's sampler repeats rows, which would then be both trained on and held "
            "out; use a plain sampler, and give fit a sample_weight"
        )
    rows = np.arange(len(keys))
    order = rows if listed else np.array(sorted(range(len(keys)), key=keys.__getitem__))
    keys, dataset = [keys[at] for at in order], loader.dataset
    if type(dataset) is data.TensorDataset and loader.collate_fn is data.default_collate:
        x, y = split_item(dataset.tensors, arity)
        inputs = Inputs(Indexed(x.tensors, ()), np.array(keys))
        return inputs, None if y is None else to_numpy(y)[keys]
    source, targets = Loaded(loader, keys, arity), None
    if not _collates(source):  # rows of many lengths, which only the loader's batches keep apart
        inputs, targets = _spooled(source.items(batches))
        return inputs[order], None if targets is None else targets[order]
    if arity is None:
        targets = _joined([y for _, y in source.pairs(Inputs(source, rows).in_order(256))])
    return Inputs(replace(source, targets=targets), rows), targets


def _collates(source: Loaded) -> bool:
    """Whether any rows can share a batch. Other errors come up again in the loader's own."""
    with suppress(RuntimeError):
        return source.sample() is not None
    return False


def _spooled(items: Iterable[tuple[Batch, Any]]) -> tuple[Inputs, Array | None]:
    """One pass over a stream, kept in a temporary file: growth needs the same rows many times."""
    targets, ends = [], [0]

    def numbered() -> Iterator[tuple[Array, Batch]]:
        for x, y in items:
            targets.append(y)
            ends.append(ends[-1] + len(x))
            yield np.arange(*ends[-2:]), x

    return Inputs(Spool(numbered()), np.arange(ends[-1])), _joined(targets)
