import numpy as np
import pytest
from scipy.optimize import minimize, nnls
from scipy.stats import wasserstein_distance

import distspace as ds
from distspace.fitting.clock import Clock
from distspace.models.bounded.search import BoundedSearch
from distspace.solver import ConvergenceWarning

rng = np.random.default_rng(0)
t = np.linspace(0, 8, 300)[:, None]
rates = np.concatenate([rng.normal(0.6, 0.05, 400), rng.normal(4, 0.3, 600)])
curve = np.exp(-t * rates).mean(axis=1) + rng.normal(0, 0.002, 300)


def decay(w, X):
    return np.exp(-X * w.T)


def wave(w, X):
    return np.exp(-X * w[:, 0]) * np.cos(X * w[:, 1])


model = ds.FunctionModel(decay, [(0.1, 10)])
waves = ds.FunctionModel(wave, [(0.1, 3), (0, 10)])
ripples = wave(np.array([[0.5, 3], [1, 7], [0.2, 5]]), t).mean(axis=1) + rng.normal(0, 0.01, 300)


def best_loss(columns, y):
    """By non-negative least squares, which is exact on the simplex once `y` is subtracted."""
    system = np.vstack([columns - y[:, None], np.ones(columns.shape[1])])
    weights = nnls(system, np.append(np.zeros(len(y)), 1), maxiter=50_000)[0]
    return np.mean((columns @ weights / weights.sum() - y) ** 2)


def test_hat_columns_match_their_closed_form():
    basis = ds.Basis.at(model.bounds, [2.0, 5.0], [0.5, 1.5])
    x = t[1:] * basis.scales.T / 2
    exact = np.exp(-t[1:] * basis.centres.T) * (np.sinh(x) / x) ** 2
    np.testing.assert_allclose(model.components(basis).columns(t[1:]), exact, rtol=1e-10)


@pytest.mark.parametrize(("axes", "nodes"), [(1, 2), (2, 4), (6, 64)])
def test_the_integration_error_is_near_the_true_one(axes, nodes):
    bounds, X = [(0, 1)] * axes, np.linspace(1, 4, 50)[:, None]
    rough = ds.FunctionModel(lambda w, X: np.exp(-X * w.sum(axis=1)), bounds, nodes=nodes)
    mix = ds.fit(rough, X, X[:, 0], basis=ds.Basis.grid(bounds, 1, "uniform"))
    error = np.sqrt(np.mean((mix.predict(X) - (-np.expm1(-X[:, 0]) / X[:, 0]) ** axes) ** 2))
    assert 0.5 < mix.integration_error / error < 2


def test_the_function_sees_small_blocks_within_bounds():
    def watched(w, X):
        assert len(w) * len(X) <= 1 << 16
        assert ((w >= 0.1) & (w <= 10)).all()
        return decay(w, X)

    long = np.linspace(0, 8, 5000)
    spied = ds.FunctionModel(watched, model.bounds, shape="gaussian", nodes=4)
    mix = ds.fit(spied, long, np.exp(-12 * long) / 2 + 0.5, max_steps=1, random_state=0)
    assert mix.predict(long, draws=100).shape == (5000,)


def test_a_fixed_basis_reaches_the_optimum_from_any_start():
    basis = ds.Basis.grid(model.bounds, 64)
    starts = np.random.default_rng(0).dirichlet(np.full(64, 0.1), 20)
    fits = [ds.fit(model, t, curve, basis=basis, init=start) for start in starts]
    assert np.ptp([mix.predict(t) for mix in fits], axis=0).max() < 1e-6 * curve.std()
    assert fits[0].loss == pytest.approx(best_loss(fits[0].components.columns(t), curve), rel=1e-8)
    assert fits[0].history.loss[-1] == fits[0].loss


@pytest.mark.parametrize("shape", ["point", "hat"])
def test_growth_recovers_two_peaks_as_well_as_a_fine_grid(shape):
    mix = ds.fit(ds.FunctionModel(decay, model.bounds, shape=shape), t, curve, random_state=0)
    assert mix.loss <= best_loss(decay(np.linspace(0.1, 10, 2000)[:, None], t), curve) * 1.0001
    assert wasserstein_distance(mix.sample(5000, 0)[:, 0], rates) < 0.3
    assert mix.gap <= mix.estimated_gap < 1e-4 * mix.loss
    assert len(mix) <= 6


@pytest.mark.parametrize("seed", range(3))
def test_a_curve_without_noise_gets_few_components(seed):
    x = np.linspace(0, 4, 100)
    y = (np.exp(-x) + np.exp(-3 * x)) / 2
    mix = ds.fit(ds.FunctionModel(decay, [(0.1, 5)]), x, y, random_state=seed)
    assert mix.stopped == "the fit is exact"
    assert np.sqrt(np.mean((mix.predict(x) - y) ** 2)) < 1e-6 * y.std()
    assert len(mix) <= 10


