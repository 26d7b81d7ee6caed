"""The pull towards prior weights `π`: `l2·‖α − π‖² + entropy·KL(α ‖ π)`."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import logsumexp, rel_entr

from distspace.solver.quadratic import make_definite, newton_target
from distspace.support.arrays import Array


@dataclass(frozen=True)
class Penalty:
    """The L2 term joins the smooth loss. The entropy term, steep at zero, is kept exact."""

    l2: float
    entropy: float
    prior: Array

    def value(self, weights: Array) -> float:
        away = weights - self.prior
        return float(self.l2 * (away @ away)) + self.entropy_term(weights)

    def gradient(self, weights: Array) -> Array:
        """Of the L2 term."""
        return np.asarray(2 * self.l2 * (weights - self.prior))

    def entropy_term(self, weights: Array) -> float:
        return self.entropy * float(rel_entr(weights, self.prior).sum()) if self.entropy else 0.0

    def gap(self, gradient: Array, weights: Array) -> float:
        """`g·α + h(α) − min_β (g·β + h(β))` for the entropy term `h`, given that `g·α = 0`."""
        least = float(gradient.min())
        if self.entropy:
            least -= self.entropy * logsumexp((least - gradient) / self.entropy, b=self.prior)
        return max(self.entropy_term(weights) - least, 0.0)

    def target(self, hessian: Array, gradient: Array, weights: Array, slack: float) -> Array:
        """The minimiser of the loss's quadratic model plus the penalty, to about `slack`."""
        if self.l2:
            hessian = hessian + 2 * self.l2 * np.eye(len(weights))
        if not self.entropy:
            return newton_target(hessian, gradient, weights, slack)
        return self._interior_target(
            make_definite(hessian, gradient, weights), gradient, weights, slack
        )

    def _interior_target(self, matrix: Array, gradient: Array, start: Array, slack: float) -> Array:
        """A primal-dual interior method: no weight is zero under an entropy penalty."""
        size = len(start)
        gap = self.gap(gradient, start)
        weights = start + min(0.5, gap / (gap + matrix.diagonal().mean())) * (1 / size - start)
        dual = gap / size / weights
        for _ in range(100):
            slope = gradient + matrix @ (weights - start)
            slope -= slope @ weights
            if self.gap(slope, weights) <= slack or dual @ weights < 1e-3 * slack:
                break
            # (M + diag((entropy + z)/α)) d = μ/α − slope − entropy·log(α/π) + ν,  Σd = 0
            barrier = 0.1 * (dual @ weights) / size / weights
            pull = barrier - slope - self.entropy * np.log(weights / self.prior)
            pull -= pull @ weights
            system = matrix + np.diag((self.entropy + dual) / weights + 1e-13 * matrix.diagonal())
            step, ones = cho_solve(cho_factor(system), np.column_stack([pull, np.ones(size)])).T
            step -= ones * step.sum() / ones.sum()
            dual_step = barrier - dual - dual * step / weights
            length = 0.99 / max(0.99, (-step / weights).max(), (-dual_step / dual).max())
            weights, dual = weights + length * step, dual + length * dual_step
        return np.asarray(weights)
