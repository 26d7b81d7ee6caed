"""One ReLU neuron. Its mixtures are all the networks with one hidden layer of bounded norm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distspace.basis import Basis
from distspace.losses import Loss
from distspace.models.base import Model
from distspace.models.bounded.components import BasisComponents
from distspace.models.bounded.model import BoundedModel, checked_rows
from distspace.models.components import Components
from distspace.models.growth import grow_rounds
from distspace.models.neuron.bases import ridge_bounds, signed_grid
from distspace.models.neuron.leave_one_out import left_out_losses
from distspace.models.neuron.ridges import RidgeComponents
from distspace.models.neuron.search import MOST_ROWS, RidgeSearch
from distspace.models.neuron.units import Units
from distspace.models.rows import Rows
from distspace.models.search import Search
from distspace.models.stages import Fold, Stage
from distspace.support.arrays import Array, require_width
from distspace.support.stored import stored


@stored("neuron")
@dataclass(frozen=True, eq=False)
class Neuron(BoundedModel):
    """`u_w(x) = level + amplitude·a·max(ω·x̃ − b, 0)`, with `w = (a, ω, b)`.

    `x̃` is `x` with each input's training range, far outliers aside, mapped to [−1, 1]; it is cut
    off at ±32. `level` is the targets' mean, as a logit or a log-rate if the loss takes those; it
    is zero for class numbers. `a`, one for each output, and `ω` lie in [−1, 1]. Where only `b` is
    spread, the mean has a closed form.

    Parameters
    ----------
    amplitude : float, optional
        In the targets' units. It bounds the total bending of the fitted function, so it
        regularises. None lets held-out rows choose it.
    units : Units, optional
        Set by `fit`, in the copy that is `mixture.components.model`.

    Examples
    --------
    >>> x = np.linspace(-1, 1, 200)
    >>> ds.fit(ds.Neuron(), x, x**2, max_steps=5, random_state=0).predict([0.5]).round(2)
    array([0.25])
    """

    amplitude: float | None = None
    units: Units | None = None
    validation = 0.2

    def __post_init__(self) -> None:
        if self.amplitude is not None and not 0 < self.amplitude < np.inf:
            raise ValueError(f"amplitude must be positive and finite, not {self.amplitude}")
        if not isinstance(self.units, Units | None):
            raise ValueError("a Neuron's units are set by fit")

    @staticmethod
    def grid(offsets: int, shape: Any = "gaussian", inputs: int = 1, directions: int = 16) -> Basis:
        """A basis for one output: both signs of each offset along each direction.

        Parameters
        ----------
        offsets : int
            The number of evenly spaced offsets `b`.
        shape : str, Envelope or frozen SciPy distribution, default "gaussian"
        inputs : int, default 1
            The number of columns of `X`.
        directions : int, default 16
            The number of directions `ω`. One input has only one.

        Returns
        -------
        Basis
        """
        return signed_grid(offsets, shape, inputs, directions)

    @property
    def fitted_units(self) -> Units:
        if self.units is None:
            raise ValueError(
                "a Neuron's bounds depend on the data; use Neuron.grid(offsets) for a basis, or "
                "the fitted model, mixture.components.model"
            )
        return self.units

    @property
    def bounds(self) -> Array:
        return ridge_bounds(len(self.fitted_units.centre), self.fitted_units.level.size)

    def checked_inputs(self, X: Any) -> Array:
        X = super().checked_inputs(X)
        require_width(X, None if self.units is None else len(self.units.centre))
        if not -np.inf < X.min() <= X.max() < np.inf:
            row, column = np.argwhere(~np.isfinite(X))[0]
            raise ValueError(f"X must be finite; row {row}, column {column} is {X[row, column]}")
        return np.asarray(X)

    def evaluate(self, w: Array, X: Array) -> Array:
        units = self.fitted_units
        a, direction, offset = units.split(w)
        z = units.standard(X) @ direction.T
        z -= offset
        return np.asarray(units.outputs(np.maximum(z, 0, out=z), a, self.amplitude))

    def paired(self, basis: Basis) -> BasisComponents:
        return RidgeComponents(self, basis)

    def prepare(
        self, X: Any, y: Any, sample_weight: Any, loss: Loss, device: Any
    ) -> tuple[Model, Rows]:
        if not loss.needs_targets:
            raise ValueError(f"a Neuron is not a likelihood, so it cannot use the {loss.name} loss")
        outputs = np.shape(y)[1:]
        if self.units is not None:
            outputs = self.units.level.shape
        elif loss.takes_labels and y is not None:
            # A class may be absent. Labels that are no class numbers are refused by the loss.
            present = np.flatnonzero(np.isin(np.arange(max(np.size(y), 1000)), y))
            outputs = (int(present.max(initial=1)) + 1,)
        if len(outputs) > 1:
            raise ValueError(f"y has shape {np.shape(y)}; expected (rows,) or (rows, outputs)")
        rows = checked_rows(self.checked_inputs(X), y, sample_weight, loss, outputs, device)
        return replace(self, units=self.units or Units.of(rows, outputs)), rows

    def search(self, rows: Rows, rng: np.random.Generator) -> Search:
        return RidgeSearch(self, rows, rng)

    def stages(self, fold: Fold) -> Iterator[Stage]:
        """Rounds of search. Those on a grid are also validated by leaving out each training row."""
        train, held, split = fold.train, fold.held_out, fold.all_rows is not None
        if (share := MOST_ROWS / len(fold.all_rows or train)) < 1:
            held = held.split(share, fold.rng)[1] if held and split else held
            train, whole = train.split(share, fold.rng)[1], fold.all_rows or train
            fold = replace(fold, train=train, held_out=held, all_rows=whole)
        search = RidgeSearch(self, train, fold.rng)
        pools = split and fold.start is None and fold.max_components is None
        for stage in grow_rounds(search, fold):
            left_out = left_out_losses(stage.current) if pools and search.on_grids else None
            if held is None or left_out is None:
                yield stage
            else:
                own = stage.row_losses[0]
                pooled = np.concatenate([left_out, held.weights.sum() / train.weights.sum() * own])
                yield replace(stage, row_losses=(own, pooled))

    def components(self, basis: Any) -> Components:
        if self.amplitude is None:
            raise ValueError("give this Neuron an amplitude, or let fit choose one")
        return super().components(basis)

    def variants(self) -> Sequence[Model]:
        if self.amplitude is not None:
            return [self]
        return [replace(self, amplitude=self.fitted_units.size * 4.0**k) for k in range(1, 9)]
