"""Smooth distributions, their refits, their files and their plots."""

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import nnls

import distspace as ds
from distspace.solver.nonnegative import find_span, solve_nonnegative

pytestmark = pytest.mark.filterwarnings("error")

T = np.geomspace(0.5, 10_000, 150)
MODEL = ds.FunctionModel(lambda w, X: np.exp(-X / w.T), {"T2": (1, 3000, "log")})
DECADES, STEP = np.linspace(0, np.log10(3000), 400, retstep=True)
W = (10**DECADES).clip(1, 3000)
TRUTH = 0.35 * stats.norm.pdf(DECADES, 1, 0.15) + 0.65 * stats.norm.pdf(DECADES, 2.4, 0.2)
CLEAN = np.exp(-T[:, None] / W) @ TRUTH * STEP


def fit(seed=0, unit=50.0, **options):
    y = unit * (CLEAN + np.random.default_rng(seed).normal(0.04, 0.002, len(T)))
    return ds.fit(MODEL, T, y, **{"total": "free", "baseline": True, "smooth": True} | options)


def test_two_humps_are_recovered_in_any_unit_and_the_gap_bounds_the_closest_fit():
    mix = fit()
    assert np.abs(mix.density(W) - TRUTH).sum() * STEP < 0.15
    assert mix.density(W).sum() * STEP == pytest.approx(1, abs=1e-3)
    assert (mix.total, mix.baseline) == pytest.approx((50, 2), rel=0.01)
    assert_allclose(fit(unit=5e-8).weights, mix.weights, atol=1e-5)
    columns, y = mix.components.columns(T), mix.rows.y
    closest = nnls(columns - columns.mean(axis=0), y - y.mean())[1] ** 2 / len(y)
    assert mix.loss == pytest.approx(np.mean((y - mix.fitted_values) ** 2))
    assert mix.loss - mix.gap <= closest * (1 + 1e-9) <= mix.loss < 1.1 * closest


def test_a_known_total_is_kept():
    mix = fit(total=50)
    assert mix.total == 50
    assert np.std(mix.rows.y - mix.fitted_values) < 0.11


def test_a_number_sets_the_width():
    y = np.exp(-T / 50) + np.random.default_rng(0).normal(0, 0.002, len(T))
    density = ds.fit(MODEL, T, y, total="free", smooth=0.25).density(W) * STEP
    assert np.sqrt(density @ (DECADES - density @ DECADES) ** 2) == pytest.approx(0.25, rel=0.05)


def test_exact_data_of_a_spike_give_a_spike():
    mix = ds.fit(MODEL, T, 3 * np.exp(-T / 50), total="free", smooth=True)
    assert mix.weight_within(48, 52) > 0.99


def test_a_map_over_two_parameters():
    def recovery(w, X):
        return (1 - 2 * np.exp(-X[:, :1] / w[:, 0])) * np.exp(-X[:, 1:] / w[:, 1])

    rng = np.random.default_rng(0)
    X = np.stack(np.meshgrid(np.geomspace(1, 5000, 14), np.geomspace(1, 5000, 20)), 2).reshape(
        -1, 2
    )
    w = 10 ** rng.normal(np.repeat([[1.3, 1], [2.4, 2.1]], [600, 1400], axis=0), 0.12)
    y = 9 * recovery(w, X).mean(axis=1) + rng.normal(0, 0.02, len(X))
    model = ds.FunctionModel(recovery, {"T1": (1, 1000, "log"), "T2": (1, 1000, "log")})
    mix = ds.fit(model, X, y, total="free", smooth=True)
    assert mix.weight_within([1, 1], [70, 35]) == pytest.approx(0.3, abs=0.02)
    low, high = mix.bootstrap(20, random_state=0).weight_interval(70, 1000, "T1", level=0.99)
    assert 0.66 < low < high < 0.74
    peaks = mix.density([[20, 10], [250, 125], [20, 125], [250, 10]])
    assert peaks[:2].min() > 20 * peaks[2:].max()
    panel = drawn(mix).axes[0]
    assert (panel.get_xlabel(), panel.get_ylabel(), panel.get_yscale()) == ("T1", "T2", "log")


