"""Units, round-off, masks, indexes and arguments: the right answer, or a clear refusal."""

import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import distspace as ds
from distspace.losses import Huber, Quantile

rng = np.random.default_rng(0)
T = np.linspace(0, 8, 400)
CURVE = 0.4 * np.exp(-0.6 * T) + 0.6 * np.exp(-4 * T) + rng.normal(0, 0.002, 400)
Y = rng.normal(size=400)
COLUMNS = Y[:, None] + rng.standard_t(2, (400, 4))
ROBUST = ["huber", "quantile", Huber(), Quantile(0.9)]


def decay(unit=1.0):
    return ds.FunctionModel(lambda w, X: unit * np.exp(-X * w.T), [(0.1, 10)])


GRID = ds.Basis.grid(decay().bounds, 12, "point")


@pytest.mark.parametrize("loss", ROBUST, ids=str)
@pytest.mark.parametrize("store", [np.asarray, csr_array, lambda a: da.from_array(a, (150, -1))])
def test_solve_in_any_unit_order_and_storage(loss, store):
    expected = ds.solve(COLUMNS, Y, loss=loss).weights
    for unit in (1e-7, 1e5):
        weights = ds.solve(store(unit * COLUMNS[::-1]), unit * Y[::-1], loss=loss).weights
        assert_allclose(weights, expected, atol=1e-6)


@pytest.mark.parametrize("loss", ROBUST, ids=str)
def test_whole_weights_are_repeated_rows(loss):
    counts = np.arange(400) % 4
    repeated = ds.solve(COLUMNS.repeat(counts, axis=0), Y.repeat(counts), loss=loss).weights
    assert_allclose(ds.solve(COLUMNS, Y, loss=loss, sample_weight=counts).weights, repeated, 1e-5)


def test_an_exact_column_in_any_unit():
    columns = np.column_stack([Y, Y + 1])
    for unit in (1e-6, 1e6):
        assert ds.solve(unit * columns, unit * Y, loss=Quantile(0.9)).weights[0] > 0.9999


@pytest.mark.filterwarnings("ignore:.*round-off")
@pytest.mark.parametrize("reach", [10, 1e7])
@pytest.mark.parametrize("level", [0.5, 0.9])
def test_a_quantile_between_far_columns(level, reach):
    y = np.random.default_rng(0).exponential(1e-3, 2000)
    ends = np.array([-reach, reach]) * 1e-3
    solution = ds.solve(np.tile(ends, (2000, 1)), y, loss=Quantile(level))
    assert solution.weights @ ends == pytest.approx(np.quantile(y, level), rel=0.02)


@pytest.mark.parametrize("loss", [Huber(3.0), Quantile(0.9, 0.5)])
def test_a_given_width_is_kept(loss):
    assert ds.solve(COLUMNS, Y, loss=loss).loss_function == loss
    assert ds.fit(decay(), T, CURVE, basis=GRID, loss=loss).rows.loss == loss


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_fit_finds_a_quantile_of_faint_noise_in_any_unit(unit):
    mix = ds.fit(decay(unit), T, unit * CURVE, loss=Quantile(0.9), random_state=0)
    assert np.mean(unit * CURVE < mix.predict(T)) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("loss", ["huber", "quantile"])
def test_a_neuron_in_any_unit(loss):
    y = np.sin(T) + 0.1 * COLUMNS[:, 0]
    small, large = (
        ds.fit(ds.Neuron(), T, unit * y, loss=loss, random_state=0).predict(T) / unit
        for unit in (1e-5, 1e5)
    )
    assert_allclose(small, large, atol=1e-3)


def cancelling(size, seed):
    y, e, z = np.random.default_rng(seed).normal(size=(3, 200)) * [[1], [0.3], [size]]
    return np.column_stack([y + e, y + z, y - z]), y


