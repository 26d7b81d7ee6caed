"""What ten times the rows costs, for each entry point."""

import tempfile
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np

import distspace as ds
from benchmarks.measuring import tenfold
from benchmarks.solver import problems


def rows(options):
    def solving(loss, make, *shape, kind=lambda columns: columns):
        def prepare(count):
            columns, y = make(np.random.default_rng(0), count, *shape)
            return partial(ds.solve, kind(columns), y, loss=loss)

        return 50_000, prepare

    def mapped(columns):
        np.save(path := Path(folder, f"{len(columns)}.npy"), columns)
        return np.load(path, "r")

    def chunked(columns):
        return da.from_array(columns, (25_000, -1)).persist()

    def projecting(count):
        return partial(ds.project_simplex, np.random.default_rng(0).normal(size=(count, 10)))

    def stacking(table, method, count):
        X, y, members = problems.TABLES[table][1](np.random.default_rng(0), count)
        stack = (ds.StackingRegressor if y.dtype.kind == "f" else ds.StackingClassifier)(members)
        if method == "fit":
            return partial(stack.fit, X, y)
        stack.fit(X[:2000], y[:2000])
        if method == "members":
            return lambda: [member.predict_proba(X) for member in stack.estimators_]
        return partial(stack.predict, X)

    def mixing(name, method, count):
        make = problems.KERNELS[name]
        x, kernel, known, _ = make(np.random.default_rng(0), count)
        bounds = {"bounds": [(-10, 10)]} if callable(kernel) else {}
        if method is None:
            return partial(ds.npmle, x, kernel, **bounds, **known)
        return partial(getattr(ds.npmle(x[:1000], kernel), method), x, **known)

    cases = {
        "solve, squared, 100 columns": solving("squared", problems.predictions, 100),
        "solve, Huber, 100 columns": solving("huber", problems.predictions, 100),
        "solve, quantile, 100 columns": solving("quantile", problems.predictions, 100),
        "solve, Poisson, 100 columns": solving("poisson", problems.counts, 100),
        "solve, logistic, 100 columns": solving("logistic", problems.logits, 100),
        "solve, log score, 100 columns": solving("log_score", problems.location_mixture, 100),
        "solve, softmax, 20 × 3": solving("softmax", problems.class_logits, 20, 3),
        "solve, sparse, 2,000 columns": solving("squared", problems.sparse_features, 2000),
        "solve, memory-mapped": solving("huber", problems.predictions, 100, kind=mapped),
        "solve, Dask": solving("huber", problems.predictions, 100, kind=chunked),
        "project_simplex, 10 columns": (200_000, projecting),
    }
    for table, name in (("tall", "StackingRegressor"), ("three classes", "StackingClassifier")):
        cases[f"{name}.fit"] = 20_000, partial(stacking, table, "fit")
        cases[f"{name}.predict"] = 100_000, partial(stacking, table, "predict")
    cases["Its members alone"] = 100_000, partial(stacking, "three classes", "members")
    for name in problems.KERNELS:
        count = 2000 if name in ("normal, plane", "own") else 20_000
        cases[f"npmle, {name}"] = count, partial(mixing, name, None)
    for method in ("posterior", "posterior_mean", "posterior_interval", "log_likelihood"):
        cases[method] = 100_000, partial(mixing, "normal", method)
    with tempfile.TemporaryDirectory() as folder:
        tenfold(options.chosen(cases), repeats=2)
