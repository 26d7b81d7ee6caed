"""A fitted mixing distribution, and the posteriors under it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from distspace.mixing.kernels import Kernel, require
from distspace.mixture import Mixture
from distspace.models.bounded.components import BasisComponents
from distspace.support.alignment import require_fixed_order
from distspace.support.arrays import Array, Seed, blocks, unmasked
from distspace.support.partitions import compute_together
from distspace.support.stored import stored
from distspace.support.threads import thread_map


@stored("mixing/distribution")
@dataclass(frozen=True, eq=False, repr=False)
class MixingDistribution:
    """A discrete distribution of `w`, for use as a prior. `distspace.plot` draws it.

    The methods take observations as `npmle` does, with their `scale`, `exposure` or `trials`. Where
    `npmle` was given one number for that, it is the default here.

    Attributes
    ----------
    mixture : Mixture
        The fitted `Mixture`. Its `loss` is the mean negative log-likelihood, its `gap` is certified
        over the atoms that were tried last, and its `estimated_gap` is over all `w`.
    default : float or None
        That one number.
    flat : bool
        There is one parameter, to which results give no axis of its own.

    Examples
    --------
    >>> prior = ds.npmle([-3.0, 3.0, 3.0, 3.0], scale=0.5)
    >>> prior.posterior_mean([-2.0, 2.5]).round(2)
    array([-3.,  3.])
    """

    mixture: Mixture
    default: float | None
    flat: bool

    def __post_init__(self) -> None:
        components = self.mixture.components
        if not (isinstance(components, BasisComponents) and isinstance(components.model, Kernel)):
            raise ValueError("a mixing distribution needs a mixture over a kernel")

    def __repr__(self) -> str:
        return f"<MixingDistribution of {len(self.weights)} atoms, loss {self.mixture.loss:.6g}>"

    @property
    def _components(self) -> Any:
        return self.mixture.components

    @property
    def atoms(self) -> Array:
        """The points of support, in order: (k,), or (k, p) for several parameters."""
        return self._drop_flat_axis(self._components.basis.centres)

    @property
    def weights(self) -> Array:
        return self.mixture.weights

    def sample(self, count: int, random_state: Seed = None) -> Array:
        """Draw values of `w`.

        Parameters
        ----------
        count : int
        random_state : int, numpy.random.Generator or None, default None

        Returns
        -------
        ndarray of shape (count,) or (count, p)
        """
        return self._drop_flat_axis(self.mixture.sample(count, random_state))

    def log_likelihood(self, x: ArrayLike, **known: Any) -> Array:
        """`log Σ_i α_i f(x | w_i)` for each row.

        Parameters
        ----------
        x : array-like of shape (N,) or (N, p)
        **known : float or array-like

        Returns
        -------
        ndarray of shape (N,)
        """
        return self._by_block(lambda _, marginal: marginal, x, known, possible=False)

    def posterior(self, x: ArrayLike, **known: Any) -> Array:
        """The probability of each atom given each row.

        Parameters
        ----------
        x : array-like of shape (N,) or (N, p)
        **known : float or array-like

        Returns
        -------
        ndarray of shape (N, k)
        """
        return self._by_block(lambda posterior, _: posterior, x, known)

    def posterior_mean(self, x: ArrayLike, **known: Any) -> Array:
        """`E[w | x]` for each row.

        Parameters
        ----------
        x : array-like of shape (N,) or (N, p)
        **known : float or array-like

        Returns
        -------
        ndarray of shape (N,) or (N, p)
        """
        return self._by_block(lambda posterior, _: posterior @ self.atoms, x, known)

    def posterior_interval(
        self, x: ArrayLike, level: float = 0.95, **known: Any
    ) -> tuple[Array, Array]:
        """The ends of each row's equal-tailed interval, axis by axis.

        It takes the fitted atoms for the truth. Where the true distribution is smooth, it covers
        less often than `level`.

        Parameters
        ----------
        x : array-like of shape (N,) or (N, p)
        level : float, default 0.95
        **known : float or array-like

        Returns
        -------
        low, high : ndarray of shape (N,) or (N, p)
        """
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, not {level}")
        tails = np.array([1 - level, 1 + level])[:, None] / 2

        def ends(posterior: Array, _: Array) -> Array:
            found = []
            for axis in self._components.basis.centres.T:
                order = np.argsort(axis)
                below = np.cumsum(posterior[:, order[:-1]], axis=1)
                found.append(axis[order][(below[:, None] < tails).sum(axis=2)])
            return np.stack(found, axis=2)

        both = self._drop_flat_axis(self._by_block(ends, x, known))
        return both[:, 0], both[:, 1]

    def _drop_flat_axis(self, values: Array) -> Array:
        return values[..., 0] if self.flat else values

    def _by_block(
        self, function: Callable[[Array, Array], Array], x: Any, known: Any, possible: bool = True
    ) -> Array:
        """`function` of the rows' posteriors and log-likelihoods. `possible` rows have both."""
        kernel, atoms = self._components.model, self._components.basis.centres
        require_fixed_order(x)
        x, *values = compute_together(x, *known.values())
        known = dict(zip(known, values, strict=True))
        X, prior = checked_table(kernel, x, known, self.default), np.log(self.weights)

        def of_block(rows: slice) -> Array:
            joint = kernel.log_likelihoods(atoms, X[rows]) + prior
            peaks = joint.max(axis=1)
            if (lost := peaks == -np.inf).any() and possible:
                row = rows.start + lost.argmax()
                raise ValueError(f"row {row} has zero likelihood at every atom, so no posterior")
            joint -= np.where(lost, 0, peaks)[:, None]
            totals = np.maximum(np.exp(joint, out=joint).sum(axis=1), 1)
            return function(joint / totals[:, None], peaks + np.log(totals))

        return np.concatenate(
            thread_map(of_block, blocks(len(X), len(atoms), 1 << 16), kernel.n_jobs)
        )


def checked_table(kernel: Kernel, x: Any, known: dict[str, Any], default: float | None) -> Array:
    """The kernel's rows, from observations and what is known of them."""
    for name in known.keys() - {kernel.known}:
        takes = f"; it takes {kernel.known}" if kernel.known else ""
        raise TypeError(f"this kernel has no argument {name!r}{takes}")
    given = known.get(str(kernel.known), default)
    if kernel.known and given is None:
        raise ValueError(f"give {kernel.known} for these observations")
    x = np.atleast_1d(unmasked(x, np.float64))
    if x.ndim > 2 or not x.size:
        raise ValueError(f"x has shape {x.shape}; expected (rows,) or (rows, columns), not empty")
    require("x", x, np.isfinite(x), "finite")
    return kernel.table(x, given)
