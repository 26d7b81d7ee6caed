"""Figures of a fitted mixture. They need the `plot` extra."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, cast

import numpy as np
from scipy.sparse import issparse

from distspace.basis import Axes, Space
from distspace.bootstrap import Bootstrap
from distspace.losses import Softmax
from distspace.mixture import History, Mixture
from distspace.models.bounded.components import space_of
from distspace.models.neuron.ridges import RidgeComponents
from distspace.models.scaling import ScaledRows
from distspace.support.arrays import Array, per_row

MOST_POINTS = 2000
LEVEL = 0.9


def plot(
    mixture: Any,
    X: Any = None,
    y: Any = None,
    *,
    axes: Axes = None,
    level: float = LEVEL,
    path: str | PathLike[str] | None = None,
) -> Any:
    """A Matplotlib figure of the distribution, the fit, a curve's residuals, and the progress.

    Parameters
    ----------
    mixture : Mixture
        Or a result or estimator that holds one. A `Bootstrap` adds its band to a density over one
        parameter.
    X, y : array-like of shapes (N, d) and (N,), optional
        The rows to show the fit on; by default those it was fitted to, if it has them.
    axes : int, str or a pair of them, optional
        The one or two parameters to show the distribution over; by default the first two.
    level : float, default 0.9
        The band's.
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

    refits = mixture if isinstance(mixture, Bootstrap) else None
    estimator = mixture if hasattr(mixture, "mixture_") else None
    prior = getattr(mixture, "smooth_prior", None)
    mixture = getattr(mixture, "mixture", getattr(mixture, "mixture_", mixture))
    if not isinstance(mixture, Mixture):
        raise TypeError(f"plot draws a Mixture, not a {type(mixture).__name__}")
    if (X is None) != (y is None):
        raise ValueError("give both X and y, or neither")
    if refits is None and level != LEVEL:
        raise ValueError("level is that of a band; plot mixture.bootstrap() to draw one")
    rows, terms = mixture.rows, None
    if X is not None:
        X = X if hasattr(X, "columns") or issparse(X) or _has_parts(X) else np.asarray(X)
        if np.ndim(mixture.baseline):
            raise ValueError("a baseline's terms are known only on the fitted rows; omit X and y")
    elif rows is not None and rows.loss.needs_targets:
        X, y = rows.X, rows.y
        terms = ScaledRows.of(rows).given_terms
    curve = X is not None and (isinstance(rows, ScaledRows) or _is_curve(X, y))
    curve = curve and not hasattr(estimator, "classes_") and not (rows and rows.loss.takes_labels)
    count = 1 + (X is not None) + curve + (mixture.history is not None)
    height, width = (2, 2) if count == 4 else (1, count)
    figure, grid = pyplot.subplots(
        height, width, figsize=(4.2 * width, 3.4 * height), squeeze=False, layout="constrained"
    )
    panels = grid.ravel()
    _draw_distribution(panels[0], mixture, axes, refits, level, prior)
    if X is not None:
        _draw_fit(panels[1 : 2 + curve], mixture, estimator, X, np.asarray(y), terms)
    if mixture.history is not None:
        _draw_history(panels[-1], mixture.history)
    if path is not None:
        figure.savefig(path, dpi=120)
    return figure


def _draw_distribution(
    panel: Any, mixture: Mixture, axes: Axes, refits: Bootstrap | None, level: float, prior: Any
) -> None:
    """Point masses as stems or dots, and the rest as a density."""
    mixture = mixture.pruned()
    components, weights = mixture.components, mixture.weights
    panel.set_title("Distribution")
    if (space := space_of(components)) is None:
        panel.bar(np.arange(len(weights)), weights)
        panel.set(xlabel="component", ylabel="weight")
    elif isinstance(components, RidgeComponents) and axes is None:
        _draw_offsets(panel, components, weights)
    else:
        chosen = space.find(axes)[: 2 if axes is None else None]
        if len(chosen) > 2:
            raise ValueError(f"axes must be one or two parameters, not {len(chosen)}")
        for side, axis in zip("xy", chosen, strict=False):
            panel.set(**{f"{side}label": space.labels[axis]})
            panel.set(**{f"{side}scale": "log" if axis in space.log else "linear"})
        if refits is None and (points := components.point_masses(chosen)) is not None:
            _draw_atoms(panel, points, weights)
            if prior is not None and len(chosen) == 1:
                _draw_prior(panel, *prior.marginal(cast(Any, components).model, chosen[0]))
        elif len(chosen) == 1:
            _draw_density(panel, mixture, space.take(chosen), chosen, refits, level)
        else:
            _draw_map(panel, mixture, space.take(chosen), chosen)
        panel.update_datalim(space.bounds[[chosen[0], chosen[-1]]].T, updatey=len(chosen) == 2)
        panel.autoscale_view()


def _draw_atoms(panel: Any, centres: Array, weights: Array) -> None:
    if centres.shape[1] == 1:
        panel.stem(centres[:, 0], weights, basefmt=" ")
        panel.set(ylabel="weight", ylim=(0, None))
    else:
        panel.scatter(*centres.T, s=400 * weights / weights.max(), alpha=0.6, linewidths=0)


