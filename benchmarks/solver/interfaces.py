"""Each other way in, beside its peer or its floor. Times are in milliseconds."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
from scipy.special import logsumexp, softmax
from sklearn import ensemble

import distspace as ds
from benchmarks.measuring import clocked, header, row
from benchmarks.solver.peers import MIXSQP_IS_INSTALLED, mixsqp, sorted_projection
from benchmarks.solver.problems import KERNELS, TABLES, predictions, predictive_densities
from benchmarks.solver.race import capped, typical


def milliseconds(call, *arguments, **options):
    """The median of the calls that fit in a fifth of a second, after one that warms up."""
    call(*arguments, **options)
    return 1e3 * typical(partial(call, *arguments, **options), 0.2)[1]


def storage(options):
    def mapped(values):
        np.save(path := Path(folder, "columns.npy"), values)
        return np.load(path, "r")

    kinds = {
        "C order": np.ascontiguousarray,
        "Fortran order": np.asfortranarray,
        "float32": np.float32,
        "memory-mapped": mapped,
        "pandas": pd.DataFrame,
        "Polars": pl.DataFrame,
        "Dask, 4 chunks": lambda values: da.from_array(
            values, (-(-len(values) // 4), -1)
        ).persist(),
    }
    rng = np.random.default_rng(0)
    densities = np.log(predictive_densities(rng, 200_000, 30)[0])
    problems = {
        "Squared, 300 × 8": (*predictions(rng, 300, 8), {}),
        "Squared, 100 × 20,000": (*predictions(rng, 100, 20_000), {}),
        "Huber, 200,000 × 100": (*predictions(rng, 200_000, 100), {"loss": "huber"}),
        "Log densities, 200,000 × 30": (densities, None, {"loss": "log_score", "log": True}),
    }
    header("Columns", *problems)
    with tempfile.TemporaryDirectory() as folder:
        for name, kind in options.chosen(kinds).items():
            row(name, *(milliseconds(ds.solve, kind(c), y, **o) for c, y, o in problems.values()))


def projection(options):
    header("Shape", "project_simplex", "By sorting")
    for shape in [(10,), (1_000_000,), (100_000, 10)]:
        v = np.random.default_rng(0).normal(size=shape)
        row(shape, milliseconds(ds.project_simplex, v), milliseconds(sorted_projection, v))


def stacking(options):
    header("Table", "fit", "Peer", "predict", "Peer", "One row", "Peer")
    for name, (rows, make) in options.chosen(TABLES).items():
        X, y, members = make(np.random.default_rng(0), rows)
        kind = "StackingRegressor" if y.dtype.kind == "f" else "StackingClassifier"
        stacks = [getattr(library, kind)(members) for library in (ds, ensemble)]
        times = [milliseconds(stack.fit, X, y) for stack in stacks]
        times += [milliseconds(stack.predict, part) for part in (X, X[:1]) for stack in stacks]
        row(name, *times)


def npmle(options):
    names = "Atoms", "npmle", "Grid, solve", "Grid, mixsqp", "Grid's excess loss"
    header("Kernel", "Rows", *names, "Mean", "Interval", "Likelihood", "Mean in SciPy")
    for name, make in options.chosen(KERNELS).items():
        for rows in (1000, 100_000 if name not in ("normal, plane", "own") else 10_000):
            row(name, rows, *_mixing_times(*make(np.random.default_rng(0), rows)))


def _mixing_times(x, kernel, known, log_likelihoods):
    """The peers weigh a grid of 300 points (900 in the plane), and the times include making it."""
    bounds = {"bounds": [(x.min(), x.max())]} if callable(kernel) else {}
    fit = partial(ds.npmle, x, kernel, **bounds, **known)
    prior, seconds = clocked(fit, repeats=3 if len(x) <= 1000 else 1)
    axes = np.linspace(*prior.mixture.components.model.bounds.T, 300 if x.ndim == 1 else 30).T
    grid = np.squeeze(np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes)))
    logs, making = clocked(log_likelihoods, grid)
    on_grid, solving = clocked(ds.solve, logs, loss="log_score", log=True)
    by_peer = np.nan
    if MIXSQP_IS_INSTALLED and len(x) <= 1000:
        _, by_peer = capped(partial(mixsqp, softmax(logs, axis=1), None), 8) or (None, np.inf)

    def plain_mean():
        joint = log_likelihoods(prior.atoms) + np.log(prior.weights)
        return np.exp(joint - logsumexp(joint, axis=1, keepdims=True)) @ prior.atoms

    methods = prior.posterior_mean, prior.posterior_interval, prior.log_likelihood
    return (
        *(len(prior.weights), 1e3 * seconds, 1e3 * (making + solving), 1e3 * (making + by_peer)),
        on_grid.loss - prior.mixture.loss,
        *(milliseconds(method, x, **known) for method in methods),
        milliseconds(plain_mean),
    )


def cold(options):
    """A whole new process, with the kernels already compiled."""
    data = "import numpy as np; X = np.random.default_rng(0).random((200, 5)); y = X.mean(axis=1)"
    members = "from sklearn.linear_model import Ridge; members = [('a', Ridge()), ('b', Ridge(9))]"
    pairs = {
        "project_simplex": ("ds.project_simplex(y)", "np.sort(y)"),
        "solve": ("ds.solve(X, y + 1)", "from scipy.optimize import nnls; nnls(X, y)"),
        "npmle": ("ds.npmle(9 * y)", "from scipy import optimize, special"),
        "StackingRegressor": (
            f"{members}; ds.StackingRegressor(members).fit(X, y)",
            f"{members}; from sklearn import ensemble as e; e.StackingRegressor(members).fit(X, y)",
        ),
    }
    header("Call", "distspace", "Peer")
    for name, (own, peer) in options.chosen(pairs).items():
        scripts = f"{data}; import distspace as ds; {own}", f"{data}; {peer}"
        row(
            name, *(milliseconds(subprocess.check_call, [sys.executable, "-c", s]) for s in scripts)
        )
