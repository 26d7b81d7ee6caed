"""`fit` without folds: check the request, and hand it to one of the methods."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from distspace.basis import ProductBasis
from distspace.fitting.blockwise import fit_blockwise
from distspace.fitting.clock import Clock
from distspace.fitting.context import Context
from distspace.fitting.curves import Curve, find_faults
from distspace.fitting.data import Data, prepared
from distspace.fitting.fixed import choose_variant, fit_fixed, require_memory
from distspace.fitting.holdout import grow_one
from distspace.fitting.smooth import fit_smooth
from distspace.fitting.stochastic import ProjectedGradient, fit_stochastic
from distspace.losses import Loss, as_loss
from distspace.mixture import Mixture
from distspace.models.base import Model
from distspace.models.bounded import BoundedModel
from distspace.models.rows import Rows
from distspace.solver import ConvergenceWarning
from distspace.solver.objective import Shard
from distspace.solver.widths import tune_width, typical_error
from distspace.support.arrays import Array, Seed, require_width
from distspace.support.partitions import compute_together
from distspace.support.progress import progress_bar


def fit_one(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    loss: str | Loss = "squared",
    basis: Any = None,
    sample_weight: Any = None,
    curve: Curve | None = None,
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
    """The arguments are those of `fit`. `curve` holds `total`, `baseline`, `noise` and `smooth`."""
    curve = curve or Curve()
    method = ProjectedGradient() if method == "projected-gradient" else method
    if isinstance(method, ProjectedGradient):
        if basis is None or isinstance(basis, ProductBasis):
            raise ValueError("Algorithm 1 weighs a fixed basis; give one, such as Basis.grid(...)")
        if tol is not None:
            raise ValueError("Algorithm 1 cannot tell when it meets tol; give max_steps instead")
    elif method != "newton":
        raise ValueError(f"unknown method {method!r}; use 'newton' or 'projected-gradient'")
    if max_components is not None and (method != "newton" or isinstance(basis, ProductBasis)):
        raise ValueError("max_components applies to neither Algorithm 1 nor a product basis")
    if basis is None and not isinstance(init, Mixture | None):
        raise ValueError("with no basis, init must be a Mixture to grow on from")
    if curve.given:
        unfit = {
            f"a {type(model).__name__}": not isinstance(model, BoundedModel) or model.validation,
            "validation": validation not in (None, 0) if np.isscalar(validation) else validation,
            "Algorithm 1": method != "newton",
            "a product basis": isinstance(basis, ProductBasis),
        }
        for name in (name for name, present in unfit.items() if present):
            raise ValueError(f"{curve.given[0]} cannot be used with {name}")
    if "smooth" in curve.given:
        others = {"basis": basis, "init": init, "max_components": max_components, "tol": tol}
        others |= {"max_steps": max_steps, "max_seconds": max_seconds}
        for name in (name for name, value in others.items() if value is not None):
            raise ValueError(
                f"smooth makes its own basis and solves it exactly; it takes no {name}"
            )

    with progress_bar("fitting", progress) as report:
        rng = np.random.default_rng(random_state)
        limits = tol, max_steps, Clock(max_seconds), max_components
        context = Context(rng, report, *limits, seeded=random_state is not None)
        given = model, [X, y, sample_weight], as_loss(loss), device
        data = curve.prepare(*given) if curve.given else prepared(*given, rng)
        rows = data.rows
        held_out = _held_out(data.model, rows, validation, device)
        chooses = len(data.model.variants()) > 1 and not isinstance(basis, ProductBasis)
        if validation is not None and held_out and basis is not None and not chooses:
            raise ValueError(
                "validation stops growth or chooses a Neuron's amplitude; with this basis and "
                "model it would do neither"
            )

        def attempt(loss: Loss, _: Mixture | None = None) -> Mixture:
            held = replace(held_out, loss=loss) if isinstance(held_out, Rows) else held_out
            context.entries, context.warnings = [], []
            return _fitted(data.with_loss(loss), held, basis, method, init, context)

        def error_of(mixture: Mixture) -> float:
            if context.warnings or context.clock.seconds_left() < 2 * context.clock.seconds():
                return np.inf  # another run would stop short too
            if mixture.rows is None:
                return _typical_error(rows, mixture.predict(rows.X))
            return _typical_error(mixture.rows, mixture.fitted_values)

        if "smooth" in curve.given:
            mixture = fit_smooth(data, curve.smooth, context)
        elif rows.loss.needs_unit:
            mixture = tune_width(rows.loss, _spread(rows), attempt, error_of)
        else:
            mixture = attempt(rows.loss)
    for message in context.warnings:
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    if isinstance(model, BoundedModel) and not model.validation:  # a Neuron sets its own amplitude
        for message in find_faults(mixture, curve):
            warnings.warn(message, stacklevel=3)
    return mixture


def _fitted(
    data: Data,
    held_out: float | Rows,
    basis: Any,
    method: str | ProjectedGradient,
    init: Any,
    context: Context,
) -> Mixture:
    if basis is None:
        mixture = grow_one(data.model, data.rows, held_out, init, context)
        return data.weighed_on_all(mixture, context, grown=True)
    if isinstance(basis, ProductBasis):
        model = choose_variant(data.model, basis, data.rows, 0, context)
        return fit_blockwise(model, basis, data, init, context)
    components = choose_variant(data.model, basis, data.rows, held_out, context).components(basis)
    require_memory(components, data.rows)
    init = init.weights if isinstance(init, Mixture) else init
    if isinstance(method, ProjectedGradient):
        return fit_stochastic(components, data, init, method, context)
    return data.weighed_on_all(
        fit_fixed(components, data.rows, init, context), context, grown=False
    )


def _spread(rows: Rows) -> float:
    """The typical error of the targets' median; or their size, if they are all the same."""
    median = np.quantile(rows.y, 0.5, axis=0, weights=rows.weights, method="inverted_cdf")
    return _typical_error(rows, np.full(rows.y.shape, median)) or float(np.abs(median).max())


def _typical_error(rows: Rows, prediction: Array) -> float:
    return typical_error(Shard(prediction[:, None], rows.y, rows.shares, rows.loss), np.ones(1))


def _held_out(model: Model, rows: Rows, validation: Any, device: Any) -> float | Rows:
    listed = isinstance(validation, list) and validation and isinstance(validation[-1], Mapping)
    if isinstance(validation, tuple | list) and not listed:
        if len(validation) != 2:
            raise ValueError(f"validation must be (X, y), not {len(validation)} items")
        X, y = compute_together(*validation)
        if isinstance(model, BoundedModel):
            require_width(X, rows.X.shape[1])
        return model.prepare(X, y, None, rows.loss, device)[1]
    if not isinstance(validation, Real | None):  # a loader or rows, which hold their own targets
        return model.prepare(validation, None, None, rows.loss, device)[1]
    share = model.validation if validation is None else validation
    if not 0 <= float(share) < 1:
        raise ValueError(f"validation must be a share from 0 up to 1, or (X, y); not {share!r}")
    return float(share)
