"""`fit`: check the request, and hand it to one of the methods."""

from numbers import Real
from typing import Any

import numpy as np

from distspace.basis import ProductBasis
from distspace.fitting.data import prepared
from distspace.fitting.factorised import factorised
from distspace.fitting.fixed import chosen_variant, require_memory, solved
from distspace.fitting.growth import grown
from distspace.fitting.running import Context
from distspace.fitting.stochastic import ProjectedGradient, descended
from distspace.losses import Loss, as_loss
from distspace.mixture import Mixture
from distspace.models.base import Model, Rows
from distspace.models.bounded import BoundedModel
from distspace.models.bounded.integrated import require_width
from distspace.support.arrays import Seed
from distspace.support.progress import progress_bar


def fit(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    loss: str | Loss = "squared",
    basis: Any = None,
    sample_weight: Any = None,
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
    """The distribution `ρ` over the model's parameters that minimises `mean loss(y, E_ρ u_w(x))`.

    Args:
        model: A `FunctionModel`, `Neuron`, `TorchModel` or other `Model`.
        X: The inputs, (N, d). For a memory-mapped or Dask array of over 100,000 rows, a NumPy
            model's components are chosen on that many, and weighed on all without loading them.
        y: The targets, (N,) or (N, outputs). The log score takes none.
        loss: A `Loss`, or the name of one in `distspace.losses`.
        basis: The components to weigh. With none, they are grown.
        sample_weight: The rows' weights in the mean.
        method: "newton" solves exactly. "projected-gradient", or a `ProjectedGradient`, is the
            paper's Algorithm 1, and needs a basis.
        init: With a basis, weights to start from. With none, a `Mixture` to grow on from.
        validation: The share of rows to hold out, or a pair `(X, y)`. They say when growth stops,
            and choose a `Neuron`'s amplitude. The default is the model's.
        tol: With a basis, the relative gap to reach (1e-10). With none, the relative gain that is
            negligible (1e-6); for a product basis, the same (1e-4).
        max_components: The most components to return.
        max_steps: The most rounds of growth, sweeps over blocks, or steps of either solver.
        max_seconds: No further step starts after this long.
        device: Where a `TorchModel` runs.
        progress: Show a progress bar, if standard error is a terminal.
        random_state: Seeds the search, the held-out rows and Algorithm 1's draws.

    Warns:
        ConvergenceWarning: If the exact solver stops short, or growth meets its default limit.
    """
    if not isinstance(model, Model):
        raise TypeError(
            f"model must be a Model, not a {type(model).__name__}; wrap a function in "
            "FunctionModel(fn, bounds), or a module in TorchModel(module)"
        )
    method = ProjectedGradient() if method == "projected-gradient" else method
    if isinstance(method, ProjectedGradient):
        if basis is None or isinstance(basis, ProductBasis):
            raise ValueError("Algorithm 1 weighs a fixed basis; give one, such as Basis.grid(...)")
    elif method != "newton":
        raise ValueError(f"unknown method {method!r}; use 'newton' or 'projected-gradient'")
    if max_components is not None and (method != "newton" or isinstance(basis, ProductBasis)):
        raise ValueError("max_components applies to neither Algorithm 1 nor a product basis")
    if basis is None and not isinstance(init, Mixture | None):
        raise ValueError("with no basis, init must be a Mixture to grow on from")

    with progress_bar("fitting", progress) as report:
        rng = np.random.default_rng(random_state)
        context = Context(rng, report, tol, max_steps, max_seconds, max_components)
        data = prepared(model, [X, y, sample_weight], as_loss(loss), device, rng)
        model, rows = data.model, data.rows
        held_out = _held_out(model, rows, validation, device)
        if basis is None:
            mixture = grown(model, rows, held_out, init and init.pruned(), context)
        elif isinstance(basis, ProductBasis):
            return factorised(chosen_variant(model, basis, rows, 0), basis, data, init, context)
        else:
            components = chosen_variant(model, basis, rows, held_out).components(basis)
            require_memory(components, rows)
            init = init.weights if isinstance(init, Mixture) else init
            if isinstance(method, ProjectedGradient):
                return descended(components, data, init, method, context)
            mixture = solved(components, rows, init, context)
        return data.weighed_on_all(mixture, context, grown=basis is None)


def _held_out(model: Model, rows: Rows, validation: Any, device: Any) -> float | Rows:
    if isinstance(validation, tuple | list):
        X, y = validation
        if isinstance(model, BoundedModel):
            require_width(X, rows.X.shape[1])
        return model.prepare(X, y, None, rows.loss, device)[1]
    if not isinstance(validation, Real | None):  # a loader, which holds its own targets
        return model.prepare(validation, None, None, rows.loss, device)[1]
    share = model.validation if validation is None else validation
    if not 0 <= float(share) < 1:
        raise ValueError(f"validation must be a share from 0 up to 1, or (X, y); not {share!r}")
    return float(share)
