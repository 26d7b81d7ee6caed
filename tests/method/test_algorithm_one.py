import numpy as np
import pytest

import distspace as ds
from distspace import ProjectedGradient

x = np.linspace(-1, 1, 40)[:, None]
y = (1 + np.sin(3 * x[:, 0])) / 2
model = ds.FunctionModel(lambda w, X: 4 * np.sin(X * w.T), [(-6, 6)])
basis = ds.Basis.grid(model.bounds, 6)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_the_gradient_is_unbiased(loss):
    row_weights = np.exp(4 * x[:, 0])
    rows = model.prepare(x, y, row_weights, ds.losses.as_loss(loss), None)[1]
    components, rng = model.components(basis), np.random.default_rng(0)
    weights, method = np.array([0, 0, 0.1, 0.9, 0, 0]), ProjectedGradient(batch_size=5)
    draws = np.array([method.gradient(components, weights, rows, rng)[0] for _ in range(1000)])
    columns = components.columns(x)
    exact = columns.T @ rows.slope(columns @ weights)
    errors = draws.std(axis=0) / np.sqrt(len(draws))
    assert (np.abs(draws.mean(axis=0) - exact) < 3.5 * errors).all()
    assert errors.max() < 0.2 * np.abs(exact).max()


@pytest.mark.parametrize("init", [None, np.eye(6)[0]])
@pytest.mark.parametrize("unit", [1, 1e-6])
def test_it_nears_the_optimum_from_any_start_in_any_units(init, unit):
    scaled = ds.FunctionModel(lambda w, X: unit * model.fn(w, X), model.bounds)
    best = ds.fit(scaled, x, unit * y, basis=basis)
    options = {"method": ProjectedGradient(16, 2), "max_steps": 400, "random_state": 0}
    mix = ds.fit(scaled, x, unit * y, basis=basis, init=init, **options)
    assert 0 <= mix.loss - best.loss <= min(mix.gap, 0.05 * best.loss)
    assert len(mix.history.loss) == 401
