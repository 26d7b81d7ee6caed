"""`fit` with `smooth`: choose a grid that resolves both the function and the distribution."""

from typing import Any

import numpy as np

from distspace.basis import Basis
from distspace.fitting.context import Context
from distspace.fitting.data import Data
from distspace.fitting.fixed import require_memory
from distspace.mixture import Mixture
from distspace.models.bounded import BasisComponents, BoundedModel
from distspace.models.bounded.smoothing import Smoother
from distspace.models.scaling import ScaledRows
from distspace.support.arrays import Array, root_mean_square
from distspace.support.threads import serial_blas

# The hats along each axis, in the order in which they are tried, by the number of parameters.
GRIDS = {1: (193, 385, 769, 1537), 2: (49,)}
FINE_ENOUGH = 769  # for a narrow peak; only the function itself may ask for more
MOST_BEND = 0.05  # a column's second difference along the grid, over the largest column


def fit_smooth(data: Data, smooth: Any, context: Context) -> Mixture:
    """The mixture over a grid of hats that `Smoother` finds."""
    model, rows = data.model, data.rows
    assert isinstance(model, BoundedModel)
    assert isinstance(rows, ScaledRows)
    if not (rows.loss.quadratic and rows.loss.of_residual):
        raise ValueError(
            f"smooth needs the squared loss, not the {rows.loss.name} loss; for counts, give "
            "noise=np.sqrt(np.maximum(y, 1))"
        )
    if (axes := len(model.space)) not in GRIDS:
        raise ValueError(f"smooth is for one or two parameters, and this model has {axes}")
    smooth = _checked_widths(smooth, axes)
    with serial_blas():  # the matrices are small
        for count in GRIDS[axes]:
            last = count == GRIDS[axes][-1]
            # A hat this narrow needs only one node.
            grid = BasisComponents(model, Basis.grid(model.bounds, count), model.nodes or 1)
            require_memory(grid, rows)
            columns = grid.columns(rows.X)
            if last or _resolves(rows, columns):
                smoother = Smoother(grid, rows, smooth, columns)
                if last or count >= FINE_ENOUGH or not smoother.too_coarse:
                    break
        fitted = smoother.fitted
        mixture = Mixture.from_weighed(fitted, smooth=smooth, stopped="the solve is exact")
    error = mixture.integration_error or 0
    if error > max(root_mean_square(fitted.prediction - rows.y), 0.01 * np.ptp(rows.y)):
        context.warnings.append(
            f"the function varies too fast for a grid of {count} points an axis: the integration "
            f"error is {error:.2g}; narrow the bounds, or raise the model's nodes"
        )
    return mixture


def _checked_widths(smooth: Any, axes: int) -> bool | tuple[float, ...]:
    if isinstance(smooth, bool | np.bool_):
        return True
    widths = np.asarray(smooth)
    numbers = widths.dtype.kind in "iuf" and widths.shape in {(), (axes,)}
    if not (numbers and ((widths > 0) & (widths < np.inf)).all()):
        raise ValueError(
            f"smooth must be True, a positive width or one a parameter, not {smooth!r}"
        )
    return tuple(np.broadcast_to(widths, axes).astype(np.float64).tolist())


def _resolves(rows: ScaledRows, columns: Array) -> bool:
    bends = rows.norms(np.diff(columns[:, 1:-1], 2, axis=1))
    return bool(bends.max() <= MOST_BEND * rows.norms(columns).max())