def test_intervals_and_bands_cover_and_are_short():
    truth, shown = TRUTH[W < 50].sum() * STEP, 0.1 * TRUTH.max() < TRUTH
    ends, inside = [], []
    for seed in range(25):
        refits = fit(seed).bootstrap(60, random_state=seed)
        low, high = refits.band(W[shown])
        ends.append(refits.weight_interval(1, 50))
        inside.append((low <= TRUTH[shown]) & (TRUTH[shown] <= high))
    low, high = np.transpose(ends)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.8
    assert np.mean(high - low) < 0.025
    assert np.mean(inside) > 0.85


@pytest.mark.parametrize("options", [{}, {"noise": 0.01}, {"loss": ds.losses.Huber(1.0)}])
def test_refits_of_two_components_have_the_spread_of_linear_regression(options):
    columns = np.exp(-T[:, None] / [10, 200])
    y = columns @ [2, 3] + np.random.default_rng(0).normal(0, 0.01, len(T))
    mix = ds.fit(MODEL, T, y, basis=ds.Basis.at(MODEL.bounds, [10, 200]), total="free", **options)
    refits = mix.bootstrap(200, random_state=0)
    spread = (refits.totals[:, None] * refits.weights).std(axis=0)
    assert_allclose(spread, 0.01 * np.linalg.inv(columns.T @ columns).diagonal() ** 0.5, rtol=0.2)
    assert_allclose(refits[3].predict(T), columns @ refits.weights[3] * refits.totals[3])


def test_refits_of_a_grown_fit_can_move_its_spikes():
    y = np.exp(-T / 50) + np.random.default_rng(0).normal(0, 0.01, len(T))
    refits = ds.fit(MODEL, T, y, random_state=0).bootstrap(30, random_state=0)
    medians = [np.median(mix.sample(201, random_state=0)) for mix in refits]
    assert len(set(medians)) > 5
    assert np.median(medians) == pytest.approx(50, rel=0.05)


def test_files_keep_the_total_the_axes_and_the_refits(tmp_path):
    refits = fit().bootstrap(20, random_state=0)
    ds.save(refits, tmp_path / "refits.dsm")
    loaded = ds.load(tmp_path / "refits.dsm", model=MODEL)
    assert_allclose(loaded.band(W, "T2"), refits.band(W))
    assert_allclose(loaded.mixture.predict(T), refits.mixture.fitted_values)
    with pytest.raises(ValueError, match="no training rows"):
        loaded.mixture.bootstrap()


def drawn(fitted):
    matplotlib.use("Agg")
    pyplot.close(figure := ds.plot(fitted))
    return figure


def test_the_plot_has_named_axes_a_band_the_fit_and_residuals():
    mix = fit(noise=0.1)
    density, curve, residuals = drawn(mix.bootstrap(20, random_state=0)).axes
    assert (density.get_xlabel(), density.get_xscale()) == ("T2", "log")
    assert density.get_legend().get_texts()[0].get_text() == "90% band"
    x, y = curve.lines[1].get_data()
    assert_allclose(y, mix.predict(x))
    assert_allclose(residuals.lines[0].get_ydata(), (mix.rows.y - mix.fitted_values) / 0.1)


def test_a_level_needs_a_band_and_noise_is_no_switch():
    with pytest.raises(ValueError, match="level is that of a band"):
        ds.plot(fit(), level=0.95)
    with pytest.raises(ValueError, match="standard deviation of y, not True"):
        fit(noise=True)


@pytest.mark.parametrize("seed", range(3))
def test_the_working_set_and_the_span_give_what_nnls_gives_on_everything(seed):
    columns = np.exp(-T[:, None] / W)
    y = CLEAN + np.random.default_rng(seed).normal(0, 0.01, len(T))
    span = find_span(columns)
    found = solve_nonnegative(span.T @ columns, y @ span, np.array([0, 200]))
    assert span.shape[1] < 50
    assert np.linalg.norm(columns @ found - y) == pytest.approx(nnls(columns, y)[1], rel=1e-7)