@pytest.mark.parametrize("loss", ["squared", "huber", "quantile", Huber(1.0), "logistic"], ids=str)
@pytest.mark.parametrize("size", [1e4, 1e6, 1e7, 1e8, 1e10])
@pytest.mark.parametrize("seed", range(3))
def test_columns_that_cancel_give_the_optimum_or_a_warning(loss, size, seed):
    columns, exact = cancelling(size, seed)
    y = 1 / (1 + np.exp(-exact)) if loss == "logistic" else exact
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        solution = ds.solve(columns, y, loss=loss)
    assert solution.converged == (not caught)
    if solution.converged:
        assert solution.gap < 1e-6
        assert solution.loss < solution.loss_function.value(y, exact).mean() + 1e-6


def test_fit_reaches_the_optimum_of_columns_that_cancel():
    columns, y = cancelling(1e8, 0)
    pick = ds.FunctionModel(lambda w, X: X[:, w[:, 0].round().astype(int)], [(0, 2)])
    mix = ds.fit(pick, columns, y, basis=ds.Basis.at(pick.bounds, [0, 1, 2], 0, "point"))
    assert mix.gap <= mix.loss < 1e-12
    assert "tolerance" in mix.stopped


def masked(values):
    values = np.ma.array(values, copy=True)
    values[3] = np.ma.masked
    return values


@pytest.mark.parametrize("hold", [masked, lambda values: da.from_array(masked(values), 150)])
@pytest.mark.parametrize(
    "call",
    [
        lambda hold: ds.solve(hold(COLUMNS), Y),
        lambda hold: ds.solve(da.from_array(COLUMNS), hold(Y)),
        lambda hold: ds.solve(COLUMNS, hold(Y)),
        lambda hold: ds.solve(COLUMNS, Y, sample_weight=hold(T)),
        lambda hold: ds.solve(da.from_array(COLUMNS), Y, sample_weight=hold(T)),
        lambda hold: ds.solve(COLUMNS, Y, init=hold(np.ones(4))),
        lambda hold: ds.fit(decay(), hold(T), CURVE, basis=GRID),
        lambda hold: ds.fit(decay(), T, hold(CURVE), basis=GRID),
        lambda hold: ds.fit(ds.Neuron(), T, hold(T > 4), loss="softmax"),
        lambda hold: np.asarray(ds.fit(decay(), T, CURVE, basis=GRID).predict(hold(T))),
        lambda hold: ds.npmle(hold(Y)),
        lambda hold: ds.npmle(Y, scale=hold(1 + T)),
        lambda hold: ds.npmle(Y, sample_weight=hold(T)),
    ],
)
def test_a_masked_value_is_missing(call, hold):
    with pytest.raises(ValueError, match=r"nan|finite"):
        call(hold)


def test_an_index_in_another_order_is_refused():
    frame, y = pd.DataFrame(COLUMNS), pd.Series(Y)
    for call in (
        lambda: ds.solve(frame, y[::-1]),
        lambda: ds.solve(frame, y, sample_weight=y.abs()[::-1]),
        lambda: ds.fit(ds.Neuron(), frame, y[::-1]),
        lambda: ds.npmle(y, scale=y.abs()[::-1]),
    ):
        with pytest.raises(ValueError, match="different orders"):
            call()
    assert ds.solve(frame, y.set_axis(y.index + 1000)).loss == ds.solve(frame, y).loss


def test_no_argument_is_ignored():
    with pytest.raises(ValueError, match="l2 or entropy"):
        ds.solve(COLUMNS, Y, prior=np.ones(4))
    assert ds.solve(COLUMNS, Y, prior=np.ones(4), l2=0).converged
    for options in ({"validation": 0.2}, {"validation": (T, CURVE)}):
        with pytest.raises(ValueError, match="neither"):
            ds.fit(decay(), T, CURVE, basis=GRID, **options)
    with pytest.raises(ValueError, match="max_steps"):
        ds.fit(decay(), T, CURVE, basis=GRID, method="projected-gradient", tol=1e-3)


def test_the_density_of_no_points():
    assert ds.fit(decay(), T, CURVE, basis=GRID).density([]).shape == (0,)