def test_sliding_finds_the_width_of_a_component():
    truth = model.components(ds.Basis.at(model.bounds, [3.0], 2.0)).columns(t)[:, 0]
    hats = ds.FunctionModel(decay, model.bounds, shape="hat")
    basis = ds.fit(hats, t, truth, max_components=1, random_state=0).components.basis
    assert (basis.centres.item(), basis.scales.item()) == pytest.approx((3, 2), abs=1e-3)


def test_the_estimated_gap_matches_a_dense_scan():
    mix = ds.fit(waves, t, ripples, max_components=1, random_state=0)
    scan, prediction = wave(ds.Basis.grid(waves.bounds, [60, 400]).centres, t), mix.predict(t)
    slope = 2 * (prediction - ripples) / len(t)
    assert mix.gap < 1e-12
    assert mix.estimated_gap == pytest.approx(slope @ prediction - (slope @ scan).min(), rel=0.02)


@pytest.mark.parametrize(("x_unit", "y_unit", "shift"), [(1e6, 1e-9, 0), (1e-7, 1e6, 1e9)])
def test_units_do_not_matter(x_unit, y_unit, shift):
    scaled = ds.FunctionModel(lambda w, X: y_unit * decay(w, X) + shift, model.bounds / x_unit)
    mix = ds.fit(scaled, t * x_unit, y_unit * curve + shift, random_state=0)
    plain = ds.fit(model, t, curve, random_state=0).predict(t)
    np.testing.assert_allclose((mix.predict(t * x_unit) - shift) / y_unit, plain, atol=1e-5)


def test_sample_weights_count_as_repeated_rows():
    counts = np.random.default_rng(0).integers(0, 3, len(t))
    weighted = ds.fit(model, t, curve, sample_weight=counts, random_state=0)
    repeated = ds.fit(model, t.repeat(counts, axis=0), curve.repeat(counts), random_state=0)
    assert weighted.loss == pytest.approx(repeated.loss, rel=1e-6)


class Quartic(ds.Loss):
    def value(self, y, prediction):
        return (prediction - y) ** 4

    def gradient(self, y, prediction):
        return 4 * (prediction - y) ** 3

    def curvature(self, y, prediction):
        return 12 * (prediction - y) ** 2


@pytest.mark.parametrize(
    "loss",
    ["huber", "quantile", "poisson", "logistic", "log_score", Quartic()],
    ids=lambda loss: getattr(loss, "name", loss),
)
def test_growth_does_no_worse_than_an_independent_solver_on_a_grid(loss):
    x = np.linspace(-2, 2, 80)[:, None]
    bumps = ds.FunctionModel(lambda w, X: np.exp(-((X - w.T) ** 2)), [(-2, 2)])
    y = None if loss == "log_score" else np.random.default_rng(0).uniform(0, 1, 80) * (x[:, 0] > 0)
    columns, J = bumps.evaluate(np.linspace(-2, 2, 30)[:, None], x), ds.losses.as_loss(loss)
    loss = J = J.in_unit(1.0)
    peer = minimize(
        lambda a: J.value(y, columns @ a).mean(),
        np.full(30, 1 / 30),
        bounds=[(1e-12, 1)] * 30,
        constraints={"type": "eq", "fun": lambda a: a.sum() - 1},
        tol=1e-10,
    )
    assert peer.fun * 0.97 < ds.fit(bumps, x, y, loss=loss, random_state=0).loss < peer.fun + 1e-7


def spikes(w, X):
    return np.exp(-0.5 * ((X - w.T) / 0.01) ** 2)


@pytest.mark.parametrize("validation", [0, 0.5])
def test_the_log_score_finds_rows_that_every_starting_point_misses(validation):
    x, counts = np.array([3.0, 250, 251, 777, 901]), np.array([6, 4, 2, 1, 1])
    narrow = ds.FunctionModel(spikes, [(0, 1000)])
    options = {"loss": "log_score", "validation": validation, "random_state": 0}
    mix = ds.fit(narrow, x.repeat(counts), **options)
    nearest = np.abs(mix.components.basis.centres - x).argmin(axis=1)
    np.testing.assert_allclose(np.bincount(nearest, mix.weights), counts / 14, atol=1e-6)
    np.testing.assert_allclose(mix.predict(x), counts / 14, rtol=0.05)


@pytest.mark.parametrize(
    ("basis", "message"),
    [
        (None, r"none of 262,144 points .* x = \[5.0\]"),
        (ds.Basis.grid([(0, 1)], 3, "point"), "row 1 has zero likelihood"),
        (ds.Basis.product([ds.Basis.grid([(0, 1)], 3, "point")]), "row 1 has zero likelihood"),
    ],
)
def test_a_row_that_nothing_explains_is_named(basis, message):
    with pytest.raises(ValueError, match=message) as raised:
        ds.fit(ds.FunctionModel(spikes, [(0, 1)]), [0.5, 5], loss="log_score", basis=basis)
    assert "log=True" not in str(raised.value)


