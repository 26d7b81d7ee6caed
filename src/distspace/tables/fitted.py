"""Everything that a fitted table estimator knows. It needs nothing of the training to predict."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from distspace.losses import Loss, Squared
from distspace.mixture import Mixture
from distspace.models.components import Components, Union
from distspace.models.tabular.views import Member
from distspace.support.arrays import Array, require_array, require_indices
from distspace.support.stored import stored
from distspace.tables.components import Encoded
from distspace.tables.encoding.encoder import Encoder
from distspace.tables.encoding.unknowns import StandIns
from distspace.tables.exposure import checked_exposure
from distspace.tables.importances import importances_from_quantiles, importances_from_rows
from distspace.tables.ranking import Ranking
from distspace.tables.schema.columns import Schema
from distspace.tables.spread import Spread
from distspace.tables.time.forward import Forward
from distspace.tables.time.trend import Trend

Weighted = tuple[Any, Array]  # components, or None, and their weights


def to_answers(mean: Array, link: Loss, labels: tuple[Any, ...]) -> Array:
    """Values or class probabilities, from a mixture's mean. Two classes may share one logit."""
    if not labels or mean.ndim > 1:
        return link.response(mean)
    return np.column_stack([link.complement(mean), link.response(mean)])


def split_mixture(
    mixture: Mixture, encoder: Encoder, stand_ins: tuple[StandIns, ...]
) -> tuple[Weighted, Weighted]:
    """The components that read encoded columns, made to read a table; and the others."""
    assert isinstance(mixture.components, Union)
    parts = mixture.components.parts
    encoded = np.repeat([isinstance(part, Member) for part in parts], list(map(len, parts)))
    members = tuple(part for part in parts if isinstance(part, Member))
    others = tuple(part for part in parts if not isinstance(part, Member))
    return (
        (
            Encoded(Union(members), encoder, stand_ins) if members else None,
            mixture.weights[encoded],
        ),
        (Union(others) if others else None, mixture.weights[~encoded]),
    )


def over_tables(mixture: Mixture, encoder: Encoder, stand_ins: tuple[StandIns, ...]) -> Mixture:
    """The same distribution, as one that predicts from the user's table."""
    (members, own), (others, rest) = split_mixture(mixture, encoder, stand_ins)
    parts: tuple[Components, ...] = (*[members] * bool(members), *(others.parts if others else ()))
    components = parts[0] if len(parts) == 1 else Union(parts)
    return replace(mixture, components=components, weights=np.r_[own, rest])


