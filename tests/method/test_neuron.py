import numpy as np
import pytest
from scipy import stats

import distspace as ds
from distspace.basis.envelopes import Gaussian
from distspace.models.bounded import BasisComponents
from distspace.models.neuron.leave_one_out import left_out_losses
from distspace.models.neuron.ridges import _gaussian_ramp
from distspace.models.rows import Rows
from distspace.models.weighing import weigh


def data(function, rows=400, inputs=1, noise=0.0):
    rng = np.random.default_rng(0)
    X, X_test = rng.uniform(-1, 1, (rows, inputs)), rng.uniform(-0.95, 0.95, (500, inputs))
    y = function(*X.T)
    return X, y + noise * rng.normal(size=y.shape), X_test, function(*X_test.T)


def error(mix, X, y):
    return np.sqrt(np.mean((mix.predict(X) - y) ** 2))


def wavy(x):
    return np.exp(x) * np.sin(7 * x)


def prepared(inputs):
    X, y, *_ = data(lambda *x: x[0], inputs=inputs)
    return ds.Neuron(3.0).prepare(X, y, None, ds.losses.Squared(), None)[0], X


@pytest.mark.parametrize("shape", ["hat", "gaussian", "uniform", "point"])
def test_the_closed_form_is_the_average_over_offsets(shape):
    model, X = prepared(2)
    centres = [[1, 0.6, 0.8, 0.1], [-0.5, 1, 0, -2.3], [1, -1, 1, 2.0], [-1, 0.6, 0.8, 0.1]]
    basis = ds.Basis.at(model.bounds, centres, [0, 0, 0, 0.7], shape)
    X, levels = 3 * X[:20], np.tile((np.arange(20_000)[:, None] + 0.5) / 20_000, 4)
    twin = [model.evaluate(basis.quantiles(np.full(20_000, i), levels), X) for i in range(4)]
    np.testing.assert_allclose(model.paired(basis).columns(X), np.mean(twin, axis=2).T, atol=1e-4)


def test_the_tabulated_ramp_is_exact_to_round_off():
    t = np.linspace(-9, 9, 9999).reshape(3, -1)
    np.testing.assert_allclose(_gaussian_ramp(t), Gaussian().ramp(t), rtol=0, atol=1e-14)


def test_any_start_gives_the_same_predictions_on_nearly_dependent_columns():
    X, y, X_test, _ = data(wavy, 300)
    starts, basis = np.random.default_rng(0).dirichlet(np.full(64, 0.3), 8), ds.Neuron.grid(32)
    fits = [ds.fit(ds.Neuron(2000.0), X, y, basis=basis, init=start) for start in starts]
    assert np.ptp([mix.predict(X_test) for mix in fits], axis=0).max() < 1e-9


@pytest.mark.parametrize(
    ("loss", "outputs", "tolerance"),
    [("squared", (), 1e-6), ("squared", (2,), 0.1), ("poisson", (), 0.1)],
)
def test_left_out_losses_are_those_of_solving_again_without_each_row(loss, outputs, tolerance):
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(40, 3, *outputs))
    y = ds.losses.as_loss(loss).response(columns.mean(axis=1)) * rng.uniform(
        0.5, 1.5, (40, *outputs)
    )
    rows = Rows(columns, y, rng.uniform(1, 2, 40), ds.losses.as_loss(loss))
    solved, twin = weigh(None, rows, columns, None), []
    for row in range(40):
        others = rows.take(np.delete(np.arange(40), row))
        twin.append(weigh(None, others, others.X, None).weights @ columns[row])
    optimism = left_out_losses(solved).sum() - solved.loss
    assert optimism == pytest.approx(rows.objective(np.array(twin)) - solved.loss, rel=tolerance)


@pytest.mark.parametrize(("scales", "shape"), [(0.2, "hat"), ([0, 0, 0.2], stats.logistic())])
def test_other_bases_fall_back_on_quadrature(scales, shape):
    model, X = prepared(1)
    basis = ds.Basis.at(model.bounds, [[1, 0.5, 0.1]], scales, shape)
    components = model.paired(basis)
    np.testing.assert_array_equal(components.columns(X), BasisComponents(model, basis).columns(X))
    assert components.integration_error(np.ones(1), X) > 0


