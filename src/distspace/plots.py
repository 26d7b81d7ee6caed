"""Figures of a fitted mixture. They need the `plot` extra."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
from scipy.sparse import issparse

from distspace.losses import Softmax
from distspace.mixture import History, Mixture
from distspace.models.neuron.ridges import RidgeComponents
from distspace.support.arrays import Array

MOST_POINTS = 2000


def plot(
    mixture: Any,
    X: Any = None,
    y: Any = None,
    *,
    axes: int | Sequence[int] | None = None,
    path: str | PathLike[str] | None = None,
) -> Any:
    """A Matplotlib figure of the distribution, the fit, and the loss and gap by step.

    Parameters
    ----------
    mixture : Mixture
        Or a result or estimator that holds one.
    X, y : array-like of shapes (N, d) and (N,), optional
        The rows to show the fit on; by default those it was fitted to, if it has them.
    axes : int or pair of int, optional
        The one or two parameters to show the distribution over; by default the first two.
    path : str or path, optional
        Also write the figure to this file.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = ds.plot(ds.npmle([-3.0, -3.0, 3.0]))
    >>> [panel.get_title() for panel in figure.axes]
    ['Distribution', 'Progress']
    """
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("plot needs Matplotlib; install the extra distspace[plot]") from error

    estimator = mixture if hasattr(mixture, "mixture_") else None
    mixture = getattr(mixture, "mixture", getattr(mixture, "mixture_", mixture))
    if not isinstance(mixture, Mixture):
        raise TypeError(f"plot draws a Mixture, not a {type(mixture).__name__}")
    if (X is None) != (y is None):
        raise ValueError("give both X and y, or neither")
    if X is not None:
        X = X if hasattr(X, "columns") or issparse(X) else np.asarray(X)
    elif (rows := mixture.rows) is not None and rows.loss.needs_targets:
        X, y = rows.X, rows.y
    count = 1 + (X is not None) + (mixture.history is not None)
    figure, grid = pyplot.subplots(
        1, count, figsize=(4.2 * count, 3.4), squeeze=False, layout="constrained"
    )
    draw_distribution(grid[0, 0], mixture, axes)
    if X is not None:
        _draw_fit(grid[0, 1], mixture, estimator, X, np.asarray(y))
    if mixture.history is not None:
        _draw_history(grid[0, -1], mixture.history)
    if path is not None:
        figure.savefig(path, dpi=120)
    return figure


def draw_distribution(
    panel: Any, mixture: Mixture, axes: int | Sequence[int] | None = None
) -> None:
    """Draw on Matplotlib axes: point masses as stems or dots, and the rest as a density."""
    mixture = mixture.pruned()
    components, weights = mixture.components, mixture.weights
    panel.set_title("Distribution")
    if (bounds := components.parameter_bounds) is None:
        panel.bar(np.arange(len(weights)), weights)
        panel.set(xlabel="component", ylabel="weight")
    elif isinstance(components, RidgeComponents) and axes is None:
        _draw_offsets(panel, components, weights)
    else:
        chosen = list(range(len(bounds)))[:2] if axes is None else np.atleast_1d(axes).tolist()
        if len(chosen) not in (1, 2) or not set(chosen) <= set(range(len(bounds))):
            raise ValueError(f"axes must be one or two numbers from 0 to {len(bounds) - 1}")
        if (points := components.point_masses(chosen)) is not None:
            _draw_atoms(panel, points, weights)
        else:
            _draw_density(panel, mixture, bounds[chosen], chosen)
        panel.set(xlabel=f"w[{chosen[0]}]")
        if len(chosen) == 2:
            panel.set(ylabel=f"w[{chosen[1]}]")
        panel.update_datalim(bounds[[chosen[0], chosen[-1]]].T, updatey=len(chosen) == 2)
        panel.autoscale_view()


def _draw_atoms(panel: Any, centres: Array, weights: Array) -> None:
    if centres.shape[1] == 1:
        panel.stem(centres[:, 0], weights, basefmt=" ")
        panel.set(ylabel="weight", ylim=(0, None))
    else:
        panel.scatter(*centres.T, s=400 * weights / weights.max(), alpha=0.6, linewidths=0)


def _draw_density(panel: Any, mixture: Mixture, bounds: Array, axes: list[int]) -> None:
    if len(axes) == 1:
        w = np.linspace(bounds[0, 0], bounds[0, 1], 1001)
        panel.fill_between(w, mixture.density(w, axes), alpha=0.7)
        panel.set(ylabel="density", ylim=(0, None))
    else:
        first, second = np.meshgrid(*np.linspace(bounds[:, 0], bounds[:, 1], 201).T)
        density = mixture.density(np.column_stack([first.ravel(), second.ravel()]), axes)
        panel.pcolormesh(first, second, density.reshape(first.shape), cmap="Blues")


def _draw_offsets(panel: Any, components: RidgeComponents, weights: Array) -> None:
    """Where the neurons bend: those that bend upwards above the axis, the others below."""
    basis = components.basis
    b = np.linspace(basis.bounds[-1, 0], basis.bounds[-1, 1], 1001)
    for sign, label in ((1, "a > 0"), (-1, "a < 0")):
        share = weights * (np.sign(basis.centres[:, 0]) == sign)
        density = components.density(share, b, len(basis.bounds) - 1)
        panel.fill_between(b, sign * density, alpha=0.7, label=label)
    panel.set(xlabel="offset b", ylabel="density, signed")
    panel.legend()


def _draw_fit(panel: Any, mixture: Mixture, estimator: Any, X: Any, y: Array) -> None:
    """The curve over one input; otherwise predictions against targets."""
    shown = np.arange(0, len(y), -(-len(y) // MOST_POINTS))
    X, y = X.iloc[shown] if hasattr(X, "iloc") else X[shown], y[shown]
    if hasattr(X, "columns") and mixture.inputs is not None:  # a NumPy model
        X = np.asarray(X)
    if classes := hasattr(estimator, "classes_"):
        y = np.searchsorted(estimator.classes_, y)
    loss = None if mixture.rows is None else mixture.rows.loss

    def response(inputs: Any) -> Array:
        if estimator is not None:  # it has its own encoding and link
            return np.asarray((estimator.predict_proba if classes else estimator.predict)(inputs))
        prediction = mixture.predict(inputs)
        return prediction if loss is None else loss.response(prediction)

    fitted = response(X)
    panel.set_title("Fit")
    if fitted.ndim > y.ndim:
        logits = loss is None and getattr(mixture.components, "link", None) != "softmax"
        odds = Softmax().response(fitted) if logits and not classes else fitted
        panel.hist(odds[np.arange(len(y)), y.astype(np.intp)], bins=20, range=(0, 1))
        panel.set(xlabel="probability of the true class", ylabel="rows")
    elif isinstance(X, np.ndarray) and X.size == len(y):
        x = np.linspace(X.min(), X.max(), 1000)
        panel.plot(X.ravel(), y, ".", color="0.6", markersize=3)
        panel.plot(x, response(x.reshape(-1, *X.shape[1:])))
        panel.set(xlabel="x", ylabel="y")
    else:
        panel.plot(fitted, y, ".", markersize=3)
        panel.axline((fitted.mean(), fitted.mean()), slope=1, color="0.6", linestyle="--")
        panel.set(xlabel="prediction", ylabel="y")


def _draw_history(panel: Any, history: History) -> None:
    series = {"loss": history.loss, "held-out loss": history.held_out_loss, "gap": history.gap}
    for label, values in series.items():
        if values is not None:
            panel.plot(values, marker="." if len(values) < 50 else None, label=label)
    if (history.loss > 0).all():
        panel.set_yscale("log", nonpositive="mask")
    panel.set(title="Progress", xlabel="step")
    panel.xaxis.get_major_locator().set_params(integer=True)
    panel.legend()