def _draw_prior(panel: Any, w: Array, density: Array) -> None:
    """`npmle`'s smooth prior behind its atoms, scaled to the heaviest of them."""
    height = panel.dataLim.y1 / density.max()
    panel.fill_between(w, height * density, alpha=0.25, label="smooth prior, scaled")
    panel.legend()


def _spread_evenly(space: Space, count: int) -> Array:
    """`count` values along each axis, of shape (p, count)."""
    return space.to_values(np.linspace(space.box[:, 0], space.box[:, 1], count)).T


def _draw_density(
    panel: Any,
    mixture: Mixture,
    space: Space,
    axes: list[int],
    refits: Bootstrap | None,
    level: float,
) -> None:
    (w,) = _spread_evenly(space, 1001)
    if refits is None:
        panel.fill_between(w, mixture.density(w, axes), alpha=0.7)
    else:
        panel.plot(w, density := mixture.density(w, axes))
        band = refits.band(w, axes, level)
        panel.fill_between(w, *band, alpha=0.3, label=f"{100 * level:g}% band")
        panel.legend()
        # Data seldom rule out a sharper peak. The band may run off the top, so the curve shows.
        panel.set_ylim(top=1.05 * np.clip(band[1].max(), density.max(), 3 * density.max()))
    panel.set(ylabel="density per decade" if space.log else "density", ylim=(0, None))


def _draw_map(panel: Any, mixture: Mixture, space: Space, axes: list[int]) -> None:
    first, second = np.meshgrid(*_spread_evenly(space, 129))
    density = mixture.density(np.column_stack([first.ravel(), second.ravel()]), axes)
    panel.pcolormesh(first, second, density.reshape(first.shape), cmap="Blues", shading="gouraud")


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


def _has_parts(X: Any) -> bool:
    """Whether `X` holds several inputs of a PyTorch module, by name or as a tuple of tensors."""
    tensors = isinstance(X, tuple) and any(hasattr(part, "detach") for part in X)
    return tensors or isinstance(X, Mapping)


def _take(X: Any, rows: Array) -> Any:
    if isinstance(X, Mapping):
        return {key: _take(part, rows) for key, part in X.items()}
    if _has_parts(X):
        return tuple(_take(part, rows) for part in X)
    if isinstance(X, list):
        return [X[row] for row in rows]
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def _is_curve(X: Any, y: Any) -> bool:
    return isinstance(X, np.ndarray) and X.size == np.size(y) == len(y)


def _draw_fit(
    panels: Any, mixture: Mixture, estimator: Any, X: Any, y: Array, terms: Array | None
) -> None:
    """The curve over one input, or predictions against targets. A second panel gets residuals."""
    on_own_rows = mixture.rows is not None and X is mixture.rows.X
    shown = np.arange(0, len(y), -(-len(y) // MOST_POINTS))
    X, y = _take(X, shown), y[shown]
    if hasattr(X, "columns") and mixture.inputs is not None:  # a NumPy model
        X = np.asarray(X)
    if classes := hasattr(estimator, "classes_"):
        y = np.searchsorted(estimator.classes_, y)
    loss = None if mixture.rows is None else mixture.rows.loss

    def response(inputs: Any) -> Array:
        if estimator is not None:  # it has its own encoding and link
            return np.asarray((estimator.predict_proba if classes else estimator.predict)(inputs))
        prediction = mixture.predict(inputs, baseline=None if terms is None else terms[shown])
        return prediction if loss is None else loss.response(prediction)

    fitted, panel = response(X), panels[0]
    panel.set_title("Fit")
    if fitted.ndim > y.ndim:
        logits = loss is None and getattr(mixture.components, "link", None) != "softmax"
        odds = Softmax().response(fitted) if logits and not classes else fitted
        panel.hist(odds[np.arange(len(y)), y.astype(np.intp)], bins=20, range=(0, 1))
        panel.set(xlabel="probability of the true class", ylabel="rows")
        for spare in panels[1:]:
            spare.remove()
        return
    if _is_curve(X, y):
        across, style = X.ravel(), {"xlabel": "x", "xscale": "linear"}
        low, middle, high = np.quantile(across, [0, 0.5, 1])
        x = np.linspace(low, high, 1000)
        if low > 0 and middle - low < (high - low) / 10:  # measured by decade
            x, style["xscale"] = np.geomspace(low, high, 1000), "log"
        panel.plot(across, y, ".", color="0.6", markersize=3)
        if terms is None:
            panel.plot(x, response(x.reshape(-1, *X.shape[1:])))
        else:
            panel.plot(np.sort(across), fitted[np.argsort(across)])
    else:
        across, style = fitted.ravel(), {"xlabel": "prediction"}
        panel.plot(fitted, y, ".", markersize=3)
        panel.axline((fitted.mean(), fitted.mean()), slope=1, color="0.6", linestyle="--")
    panel.set(ylabel="y", **style)
    for panel in panels[1:]:
        residuals, label, rows = y - fitted, "y − fit", mixture.rows
        if isinstance(rows, ScaledRows) and rows.noise_known and on_own_rows:
            residuals = residuals * per_row(np.sqrt(rows.weights[shown]), residuals)
            label = "(y − fit) / noise"
        panel.plot(across, residuals.ravel(), ".", markersize=3)
        panel.axhline(0, color="0.6", linestyle="--")
        panel.set(title="Residuals", ylabel=label, **style)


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