@pytest.mark.parametrize("outputs", [(), (3,)])
def test_the_table_predicts_as_the_columns_do(outputs):
    X, y, *_ = data(lambda a, b: np.multiply.outer(wavy(a) * b, np.ones(outputs)), 150, 2)
    mix = ds.fit(ds.Neuron(), X, y, max_steps=4, random_state=0)
    X = np.concatenate([X, 30 * X])
    for weights in (mix.weights, mix.weights[::-1] / 2):
        twin = np.tensordot(mix.components.columns(X), weights, axes=(1, 0))
        np.testing.assert_allclose(mix.components.mean(weights, X), twin, atol=1e-9)
        assert mix.components._table_of[0][1] is not None


@pytest.mark.parametrize(
    ("function", "rows", "inputs", "noise", "bound"),
    [
        (wavy, 400, 1, 0, 1e-5),
        (lambda x: x + 0.1 * np.sin(40 * x), 400, 1, 0, 1e-5),
        (lambda x: np.column_stack([wavy(x), x**2]), 400, 1, 0, 1e-5),
        (lambda x: 2 * x + 1, 50, 1, 0, 1e-5),
        (lambda x: 0 * x + 7, 50, 1, 0, 1e-9),
        (lambda x, y: np.sin(x + y**2), 800, 2, 0, 1e-4),
        (wavy, 400, 1, 0.1, 0.035),
        (lambda *x: np.tanh(x[0] + x[1] - x[2]) + x[3] ** 2, 500, 6, 0.05, 0.05),
    ],
)
def test_defaults_approximate_well(function, rows, inputs, noise, bound):
    X, y, *test = data(function, rows, inputs, noise)
    assert error(ds.fit(ds.Neuron(), X, y, random_state=0), *test) < bound


@pytest.mark.parametrize(("unit", "shift"), [(1e6, 1e9), (1e-9, 0)])
def test_units_do_not_matter(unit, shift):
    X, y, X_test, _ = data(wavy, noise=0.1)
    plain = ds.fit(ds.Neuron(), X, y, random_state=0).predict(X_test)
    mix = ds.fit(ds.Neuron(), X * unit + shift, y * unit + shift, random_state=0)
    np.testing.assert_allclose(
        (mix.predict(X_test * unit + shift) - shift) / unit, plain, atol=1e-5
    )


def test_every_row_has_a_say_in_the_smoothness(monkeypatch):
    X, y, *test = data(wavy, 200, noise=0.3)

    def spread_over_splits():
        errors = [error(ds.fit(ds.Neuron(), X, y, random_state=seed), *test) for seed in range(5)]
        return np.mean(errors), max(errors)

    pooled = spread_over_splits()
    monkeypatch.setattr("distspace.models.neuron.leave_one_out.LEAVE_OUT_COST", -1)
    assert np.less(pooled, spread_over_splits()).all()


def test_a_row_of_zero_weight_changes_nothing():
    X, y, X_test, _ = data(wavy, 100, noise=0.1)
    weights = np.append(np.ones(100), 0)
    mix = ds.fit(
        ds.Neuron(), np.append(X, 1e9), np.append(y, 1e9), sample_weight=weights, random_state=0
    )
    plain = ds.fit(ds.Neuron(), X, y, random_state=0)
    np.testing.assert_allclose(mix.predict(X_test), plain.predict(X_test))


@pytest.mark.parametrize("far", [1e6, -1e300])
def test_one_far_input_does_not_spoil_the_fit(far):
    X, y, *test = data(wavy, noise=0.1)
    X[0] = far
    assert error(ds.fit(ds.Neuron(), X, y, random_state=0), *test) < 0.05


def test_a_given_amplitude_bounds_the_slope():
    X, y, *_ = data(wavy)
    mix = ds.fit(ds.Neuron(amplitude=2.0), X, y, random_state=0)
    x = np.linspace(-1, 1, 500)
    assert mix.components.model.amplitude == 2
    assert 0.5 < np.abs(np.gradient(mix.predict(x), x)).max() < 2.02


