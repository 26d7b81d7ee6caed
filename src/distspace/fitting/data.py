"""The rows of one fit: in memory, or on disk or a cluster with only a sample in memory."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import repeat
from typing import Any, Self

import numpy as np

from distspace.fitting.context import Context
from distspace.losses import Loss
from distspace.mixture import Mixture
from distspace.models.base import Model
from distspace.models.bounded import BoundedModel
from distspace.models.rows import MIN_LIKELIHOOD, Rows
from distspace.models.weighing import solve_on
from distspace.solver import Solution, solve_quietly
from distspace.solver.api import MAX_STEPS
from distspace.solver.inputs import lazy_array
from distspace.solver.tiles import Computed
from distspace.support.alignment import aligned
from distspace.support.arrays import Array, unmasked
from distspace.support.partitions import (
    compute_together,
    is_dask,
    is_lazy,
    map_partitions,
    with_known_shape,
)

SAMPLE_ROWS = 100_000
PARTITION_ENTRIES = 1 << 23


class Data:
    """Rows in memory, and the model that is set up for them."""

    def __init__(self, model: Model, rows: Rows) -> None:
        self.model, self.rows = model, rows

    def with_loss(self, loss: Loss) -> Self:
        """The same, under a loss that takes the same targets."""
        other = copy.copy(self)
        other.rows = replace(self.rows, loss=loss)
        return other

    def solve(self, columns_of: Callable[[Any], Array], init: Any, **options: Any) -> Solution:
        """The best weights over all the rows, for the columns that `columns_of(X)` gives."""
        return solve_on(self.rows, columns_of(self.rows.X), init, **options)

    def pools(self, batch_size: int | None) -> Iterator[Rows]:
        """For each step, the rows to draw its batch from."""
        return repeat(self.rows)

    def weighed_on_all(self, mixture: Mixture, context: Context, grown: bool) -> Mixture:
        """`mixture`, which was fitted on `rows`, with the weights that all the rows give."""
        return mixture


class LargeData(Data):
    """Rows that stay where they are. `rows` is a random sample of them."""

    def __init__(
        self, model: Model, parts: list[Any], loss: Loss, device: Any, rng: np.random.Generator
    ) -> None:
        self.X, self.y, self.sample_weight = parts
        for name, part in (("y", self.y), ("sample_weight", self.sample_weight)):
            if part is not None and len(part) != len(self.X):
                raise ValueError(f"X has {len(self.X)} rows, but {name} has {len(part)}")
        self.rng, self.weighted = rng, None
        if self.sample_weight is not None:
            weighted = np.flatnonzero(self.sample_weight != 0)
            self.weighted = with_known_shape(weighted) if is_dask(weighted) else weighted
        super().__init__(*model.prepare(*self._sample(loss), loss, device))

    def _sample(self, loss: Loss) -> tuple[Any, Any, Any]:
        """Some of the rows that have weight."""
        count = len(self.X if self.weighted is None else self.weighted)
        if not count:
            raise ValueError("sample_weight is zero for every row")
        rows = self.rng.choice(count, min(count, SAMPLE_ROWS), replace=False)
        if self.weighted is not None:
            rows = np.array(self.weighted[np.sort(rows)])
        if loss.takes_labels and np.ndim(self.y) == 1:
            last = int(
                self.y.argmax()
            )  # the highest label tells a model how many classes there are
            rows = np.append(rows[: SAMPLE_ROWS - 1], last)
        rows, parts = np.unique(rows), (self.X, self.y, self.sample_weight)
        X, y, weight = compute_together(*(None if part is None else part[rows] for part in parts))
        return X, y, weight

    def solve(self, columns_of: Callable[[Any], Array], init: Any, **options: Any) -> Solution:
        X, example = self.X, columns_of(self.rows.X[:1])
        if is_dask(X):  # in partitions small enough for a worker, however many columns there are
            most = max(1, PARTITION_ENTRIES // math.prod(example.shape))
            lengths = tuple(min(most, n - at) for n in X.chunks[0] for at in range(0, n, most))
            columns = map_partitions(columns_of, X.rechunk({0: lengths}), example)
        else:
            columns = Computed(lambda rows: columns_of(X[rows]), (len(X), *example.shape[1:]))
        options |= {"loss": self.rows.loss, "sample_weight": self.sample_weight}
        return solve_quietly(columns, self.y, init=init, **options)

    def pools(self, batch_size: int | None) -> Iterator[Rows]:
        """A fresh sample whenever the batches have had as many rows as it holds."""
        rows = self.rows
        while True:
            yield from repeat(rows, -(-len(rows) // (batch_size or len(rows))))
            rows = self.model.prepare(*self._sample(rows.loss), rows.loss, None)[1]

    def weighed_on_all(self, mixture: Mixture, context: Context, grown: bool) -> Mixture:
        components, weights = mixture.components, mixture.weights
        if grown and not self.rows.loss.needs_targets and context.max_components is None:
            missed = mixture.predict(self.X) <= MIN_LIKELIHOOD
            if self.sample_weight is not None:
                missed = missed & (self.sample_weight > 0)  # either may be a Dask array
            if len(X := unmasked(self.X[missed], np.float64)):
                search = self.model.search(self.rows, self.rng)
                if (new := search.cover_rows(X.reshape(len(X), -1))) is not None:
                    components = search.join(components, new)
        solution = self.solve(
            components.columns,
            np.pad(weights, (0, len(components) - len(weights))),
            tol=min(context.tolerance(1e-10), 1e-8),
            max_steps=MAX_STEPS if grown or context.max_steps is None else context.max_steps,
            max_seconds=context.clock.seconds_left(),
        )
        return replace(
            mixture,
            components=components,
            weights=solution.weights,
            loss=solution.loss,
            gap=solution.gap,
            estimated_gap=None,  # the search saw only the sample
            stopped=mixture.stopped if solution.converged else context.report_on(solution),
        )


def prepared(
    model: Model, parts: list[Any], loss: Loss, device: Any, rng: np.random.Generator
) -> Data:
    """The data of `parts`: `X`, `y` and the rows' weights."""
    if isinstance(model, BoundedModel) and (is_lazy(parts[0]) or isinstance(parts[0], np.memmap)):
        parts = list(map(_as_array, aligned(*parts)))
        if len(parts[0]) > SAMPLE_ROWS:
            return LargeData(model, parts, loss, device, rng)
    X, y, sample_weight = compute_together(*parts)
    return Data(*model.prepare(X, y, sample_weight, loss, device))


def _as_array(part: Any) -> Any:
    """An array of known length, left where it is."""
    if is_lazy(part):
        return lazy_array(part)
    return None if part is None else part if isinstance(part, np.memmap) else unmasked(part)
