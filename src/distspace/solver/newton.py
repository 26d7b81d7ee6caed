"""A working-set Newton method on the simplex.

A step takes the weights in use and the columns of steepest slope, minimises the loss's quadratic
model over them, and checks the result with one pass over all the columns. That pass gives the gap.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from distspace.solver.gram import FEW_COLUMNS
from distspace.solver.iteration import iterate
from distspace.solver.likelihoods import missing_weight
from distspace.solver.objective import (
    THREADED_ENTRIES,
    Objective,
    Shard,
    gradient_and_loss,
    hessian,
    loss_of_constant,
    mean_target,
)
from distspace.solver.penalty import Penalty
from distspace.support.arrays import Array

ROUND_OFF = 8 * float(np.finfo(np.float64).eps)
NEGLIGIBLE = 1e-6  # at round-off, a gap below this share of a baseline's loss has converged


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

    def __init__(self, objective: Objective, penalty: Penalty, tol: float) -> None:
        self.objective, self.penalty, self.tol = objective, penalty, tol
        self.count, loss = objective.shape[1], objective.loss
        self.likelihoods = not loss.needs_targets
        self.constant_hessian = loss.quadratic and loss.of_residual
        self.working = np.zeros(0, np.intp)
        self.hessian = np.zeros((0, 0))
        self.hessian_is_good = False
        self.damping = 0.0
        self.stalled_steps = 0
        self.ridge = 0.0  # raised when round-off in the Hessian spoils a step
        self.noisy = False  # the gradient is at round-off, so it cannot choose among the columns
        # In a loss of logits or log-rates, terms near one cancel, so round-off is absolute.
        self.unitless = not loss.of_residual and loss.response(np.zeros((1, 2))).any()

    def start(self, init: Array | None) -> Point:
        """The first point: `init`, or the answer for a sample of the rows, or evenly spread."""
        weights, sample_gradient = init, None
        if init is None:
            rough = self.objective.on_sample(partial(_solve_sample, self.penalty))
            weights, sample_gradient = (None, None) if rough is None else rough
        if weights is None:
            stride = 1 if self.count <= FEW_COLUMNS or self.penalty.entropy else self.count // 16
            weights = np.arange(self.count) % stride == 0
        weights = weights / weights.sum()
        if self.constant_hessian and sample_gradient is not None and not self.penalty.entropy:
            # The gradient is Hα, so the first step needs no pass of its own.
            self.compute_hessian(weights, self.choose(weights, sample_gradient), sample_gradient)
            gradient = self.penalty.gradient(weights)
            gradient[self.working] += self.hessian @ weights[self.working]
            if np.isfinite(gradient).all():
                weights = self.target(weights, gradient - gradient @ weights, 0.0)
        return self.restore_likelihoods(self.evaluate(weights))

    def restore_likelihoods(self, point: Point) -> Point:
        """The point, with weight given to any rows whose likelihood it has all but lost."""
        if not (self.likelihoods and point.gap > 1):
            return point
        missing = self.objective.total(missing_weight, point.weights)
        return self.evaluate(point.weights + missing) if missing.any() else point

    def evaluate(self, weights: Array) -> Point:
        weights = weights / weights.sum()
        total = self.objective.total(gradient_and_loss, weights)
        if not np.isfinite(total).all():
            return Point(weights, math.inf, total[:-1], math.inf, 0.0, False)
        gradient, loss = total[:-1], float(total[-1])
        if self.penalty.l2 or self.penalty.entropy:
            loss += self.penalty.value(weights)
            gradient += self.penalty.gradient(weights)
        gradient -= gradient @ weights
        gap = self.penalty.gap(gradient, weights)
        # Scaling the likelihoods shifts a log score but not its gap, so cap the loss at one.
        allowed = self.tol * (min(abs(loss), 1) if self.likelihoods else abs(loss))
        return Point(weights, loss, gradient, gap, allowed, gap <= allowed)

    def step(self, point: Point) -> Point | None:
        weights, gradient = point.weights, point.gradient
        wanted = self.choose(weights, gradient)
        needed = wanted & ((gradient < -point.allowed) | (weights > 0))
        needed[self.working] = False
        if needed.any() or not self.hessian_is_good:
            self.compute_hessian(weights, wanted, gradient)
        slack = max(0.01 * point.allowed, 1e-14 * point.gap)
        following = self.line_search(point, self.target(weights, gradient, slack))
        following = self.restore_likelihoods(following)
        if following.converged:
            return following
        self.hessian_is_good = self.constant_hessian or following.gap < 0.02 * point.gap
        fall = point.loss - following.loss
        # Near zero loss, the gap reaches round-off while the loss is still falling fast.
        slow = fall <= max(0.02 * abs(point.loss), 1e-7 * following.gap, ROUND_OFF * self.unitless)
        if self.within_round_off(following):
            # With sparse columns it can fall for ever: stop at the predictions' own round-off.
            size = np.sqrt(self.hessian.diagonal()) @ following.weights[self.working]
            if slow or (self.constant_hessian and abs(following.loss) <= (ROUND_OFF * size) ** 2):
                return replace(following, converged=True)
            self.noisy = True
        stalled = fall <= ROUND_OFF * abs(point.loss) and following.gap > 0.9 * point.gap
        self.stalled_steps = self.stalled_steps + 1 if stalled else 0
        self.ridge = max(100 * self.ridge, 1e-12) if stalled else self.ridge / 10
        return following if self.stalled_steps < 5 else None

    def choose(self, weights: Array, gradient: Array) -> Array:
        """A mask of the columns in use and of those of the most negative gradient."""
        wanted = weights > 0
        used = int(np.count_nonzero(wanted))
        # Near the answer few columns still slope downwards, and few others will come to.
        falling = int(np.count_nonzero(gradient[~wanted] < 0))
        breadth = min(16 if self.likelihoods else 48, 12 + used // 2 + 2 * falling)
        extra = max(256 if self.noisy else breadth, used // 2)
        if self.count <= used + 2 * extra or self.penalty.entropy:
            return np.ones(self.count, bool)
        score = np.where(wanted, np.inf, gradient)
        # On a grid the steepest columns are neighbours and nearly alike: prefer local minima.
        padded = np.concatenate([[np.inf], gradient, [np.inf]])
        minima = np.flatnonzero((score < 0) & (score <= padded[2:]) & (score <= padded[:-2]))
        if self.constant_hessian and math.prod(self.objective.shape) > THREADED_ENTRIES:
            # The Hessian is kept, so one wide step costs less than several long passes. Weight on
            # a grid tends to move next door, so offer those columns too.
            extra = min(max(extra, 2 * min(len(minima), used)), self.count - used - 1)
            beside = (np.convolve(wanted, [1, 0, 1], "same") > 0) & (score < 0)
            minima = np.union1d(minima, np.flatnonzero(beside))
        score[minima[np.argsort(score[minima])[: extra * 3 // 4]]] = -np.inf
        wanted[np.argpartition(score, extra)[:extra]] = True
        return wanted

    def compute_hessian(self, weights: Array, wanted: Array, gradient: Array) -> None:
        """Make `wanted` working columns. A constant Hessian keeps the best of those it has."""
        if not (self.constant_hessian and len(self.working)):
            self.working, known = wanted.nonzero()[0], 0
        else:
            rank = np.argsort(np.where(wanted, -np.inf, gradient)[self.working])
            kept = np.sort(rank[: np.count_nonzero(wanted)])
            wanted[self.working] = False
            self.working, known = np.append(self.working[kept], wanted.nonzero()[0]), len(kept)
        arguments = weights, self.working, known, self.damping
        new = self.objective.total(hessian, *arguments, width=len(self.working))
        if known:
            new = np.vstack([np.hstack([self.hessian[kept][:, kept], new[:, :known].T]), new])
        self.hessian, self.hessian_is_good = new, self.constant_hessian

    def target(self, weights: Array, gradient: Array, slack: float) -> Array:
        """The minimiser of the quadratic model over the working columns."""
        if not math.isfinite(self.hessian.trace()):
            raise FloatingPointError("the loss's curvature is not finite; rescale the columns")
        weights, gradient = weights[self.working], gradient[self.working]
        target = np.zeros(self.count)
        if self.likelihoods and not self.penalty.entropy:
            # A column that alone explains its rows may shrink, but not vanish in one step: the
            # model cannot see the logarithm's pole. It is alone if Σ q² / Σ q is large, over its
            # shares q of the rows' likelihoods.
            squares = weights * (self.hessian.diagonal() + 1 - 2 * gradient)
            sole = squares > 0.3 * np.maximum(1 - gradient, 1e-3)
            target[self.working] = held = np.where(sole, 0.1 * weights, 0)
            weights = weights - held
        matrix = self.hessian
        if self.ridge:
            matrix = matrix + np.diag(self.ridge * matrix.diagonal())
        target[self.working] += self.penalty.target(matrix, gradient, weights, slack)
        return target

    def line_search(self, point: Point, target: Array) -> Point:
        """The first point that lowers the loss enough, on the way back from `target`."""
        direction = target - point.weights
        slope = point.gradient @ direction
        slope += self.penalty.entropy_term(target) - self.penalty.entropy_term(point.weights)
        length, resolution = 1.0, ROUND_OFF * (1 + abs(point.loss))
        for _ in range(40):
            trial = self.evaluate(target if length == 1 else point.weights + length * direction)
            if self.likelihoods and -slope <= resolution:  # only tiny shares are still moving
                trial = self.restore_likelihoods(trial)
                if trial.loss - point.loss <= resolution:
                    return trial
            rise = trial.loss - point.loss
            if length == 1 and self.objective.loss.of_residual and not self.constant_hessian:
                if rise > 1e-4 * slope:
                    self.damping = min(max(3 * self.damping, 1e-3), 1.0)
                elif rise < 0.5 * slope:
                    self.damping /= 2
            if rise <= 1e-4 * length * slope:
                return trial
            flat = rise <= 1e-7 * abs(point.loss) + 1e-13 * self.unitless
            if flat and trial.gap < 0.5 * point.gap:
                return trial  # the loss is too flat to judge by
            if self.within_round_off(point):
                break
            if self.likelihoods and length == 1 and trial.gap > 100 * point.gap:
                length = 0.9  # some row's likelihood collapsed; now none can fall below a tenth
                continue
            # The minimum of the parabola through both losses and the first slope.
            length *= min(0.5, max(0.1, -slope * length / (2 * (rise - slope * length) or 1)))
        return point

    def within_round_off(self, point: Point) -> bool:
        """Whether rounding the weights and predictions can account for the rest of the gap.

        It moves `g_j` by about `ε Σ_i |H_ji| α_i`, and `|H_ji| ≤ √(H_jj H_ii)`.
        """
        norms = np.zeros(self.count)
        norms[self.working] = np.sqrt(self.hessian.diagonal() + 2 * self.penalty.l2)
        if self.likelihoods:  # its terms are positive, so a tiny weight's huge norm overstates it
            norms = np.minimum(norms, 1e4)
        typical = norms @ point.weights
        scale = 1.0 if self.likelihoods else math.sqrt(abs(point.loss))
        noise = ROUND_OFF * (norms + typical + scale) * (typical + scale)
        floor = point.allowed + ROUND_OFF * self.penalty.entropy + 1e-11 * self.unitless
        return self.penalty.gap(point.gradient + noise, point.weights) <= floor

    def judge_round_off(self, point: Point) -> Point:
        """The point at which round-off ended the steps: converged only if its gap is negligible.

        Near zero loss the gap is measured against two baselines, the nearest column alone and
        a constant, since columns that cancel can make round-off far larger than either.
        """
        if self.objective.loss.non_negative:
            point = replace(point, gap=min(point.gap, max(point.loss, 0.0)))
        if self.likelihoods:  # the gap is a ratio already
            return replace(point, converged=point.gap <= NEGLIGIBLE)
        distances = self.hessian.diagonal()
        # A huge column's slope is all round-off. With a trace too much weight it is clearly
        # uphill, where it adds nothing to the gap.
        huge = (distances * NEGLIGIBLE**2 > abs(point.loss)) & (point.weights[self.working] > 0)
        if huge.any():
            weights = point.weights.copy()
            weights[self.working[huge]] += 1e-12 * np.sqrt(abs(point.loss) / distances[huge])
            if (nudged := self.evaluate(weights)).converged:
                return nudged
        if point.gap <= max(NEGLIGIBLE * abs(point.loss), NEGLIGIBLE**4 * distances.min()):
            return point
        alone = self.evaluate(1.0 * (np.arange(self.count) == self.working[distances.argmin()]))
        if alone.converged:
            return alone
        level = np.zeros(()) if self.unitless else self.objective.total(mean_target)[0]
        plain = abs(alone.loss)
        constant, at_zero = (
            abs(self.objective.total(loss_of_constant, c)[0]) for c in (level, 0.0)
        )
        if constant > NEGLIGIBLE**4 * at_zero:  # or else the targets are all the same
            plain = min(constant, max(plain, NEGLIGIBLE**2 * constant))
        return replace(point, converged=bool(point.gap <= NEGLIGIBLE * plain))


def _solve_sample(penalty: Penalty, sample: Shard) -> Array:
    """Weights and gradient from a sample of the rows. The full solve reports what is wrong."""
    method = Newton(sample, penalty, tol=1e-5)

    def step(point: Point) -> Point | None:
        return None if is_dense(point) else method.step(point)

    def is_dense(point: Point) -> bool:
        used = int(np.count_nonzero(point.weights))
        return method.constant_hessian and used > max(FEW_COLUMNS, method.count // 5)

    point = method.start(None)
    if math.isfinite(point.loss):
        point = iterate(point, step, max_steps=30).state
    weights = np.full(method.count, 1 / method.count) if is_dense(point) else point.weights
    return np.stack([weights, np.nan_to_num(point.gradient)])