def test_held_out_rows_choose_the_amplitude_for_a_fixed_basis():
    basis = ds.Neuron.grid(64)
    clean, noisy = (
        ds.fit(ds.Neuron(), *data(wavy, noise=noise)[:2], basis=basis) for noise in (0, 0.3)
    )
    assert clean.components.model.amplitude > noisy.components.model.amplitude
    assert error(clean, *data(wavy)[2:]) < 1e-5
    assert error(noisy, *data(wavy)[2:]) < 0.1


@pytest.mark.parametrize("loss", ["logistic", "poisson", "quantile"])
def test_other_losses_recover_their_target(loss):
    X, truth, *test = data(lambda x: np.sin(3 * x), 2000)
    rng = np.random.default_rng(1)
    y = {
        "logistic": rng.random(2000) < 1 / (1 + np.exp(-truth)),
        "poisson": rng.poisson(np.exp(truth)),
        "quantile": truth + rng.standard_cauchy(2000) / 3,
    }[loss]
    assert error(ds.fit(ds.Neuron(), X, y, loss=loss, random_state=0), *test) < 0.2


def test_a_class_may_be_absent():
    X = data(wavy, 60)[0]
    mix = ds.fit(ds.Neuron(), X, 2 * (X[:, 0] > 0), loss="softmax", max_steps=3, random_state=0)
    assert mix.predict([-0.5, 0.5]).argmax(axis=1).tolist() == [0, 2]


def test_a_component_limit_ends_the_path_early():
    X, y, *test = data(wavy)
    mix = ds.fit(ds.Neuron(), X, y, max_components=12, random_state=0)
    assert len(mix) <= 12
    assert len(mix.history.loss) < 20
    assert error(mix, *test) < 0.01


def test_a_warm_start_goes_on_from_where_it_was():
    X, y, *test = data(wavy)
    early = ds.fit(ds.Neuron(), X, y, max_steps=4, validation=0, random_state=0)
    later = ds.fit(ds.Neuron(), X, y, init=early, validation=0, random_state=0)
    assert later.history.loss[0] <= early.loss * (1 + 1e-9)
    assert error(later, *test) < 1e-5 < error(early, *test)


def test_many_rows_are_sampled_for_growth_and_all_solved(monkeypatch):
    monkeypatch.setattr("distspace.models.neuron.model.MOST_ROWS", 200)
    X, y, *test = data(wavy, 5000, noise=0.1)
    mix = ds.fit(ds.Neuron(), X, y, random_state=0)
    assert mix.loss == pytest.approx(error(mix, X, y) ** 2)
    assert error(mix, *test) < 0.015


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_very_few_rows_fit(rows):
    X, y, X_test, _ = data(wavy, rows)
    assert np.abs(ds.fit(ds.Neuron(), X, y, random_state=0).predict(X_test)).max() < 50


def test_bad_input_is_refused():
    model, X = prepared(2)
    mix = ds.fit(model, X, X[:, 0], max_steps=0)
    with pytest.raises(ValueError, match="3 columns; expected 2"):
        mix.predict(np.ones((4, 3)))
    with pytest.raises(ValueError, match="row 1, column 0 is nan"):
        mix.predict([[0, 0], [np.nan, 0]])
    with pytest.raises(ValueError, match=r"Neuron\.grid"):
        ds.Basis.grid(ds.Neuron().bounds, 4)
    with pytest.raises(ValueError, match="amplitude must be positive"):
        ds.Neuron(-1)


def test_a_loss_with_a_name_of_its_own_gets_the_targets_units():
    class Own(ds.losses.Squared):
        name, of_residual = "own", False

    X, y, X_test, y_test = data(lambda x: 1e9 + 1e7 * np.sin(3 * x), rows=200)
    mix = ds.fit(ds.Neuron(), X, y, loss=Own(), max_steps=6, random_state=0)
    assert error(mix, X_test, y_test) < 1e5


@pytest.mark.filterwarnings("error")
def test_steep_counts_on_few_rows_are_fitted_without_overflow():
    rng = np.random.default_rng(3)
    x = rng.uniform(-2, 2, 60)
    mix = ds.fit(ds.Neuron(), x, rng.poisson(np.exp(3 * x)), loss="poisson", random_state=0)
    np.testing.assert_allclose(mix.predict([1.0, 1.5]), [3, 4.5], atol=0.3)
