"""The base of the models that read a table's encoded columns."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from distspace.models.base import Model
from distspace.models.components import Components
from distspace.models.rows import Rows
from distspace.models.stages import Fold, Stage
from distspace.models.tabular.targets import Targets
from distspace.support.arrays import Array, require_count

SMALL_ROWS, TALL_ROWS = 6000, 130_000


def size_factor(rows: int) -> float:
    """How many times as large as a small table this is. Default settings grow with it."""
    return float(np.clip(rows / SMALL_ROWS, 1, 64))


def output_factor(outputs: int) -> float:
    return 1.5 if outputs > 8 else 1.0


@dataclass(frozen=True, eq=False)
class FeatureRows(Rows):
    """With int8 `signs`: 1 for each feature that scores must rise with, −1 to fall, or else 0."""

    signs: Array


@dataclass(frozen=True)
class Features:
    """Some rows of a fold, feature-major."""

    values: Array
    targets: Targets
    signs: Array

    @classmethod
    def of(cls, rows: Rows, constant: Array) -> Self:
        signs = rows.signs if isinstance(rows, FeatureRows) else np.zeros(rows.X.shape[1], np.int8)
        return cls(rows.X.T, Targets(rows.loss, rows.y, rows.weights, constant), signs)

    def stage(self, components: Components, weights: Array, scores: Array, **rule: Any) -> Stage:
        """The stage that has these `scores` on these held-out rows."""
        scores = scores[:, : len(self.targets)]
        prediction, loss = self.targets.prediction(scores), self.targets.mean_loss(scores)
        return Stage(components, weights, prediction, loss, **rule)


class TabularModel(Model):
    """Its components give scores, which are added to the fold's best constant.

    Attributes
    ----------
    smooth : bool
        It reads standardised values; otherwise ranks, in [0, 1].
    screened : bool
        Of the standardised values, it reads only the few that plainly matter.
    can_be_monotone : bool
        Every component that it grows obeys the features' `signs`.
    """

    smooth: ClassVar[bool] = True
    screened: bool = False
    can_be_monotone: ClassVar[bool] = False
    follows_link = True
    thread_safe = True

    def __repr__(self) -> str:
        changed = (f"{k}={v!r}" for k, v in vars(self).items() if v != getattr(type(self), k, None))
        return f"{type(self).__name__}({', '.join(changed)})"

    def sized(self, rows: int, outputs: int) -> Self:
        """A copy with each setting that is None chosen for a table of this size."""
        return self

    def stages(self, fold: Fold) -> Iterator[Stage]:
        assert fold.held_out is not None
        assert fold.constant is not None
        train, held = (Features.of(rows, fold.constant) for rows in (fold.train, fold.held_out))
        return self.grow(train, held, fold)

    @abstractmethod
    def grow(self, train: Features, held: Features, fold: Fold) -> Iterator[Stage]:
        """`stages`, with the fold's rows feature-major."""

    def _require_counts(self, **most: float) -> None:
        for name, limit in most.items():
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), limit)

    def _require_numbers(self, zero: bool = False, **most: float) -> None:
        for name, limit in most.items():
            value: Any = getattr(self, name)
            if value is not None and not (
                isinstance(value, Real)
                and (float(value) > 0 or (zero and value == 0))
                and float(value) <= limit
            ):
                least = "non-negative" if zero else "positive"
                raise ValueError(f"{name} must be {least} and at most {limit:g}, not {value!r}")
