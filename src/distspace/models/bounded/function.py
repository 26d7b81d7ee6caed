"""A model from a NumPy function."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from distspace.basis import Bounds, Space, as_space
from distspace.basis.envelopes import as_envelope
from distspace.models.bounded.components import require_nodes
from distspace.models.bounded.model import BoundedModel
from distspace.support.arrays import Array, read_only, unmasked
from distspace.support.stored import UserCode


class FunctionModel(BoundedModel, UserCode):
    """`u_w(x) = fn(w, X)`, for `w` in a box. No derivative is needed.

    Parameters
    ----------
    fn : callable
        Takes `w`, (k, p), and `X`, (N, d); returns (N, k), or (N, k, outputs). It is called on
        blocks of rows, so each row's values must depend on that row alone.
    bounds : array-like of shape (p, 2), list or dict
        One finite `(low, high)` a parameter, in order; a dict names them. With `(low, high, "log")`
        the parameter is searched, smoothed and drawn by decade. `fn` always receives natural
        units, and is never called outside the bounds.
    shape : str, Envelope or frozen SciPy distribution, default "point"
        The envelope of components that `fit` grows. Points need no integration.
    nodes : int, optional
        The most values of `w` at which one component is integrated. By default 16, 64 and 125 Gauss
        nodes for one, two and three axes, and 256 Sobol nodes beyond.

    Examples
    --------
    >>> decay = ds.FunctionModel(lambda w, X: np.exp(-X * w.T), bounds=[(0.1, 5)])
    >>> t = np.linspace(0, 4, 50)
    >>> mix = ds.fit(decay, t, np.exp(-2 * t), random_state=0)
    >>> round(float(mix.sample(100, random_state=0).mean()), 1)
    2.0
    """

    def __init__(
        self,
        fn: Callable[[Array, Array], ArrayLike],
        bounds: Bounds,
        *,
        shape: Any = "point",
        nodes: int | None = None,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"fn must be a function of (w, X), not a {type(fn).__name__}")
        as_envelope(shape)
        require_nodes(nodes)
        self.fn, self._space, self.shape, self.nodes = fn, as_space(bounds), shape, nodes

    @property
    def bounds(self) -> Any:
        return self._space.written

    @property
    def space(self) -> Space:
        return self._space

    def evaluate(self, w: Array, X: Array) -> Array:
        # A function that worked in place would otherwise change the basis or the data.
        values = unmasked(self.fn(read_only(w), read_only(X)))
        if values.shape[:2] != (len(X), len(w)) or values.ndim > 3:
            raise ValueError(
                f"fn returned shape {values.shape} for {len(X)} rows and {len(w)} parameter "
                f"vectors, the first of them w = {w[0].tolist()}; expected ({len(X)}, {len(w)}) "
                f"or ({len(X)}, {len(w)}, outputs)"
            )
        if values.dtype.kind not in "biuf":
            raise ValueError(f"fn returned {values.dtype} at w = {w[0].tolist()}; expected reals")
        if not np.isfinite(values).all():
            place = tuple(np.argwhere(~np.isfinite(values))[0])
            raise ValueError(
                f"fn returned {values[place]} at w = {w[place[1]].tolist()} and "
                f"x = {X[place[0]].tolist()}; it must be finite everywhere within the bounds"
            )
        return values
