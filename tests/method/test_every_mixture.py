"""What every fitted mixture must do. A new model meets these tests by joining `CASES`."""

import functools
import pickle

import matplotlib
import numpy as np
import pytest
from scipy import stats

import distspace as ds

rng = np.random.default_rng(0)
X = rng.uniform(0, 2, (120, 2))
y = np.exp(-X[:, 0]) * np.cos(2 * X[:, 1]) + rng.normal(0, 0.05, 120)
labels = (X[:, 0] * 1.5).astype(int)
BOUNDS = [(0.1, 3), (0, 4)]


def wave(w, X):
    return np.exp(-X[:, :1] * w[:, 0]) * np.cos(X[:, 1:] * w[:, 1])


def logits(w, X):
    return 3 * np.cos(X[:, :1, None] * w[:, :1] + w[:, 1:] * np.arange(3))


def many(w, X):
    return np.tanh(X @ w[:, :2].T + w[:, 2]) * w[:, 3] + w[:, 4]


blocks = [ds.Basis.grid([pair], 4) for pair in BOUNDS]
mixed = ds.Basis.grid(BOUNDS, 3, stats.norm(0, 0.5)) | ds.Basis.sobol(BOUNDS, 8, "point")
CASES = {
    "grid": (ds.FunctionModel(wave, BOUNDS), y, {"basis": ds.Basis.grid(BOUNDS, 6)}),
    "union": (ds.FunctionModel(wave, BOUNDS), y, {"basis": mixed}),
    "grown": (ds.FunctionModel(wave, BOUNDS), y, {}),
    "grown hats": (ds.FunctionModel(wave, BOUNDS, shape="hat", nodes=16), y, {"max_steps": 1}),
    "Algorithm 1": (
        ds.FunctionModel(wave, BOUNDS),
        y,
        {"basis": ds.Basis.grid(BOUNDS, 4), "method": "projected-gradient", "max_steps": 30},
    ),
    "product": (ds.FunctionModel(wave, BOUNDS), y, {"basis": ds.Basis.product(blocks)}),
    "classes": (ds.FunctionModel(logits, BOUNDS), labels, {"loss": "softmax", "max_steps": 2}),
    "Sobol": (
        ds.FunctionModel(many, [(-1, 1)] * 5, nodes=1024),
        y,
        {"basis": ds.Basis.sobol([(-1, 1)] * 5, 16)},
    ),
    "neuron": (ds.Neuron(), y, {}),
    "neuron of hats": (ds.Neuron(20.0), y, {"basis": ds.Neuron.grid(6, "hat", 2, 4)}),
    "neuron of classes": (ds.Neuron(), labels, {"loss": "softmax", "max_steps": 3}),
}
every_case = pytest.mark.parametrize("name", CASES)


@functools.cache
def fitted(name):
    model, targets, options = CASES[name]
    return ds.fit(model, X, targets, random_state=0, **options)


def rms(values):
    return np.sqrt(np.mean(values**2))


@every_case
def test_draws_converge_to_the_prediction_as_the_root_of_their_number(name):
    mix = fitted(name)
    exact, rng = mix.predict(X[:10]), np.random.default_rng(0)
    few, more = (
        rms(np.array([mix.predict(X[:10], draws, rng) - exact for _ in range(30)]))
        for draws in (20, 2000)
    )
    assert 5 < few / more < 20


@every_case
def test_the_reported_loss_is_that_of_the_predictions(name):
    mix = fitted(name)
    loss = ds.losses.as_loss(CASES[name][2].get("loss", "squared"))
    assert mix.loss == pytest.approx(loss.value(CASES[name][1], mix.predict(X)).mean(), rel=1e-7)


