"""Other solvers for the same problems. Each takes columns and targets, and returns weights."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import cvxpy as cp
import numpy as np
import osqp
import piqp
from scipy import linalg, optimize, sparse


def residual_gram(columns, y):
    """`G` with mean squared error `αᵀGα` on the simplex, scaled to a mean diagonal of one."""
    gram, cross = columns.T @ columns, y @ columns
    gram += y @ y - cross - cross[:, None]
    return gram / gram.diagonal().mean()


def nnls(columns, y):
    """`min ‖Rx‖² + (Σx − 1)²` over `x ≥ 0` is the optimum times a constant, where `RᵀR = G`."""
    gram = residual_gram(columns, y)
    count = len(gram)
    system = gram + 1
    system.flat[:: count + 1] += 1e-13
    factor = linalg.cholesky(system, check_finite=False)
    target = linalg.solve_triangular(factor, np.ones(count), trans="T", check_finite=False)
    return optimize.nnls(factor, target, maxiter=50 * count)[0]


def with_osqp(columns, y):
    """Polishing often finds the exact answer from a loose tolerance, so that is tried first."""
    count, gram = columns.shape[1], residual_gram(columns, y)
    solver = osqp.OSQP()
    solver.setup(
        sparse.csc_matrix(np.triu(gram)),
        np.zeros(count),
        sparse.vstack([np.ones((1, count)), sparse.eye(count)], format="csc"),
        np.r_[1, np.zeros(count)],
        np.ones(count + 1),
        polishing=True,
        verbose=False,
    )
    for tolerance in (1e-4, 1e-6, 1e-8, 1e-10):
        solver.update_settings(eps_abs=tolerance, eps_rel=tolerance)
        weights = np.maximum(solver.solve(raise_error=False).x, 0)
        gradient = gram @ weights
        if 2 * (1 - gradient.min() * weights.sum() / (gradient @ weights)) <= 1e-8:
            break
    return weights


def with_piqp(columns, y):
    count = columns.shape[1]
    solver = piqp.DenseSolver()
    settings = solver.settings
    settings.eps_abs = settings.eps_duality_gap_abs = 1e-13
    settings.eps_rel = settings.eps_duality_gap_rel = 1e-10
    zeros = np.zeros(count)
    solver.setup(residual_gram(columns, y).T, zeros, np.ones((1, count)), np.ones(1), x_l=zeros)
    solver.solve()
    return solver.result.x


def slsqp(columns, y):
    """Its own tolerance is on the change in loss, so it is stopped as soon as the gap is met."""
    count = columns.shape[1]
    gram = None if y is None else residual_gram(columns, y)

    def objective(weights):
        weights = np.maximum(weights, 0)
        if y is None:
            likelihood = columns @ weights + 1e-15  # with no floor it fails at the first vertex
            loss, gradient = -np.log(likelihood).mean(), -(1 / likelihood) @ columns / len(columns)
        else:
            gradient = 2 * gram @ weights
            loss = gradient @ weights / 2
        if gradient @ weights - gradient.min() <= 0.9e-8 * abs(loss):
            raise StopIteration(weights)
        return loss, gradient

    try:
        return optimize.minimize(
            objective,
            np.full(count, 1 / count),
            jac=True,
            method="SLSQP",
            bounds=optimize.Bounds(0, np.inf),
            constraints={"type": "eq", "fun": lambda a: a.sum() - 1, "jac": np.ones_like},
            options={"ftol": 1e-16, "maxiter": 1000},
        ).x
    except StopIteration as stop:
        return stop.value


def clarabel(columns, y):
    weights = cp.Variable(columns.shape[1], nonneg=True)
    if y is None:
        objective = -cp.sum(cp.log(columns @ weights)) / len(columns)
    else:
        objective = cp.quad_form(weights, cp.psd_wrap(residual_gram(columns, y)))
    problem = cp.Problem(cp.Minimize(objective), [cp.sum(weights) == 1])
    problem.solve("CLARABEL", tol_gap_abs=1e-13, tol_gap_rel=1e-10, tol_feas=1e-10)
    return weights.value


MIXSQP = """
arguments <- commandArgs(TRUE); shape <- as.integer(arguments[2:3])
L <- matrix(readBin(arguments[1], "double", prod(shape)), shape[1], byrow = TRUE)
suppressMessages(library(mixsqp))
seconds <- system.time(fit <- mixsqp(L, control = list(verbose = FALSE)))[["elapsed"]]
cat(sprintf("%.17g", c(seconds, fit$x)))
"""


def mixsqp(columns, y):
    """The weights and R's own time for the solve, which leaves out its start and its reading."""
    with tempfile.TemporaryDirectory() as folder:
        data, script = Path(folder, "columns"), Path(folder, "solve.R")
        columns.tofile(data)
        script.write_text(MIXSQP)
        command = ["Rscript", script, data, *map(str, columns.shape)]
        seconds, *weights = map(float, subprocess.check_output(command).split())
    return np.array(weights), seconds


SQUARED = {"nnls": nnls, "osqp": with_osqp, "piqp": with_piqp, "slsqp": slsqp, "clarabel": clarabel}
LOG_SCORE = {"slsqp": slsqp, "clarabel": clarabel} | (
    {"mixsqp": mixsqp} if shutil.which("Rscript") else {}
)
