"""What search-and-re-solve asks of a model: where new components come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

from distspace.models.components import Components, Union
from distspace.models.rows import Weighed
from distspace.support.arrays import Array

# Solves, on the same rows, the weights of other components, starting from the given weights.
Reweigh: TypeAlias = Callable[[Components, Array], Weighed]


class Search(ABC):
    """The source of components for one run of the growth loop, as `Model.search` returns it.

    Subclass it with `first` and `propose`. The other methods have defaults.

    Attributes
    ----------
    patience : int, default 3
        Growth ends after this many rounds in a row that gain nothing.
    tol : float, default 1e-6
        The relative gain that counts as nothing, unless `fit` is given another.
    max_rounds : int, default 200
        Growth ends after this many rounds, unless `fit` is given another limit.
    prunes : bool, default True
        Whether components of zero weight are dropped after each round.
    exact_loss : float, default 0
        A loss this low ends growth, even if the first components were nearly as good.

    Examples
    --------
    >>> class FinerGrids(ds.Search):
    ...     def __init__(self, model): self.model, self.count = model, 1
    ...     def first(self): return self.propose(None, np.inf)
    ...     def propose(self, current, seconds_left):
    ...         self.count *= 2
    ...         return self.model.paired(ds.Basis.grid(self.model.bounds, self.count))
    >>> len(FinerGrids(ds.FunctionModel(lambda w, X: X * w.T, [(0, 1)])).first())
    2
    """

    patience = 3
    tol = 1e-6
    max_rounds = 200
    prunes = True
    exact_loss = 0.0

    @abstractmethod
    def first(self) -> Components:
        """The components to start from."""

    @abstractmethod
    def propose(self, current: Weighed, seconds_left: float) -> Components | None:
        """New components that may improve on `current`, or None if there are no more."""

    def resume(self, earlier: Components) -> Components:
        """The components to start from, given those of an earlier fit, which come first."""
        return self.join(earlier, self.first())

    def explaining(self, X: Any) -> Components | None:
        """For the log score: components that give each row of `X` a likelihood, if it can look."""
        return None

    def join(self, old: Components, new: Components) -> Components:
        """`old`, then `new`, as one set."""
        return Union((*(old.parts if isinstance(old, Union) else (old,)), new))

    def slide(self, current: Weighed, reweigh: Reweigh) -> Weighed:
        """`current` with its components moved to lower the loss, where they can move."""
        return current

    def estimated_gap(self, current: Weighed) -> float | None:
        """`g·α − min_w g(w)` with the lowest `g(w)` that a search can find, if it can look."""
        return None
