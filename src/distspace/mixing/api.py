"""`npmle`: prepare the rows, and call `fit`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from distspace.basis import Bounds
from distspace.fitting.single import fit_one
from distspace.mixing.cells import MOST_NODES
from distspace.mixing.distribution import MixingDistribution, checked_table
from distspace.mixing.kernels import Kernel
from distspace.mixing.named_kernels import KERNELS, NamedKernel
from distspace.mixing.summary import merge_repeats, summarise
from distspace.mixing.user_kernel import UserKernel
from distspace.mixing.widening import Widening
from distspace.mixture import Mixture
from distspace.models.bounded.components import BasisComponents
from distspace.support.arrays import Array, Seed, checked_sample_weight
from distspace.support.partitions import compute_together
from distspace.support.threads import serial_blas


def npmle(
    x: ArrayLike,
    kernel: str | Callable[[Array, Array], ArrayLike] = "normal",
    *,
    bounds: Bounds | None = None,
    sample_weight: ArrayLike | None = None,
    smooth: bool = True,
    tol: float = 1e-8,
    max_steps: int | None = None,
    progress: bool = True,
    random_state: Seed = 0,
    **known: Any,
) -> MixingDistribution:
    """The distribution `ρ` that maximises `Σ log ∫ f(x | w) dρ(w)`. It needs no grid.

    Parameters
    ----------
    x : array-like of shape (N,) or (N, p)
        The observations. With `p` columns, each has a parameter, and is observed independently.
    kernel : str or callable, default "normal"
        "normal", `x ~ N(w, scale²)`; "normal_scale", `x ~ N(0, w² + scale²)`; "poisson", `x ~
        Poisson(w·exposure)`; "binomial", `x ~ Binomial(trials, w)`; or a function of `w`, (k, p),
        and `x`, (N, d), that returns log-likelihoods, (N, k).
    bounds : array-like of shape (p, 2), list or dict, optional
        As for `FunctionModel`. Only a kernel of your own needs them.
    sample_weight : array-like of shape (N,), optional
        How many observations each row stands for. Weights whose mean is below one are scaled up.
    smooth : bool, default True
        Also find the smoothest prior that the data allow, for intervals and false sign rates.
        False saves that time; intervals then take the atoms for the truth, and are too short.
    tol : float, default 1e-8
        Growth ends when rounds raise the mean log-likelihood by less than about this. A fit to a
        summary of the rows is kept if its estimated gap is under 1,000 times this.
    max_steps : int, optional
        The most rounds of growth.
    progress : bool, default True
        Show a progress bar, if standard error is a terminal.
    random_state : int, numpy.random.Generator or None, default 0
        Seeds the search.
    **known : float or array-like
        The kernel's `scale`, `exposure` or `trials`: one number, one a row, or one an entry.

    Returns
    -------
    MixingDistribution

    Examples
    --------
    >>> prior = ds.npmle([-3.0, 3.0, 3.0, 3.0], scale=0.5)
    >>> prior.atoms.round(2), prior.weights.round(2)
    (array([-3.,  3.]), array([0.25, 0.75]))
    """
    if not callable(kernel) and kernel not in KERNELS:
        raise ValueError(f"unknown kernel {kernel!r}; give a function or one of {list(KERNELS)}")
    if not isinstance(smooth, bool | np.bool_):
        raise ValueError(f"smooth must be True or False, not {smooth!r}; the data set the widths")
    model = UserKernel(function=kernel) if callable(kernel) else KERNELS[kernel]()
    x, sample_weight, *values = compute_together(x, sample_weight, *known.values())
    known = dict(zip(known, values, strict=True))
    X = checked_table(model, x, known, model.default)
    weight = checked_sample_weight(sample_weight, len(X))
    X, weight = X[weight > 0], weight[weight > 0]
    X, weight = merge_repeats(X, weight / min(weight.mean(), 1))
    model = model.with_bounds(X, bounds)
    grow = partial(_grow_atoms, model, tol=tol, progress=progress, random_state=random_state)
    summary = summarise(model, X, weight) if isinstance(model, NamedKernel) else (X, weight)
    if len(X) > 500 + 2 * len(summary[0]):
        # Grow on the summary, then weigh and check the atoms on the rows themselves.
        rough = grow(*summary, max_steps=max_steps)
        mixture = replace(grow(X, weight, init=rough, max_steps=0), stopped=rough.stopped)
        if (mixture.estimated_gap or 0) > 1e3 * tol:
            mixture = grow(X, weight, init=mixture, max_steps=max_steps)
    else:
        mixture = grow(X, weight, max_steps=max_steps)
    given = known.get(str(model.known), model.default)
    default = float(given) if given is not None and np.ndim(given) == 0 else None
    flat = len(model.bounds) == 1 and (callable(kernel) or np.ndim(x) == 1)
    result = MixingDistribution(mixture, default, flat, bool(smooth))
    if not smooth or len(model.factors[0]) not in MOST_NODES:
        return result
    with serial_blas():
        atoms = result.atoms.reshape(len(mixture), -1)
        problem = Widening(model, *summary, atoms, mixture.weights, bounds is not None)
        prior = problem.find_prior()
        return replace(result, smooth_prior=prior, null_prior=problem.find_null_prior(prior))


def _grow_atoms(model: Kernel, X: Array, weight: Array, **options: Any) -> Mixture:
    """The fit, with its atoms in order and its loss in the likelihood's own unit."""
    peaks = model.modes(X)[1]
    for row in X[~np.isfinite(peaks)]:
        raise ValueError(f"no parameter within the bounds explains the row {row.tolist()}")
    inputs = np.column_stack([X, peaks])
    mixture = fit_one(model, inputs, loss="log_score", sample_weight=weight, **options)
    assert isinstance(mixture.components, BasisComponents)
    assert mixture.loss is not None
    basis = mixture.components.basis
    order = np.lexsort(basis.centres.T[::-1])
    shift = float(np.average(peaks, weights=weight))
    return replace(
        mixture,
        components=model.paired(basis.take(order)),
        weights=mixture.weights[order],
        loss=mixture.loss - shift,
        history=mixture.history and replace(mixture.history, loss=mixture.history.loss - shift),
        rows=None,
    )
