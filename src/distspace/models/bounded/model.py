"""A complete model from bounds and a function."""

from typing import Any

import numpy as np

from distspace.basis import Basis
from distspace.losses import Loss
from distspace.models.base import Model
from distspace.models.bounded.components import BasisComponents
from distspace.models.bounded.parametric import Parametric
from distspace.models.bounded.search import BoundedSearch
from distspace.models.components import Components
from distspace.models.rows import Rows
from distspace.models.search import Search
from distspace.support.arrays import Array, checked_sample_weight


class BoundedModel(Parametric, Model):
    """The base of a NumPy model of your own: subclass it with `bounds` and `evaluate`.

    Override `paired` for columns in closed form, and `search` for another source of components.

    Attributes
    ----------
    bounds : ndarray of shape (p, 2)
        One (low, high) a parameter.
    shape, nodes : default "point" and None
        As for `FunctionModel`.

    Examples
    --------
    >>> class Slope(ds.BoundedModel):
    ...     bounds = np.array([[0.0, 5.0]])
    ...     def evaluate(self, w, X):  # (k, p) and (N, d) to (N, k)
    ...         return X * w.T
    >>> ds.fit(Slope(), [1.0, 2.0], [3.0, 6.0], random_state=0).predict([4.0]).round(3)
    array([12.])
    """

    def paired(self, basis: Basis) -> BasisComponents:
        """This model under `basis`. Return a subclass where the columns have a closed form."""
        return BasisComponents(self, basis, self.nodes)

    def prepare(
        self, X: Any, y: Any, sample_weight: Any, loss: Loss, device: Any
    ) -> tuple[Model, Rows]:
        X = self.checked_inputs(X)
        # Unlike numbers of rows and of parameters expose a result that is transposed.
        probes = np.tile(self.bounds.mean(axis=1), (2 if len(X) > 2 else 3, 1))
        outputs = self.evaluate(probes, X[:3]).shape[2:]
        return self, checked_rows(X, y, sample_weight, loss, outputs, device)

    def search(self, rows: Rows, rng: np.random.Generator) -> Search:
        return BoundedSearch(self, rows, rng)

    def components(self, basis: Any) -> Components:
        return self.paired(basis) if isinstance(basis, Basis) else super().components(basis)


def checked_rows(
    X: Array, y: Any, sample_weight: Any, loss: Loss, outputs: tuple[int, ...], device: Any
) -> Rows:
    """The rows of positive weight, for a NumPy model whose predictions have shape `outputs`."""
    if device is not None and str(device) != "cpu":
        raise ValueError(f"this model runs on the CPU, not on {device!r}; a TorchModel can")
    if loss.needs_targets == (y is None):
        raise ValueError(f"the {loss.name} loss {'needs' if y is None else 'takes no'} targets y")
    y = np.zeros(len(X)) if y is None else loss.checked_targets(y, outputs)
    if len(y) != len(X):
        raise ValueError(f"X has {len(X)} rows, but y has {len(y)}")
    rows = Rows(X, y, checked_sample_weight(sample_weight, len(X)), loss)
    return rows if rows.weights.all() else rows.take(np.flatnonzero(rows.weights))
