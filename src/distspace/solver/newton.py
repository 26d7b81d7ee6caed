"""A working-set Newton method on the simplex.

A step takes the weights in use and the columns of steepest slope, minimises the loss's quadratic
model over them, and checks the result with one pass over all the columns. That pass gives the gap.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from distspace.solver.driver import Run, iterate
from distspace.solver.likelihoods import missing_weight
from distspace.solver.penalty import Penalty
from distspace.solver.rows import Rows, Shard, gradient_and_loss, hessian
from distspace.support.arrays import Array

ROUND_OFF = 16 * float(np.finfo(np.float64).eps)
FEW_COLUMNS = 64  # up to here, choosing among them costs more than taking them all


@dataclass(frozen=True)
class Point:
    """Weights, with the objective there. The gradient is shifted so that `g·α = 0`."""

    weights: Array
    loss: float
    gradient: Array
    gap: float
    allowed: float  # the gap that the tolerance allows
    converged: bool


class Newton:
    """One solve. It keeps the Hessian over its working columns from step to step."""

    def __init__(self, rows: Rows, penalty: Penalty, tol: float) -> None:
        self.rows, self.penalty, self.tol = rows, penalty, tol
        self.count = rows.shape[1]
        self.likelihoods = not rows.loss.needs_targets
        self.constant_hessian = rows.loss.quadratic and rows.loss.of_residual
        self.working = np.zeros(0, np.intp)
        self.hessian = np.zeros((0, 0))
        self.hessian_is_good = False
        self.idle_steps = 0

    def run(self, init: Array | None, max_steps: int) -> Run[Point]:
        return iterate(self.start(init), self.step, max_steps=max_steps)

    def start(self, init: Array | None) -> Point:
        weights = init
        if weights is None and not (self.constant_hessian and self.count <= FEW_COLUMNS):
            weights = self.rows.on_sample(partial(_rough_weights, self.penalty))
        if weights is None:
            spread = self.count if self.count <= FEW_COLUMNS or self.penalty.entropy else 16
            weights = np.zeros(self.count)
            weights[np.linspace(0, self.count - 1, spread).astype(np.intp)] = 1
        if self.likelihoods:
            weights = weights / weights.sum()
            weights += self.rows.total(missing_weight, weights)
        return self.evaluate(weights)

    def evaluate(self, weights: Array) -> Point:
        weights = weights / weights.sum()
        total = self.rows.total(gradient_and_loss, weights)
        if not np.isfinite(total).all():
            return Point(weights, math.inf, total[:-1], math.inf, 0.0, False)
        gradient, loss = total[:-1], float(total[-1])
        if self.penalty.l2 or self.penalty.entropy:
            loss += self.penalty.value(weights)
            gradient += 2 * self.penalty.l2 * (weights - self.penalty.prior)
        gradient -= gradient @ weights
        gap = self.penalty.gap(gradient, weights)
        # A log score moves with the likelihoods' unit, while its gap is a ratio already.
        allowed = self.tol * (min(abs(loss), 1) if self.likelihoods else abs(loss))
        return Point(weights, loss, gradient, gap, allowed, gap <= allowed)

    def step(self, point: Point) -> Point | None:
        self.update_hessian(point)
        target = np.zeros(self.count)
        target[self.working] = self.penalty.target(
            self.hessian,
            point.gradient[self.working],
            point.weights[self.working],
            max(0.01 * point.allowed, 1e-14 * point.gap),
        )
        following = self.line_search(point, target)
        if following.converged:
            return following
        self.hessian_is_good = following.gap < 0.02 * point.gap
        fall = point.loss - following.loss
        # Near zero loss the gap meets round-off while the loss still has digits to lose.
        if fall <= 1e-2 * abs(point.loss) and self.within_round_off(following):
            return replace(following, converged=True)
        idle = fall <= ROUND_OFF * abs(point.loss) and following.gap > 0.9 * point.gap
        self.idle_steps = self.idle_steps + 1 if idle else 0
        return following if self.idle_steps < 5 else None

    def update_hessian(self, point: Point) -> None:
        """Choose the working columns, and compute what is not yet known of their Hessian."""
        wanted = point.weights > 0
        used = np.count_nonzero(wanted)
        extra = max(8 if self.likelihoods else 32, used // 2)
        if (
            self.count <= max(used + 2 * extra, 0 if self.likelihoods else FEW_COLUMNS)
            or self.penalty.entropy
        ):
            wanted[:] = True
        else:
            wanted[np.argpartition(np.where(wanted, np.inf, point.gradient), extra)[:extra]] = True
        missing = wanted.copy()
        missing[self.working] = False
        needed = missing & ((point.gradient < -point.allowed) | (point.weights > 0))
        if (
            len(self.working)
            and not needed.any()
            and (self.constant_hessian or self.hessian_is_good)
        ):
            return
        kept = np.zeros(0, np.intp)
        if self.constant_hessian:
            slopes = np.where(wanted, -np.inf, point.gradient)[self.working]
            kept = np.argsort(slopes)[: 2 * (used + extra)]
        else:
            missing = wanted
        known = len(kept)
        self.working = np.concatenate([self.working[kept], missing.nonzero()[0]])
        size = len(self.working)
        new = self.rows.total(hessian, point.weights, self.working, known, width=size)
        if not np.isfinite(new).all():
            raise FloatingPointError("the loss's curvature is not finite; rescale the columns")
        if known:
            old = self.hessian[np.ix_(kept, kept)]
            new = np.vstack([np.hstack([old, new[:, :known].T]), new])
        self.hessian = new

    def line_search(self, point: Point, target: Array) -> Point:
        """The first point that lowers the loss enough, on the way back from `target`."""
        direction = target - point.weights
        slope = point.gradient @ direction
        slope += self.penalty.entropy_term(target) - self.penalty.entropy_term(point.weights)
        length = 1.0
        for _ in range(40):
            trial = self.evaluate(target if length == 1 else point.weights + length * direction)
            rise = trial.loss - point.loss
            if trial.converged or rise <= 1e-4 * length * slope:
                return trial
            if rise <= 1e3 * ROUND_OFF * abs(point.loss) and trial.gap < point.gap:
                return trial  # the loss is too flat to judge by
            if self.within_round_off(point):
                break
            # The minimum of the parabola through both losses and the first slope.
            length *= min(0.5, max(0.1, -slope * length / (2 * (rise - slope * length) or 1)))
        return point

    def within_round_off(self, point: Point) -> bool:
        """Whether rounding the weights and predictions can account for the rest of the gap.

        It moves `g_j` by about `ε Σ_i |H_ji| α_i`, and `|H_ji| ≤ √(H_jj H_ii)`.
        """
        norms = np.zeros(self.count)
        norms[self.working] = np.sqrt(self.hessian.diagonal() + 2 * self.penalty.l2)
        typical = norms @ point.weights
        scale = 1.0 if self.likelihoods else math.sqrt(abs(point.loss))
        noise = ROUND_OFF * (norms + typical + scale) * (typical + scale)
        floor = point.allowed + ROUND_OFF * self.penalty.entropy
        return self.penalty.gap(point.gradient + noise, point.weights) <= floor


def _rough_weights(penalty: Penalty, sample: Shard) -> Array:
    """A start from a sample of the rows. The full solve reports whatever is wrong with them."""
    method = Newton(sample, penalty, tol=1e-3)
    point = method.start(None)
    if not math.isfinite(point.loss):
        return point.weights
    return iterate(point, method.step, max_steps=20).state.weights
