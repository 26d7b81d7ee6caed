"""Memory-mapped and Dask rows. Worker processes are in `tests/solver/test_cluster.py`."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose

import distspace as ds

rng = np.random.default_rng(0)
x = np.sort(rng.uniform(-2, 2, 3000)).astype(np.float32)
y = (np.sin(2 * x) + np.sin(5 * x)) / 2 + 0.1 * rng.normal(size=3000)
model = ds.FunctionModel(lambda w, X: np.sin(X @ w.T), [(1, 6)], nodes=64)
grid = ds.Basis.grid(model.bounds, 6, "point")


@pytest.fixture(params=["mapped", "dask"])
def outside(request, tmp_path, monkeypatch):
    """Moves an array out of memory, where it counts as large."""
    monkeypatch.setattr("distspace.fitting.data.SAMPLE_ROWS", 300)
    monkeypatch.setattr("distspace.fitting.data.PARTITION_ENTRIES", 6000)

    def moved(values):
        if request.param == "dask":
            return da.from_array(values, chunks=2000)
        np.save(tmp_path / "x.npy", values)
        return np.load(tmp_path / "x.npy", mmap_mode="r")

    return moved


@pytest.mark.parametrize("basis", [None, grid])
def test_every_row_is_weighed(outside, basis):
    mix = ds.fit(model, outside(x), y, basis=basis, random_state=0)
    local = ds.solve(mix.components.columns(x), y)
    assert len(mix.rows) == 300
    assert mix.loss == pytest.approx(local.loss, rel=1e-8)
    assert_allclose(mix.weights, local.weights, atol=1e-5)


@pytest.mark.parametrize("as_weights", [np.asarray, da.from_array])
def test_the_sample_is_of_rows_that_have_weight(outside, as_weights):
    weight = 1.0 * np.isin(np.arange(3000), [7, 2500])
    expected = ds.fit(model, x, y, basis=grid, sample_weight=weight).loss
    mix = ds.fit(model, outside(x), y, basis=grid, sample_weight=as_weights(weight), random_state=0)
    assert len(mix.rows) == 2
    assert mix.loss == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("loss", ["huber", "quantile"])
def test_a_robust_loss_in_any_unit(outside, loss):
    small = ds.FunctionModel(lambda w, X: 1e-4 * model.fn(w, X), model.bounds)
    options = {"basis": grid, "loss": loss, "random_state": 0}
    expected = ds.fit(model, outside(x), y, **options).weights
    assert_allclose(ds.fit(small, outside(x), 1e-4 * y, **options).weights, expected, atol=1e-6)


def test_a_product_equals_the_one_in_memory(outside):
    options = {"basis": ds.Basis.product([grid]), "init": [np.ones(6)], "sample_weight": 3 + x}
    mix, local = (ds.fit(model, X, y, **options) for X in (outside(x), x))
    assert len(mix.rows) == 300
    assert mix.loss == pytest.approx(local.loss, rel=1e-8)
    assert_allclose(mix.components.factors, local.components.factors, atol=1e-8)


def test_algorithm_one_draws_from_every_row_and_is_measured_on_all(outside):
    seen = set()

    def watched(w, X):
        if len(X) == 100:
            seen.update(X.ravel())
        return model.fn(w, X)

    options = {"method": ds.ProjectedGradient(100), "max_steps": 30, "random_state": 0}
    mix = ds.fit(ds.FunctionModel(watched, model.bounds), outside(x), y, basis=grid, **options)
    assert len(seen) > 1000
    assert mix.loss == pytest.approx(np.mean((mix.predict(x) - y) ** 2))
    assert 0 <= mix.loss - ds.fit(model, x, y, basis=grid).loss <= min(mix.gap, 0.01)


@pytest.mark.parametrize("as_weights", [np.asarray, da.from_array])
def test_the_log_score_explains_a_row_that_the_sample_missed(outside, as_weights):
    spikes = ds.FunctionModel(lambda w, X: np.exp(-(((X - w.T) / 0.01) ** 2)), [(0, 100)])
    rows = np.append(np.full(2998, 20.0), [70, 1e6])
    options = {"loss": "log_score", "sample_weight": as_weights(rows < 100), "random_state": 0}
    mix = ds.fit(spikes, outside(rows), **options)
    assert 70 not in mix.rows.X
    far = mix.components.basis.centres[:, 0] > 50
    assert mix.weights[far].sum() == pytest.approx(1 / 2999, rel=1e-4)


def test_a_rare_last_class_has_its_output(outside):
    labels = np.append(x[:-1] > 0, 2)
    mix = ds.fit(ds.Neuron(), outside(x), labels, loss="softmax", max_steps=0, random_state=0)
    assert mix.predict(x).shape == (3000, 3)


def test_nullable_labels_of_a_dask_frame_are_class_numbers(outside):
    labels = dd.from_array((x > 0).astype(int)).astype("Int64")
    mix = ds.fit(ds.Neuron(), outside(x), labels, loss="softmax", max_steps=0, random_state=0)
    assert np.mean(mix.predict(x).argmax(axis=1) == (x > 0)) > 0.95


def test_an_array_that_only_could_hold_dask_is_in_memory(monkeypatch):
    class Labelled(np.ndarray):  # as Xarray's are
        def __dask_graph__(self):
            return None

    monkeypatch.setattr("distspace.fitting.data.SAMPLE_ROWS", 300)
    mix = ds.fit(model, x.view(Labelled), y, basis=grid)
    assert len(mix.rows) == len(x)
    assert_allclose(mix.predict(x.view(Labelled)), mix.predict(x))


def test_lazy_draws_do_not_move_with_the_generator():
    mix, generator = (
        ds.fit(model, x, y, basis=ds.Basis.grid(model.bounds, 3)),
        np.random.default_rng(0),
    )
    lazy = mix.predict(da.from_array(x, chunks=2000), 5, generator)
    generator.random(7)
    assert_allclose(lazy.compute(), mix.predict(x, 5, np.random.default_rng(0)), atol=1e-12)


@pytest.mark.parametrize("draws", [None, 50])
def test_predictions_equal_those_in_memory(outside, draws):
    X = np.column_stack([x, x**2])
    mix = ds.fit(ds.Neuron(), X[::20], np.column_stack([y, x])[::20], max_steps=1, random_state=0)
    assert_allclose(mix.predict(outside(X), draws, 0), mix.predict(X, draws, 0), atol=1e-12)
    with pytest.raises(ValueError, match="1 columns; expected 2"):
        mix.predict(outside(x))


def test_a_dask_prediction_computes_nothing_until_it_is_asked():
    def unreadable(block):
        raise OSError("read")

    X = da.from_array(x, chunks=2000).map_blocks(unreadable, meta=x[:0])
    lazy = ds.fit(model, x, y, basis=grid).predict(X)
    assert lazy.chunks == ((2000, 1000),)
    with pytest.raises(OSError, match="read"):
        lazy.compute()


def test_a_loaded_mixture_takes_frames_and_filtered_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("distspace.fitting.data.SAMPLE_ROWS", 300)
    X = da.from_array(x[:, None], chunks=1000)
    mix = ds.fit(model, dd.from_dask_array(X), y, basis=grid)
    ds.save(mix, tmp_path / "m.dsm")
    loaded = ds.load(tmp_path / "m.dsm", model=model)
    assert_allclose(loaded.predict(dd.from_dask_array(X)).compute(), mix.predict(x))
    assert_allclose(loaded.predict(X[X[:, 0] > 0]).compute(), mix.predict(x[x > 0]))


def test_a_bad_row_of_a_mapped_array_is_located(tmp_path):
    np.save(tmp_path / "x.npy", np.append(np.zeros(2**21 + 5), np.nan))
    mix = ds.fit(ds.Neuron(), x[::30], y[::30], max_steps=0)
    with pytest.raises(ValueError, match=r"(?s)row 5, column 0.*from row 2097152"):
        mix.predict(np.load(tmp_path / "x.npy", mmap_mode="r"))
