"""Approximate leave-one-out losses, for components that were placed without the targets."""

import numpy as np

from distspace.models.rows import Weighed
from distspace.support.arrays import Array
from distspace.support.threads import serial_blas

LEAVE_OUT_COST = 1 << 27  # rows × components²
LEAST_SLACK = 0.05  # a floor on `1 − h`, which is zero for a row that alone determines a weight


@serial_blas()  # threads only slow such narrow matrices
def left_out_losses(solved: Weighed) -> Array | None:
    """Each row's part of the mean loss had the weights been solved without it; None if costly.

    It is one Newton step from the solution, over the weights in use (approximate leave-one-out).
    With `D` their directions, `H` the Hessian along those and `h` the row's leverage, the row's
    prediction moves by `D H⁻¹ Dᵀ J' / (1 − h)`.
    """
    rows, count = solved.rows, len(solved.weights) - 1
    if count >= len(rows) or solved.prediction.size * count**2 > LEAVE_OUT_COST:
        return None
    prediction = solved.prediction
    if count:
        directions = np.diff(solved.columns, axis=1)
        whitened = rows.whitened(prediction, directions)
        root = np.asarray(np.linalg.qr(whitened, mode="r"))
        if not root.diagonal().all():
            return None
        inverse = np.linalg.inv(root)
        leverage = np.square(whitened @ inverse).reshape(*prediction.shape, count).sum(axis=-1)
        along = np.moveaxis(directions, 1, -1).reshape(-1, count) @ inverse
        along = along.reshape(len(rows), -1, count)
        pull = solved.slope.reshape(len(rows), 1, -1) @ along
        move = (along * pull).sum(axis=2).reshape(prediction.shape)
        prediction = prediction + move / np.maximum(1 - leverage, LEAST_SLACK)
    with np.errstate(over="ignore"):  # an extreme log-rate overflows to an infinite loss
        return rows.row_losses(prediction)
