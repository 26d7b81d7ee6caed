"""Other solvers for the same problems. Each takes columns and targets, and returns weights."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import osqp
import piqp
from scipy import linalg, optimize, sparse

from distspace.losses import as_loss

TOLERANCE = 1e-8
MIXSQP_IS_INSTALLED = bool(shutil.which("Rscript"))


def objective(columns, y, loss, weights):
    """The mean loss and its gradient, from plain products."""
    loss, rows = as_loss(loss), columns.shape[0]
    if columns.ndim == 3 and not loss.needs_targets:
        columns = columns[np.arange(rows), :, y]
    prediction = columns @ weights if columns.ndim == 2 else weights @ columns
    if not loss.needs_targets:
        prediction += 1e-15  # with no floor, SLSQP fails at the first vertex
    slope = loss.gradient(y, prediction) / rows
    gradient = slope @ columns if columns.ndim == 2 else np.einsum("nkc,nc->k", columns, slope)
    return loss.value(y, prediction).mean(), gradient


def residual_gram(columns, y):
    """`G` with mean squared error `αᵀGα` on the simplex, scaled to a mean diagonal of one."""
    if columns.ndim == 3:
        columns, y = columns.swapaxes(1, 2).reshape(y.size, -1), y.ravel()
    gram, cross = columns.T @ columns, y @ columns
    gram = gram.toarray() if sparse.issparse(gram) else gram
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


def direct_nnls(columns, y):
    """The same with `R = Ψ − y`, which suits few rows."""
    system, target = np.ones((len(y) + 1, columns.shape[1])), np.zeros(len(y) + 1)
    np.subtract(columns, y[:, None], out=system[:-1])
    target[-1] = 1
    return optimize.nnls(system, target, maxiter=50 * columns.shape[1])[0]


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


def slsqp(columns, y, loss):
    """Its own tolerance is on the change in loss, so it is stopped as soon as the gap is met."""
    count = columns.shape[1]
    gram = residual_gram(columns, y) if loss == "squared" else None
    if loss == "log_score" and y is not None:
        columns = columns[np.arange(len(y)), :, y]

    def stopping(weights):
        weights = np.maximum(weights, 0)
        if gram is None:
            value, gradient = objective(columns, y, loss, weights)
        else:
            gradient = 2 * gram @ weights
            value = gradient @ weights / 2
        if gradient @ weights - gradient.min() <= 0.9 * TOLERANCE * abs(value):
            raise StopIteration(weights)
        return value, gradient

    try:
        return optimize.minimize(
            stopping,
            np.full(count, 1 / count),
            jac=True,
            method="SLSQP",
            bounds=optimize.Bounds(0, np.inf),
            constraints={"type": "eq", "fun": lambda a: a.sum() - 1, "jac": np.ones_like},
            options={"ftol": 1e-16, "maxiter": 1000},
        ).x
    except StopIteration as stop:
        return stop.value


def expectation_maximisation(columns, y):
    weights = np.full(columns.shape[1], 1 / columns.shape[1])
    while True:
        likelihood = columns @ weights
        ratios = (1 / likelihood) @ columns / len(likelihood)
        if ratios.max() - 1 <= 0.9 * TOLERANCE * abs(np.log(likelihood).mean()):
            return weights
        weights *= ratios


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
        np.ascontiguousarray(columns).tofile(data)
        script.write_text(MIXSQP)
        command = ["Rscript", script, data, *map(str, columns.shape)]
        seconds, *weights = map(float, subprocess.check_output(command).split())
    return np.array(weights), seconds


def sorted_projection(v):
    """The textbook projection onto the simplex, with no checks."""
    sums = np.cumsum(np.sort(v)[..., ::-1], axis=-1) - 1
    return np.maximum(v - (sums / np.arange(1, v.shape[-1] + 1)).max(axis=-1, keepdims=True), 0)


def peers_for(columns, loss):
    """Those that can take the problem, with the likely winners first."""
    (rows, count), general = columns.shape[:2], {"SLSQP": partial(slsqp, loss=loss)}
    matrix = isinstance(columns, np.ndarray) and columns.ndim == 2
    if loss == "squared":
        direct = {"direct nnls": direct_nnls} if matrix and rows <= 2000 else {}
        on_gram = {"nnls": nnls, "PIQP": with_piqp, "OSQP": with_osqp} | general
        return direct | (on_gram | {"Clarabel": clarabel} if count <= 5000 else {})
    if loss == "log_score" and sparse.issparse(columns):
        return {"EM": expectation_maximisation}
    if loss == "log_score" and matrix:
        general |= {"Clarabel": clarabel} if rows <= 10_000 else {}
        general |= {"mixsqp": mixsqp} if MIXSQP_IS_INSTALLED else {}
    return general if count <= 5000 else {}
