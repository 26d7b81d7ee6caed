"""`total`, `baseline` and `noise`, against bounded least squares and convex programs."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

import distspace as ds

pytestmark = pytest.mark.filterwarnings("error")

T = np.geomspace(0.5, 5000, 120)
MODEL = ds.FunctionModel(lambda w, X: np.exp(-X / w.T), {"T2": (1, 1000, "log")})
GRID = ds.Basis.grid(MODEL.bounds, 13, "point")
COLUMNS = np.exp(-T[:, None] / GRID.centres.T)
NOISE = np.random.default_rng(0).normal(0, 0.002, len(T))
CURVE = 0.35 * np.exp(-T / 10) + 0.65 * np.exp(-T / 200) + NOISE
TERMS = np.column_stack([np.ones(len(T)), T / 5000])


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_free_total_and_baseline_are_those_of_bounded_least_squares(unit):
    y = 7 * CURVE + TERMS @ [-2, 0.5]
    low = np.r_[np.zeros(13), -np.inf, -np.inf]
    peer = lsq_linear(np.hstack([COLUMNS, TERMS]), y, (low, np.inf), "bvls", tol=1e-14)
    mix = ds.fit(MODEL, T, unit * y, basis=GRID, total="free", baseline=TERMS)
    assert_allclose(np.r_[mix.total * mix.weights, mix.baseline] / unit, peer.x, atol=1e-5)
    assert mix.loss == pytest.approx(np.mean(peer.fun**2) * unit**2)
    assert mix.gap <= 1e-6 * mix.loss
    assert_allclose(mix.predict(T, baseline=TERMS) / unit, y + peer.fun, atol=1e-6)


@pytest.mark.parametrize("total", ["free", 3.0])
@pytest.mark.parametrize("loss", ["squared", "huber", "poisson"])
def test_any_loss_reaches_the_optimum_of_a_convex_program(loss, total):
    y = 3 * CURVE + 1.5
    y = np.random.default_rng(0).poisson(np.exp(y)) if loss == "poisson" else y + (T[9] == T)
    strengths, offset = cp.Variable(13, nonneg=True), cp.Variable()
    fitted = COLUMNS @ strengths + offset
    losses = {
        "squared": cp.square(fitted - y),
        "huber": cp.huber(fitted - y, 0.01),
        "poisson": cp.exp(fitted) - cp.multiply(y, fitted),
    }
    held = [] if total == "free" else [cp.sum(strengths) == total]
    cp.Problem(cp.Minimize(cp.sum(losses[loss])), held).solve("CLARABEL")
    own = ds.losses.Huber(0.01) if loss == "huber" else loss
    mix = ds.fit(MODEL, T, y, basis=GRID, loss=own, total=total, baseline=True)
    assert_allclose(mix.predict(T), fitted.value, atol=2e-3)
    assert mix.loss == pytest.approx(mix.rows.objective(mix.predict(T)))
    assert mix.loss - mix.gap <= mix.rows.objective(fitted.value) + 1e-9


def test_a_grown_peak_has_the_same_weight_under_any_seed():
    options = {"total": "free", "baseline": True}
    fits = [ds.fit(MODEL, T, 40 * CURVE - 3, random_state=seed, **options) for seed in range(3)]
    weights = [mix.weight_within(1, 45) for mix in fits]
    assert np.ptp(weights) < 0.001
    assert weights[0] == pytest.approx(0.35, abs=0.02)
    assert (fits[0].total, fits[0].baseline) == pytest.approx((40, -3), rel=0.02)
    small = fits[0].compress(2)
    assert_allclose(np.sort(small.components.basis.centres.ravel()), [10, 200], rtol=0.03)
    assert small.total == pytest.approx(40, rel=0.01)


def test_a_total_of_one_that_cannot_reach_the_data_names_the_remedy():
    with pytest.warns(UserWarning, match='total="free"'):
        ds.fit(MODEL, T, 1.5 * CURVE, random_state=0)
    assert ds.fit(MODEL, T, 1.5 * CURVE, total=1, random_state=0).total == 1
    assert ds.fit(MODEL, T, CURVE, random_state=0).total == 1


def test_noise_weighs_the_rows_and_is_checked_against_the_residuals():
    noise = np.linspace(0.002, 0.01, len(T))
    weighted = ds.fit(MODEL, T, CURVE, basis=GRID, total=1, sample_weight=noise**-2)
    known = ds.fit(MODEL, T, CURVE, basis=GRID, total=1, noise=noise)
    assert_allclose(known.weights, weighted.weights, atol=1e-8)
    with pytest.warns(UserWarning, match="times the noise"):
        ds.fit(MODEL, T, CURVE, smooth=True, noise=0.0005)


def test_several_outputs_share_a_total():
    model = ds.FunctionModel(lambda w, X: MODEL.fn(w, X)[..., None] * [1, -2], MODEL.bounds)
    y = 5 * (COLUMNS[:, [4]] + COLUMNS[:, [9]]) * [1, -2] + 3 + NOISE[:, None]
    for options in ({"basis": GRID}, {"smooth": True}):
        mix = ds.fit(model, T, y, total="free", baseline=True, **options)
        assert (mix.total, mix.baseline) == pytest.approx((10, 3), abs=0.02)


def test_joined_mixtures_and_draws_keep_the_total():
    fits = [
        ds.fit(MODEL, T, c * CURVE + c, basis=GRID, total="free", baseline=True) for c in (1, 4)
    ]
    joined = ds.Mixture.of(fits, np.array([0.25, 0.75]))
    assert_allclose(joined.predict(T), 3.25 * fits[0].predict(T))
    assert_allclose(fits[1].predict(T, 20_000, random_state=0), fits[1].predict(T), atol=0.05)


def test_names_and_logarithms_reach_the_basis_the_density_and_draws():
    assert_allclose(GRID.centres.ravel(), np.geomspace(1, 1000, 13))
    mix = ds.Mixture(MODEL.paired(ds.Basis.at(MODEL.bounds, [30], 0.2, "gaussian")), np.ones(1))
    assert mix.density([30.0], "T2") == pytest.approx(1 / (0.2 * np.sqrt(2 * np.pi)))
    assert mix.weight_within(30, 30 * 10**0.2, "T2") == pytest.approx(0.3413, abs=1e-4)
    draws = mix.sample(20_000, random_state=0)
    assert np.log10(draws).std() == pytest.approx(0.2, rel=0.02)
    assert mix.predict([20.0]) == pytest.approx(np.exp(-20 / draws).mean(), rel=0.01)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"T2": (0, 10, "log")}, "'T2'.*must be positive"),
        ({"T2": (1, 10, "ln")}, "bounds must be"),
        ({"T2": (10, 1)}, "low < high"),
    ],
)
def test_bad_bounds(bounds, message):
    with pytest.raises(ValueError, match=message):
        ds.FunctionModel(MODEL.fn, bounds)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"total": "auto"}, "total must be"),
        ({"total": -1}, "total must be"),
        ({"total": "free", "y": -CURVE}, "best total is zero"),
        ({"total": "free", "y": -CURVE, "smooth": True}, "best total is zero"),
        ({"total": "free", "cv": 3}, "takes no total"),
        ({"total": "free", "validation": 0.2}, "cannot be used with validation"),
        ({"total": "free", "model": ds.Neuron()}, "cannot be used with a Neuron"),
        ({"baseline": TERMS[:5]}, "baseline has shape"),
        ({"baseline": TERMS[:, [0, 0]]}, "combination of the others"),
        ({"noise": 0}, "must be positive"),
        ({"noise": 1, "sample_weight": T}, "not both"),
        ({"smooth": -1}, "smooth must be"),
        ({"smooth": True, "basis": GRID}, "takes no basis"),
        ({"smooth": True, "loss": "huber"}, "needs the squared loss"),
        ({"basis": ds.Basis.grid([(1, 1000)], 4)}, "build it from model.bounds"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(ValueError, match=message):
        ds.fit(**{"model": MODEL, "X": T, "y": CURVE} | options)


@pytest.mark.parametrize("loss", ["huber", "quantile", "poisson", "gamma"])
def test_a_free_total_and_baseline_are_found_under_other_losses(loss):
    model = ds.FunctionModel(lambda w, X: np.exp(-X / w.T), {"tau": (0.3, 10, "log")})
    t = np.linspace(0.25, 8, 40)
    truth = 3 + 2 * np.exp(-t / 2)
    y = np.random.default_rng(0).normal(truth, 0.01)
    y = np.exp(y) if loss in ("poisson", "gamma") else y
    mix = ds.fit(model, t, y, total="free", baseline=True, loss=loss, random_state=0)
    assert mix.predict(t) == pytest.approx(truth, abs=0.03)