@every_case
def test_samples_stay_in_bounds_and_follow_the_density(name):
    mix = fitted(name)
    bounds, draws = mix.components.model.bounds, mix.sample(20_000, random_state=0)
    assert ((bounds[:, 0] <= draws) & (draws <= bounds[:, 1])).all()
    w = np.linspace(*bounds[-1], 20_001)
    density = mix.density(w, axes=len(bounds) - 1)
    assert np.trapezoid(density, w) == pytest.approx(1, abs=0.02)
    mean = np.trapezoid(w * density, w) / np.trapezoid(density, w)
    assert mean == pytest.approx(draws[:, -1].mean(), abs=0.05)


@every_case
def test_a_saved_mixture_predicts_the_same_and_holds_no_rows(name, tmp_path):
    mix, model = fitted(name), CASES[name][0]
    ds.save(mix, tmp_path / "m.dsm")
    loaded = ds.load(tmp_path / "m.dsm", model=None if "neuron" in name else model)
    np.testing.assert_array_equal(loaded.predict(X), mix.predict(X))
    np.testing.assert_array_equal(loaded.history.loss, mix.history.loss)
    assert loaded.rows is None
    assert (loaded.gap, loaded.estimated_gap) == (mix.gap, mix.estimated_gap)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(mix)).predict(X), mix.predict(X))


@every_case
@pytest.mark.parametrize("given", [None, X], ids=["training rows", "given rows"])
def test_compress_keeps_its_limit_and_reports_the_change(name, given):
    mix = fitted(name)
    small = mix.compress(2, given)
    assert len(small) <= 2
    change = rms(small.predict(X) - mix.predict(X))
    assert small.compression_error == pytest.approx(change, abs=1e-9)


@pytest.mark.parametrize("name", ["grid", "grown", "product", "classes", "neuron"])
def test_plot_shows_the_distribution_the_fit_and_the_progress(name, tmp_path):
    matplotlib.use("agg")
    figure = ds.plot(fitted(name), path=tmp_path / "fit.png")
    assert [panel.get_title() for panel in figure.axes] == ["Distribution", "Fit", "Progress"]
    assert all(panel.has_data() for panel in figure.axes)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    matplotlib.pyplot.close(figure)


def test_a_mixture_of_mixtures_has_their_mean_and_density():
    parts, w = [fitted("grid"), fitted("product")], np.array([[1.0, 2.0], [0.5, 3.0]])
    both = ds.Mixture.of(parts, np.array([0.25, 0.75]))
    np.testing.assert_allclose(
        both.density(w), parts[0].density(w) / 4 + parts[1].density(w) * 0.75
    )
    assert both.compress(2, X).compression_error < 0.1 * y.std()
    with pytest.raises(ValueError, match=r"call compress\(count, X\)"):
        both.compress(2)


def test_compress_finds_the_atoms_that_a_grid_spreads_out():
    model, atoms = ds.FunctionModel(wave, BOUNDS), np.array([[0.5, 1.1], [1.3, 3.3]])
    mix = ds.fit(model, X, wave(atoms, X) @ [0.4, 0.6], basis=ds.Basis.grid(BOUNDS, 20, "point"))
    assert np.count_nonzero(mix.weights) > 4
    centres = mix.compress(2).components.basis.centres
    np.testing.assert_allclose(centres[centres[:, 0].argsort()], atoms, atol=1e-5)


def test_a_union_over_one_model_has_an_integration_error_and_an_input_width():
    parts = [fitted("grid"), fitted("product")]
    both = ds.Mixture.of(parts, np.array([0.25, 0.75])).measured_on(parts[0].rows)
    expected = 0.25 * parts[0].integration_error + 0.75 * parts[1].integration_error
    assert both.integration_error == pytest.approx(expected)
    with pytest.raises(ValueError, match="X has 1 columns; expected 2"):
        both.predict(X[:, :1])


@pytest.mark.parametrize(("name", "label"), [("grid", "density"), ("grown", "weight")])
def test_a_union_over_one_model_is_plotted_over_its_parameters(name, label):
    matplotlib.use("agg")
    figure = ds.plot(ds.Mixture.of([fitted(name), fitted("grown")], np.full(2, 0.5)), axes=1)
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == ("w[1]", label)
    matplotlib.pyplot.close(figure)
