"""Each use of a table estimator: `python -m benchmarks.tables.uses [fits queries cold rows]`."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import cache, partial

import numpy as np
import polars as pl
from catboost import CatBoostRegressor
from scipy import sparse

import distspace as ds
from benchmarks.measuring import clocked, header, row, tenfold
from benchmarks.tables.shapes import synthetic

catboost = partial(CatBoostRegressor, verbose=0, allow_writing_files=False)


def beside(name, ours, theirs, repeats=1):
    seconds = [clocked(call, repeats=repeats)[1] for call in (ours, theirs)]
    row(name, *(1e3 * value for value in seconds), seconds[0] / seconds[1])


def fits():
    table = synthetic(5000, 20, 0, 0, 0)
    X, y, rng = table.X.to_numpy(), table.y, np.random.default_rng(0)
    thin = sparse.random(5000, 300, density=0.03, format="csr", rng=rng)
    ds.DistributionRegressor().fit(X[:100], y[:100])
    header("Fit", "Ours, ms", "CatBoost, ms", "Ratio")
    for name, loss, their_loss, given in [
        ("Squared loss", "squared", "RMSE", (X, y)),
        ("Huber loss", "huber", "Huber:delta=1", (X, y)),
        ("Quantile loss", "quantile", "Quantile", (X, y)),
        ("Poisson loss", "poisson", "Poisson", (X, rng.poisson(np.exp(y / 3)))),
        ("Five outputs", "squared", "MultiRMSE", (X, y[:, None] * np.sin(X[:, :5]))),
        ("Sparse, 300 columns", "squared", "RMSE", (thin, thin @ rng.normal(0, 3, 300) + y)),
    ]:
        ours, theirs = ds.DistributionRegressor(loss=loss), catboost(loss_function=their_loss)
        beside(name, partial(ours.fit, *given), partial(theirs.fit, *given))
    weighted = {"X": X, "y": y, "sample_weight": rng.uniform(0.5, 2, 5000)}
    ours, theirs = ds.DistributionRegressor(), catboost()
    beside("Sample weights", partial(ours.fit, **weighted), partial(theirs.fit, **weighted))


def queries():
    table = synthetic(5000, 20, 0, 0, 0)
    ours, theirs = (
        model.fit(table.X, table.y) for model in (ds.DistributionRegressor(), catboost())
    )
    small, seconds = clocked(ours.compress, 200, table.X)
    X = table.X_test
    header("Use", "Ours, ms", "CatBoost, ms", "Ratio")
    for form, given in {"NumPy": X.to_numpy(), "pandas": X, "Polars": pl.from_pandas(X)}.items():
        for count in (1, len(X)):
            calls = (partial(model.predict, given[:count]) for model in (ours, theirs))
            beside(f"`predict`, {form}, {count:,}", *calls, repeats=10)
    their_predict = partial(theirs.predict, X)
    beside("`predict_interval`", partial(ours.predict_interval, X), their_predict, 10)
    beside("`predict` after `compress(200)`", partial(small.predict, X), their_predict, 10)
    importances = lambda: replace(ours.fitted_).importances  # noqa: E731  (a copy has no cache)
    beside("`feature_importances_`", importances, partial(theirs.get_feature_importance, None), 3)
    row("`compress(200)`", 1e3 * seconds, "", "")


def cold():
    """A new process each time, imports included."""
    start = "import numpy; X = numpy.random.default_rng(0).normal(size=(100, 5)); "
    ours, theirs = "import distspace as ds; ", "from catboost import CatBoostRegressor as Model; "
    header("New process", "Ours, ms", "CatBoost, ms", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        for name, programs in {
            "Fit 100 rows and save": (
                ours + "ds.save(ds.DistributionRegressor().fit(X, X[:, 0]), 'a')",
                theirs + "Model(verbose=0).fit(X, X[:, 0]).save_model('b')",
            ),
            "Load and predict": (
                ours + "ds.load('a').predict(X)",
                theirs + "Model().load_model('b').predict(X)",
            ),
        }.items():
            run = partial(subprocess.run, cwd=folder, check=True)
            beside(name, *(partial(run, [sys.executable, "-c", start + p]) for p in programs), 3)


def rows():
    def fit(effort, classes, count):
        table = synthetic(count, 10, 2, 50, classes)
        estimator = ds.DistributionClassifier if classes else ds.DistributionRegressor
        return partial(estimator(effort).fit, table.X, table.y)

    @cache
    def fitted(classes):
        return fit("balanced", classes, 2000)()

    def use(classes, method, *first):
        return lambda count: partial(
            getattr(fitted(classes), method), *first, synthetic(count, 10, 2, 50, 0).X
        )

    tenfold(
        {
            '`fit`, regressor, `"fast"`': (20_000, partial(fit, "fast", 0)),
            '`fit`, regressor, `"balanced"`': (5000, partial(fit, "balanced", 0)),
            '`fit`, regressor, `"best"`': (1500, partial(fit, "best", 0)),
            '`fit`, three classes, `"balanced"`': (5000, partial(fit, "balanced", 3)),
        }
    )
    tenfold(
        {
            "`predict`": (30_000, use(0, "predict")),
            "`predict_interval`": (30_000, use(0, "predict_interval")),
            "`predict_proba`": (30_000, use(3, "predict_proba")),
            "`encode`": (100_000, use(0, "encode")),
            "`compress(200)`": (20_000, use(0, "compress", 200)),
        },
        repeats=2,
    )


if __name__ == "__main__":
    cases = {case.__name__: case for case in (fits, queries, cold, rows)}
    for name in sys.argv[1:] or cases:
        cases[name]()
        print()
