"""`fit`: one model on its own rows, or any models blended out of fold."""

from typing import Any

from distspace.fitting.curves import Curve
from distspace.fitting.single import fit_one
from distspace.fitting.stochastic import ProjectedGradient
from distspace.losses import Loss, as_loss
from distspace.mixture import Mixture
from distspace.models.base import Model
from distspace.support.arrays import Seed


def fit(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    loss: str | Loss = "squared",
    basis: Any = None,
    sample_weight: Any = None,
    total: float | str | None = None,
    baseline: Any = False,
    smooth: Any = False,
    noise: Any = None,
    cv: Any = None,
    groups: Any = None,
    method: str | ProjectedGradient = "newton",
    init: Any = None,
    validation: Any = None,
    tol: float | None = None,
    max_components: int | None = None,
    max_steps: int | None = None,
    max_seconds: float | None = None,
    device: Any = None,
    progress: bool = True,
    random_state: Seed = None,
) -> Mixture:
    """The distribution `ρ` over a model's parameters that minimises `mean loss(y, E_ρ u_w(x))`.

    One model that has a search, such as a `FunctionModel`, is weighed on the rows that it grew on.
    Any other model, a list of models, and any model with `cv`, is grown on folds and weighed on
    the rows that they hold out. The result then averages the folds.

    Parameters
    ----------
    model : Model, scikit-learn estimator, or list of them
        An estimator is a point mass.
    X : array-like of shape (N, d)
        Whatever the models take. `Trees`, `Radial`, `Network` and `Linear` take any table. Without
        folds, a NumPy model grows on 100,000 rows of a larger memory-mapped or Dask array, and is
        weighed on all without loading them.
    y : array-like of shape (N,) or (N, outputs), optional
        The targets. The log score takes none.
    loss : str or Loss, default "squared"
        A name from `distspace.losses`, or an instance.
    basis : Basis, optional
        The components to weigh. With none, they are grown.
    sample_weight : array-like of shape (N,), optional
        The rows' weights in the mean.
    total : "free" or float, optional
        The strength in `y = baseline + total·E u_w`, solved for or known. By default it is 1, with
        a warning if the data plainly need another. This and the next three are for one function of
        bounded parameters, with no rows held out.
    baseline : bool or array-like of shape (N, k) or (N, k, outputs), default False
        True solves for an offset, and an array for a coefficient of each term, of either sign.
    smooth : bool, float or one float a parameter, default False
        True finds the smoothest distribution that the data allow, over one or two parameters and
        under the squared loss. A number is the standard deviation of Gaussian components, in
        decades along a logarithmic axis.
    noise : float or array-like of shape (N,), optional
        The standard deviation of each `y`, where it is known. It sets the rows' weights.
    cv : int, splitter or list of splits, optional
        The folds. Where there are any, the default suits the number of rows. They take no
        `basis`, `method`, `init`, `validation` or `max_components`.
    groups : array-like of shape (N,), optional
        Rows of one group share a fold.
    method : {"newton", "projected-gradient"} or ProjectedGradient, default "newton"
        The latter is the paper's Algorithm 1, and needs a basis.
    init : array-like or Mixture, optional
        With a basis, weights to start from. With none, a mixture to grow on from.
    validation : float or (X, y), optional
        Rows to hold out, which say when growth stops and choose a `Neuron`'s amplitude. The
        default is the model's.
    tol : float, optional
        With a basis, the relative gap to reach (1e-10). In a search, the relative gain that is
        negligible (1e-6); for a product basis, the same (1e-4).
    max_components : int, optional
        The most components to return.
    max_steps : int, optional
        The most stages of growth, sweeps over blocks, or steps of either solver.
    max_seconds : float, optional
        No further step starts after this long.
    device : str or torch.device, optional
        Where a `TorchModel` runs.
    progress : bool, default True
        Show a progress bar, if standard error is a terminal.
    random_state : int, numpy.random.Generator or None, default None
        Seeds the search, the held-out rows and Algorithm 1's draws.

    Returns
    -------
    Mixture
        With folds, its `loss` is that of the held-out rows, with a small penalty on the weights,
        and its `gap` bounds the distance to the best blend of the stages that were kept.

    Warns
    -----
    ConvergenceWarning
        If the exact solver stops short, or growth meets its default limit.
    UserWarning
        If the data need another total, lie well beyond the `noise`, or barely show the components
        that a free total rests on.

    Examples
    --------
    >>> decay = ds.FunctionModel(lambda w, X: np.exp(-X * w.T), bounds=[(0.1, 5)])
    >>> t = np.linspace(0, 4, 100)
    >>> ds.fit(decay, t, np.exp(-2 * t), random_state=0).predict([1.0]).round(3)
    array([0.135])
    >>> ds.fit([ds.Trees(), decay], t, np.exp(-2 * t), cv=3, random_state=0).predict([1.0]).round(3)
    array([0.135])
    """
    shared: dict[str, Any] = {"sample_weight": sample_weight, "tol": tol, "max_steps": max_steps}
    shared |= {"max_seconds": max_seconds, "device": device, "progress": progress}
    shared |= {"loss": as_loss(loss), "random_state": random_state}
    single = {"basis": basis, "init": init, "validation": validation}
    single |= {"max_components": max_components}
    curve = Curve(total, baseline, noise, smooth)
    if isinstance(model, Model) and cv is None and (basis is not None or not model.needs_folds):
        if groups is not None:
            raise ValueError("groups are for folds; give cv too")
        return fit_one(model, X, y, curve=curve, method=method, **single, **shared)

    from distspace.tables.blending import fit_blend  # Polars is slow to import

    single["method"] = None if method == "newton" else method
    if unused := [name for name, value in single.items() if value is not None] + curve.given:
        raise ValueError(f"these models are weighed out of fold, which takes no {unused[0]}")
    return fit_blend(model, X, y, cv=cv, groups=groups, **shared)
