"""What the driver asks of a model."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from distspace.losses import Loss
from distspace.models.components import Components, Union
from distspace.models.growth import grow_rounds
from distspace.models.rows import Rows as Rows
from distspace.models.rows import Weighed as Weighed
from distspace.models.rows import checked_rows, target_shape
from distspace.models.search import Search as Search
from distspace.models.stages import Fold, Stage
from distspace.support.arrays import Array
from distspace.support.stored import UserCode


class Model:
    """A family of functions `u_w`, and a way to grow distributions over `w`.

    Subclass it with `stages`, or with `prepare` and `search`. For a function of bounded
    parameters, `BoundedModel` has all of these.

    Attributes
    ----------
    validation : float, default 0
        The share of rows that a fit without folds holds out, unless it is told another.
    takes_numbers : bool, default False
        It needs `X` as an array, so the estimators give it a frame's columns as numbers.
    follows_link : bool, default False
        It predicts through whatever link it is given, so an estimator may compress far targets.
    thread_safe : bool, default False
        Its folds may be grown at the same time.
    stages_add : bool, default True
        A blend of its stages costs no more than one of them, as a blend of boosting's does.
        Otherwise only one stage is kept.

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
    takes_numbers: ClassVar[bool] = False
    follows_link: ClassVar[bool] = False
    stages_add: ClassVar[bool] = True
    thread_safe: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """What its share of a blend is listed under."""
        return type(self).__name__.lower()

    @property
    def code(self) -> UserCode | None:
        """The user's code in it, which a model file leaves out."""
        return self if isinstance(self, UserCode) else None

    def prepare(
        self, X: Any, y: Any, sample_weight: Any, loss: Loss, device: Any
    ) -> tuple["Model", Rows]:
        """Check the data. Return it with this model, or with a copy that is set up for it."""
        return self, checked_rows(
            np.asarray(X), y, sample_weight, loss, target_shape(y, loss), device
        )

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

    def richer(self) -> "Model | None":
        """Costlier settings that may do better, for a fit that has time to spare; or None."""
        return None

    def combine(self, stages: Sequence[Stage], weights: Array) -> tuple[Components, Array]:
        """Components and weights whose mean is the sum of `stages` at these positive `weights`."""
        scaled = [weight * stage.weights for weight, stage in zip(weights, stages, strict=True)]
        if all(stage.components is stages[0].components for stage in stages):
            used = np.flatnonzero(total := np.sum(scaled, axis=0))
            return stages[0].components.take(used), total[used]
        return Union(tuple(stage.components for stage in stages)), np.concatenate(scaled)

    def components(self, basis: Any) -> Components:
        """This model's components for the `basis` that was given to `fit`."""
        if not isinstance(basis, Components):
            raise ValueError(f"{type(self).__name__} cannot use a {type(basis).__name__} as basis")
        return basis

    def variants(self) -> Sequence["Model"]:
        """Settings, simplest first, among which held-out rows choose when the basis is fixed."""
        return [self]
