"""Dask columns, on local threads and on worker processes over loopback."""

import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import distspace as ds
from distspace.solver.newton import Newton
from distspace.support.partitions import compute_together

pytestmark = pytest.mark.filterwarnings("ignore:Sending large graph")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(params=["threads", "workers"])
def scheduler(request):
    chosen = request.getfixturevalue("client") if request.param == "workers" else "threads"
    with dask.config.set(scheduler=chosen):
        yield chosen


def problem(kind):
    rng = np.random.default_rng(0)
    y = rng.normal(size=9000)
    if kind == "log_score":
        return -((y[:, None] - np.linspace(-3, 3, 30)) ** 2), None, {"loss": kind, "log": True}
    if kind == "softmax":
        return rng.normal(size=(9000, 6, 3)), rng.integers(3, size=9000), {"loss": kind, "l2": 0.1}
    columns = y[:, None] + rng.normal(size=(9000, 200)) * rng.uniform(0.2, 5, 200)
    return columns, y, {"loss": kind}


@pytest.mark.parametrize("kind", ["squared", "log_score", "softmax"])
def test_the_result_equals_the_local_one(scheduler, kind):
    columns, y, options = problem(kind)
    weight = np.random.default_rng(1).random(9000) * (np.arange(9000) < 8500)
    local = ds.solve(columns, y, sample_weight=weight, **options)
    chunked = da.from_array(columns, chunks={0: (4500, 0, 4000, 500), 1: 4 * len(columns.T) // 5})
    if kind == "squared":
        y, weight = da.from_array(y, chunks=2000), da.from_array(weight, chunks=7000)
    spread = ds.solve(chunked, y, sample_weight=weight, **options)
    assert spread.converged
    assert spread.loss == pytest.approx(local.loss, rel=1e-9)
    assert_allclose(spread.weights, local.weights, atol=1e-5)


def test_filtered_rows_of_unknown_count():
    columns, y, _ = problem("squared")
    lazy_y = da.from_array(y, chunks=3000)
    spread = ds.solve(da.from_array(columns, chunks=(3000, -1))[lazy_y > 0], lazy_y[lazy_y > 0])
    assert_allclose(spread.weights, ds.solve(columns[y > 0], y[y > 0]).weights, atol=1e-9)


def test_a_dask_frame_with_series_for_targets_and_weights():
    import dask.dataframe as dd
    import pandas as pd

    columns, y, _ = problem("squared")
    table = pd.DataFrame({"a": columns[:, 0], "b": columns[:, 1], "y": y, "w": y**2})
    lazy, kept = dd.from_pandas(table.astype({"b": "Float64"}), npartitions=3), table[y > 0]
    lazy = lazy[lazy.y > 0]
    spread = ds.solve(lazy[["a", "b"]], lazy.y, sample_weight=lazy.w)
    local = ds.solve(kept[["a", "b"]], kept.y, sample_weight=kept.w)
    assert spread.named_weights == pytest.approx(local.named_weights)
    with pytest.raises(ValueError, match="column 'id'"):
        ds.solve(lazy.assign(id="text"), lazy.y)


def test_bad_input_is_located(scheduler):
    columns = np.ones((10, 3))
    columns[7] = 0
    with pytest.raises(ValueError, match=r"row 2 has zero likelihood.*from row 5"):
        ds.solve(da.from_array(columns, chunks=5), loss="log_score")
    columns[7, 1] = np.nan
    with pytest.raises(ValueError, match="column 1"):
        ds.solve(da.from_array(columns, chunks=5), np.ones(10))


def test_stacking_spreads_its_folds_over_the_workers(client):
    from sklearn.linear_model import Ridge

    columns, y, _ = problem("squared")
    stack = ds.StackingRegressor([Ridge(), Ridge(1e3)], cv=2, n_jobs=2)
    with joblib.parallel_config(backend="dask", client=client):
        spread = stack.fit(columns[:300], y[:300]).weights_
    assert_allclose(spread, stack.set_params(n_jobs=1).fit(columns[:300], y[:300]).weights_)


def test_a_worker_killed_mid_solve(client, monkeypatch):
    columns, y, options = problem("huber")
    local = ds.solve(columns, y, **options)
    step, killed = Newton.step, []

    def step_after_a_kill(method, point):
        if not killed:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            killed.append(client.run(os.getpid, workers=[holder])[holder])
            os.kill(killed[0], signal.SIGKILL)
        return step(method, point)

    monkeypatch.setattr(Newton, "step", step_after_a_kill)
    with dask.config.set(scheduler=client):
        spread = ds.solve(da.from_array(columns, chunks=(1500, -1)), y, **options)
    assert killed
    assert spread.converged
    assert_allclose(spread.weights, local.weights, atol=1e-6)


@pytest.mark.parametrize("method", ["grown", "Algorithm 1", "product"])
def test_fit_and_predict_leave_the_rows_on_the_workers(client, method, monkeypatch):
    monkeypatch.setattr("distspace.fitting.data.SAMPLE_ROWS", 300)
    x = np.random.default_rng(0).uniform(-2, 2, 3000)
    y, home = (np.sin(2 * x) + np.sin(5 * x)) / 2, os.getpid()

    def waves(w, X):
        assert len(X) <= 300 or os.getpid() != home
        return np.sin(X @ w.T)

    basis = ds.Basis.grid([(1, 6)], 6, "point")
    options = {
        "grown": {},
        "Algorithm 1": {"basis": basis, "method": "projected-gradient"},
        "product": {"basis": ds.Basis.product([basis])},
    }[method]
    X, model = da.from_array(x, chunks=1500), ds.FunctionModel(waves, [(1, 6)], nodes=64)
    with dask.config.set(scheduler=client):
        mixture = ds.fit(model, X, y + np.cos(40 * x), max_steps=2, random_state=0, **options)
        errors = (mixture.predict(X) - y - np.cos(40 * x)).compute()
    assert mixture.loss == pytest.approx(np.mean(errors**2), rel=1e-8)


def merged(method=None):
    """`good` equals `y`, and `bad` is noise that only the rows of weight zero favour."""
    rng = np.random.default_rng(0)
    y, key = rng.normal(size=600), np.arange(600)
    left = pd.DataFrame({"key": key, "good": y, "bad": rng.normal(size=600)})
    right = pd.DataFrame({"key": key, "y": y, "weight": 1.0 * (y > 0)}).sample(
        frac=1, random_state=0
    )
    left, right = dd.from_pandas(left, 4), dd.from_pandas(right, 3)
    return left.merge(right, on="key", shuffle_method=method, broadcast=False)


@pytest.mark.parametrize("method", [None, "tasks"])  # None is disk on threads, and p2p on workers
def test_columns_of_a_shuffled_frame_stay_aligned(scheduler, method, monkeypatch):
    frame = merged(method or ("disk" if scheduler == "threads" else "p2p"))
    X, y, weight = frame[["good", "bad"]], frame["y"], frame["weight"]
    assert_allclose(ds.solve(X, y, sample_weight=weight).weights, [1, 0], atol=1e-9)

    table, nothing, target, positive = compute_together(X, None, y, weight)
    assert nothing is None
    assert table["good"].tolist() == target.tolist()
    assert (target > 0).tolist() == (positive > 0).tolist()

    blend = ds.FunctionModel(lambda w, X: X[:, :1] * w.T + X[:, 1:] * (1 - w.T), [(0, 1)])
    ends = ds.Basis.at(blend.bounds, [0, 1], 0, "point")
    for sample in (1000, 100):
        monkeypatch.setattr("distspace.fitting.data.SAMPLE_ROWS", sample)
        mix = ds.fit(blend, X, y, basis=ends, sample_weight=weight)
        assert_allclose(mix.weights, [0, 1], atol=1e-9)
        assert_allclose(mix.rows.X[:, 0], mix.rows.y)

    assert ds.npmle(frame["good"], scale=frame["y"] * 0 + 0.3, sample_weight=weight).atoms.min() > 0


def test_rows_that_a_shuffle_would_part_are_refused(scheduler):
    frame = merged("disk" if scheduler == "threads" else "p2p")
    X, y = frame[["good", "bad"]], frame["y"]
    for pair in [(X, y.compute()), (X.values, y.values)]:
        with pytest.raises(ValueError, match="persist"):
            ds.solve(*pair)
    first = ds.FunctionModel(lambda w, X: X[:, :1] * w.T, [(0, 1)])
    mix = ds.fit(first, X, y, basis=ds.Basis.at(first.bounds, [1], 0, "point"))
    with pytest.raises(ValueError, match="persist"):
        mix.predict(X)

    frame = frame.persist()
    X, y = frame[["good", "bad"]], frame["y"].compute()
    assert_allclose(mix.predict(X).compute(), y)
    assert_allclose(ds.solve(X, y).weights, [1, 0], atol=1e-9)
