"""What the driver gives a model, and what the model yields."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distspace.models.components import Components
from distspace.models.rows import Rows, Weighed
from distspace.support.arrays import Array


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows that a model grows on, and the limits that it was given.

    Attributes
    ----------
    train : Rows
        The rows to learn from.
    held_out : Rows or None
        Rows to predict at each stage. Only a model that has a `search` can be given none.
    rng : numpy.random.Generator
        The source of all its randomness.
    seconds_left : callable
        The driver stops between stages. Ask this only where one stage takes long.
    constant : ndarray or None
        The best constant prediction, where there are folds. It has the shape of one prediction.
    all_rows : Rows or None
        `train` and `held_out` together, if the result may be solved on both at the end.
    start : tuple of (Components, ndarray) or None
        An earlier fit's components and weights, to grow on from.
    tol, max_components : float, int or None
        As given to `fit`.

    Examples
    --------
    >>> rows = ds.Rows(np.eye(2), np.array([1.0, 3.0]), np.ones(2), ds.losses.Squared())
    >>> len(ds.Fold(rows, rows, np.random.default_rng(0)).train)
    2
    """

    train: Rows
    held_out: Rows | None
    rng: np.random.Generator
    seconds_left: Callable[[], float] = lambda: math.inf
    constant: Array | None = None
    all_rows: Rows | None = None
    start: tuple[Components, Array] | None = None
    tol: float | None = None
    max_components: int | None = None


@dataclass(frozen=True, eq=False)
class Stage:
    """One step on a model's way from its simplest fit to its richest.

    The driver asks for stages until `patience` of them in a row gain nothing, time runs out, or
    the model has no more. It then blends the candidates.

    Attributes
    ----------
    components : Components
        What has been grown so far.
    weights : ndarray of shape (components,)
        The stage predicts `components.mean(weights, X)`.
    prediction : ndarray of shape (N,) or (N, outputs)
        That, on the fold's held-out rows.
    loss : float
        The loss that stopping goes by: as a rule, that of `prediction`.
    patience : float, default inf
        How many stages in a row may gain nothing.
    tol : float, default 0
        The share of the loss that a stage must gain to count.
    candidate : bool, default True
        Whether the blend may use it. The last stage is a candidate too if any is; if none is, the
        best one is used. Every fold must mark the same stages.
    max_stages : int, default 1,000,000
        How many may follow the first, unless `fit` is given `max_steps`.
    ended : str or None
        Why no stage should follow this one.

    Examples
    --------
    >>> line = ds.FunctionModel(lambda w, X: X * w.T, bounds=[(0, 5)])
    >>> class Steeper(ds.Model):
    ...     def stages(self, fold):
    ...         for slope in (1, 2, 4):
    ...             point = line.paired(ds.Basis.at(line.bounds, [slope]))
    ...             prediction = point.mean(np.ones(1), fold.held_out.X)
    ...             loss = fold.held_out.objective(prediction)
    ...             yield ds.Stage(point, np.ones(1), prediction, loss)
    >>> x = np.linspace(0, 1, 200)
    >>> ds.fit(Steeper(), x, 3 * x, random_state=0).predict([1.0]).round(1)
    array([3.])
    """

    components: Components
    weights: Array
    prediction: Array
    loss: float
    patience: float = math.inf
    tol: float = 0.0
    candidate: bool = True
    max_stages: int = 1_000_000
    ended: str | None = None

    def gain_over(self, best: "Stage") -> float:
        """The fall in the loss as a share of it; this stage replaces `best` if that is positive."""
        gain = (best.loss - self.loss) / (abs(best.loss) or 1)
        return gain if gain > self.tol else 0.0

    @property
    def record(self) -> tuple[float, int, float | None]:
        """For the history: the gap, the number of weighted components and the held-out loss."""
        return math.nan, int(np.count_nonzero(self.weights)), None

    def finish(self) -> tuple[Weighed, float | None]:
        """For a fit without folds: the final weights, and an estimate of the gap over every `w`."""
        raise ValueError("this model's stages can only be weighed out of fold; give cv")
