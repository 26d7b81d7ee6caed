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
from distspace.models.rows import Rows, checked_rows
from distspace.models.search import Search


class BoundedModel(Parametric, Model):
    """The base of a NumPy model of your own: subclass it with `bounds` and `evaluate`.

    Override `paired` for columns in closed form, and `search` for another source of components.

    Attributes
    ----------
    bounds : ndarray of shape (p, 2), list or dict
        As for `FunctionModel`.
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

    takes_numbers = True

    def prepare(
        self, X: Any, y: Any, sample_weight: Any, loss: Loss, device: Any
    ) -> tuple[Model, Rows]:
        X = self.checked_inputs(X)
        # Unlike numbers of rows and of parameters expose a result that is transposed.
        probes = np.tile(self.space.bounds.mean(axis=1), (2 if len(X) > 2 else 3, 1))
        outputs = self.evaluate(probes, X[:3]).shape[2:]
        return self, checked_rows(X, y, sample_weight, loss, outputs, device)

    def search(self, rows: Rows, rng: np.random.Generator) -> Search:
        return BoundedSearch(self, rows, rng)

    def components(self, basis: Any) -> Components:
        return self.paired(basis) if isinstance(basis, Basis) else super().components(basis)