def test_limits_and_warm_starts():
    two = ds.fit(waves, t, ripples, max_components=2, random_state=0)
    three = ds.fit(waves, t, ripples, max_components=3, init=two, random_state=0)
    assert (len(two), len(three)) == (2, 3)
    assert three.history.loss[0] <= two.loss
    assert three.loss < 1.1 * 0.01**2 < two.loss
    hurried = ds.fit(waves, t, ripples, max_seconds=0, random_state=0)
    assert (len(hurried.history.loss), hurried.stopped) == (1, "the time limit was reached")
    basis = ds.Basis.grid(waves.bounds, 12, "point")
    assert len(ds.fit(waves, t, ripples, basis=basis, max_components=3)) == 3
    with pytest.warns(ConvergenceWarning, match="step limit"):
        ds.fit(waves, t, ripples, basis=basis, max_steps=0)


def test_a_round_that_outlasts_the_time_limit_still_counts(monkeypatch):
    propose = BoundedSearch.propose

    def slow(*arguments):
        monkeypatch.setattr(Clock, "seconds_left", lambda _: 0.0)
        return propose(*arguments)

    monkeypatch.setattr(BoundedSearch, "propose", slow)
    monkeypatch.setattr(BoundedSearch, "slide", lambda self, current, reweigh: current)
    losses = ds.fit(waves, t, ripples, loss="huber", max_steps=1, random_state=0).history.loss
    assert losses[1] < 0.9 * losses[0]


def test_the_default_step_limit_warns(monkeypatch):
    monkeypatch.setattr("distspace.models.base.Search.max_rounds", 1)
    with pytest.warns(ConvergenceWarning, match="still improving"):
        ds.fit(waves, t, ripples, random_state=0)


def test_held_out_rows_choose_the_round():
    held = t[1::2], ripples[1::2]
    mix = ds.fit(waves, t[::2], ripples[::2], validation=held, random_state=0)
    assert mix.stopped == "the held-out loss stopped falling"
    error = np.mean((mix.predict(held[0]) - held[1]) ** 2)
    assert np.isclose(error, mix.history.held_out_loss, rtol=1e-9, atol=0).any()
    assert error < 1.05 * mix.history.held_out_loss.min()


def test_the_same_seed_gives_the_same_mixture():
    first, second = (ds.fit(waves, t, ripples, max_steps=2, random_state=3) for _ in range(2))
    np.testing.assert_array_equal(first.weights, second.weights)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda w, X: decay(w, X).T, r"shape \(2, 3\) for 3 rows.*w = \[5.05\]"),
        (lambda w, X: decay(w, X)[:, 0], r"expected \(3, 2\)"),
        (lambda w, X: np.where(w.T == 10, np.nan, decay(w, X)), r"nan at w = \[10.0\]"),
        (lambda w, X: decay(w, X) * 1j, "complex"),
        (lambda w, X: decay(np.negative(w, out=w), X), "read-only"),
    ],
)
def test_a_faulty_function_is_named_with_its_parameters(fn, message):
    basis = ds.Basis.grid(model.bounds, 5, "point")
    with pytest.raises(ValueError, match=message):
        ds.fit(ds.FunctionModel(fn, model.bounds), t, curve, basis=basis)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": None}, "needs targets"),
        ({"y": curve[1:]}, "300 rows, but y has 299"),
        ({"y": np.append(curve[1:], np.nan)}, "row 299"),
        ({"X": np.zeros((0, 1))}, "not empty"),
        ({"basis": ds.Basis.grid([(0, 10)], 4)}, "build it from model.bounds"),
        ({"basis": 64}, "as basis"),
        ({"method": "adam"}, "unknown method"),
        ({"method": "projected-gradient"}, "fixed basis"),
        ({"init": np.ones(3)}, "must be a Mixture"),
        ({"validation": 1.5}, "validation"),
        ({"validation": (np.ones((5, 2)), np.ones(5))}, "2 columns; expected 1"),
        ({"max_components": 0}, "max_components"),
        ({"device": "cuda"}, "runs on the CPU"),
        (
            {"X": np.ones(10**6), "y": np.ones(10**6), "basis": ds.Basis.grid(model.bounds, 10**6)},
            "8,000 GB.*let fit grow one",
        ),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ds.fit(model, **({"X": t, "y": curve} | options))


def test_another_number_of_columns_is_refused_even_where_it_would_broadcast(tmp_path):
    model = ds.FunctionModel(lambda w, X: np.exp(-X * w.T), [(0.1, 5)])
    x = np.linspace(0, 2, 30)
    basis = ds.Basis.grid(model.bounds, 2, shape="point")
    ds.save(ds.fit(model, x, np.exp(-x), basis=basis), tmp_path / "decay.dsm")
    with pytest.raises(ValueError, match="2 columns"):
        ds.load(tmp_path / "decay.dsm", model=model).predict(np.ones((4, 2)))
