"""What the driver asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from distspace.losses import Loss
from distspace.models.components import Components, Union
from distspace.models.growth import grow_rounds
from distspace.models.rows import Rows as Rows
from distspace.models.rows import Weighed as Weighed
from distspace.models.search import Search as Search
from distspace.models.stages import Fold, Stage
from distspace.support.arrays import Array
from distspace.support.stored import UserCode


class Model(ABC):
    """A family of functions `u_w`, and a way to grow distributions over `w`.

    Subclass it with `prepare`, and with either `search` or `stages`. For a function of bounded
    parameters, `BoundedModel` has all of these.

    Attributes
    ----------
    validation : float, default 0
        The share of rows that a fit without folds holds out, unless it is told another.
    inputs : {"given", "ranks", "standardised"}, default "given"
        The form in which it takes `X`: as the user gave it, or a table's encoded columns.
    thread_safe : bool, default False
        Whether its folds may be grown at the same time.

    Examples
    --------
    >>> class Slope(ds.BoundedModel):
    ...     bounds = np.array([[0.0, 5.0]])
    ...     def evaluate(self, w, X):
    ...         return X * w.T
    >>> isinstance(Slope(), ds.Model)
    True
    """

    validation = 0.0
    inputs: ClassVar[Literal["given", "ranks", "standardised"]] = "given"
    thread_safe: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """What its share of a blend is listed under."""
        return type(self).__name__.lower()

    @property
    def code(self) -> UserCode | None:
        """The user's code in it, which a model file leaves out."""
        return self if isinstance(self, UserCode) else None

    @abstractmethod
    def prepare(
        self, X: Any, y: Any, sample_weight: Any, loss: Loss, device: Any
    ) -> tuple["Model", Rows]:
        """Check the data. Return it with this model, or with a copy that is set up for it."""

    def search(self, rows: Rows, rng: np.random.Generator) -> Search:
        """A search that grows components on `rows`, which are never the held-out ones."""
        raise NotImplementedError(f"{type(self).__name__} must define search or stages")

    @property
    def needs_folds(self) -> bool:
        """Without a search, its stages can only be weighed on rows that they have not seen."""
        return type(self).search is Model.search

    def stages(self, fold: Fold) -> Iterator[Stage]:
        """Fits to `fold.train`, from the simplest to the richest. By default, rounds of search."""
        return grow_rounds(self.search(fold.train, fold.rng), fold)

    def combine(self, stages: Sequence[Stage], weights: Array) -> tuple[Components, Array]:
        """Components and weights whose mean is the sum of `stages` at these positive `weights`."""
        scaled = [weight * stage.weights for weight, stage in zip(weights, stages, strict=True)]
        if all(stage.components is stages[0].components for stage in stages):
            return stages[0].components, np.sum(scaled, axis=0)
        return Union(tuple(stage.components for stage in stages)), np.concatenate(scaled)

    def components(self, basis: Any) -> Components:
        """This model's components for the `basis` that was given to `fit`."""
        if not isinstance(basis, Components):
            raise ValueError(f"{type(self).__name__} cannot use a {type(basis).__name__} as basis")
        return basis

    def variants(self) -> Sequence["Model"]:
        """Settings, simplest first, among which held-out rows choose when the basis is fixed."""
        return [self]
