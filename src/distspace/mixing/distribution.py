"""A fitted mixing distribution, and the posteriors under it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from distspace.bootstrap import find_tails
from distspace.mixing.kernels import Kernel, require
from distspace.mixing.smooth_prior import SmoothPrior
from distspace.mixture import Mixture
from distspace.models.bounded.components import BasisComponents
from distspace.support.alignment import require_fixed_order
from distspace.support.arrays import Array, Seed, blocks, unmasked
from distspace.support.partitions import compute_together
from distspace.support.stored import stored
from distspace.support.threads import thread_map

NO_SMOOTH_PRIOR = (
    "this fit has no smooth prior. Fit it again with npmle(smooth=True), which takes a named "
    "kernel, or your own with up to three parameters"
)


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
    smooth : bool
        Whether intervals are to come from a smooth prior.
    smooth_prior : SmoothPrior or None
        The smoothest prior that the data allow: the `centres`, `widths` and `weights` of Gaussians.
    null_prior : SmoothPrior or None
        The same with a point mass at zero, for false sign rates.

    Examples
    --------
    >>> prior = ds.npmle([-3.0, 3.0, 3.0, 3.0], scale=0.5)
    >>> prior.posterior_mean([-2.0, 2.5]).round(2)
    array([-3.,  3.])
    """

    mixture: Mixture
    default: float | None
    flat: bool
    smooth: bool = True
    smooth_prior: SmoothPrior | None = None
    null_prior: SmoothPrior | None = None

    def __post_init__(self) -> None:
        components = self.mixture.components
        if not (isinstance(components, BasisComponents) and isinstance(components.model, Kernel)):
            raise ValueError("a mixing distribution needs a mixture over a kernel")
        for prior in filter(None, (self.smooth_prior, self.null_prior)):
            if prior.centres.shape[1] != len(components.basis.bounds):
                raise ValueError("a smooth prior needs the parameters of its kernel")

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

        It is the posterior's under the smoothest prior that the data allow, and covers on average
        over the rows. After `npmle(smooth=False)` it is under the atoms, and too short.

        Parameters
        ----------
        x : array-like of shape (N,) or (N, p)
        level : float, default 0.95
        **known : float or array-like

        Returns
        -------
        low, high : ndarray of shape (N,) or (N, p)
        """
        tails = find_tails(level)

        def ends(posterior: Array, _: Array) -> Array:
            found = []
            for axis in self._components.basis.centres.T:
                order = np.argsort(axis)
                below = np.cumsum(posterior[:, order[:-1]], axis=1)
                found.append(axis[order][(below[:, None] < tails[:, None]).sum(axis=2)])
            return np.stack(found, axis=2)

        if self.smooth_prior is not None:
            both = self.smooth_prior.intervals(*self._problem(x, known), tails)
        else:
            if self.smooth:
                warnings.warn(f"these intervals are too short: {NO_SMOOTH_PRIOR}", stacklevel=2)
            both = self._by_block(ends, x, known)
        both = self._drop_flat_axis(both)
        return both[:, 0], both[:, 1]

    def local_false_sign_rate(self, x: ArrayLike, **known: Any) -> Array:
        """`min(P(w ≤ 0 | x), P(w ≥ 0 | x))` for each row: the chance of calling the wrong sign.

        An effect of exactly zero counts against both signs. As in ashr, the prior has as many of
        those as are plausible, so the rate errs on the high side.

        Parameters
        ----------
        x : array-like of shape (N,) or (N, p)
        **known : float or array-like

        Returns
        -------
        ndarray of shape (N,) or (N, p)

        Examples
        --------
        >>> x = np.r_[np.linspace(-1, 1, 90), np.linspace(4, 6, 10)]
        >>> ds.npmle(x).local_false_sign_rate([0.0, 5.0]).round(2)
        array([1., 0.])
        """
        if self.smooth_prior is None:
            raise ValueError(f"there is no false sign rate: {NO_SMOOTH_PRIOR}")
        if self.null_prior is None:
            raise ValueError("a false sign rate needs a parameter that can have either sign")
        rates = self.null_prior.sign_probabilities(*self._problem(x, known)).min(axis=1)
        rates[:, list(self._components.model.log)] = 0  # those are positive
        return self._drop_flat_axis(np.minimum(rates, 1))

    def _problem(self, x: Any, known: Any) -> tuple[Kernel, Array, Array]:
        """The kernel, the atoms as places, and the checked rows."""
        kernel = self._components.model
        require_fixed_order(x)
        x, *values = compute_together(x, *known.values())
        X = checked_table(kernel, x, dict(zip(known, values, strict=True)), self.default)
        return kernel, self._components.basis.places, X

    def _drop_flat_axis(self, values: Array) -> Array:
        return values[..., 0] if self.flat else values

    def _by_block(
        self, function: Callable[[Array, Array], Array], x: Any, known: Any, possible: bool = True
    ) -> Array:
        """`function` of the rows' posteriors and log-likelihoods. `possible` rows have both."""
        kernel, _, X = self._problem(x, known)
        atoms, prior = self._components.basis.centres, np.log(self.weights)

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
