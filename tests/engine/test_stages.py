"""The table models' stages, and the rule that stops any model's."""

import numpy as np
import pytest

import distspace as ds
from distspace import DistributionClassifier, DistributionRegressor, Mixture
from distspace.fitting.clock import Clock
from distspace.fitting.stopping import follow
from distspace.losses import Softmax, Squared

MODELS = {
    "trees": ds.Trees(),
    "symmetric trees": ds.Trees(symmetric=True, leaves=8),
    "screened trees": ds.Trees(max_columns=2),
    "radial": ds.Radial(),
    "network": ds.Network(),
    "linear": ds.Linear(),
}


def assert_draws_converge(mixture, X):
    """Sixteen times the draws leave a quarter of the error."""
    exact = mixture.predict(X)

    def error(draws):
        gaps = [mixture.predict(X, draws, random_state=seed) - exact for seed in range(24)]
        return np.sqrt(np.mean(np.square(gaps)))

    few, many = error(100), error(1600)
    assert few < 1e-5 if len(mixture) == 1 else 2.7 < few / many < 6


def fold_of(X, y, loss, outputs):
    rows = ds.Rows(X, y, np.ones(len(y), np.float32), loss)
    train, held = rows.take(np.arange(400)), rows.take(np.arange(400, len(y)))
    return ds.Fold(train, held, np.random.default_rng(0), constant=np.zeros(outputs, np.float32))


@pytest.fixture(scope="module", params=[(name, k) for name in MODELS for k in (1, 5)], ids=str)
def grown(request):
    (name, outputs), rng = request.param, np.random.default_rng(0)
    model, X = MODELS[name].sized(400, outputs), rng.random((600, 3), np.float32)
    X = X * 4 - 2 if model.smooth else X
    signal = (X[:, 2] - X.mean()) / X.std() + rng.normal(0, 0.2, 600)
    y = signal if outputs == 1 else np.digitize(signal, [-1, -0.3, 0.3, 1])
    fold = fold_of(X, y, *((Squared(), ()) if outputs == 1 else (Softmax(), 5)))
    stages = follow(model.stages(fold), Clock())[0].candidates
    weights = rng.dirichlet(np.ones(len(stages)))
    return fold.held_out, stages, weights, *model.combine(stages, weights)


def test_it_learns(grown):
    held, stages, *_ = grown
    losses = [held.objective(stage.prediction) for stage in stages]
    assert losses == pytest.approx([stage.loss for stage in stages], rel=1e-5)
    assert min(losses) < 0.5 * held.objective(0 * stages[0].prediction)


def test_a_blend_predicts_the_blend_of_its_stages(grown):
    held, stages, weights, components, coefficients = grown
    expected = np.tensordot(weights, [stage.prediction for stage in stages], 1).reshape(200, -1)
    assert components.mean(coefficients, held.X) == pytest.approx(expected, abs=2e-3)
    by_columns = np.tensordot(components.columns(held.X[:9]), coefficients, axes=(1, 0))
    assert by_columns == pytest.approx(expected[:9], abs=2e-3)


def test_sampled_hard_trees_average_to_the_soft_tree():
    X = np.random.default_rng(0).random((500, 2), np.float32)
    stage = next(ds.Trees().sized(400, 1).stages(fold_of(X, X[:, 0] * X[:, 1], Squared(), ())))
    tree, X = Mixture(stage.components.take(np.array([0])), np.ones(1)), X[:50]
    errors = [np.std(tree.predict(X, draws, 0) - tree.predict(X)) for draws in (4, 10_000)]
    assert 0 < errors[1] < errors[0] / 15


@pytest.mark.parametrize(
    ("rule", "limit", "kept"),
    [
        ({}, None, [9, 5, 4.9, 6, 4, 7, 8, 1]),
        ({}, 2, [9, 5, 4.9]),
        ({"patience": 1}, None, [9, 5, 4.9, 6]),
        ({"patience": 2}, None, [9, 5, 4.9, 6, 4, 7, 8]),
        ({"patience": 2, "tol": 0.1}, None, [9, 5, 4.9, 6]),
        ({"patience": 2, "candidate": False}, None, [4]),
        ({"ended": "enough"}, None, [9]),
    ],
)
def test_stopping(rule, limit, kept):
    stages = (ds.Stage(None, None, None, loss, **rule) for loss in [9, 5, 4.9, 6, 4, 7, 8, 1])
    assert [stage.loss for stage in follow(stages, Clock(), limit)[0].candidates] == kept


@pytest.mark.parametrize("estimator", [DistributionRegressor, DistributionClassifier])
def test_an_estimators_mixture_is_what_predicts(estimator):
    X = np.random.default_rng(0).normal(size=(300, 3))
    fitted = estimator("fast").fit(X, np.digitize(X[:, 0] * X[:, 1], [-0.3, 0.3]))
    mixture, encoded = fitted.mixture_, fitted.encode(X[:10])
    answers = getattr(fitted, "predict_proba", fitted.predict)(X[:10])
    assert fitted.fitted_.loss.response(mixture.predict(encoded)) == pytest.approx(answers)
    assert 0 <= mixture.gap <= 1e-8 * mixture.loss
    draws = mixture.sample(7, random_state=0)
    assert mixture.components.evaluate(draws, encoded).shape[:2] == (10, 7)
    assert_draws_converge(mixture, encoded)