@stored("table/fitted")
@dataclass(frozen=True, eq=False)
class FittedTable:
    """The errors and the score are out of fold: those of `scored_by`, or log-loss and accuracy.

    Attributes
    ----------
    mixture : Mixture
        Its `Member` parts read the encoded columns, and any others the table itself.
    loss : Loss
        Its `response` turns the mixture's mean into answers.
    labels : tuple
        The classes, in order; empty for a regression.
    families : tuple of str
        The models' names. Models of one name are listed once.
    residuals : ndarray of shape (levels, outputs)
        Order statistics of the out-of-fold absolute residuals.
    diagnostic : ndarray of shape (bins, 2)
        Binned out-of-fold means, predicted and actual.
    sample : table or None
        A few rows, where a model reads the table itself. A model file does not hold them.
    saved_importances : ndarray or None
        What a model file holds in their place.
    spreads : tuple of Spread
        One for each output, or none.
    doubts : ndarray or None
        For classes: order statistics of minus the true class's out-of-fold probability.
    trend : Trend or None
        What the mixture's mean is about.
    exposed : bool
        The answers are rates, to be multiplied by each row's exposure.
    """

    encoder: Encoder
    mixture: Mixture
    loss: Loss
    labels: tuple[Any, ...]
    families: tuple[str, ...]
    family_weights: Array
    error: float
    baseline_error: float
    score: float
    residuals: Array
    diagnostic: Array
    stand_ins: tuple[StandIns, ...] = ()
    scored_by: Loss = field(default_factory=Squared)
    sample: Any = field(default=None, metadata={"stored": False})
    saved_importances: Array | None = None
    spreads: tuple[Spread, ...] = ()
    doubts: Array | None = None
    forward: Forward | None = None
    ranking: Ranking | None = None
    trend: Trend | None = None
    exposed: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.mixture.components, Union):
            raise ValueError("a fitted table needs a union of components")
        width, classes = self.encoder.width, len(self.labels)
        members = [part for part in self.mixture.components.parts if isinstance(part, Member)]
        shapes = {part.offset.shape if part.view.inputs == width else None for part in members}
        if len(shapes) > 1 or None in shapes:
            raise ValueError("the mixture does not fit the encoded columns")
        if classes and not shapes <= {(classes,), () if classes == 2 else None}:
            raise ValueError("the mixture does not fit the classes")
        plain = all(isinstance(label, str | int | float) for label in self.labels)
        if not plain or len(set(self.labels)) < classes:
            raise ValueError("the classes must be distinct texts or numbers")
        outputs = 0 if classes else int(np.prod(shapes.pop() or ())) if shapes else None
        require_array("family_weights", self.family_weights, np.float64, (len(self.families),))
        require_array("residuals", self.residuals, np.float64, (None, outputs))
        require_array("diagnostic", self.diagnostic, np.float64, (None, 2))
        if self.saved_importances is not None:
            columns = len(self.encoder.columns)
            require_array("importances", self.saved_importances, np.float64, (columns,))
        outputs = self.residuals.shape[1]
        if len(self.spreads) not in (0, outputs):
            raise ValueError("the spreads do not fit the outputs")
        for spread in self.spreads:
            require_indices("a spread's inputs", spread.inputs, width + 2 * self.exposed)
        if self.ranking is not None:
            require_indices("the rare class", np.array(self.ranking.label), classes)
        if self.doubts is not None:
            require_array("doubts", self.doubts, np.float64, (None,))
        if self.forward is not None:
            require_array("growth", self.forward.growth, np.float64, (outputs,))
            require_indices("the date", np.array([self.forward.column]), len(self.encoder.columns))
        self.encoded  # noqa: B018  (it checks itself)

    @property
    def schema(self) -> Schema:
        return self.encoder.schema

    @cached_property
    def _halves(self) -> tuple[Weighted, Weighted]:
        return split_mixture(self.mixture, self.encoder, self.stand_ins)

    @property
    def all_encoded(self) -> bool:
        """Whether every component reads the encoded columns."""
        return self._halves[1][0] is None

    @cached_property
    def encoded(self) -> Encoded:
        """The components that do, if there are any. It reads and encodes a table in any case."""
        own = self._halves[0][0] or Encoded(self.mixture.components, self.encoder, self.stand_ins)
        return replace(own, trend=self.trend)

    @cached_property
    def public_mixture(self) -> Mixture:
        """Over the encoded columns where they are all that it needs; else over the table."""
        if self.all_encoded:
            return self.mixture
        return over_tables(self.mixture, self.encoder, self.stand_ins)

    def respond(self, mean: Array) -> Array:
        return to_answers(mean, self.loss, self.labels)

    def checked_exposure(self, exposure: Any, rows: int) -> Array | None:
        if self.exposed and exposure is None:
            raise ValueError(
                "this model was fitted with exposure, so give each row's as exposure=; "
                "exposure=1 gives the rates"
            )
        if exposure is not None and not self.exposed:
            raise ValueError("this model was fitted without exposure, so it takes none")
        return None if exposure is None else checked_exposure(exposure, rows)

    def answers(self, table: Any, n_jobs: int | None) -> Array:
        """Values, or class probabilities."""
        (members, own), (others, rest) = self._halves
        added = others and others.mean(rest, table)
        if members is None:
            return self.respond(added)
        return self.encoded.predict(own, table, added, response=self.respond, n_jobs=n_jobs)

    def answers_at(self, values: Array, n_jobs: int | None) -> Array:
        """`answers`, for a table that has been read, of a fit that is `all_encoded`."""
        if not self.all_encoded:
            raise ValueError(
                "this blend has a member that reads the table itself; "
                "open it in Python with distspace.load, or save the copy that compress gives"
            )
        return self.encoded.predict_values(self.mixture.weights, values, None, self.respond, n_jobs)

    @cached_property
    def importances(self) -> Array:
        if self.all_encoded:
            return importances_from_quantiles(self.encoded, self.mixture.weights)
        if self.saved_importances is not None:
            return self.saved_importances
        return importances_from_rows(self.sample, self.public_mixture)

    def for_saving(self) -> Self:
        """The same, with all that needs `sample` worked out."""
        return self if self.all_encoded else replace(self, saved_importances=self.importances)
