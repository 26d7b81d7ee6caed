import numpy as np
import pytest

import distspace as ds

x = np.linspace(0, 3, 60)[:, None]
rates, pitches = ds.Basis.grid([(0, 2)], 5, "point"), ds.Basis.grid([(1, 5)], 5, "point")
wave = ds.FunctionModel(lambda w, X: np.exp(-X * w[:, 0]) * np.cos(X * w[:, 1]), [(0, 2), (1, 5)])


def test_two_independent_blocks_are_recovered():
    first, second = np.array([0.5, 0, 0, 0, 0.5]), np.array([0, 0.7, 0, 0, 0.3])
    y = (np.exp(-x * rates.centres.T) @ first) * (np.cos(x * pitches.centres.T) @ second)
    mix = ds.fit(wave, x, y, basis=ds.Basis.product([rates, pitches]), random_state=0)
    np.testing.assert_allclose(mix.components.factors[1], second, atol=0.01)
    assert mix.loss < 1e-4 * y.var()
    assert (np.diff(mix.history.loss) <= 0).all()
    assert mix.gap is None
    assert abs(np.corrcoef(mix.sample(5000, 0).T)[0, 1]) < 0.05

    again = ds.fit(wave, x, y, basis=mix.components.basis, init=mix, random_state=0)
    assert again.history.loss[0] == pytest.approx(mix.loss)


def test_a_tied_layer_matches_the_mixture_of_one_unit():
    bounds, y = [(-1, 1), (0, 3)], np.sin(2 * x[:, 0]) / 4
    unit = ds.FunctionModel(lambda w, X: w[:, 0] * np.tanh(3 * (X - w[:, 1])), bounds)
    layer = ds.FunctionModel(
        lambda w, X: np.mean([unit.fn(part, X) for part in np.split(w, 8, axis=1)], axis=0),
        bounds * 8,
        nodes=256,
    )
    block = ds.Basis.grid(bounds, [2, 4])
    mix = ds.fit(layer, x, y, basis=ds.Basis.product([block] * 8, tied=True), random_state=0)
    assert len(mix.components.factors) == 1
    np.testing.assert_allclose(
        mix.predict(x), ds.fit(unit, x, y, basis=block).predict(x), atol=0.02
    )


def test_tied_blocks_that_multiply_are_solved():
    weights = np.array([0, 0.6, 0, 0, 0.4])
    model = ds.FunctionModel(lambda w, X: np.exp(-X * w.sum(axis=1)), [(0, 2)] * 3)
    y = (np.exp(-x * rates.centres.T) @ weights) ** 3
    mix = ds.fit(model, x, y, basis=ds.Basis.product([rates] * 3, tied=True), random_state=0)
    assert mix.loss < 1e-4 * y.var()


def test_starting_weights_must_match_the_blocks():
    with pytest.raises(ValueError, match="2 sets of weights"):
        ds.fit(wave, x, x[:, 0], basis=ds.Basis.product([rates, pitches]), init=[np.ones(5)])
