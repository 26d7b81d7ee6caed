"""One battery for every family that an effort uses."""

from dataclasses import replace

import numpy as np
import pytest

from distspace import DistributionClassifier, DistributionRegressor, Mixture
from distspace.losses import Softmax, Squared
from distspace.models.tabular.family import Fold, Targets
from distspace.models.tabular.screening import ScreenedTrees
from distspace.tables.efforts import plan_for

FAMILIES = {family.name: family for family in plan_for("fast", 400, 3, 1).families}
FAMILIES["symmetric trees"] = replace(FAMILIES["trees"], symmetric=True, leaves=8)
FAMILIES["screened trees"] = ScreenedTrees(FAMILIES["trees"], 2)


def assert_draws_converge(mixture, X):
    """Sixteen times the draws leave a quarter of the error."""
    exact = mixture.predict(X)

    def error(draws):
        gaps = [mixture.predict(X, draws, random_state=seed) - exact for seed in range(24)]
        return np.sqrt(np.mean(np.square(gaps)))

    few, many = error(100), error(1600)
    assert few < 1e-5 if len(mixture) == 1 else 2.7 < few / many < 6


@pytest.fixture(scope="module", params=[(name, k) for name in FAMILIES for k in (1, 5)], ids=str)
def grown(request):
    (name, outputs), rng = request.param, np.random.default_rng(0)
    X = rng.random((600, 3), np.float32)
    X = X * 4 - 2 if FAMILIES[name].smooth else X
    signal = (X[:, 0] - X.mean()) / X.std() + rng.normal(0, 0.2, 600)
    y = signal if outputs == 1 else np.digitize(signal, [-1, -0.3, 0.3, 1])
    loss, offset = (Squared(), ()) if outputs == 1 else (Softmax(), 5)
    targets = Targets(loss, y, np.ones(600, np.float32), np.zeros(offset, np.float32))
    parts = [(X[rows].T, targets.take(rows)) for rows in (slice(400), slice(400, None))]
    fold = Fold(*parts[0], *parts[1], rng)
    path = FAMILIES[name].grow(fold)
    stage_weights = rng.dirichlet(np.ones(len(path.held_scores)))
    return fold, path, stage_weights, *path.blend(stage_weights)


def test_it_learns(grown):
    fold, path, *_ = grown
    losses = map(fold.held_targets.mean_loss, path.held_scores)
    assert min(losses) < 0.5 * fold.held_targets.mean_loss(fold.held_targets.zero_scores())


def test_a_blend_predicts_the_blend_of_its_stages(grown):
    fold, path, stage_weights, components, coefficients = grown
    expected = np.tensordot(stage_weights, path.held_scores, axes=1).T
    X = fold.held_features.T
    assert components.mean(coefficients, X) == pytest.approx(expected, abs=2e-3)
    by_columns = np.tensordot(components.columns(X[:9]), coefficients, axes=(1, 0))
    assert by_columns == pytest.approx(expected[:9], abs=2e-3)


def test_draws_converge_to_the_closed_form(grown):
    fold, _, _, components, coefficients = grown
    mixture = Mixture(components, coefficients / coefficients.sum())
    assert_draws_converge(mixture, fold.held_features.T[:20])


def test_sampled_hard_trees_average_to_the_soft_tree():
    rng = np.random.default_rng(0)
    X = rng.random((500, 2), np.float32)
    ones, zero = np.ones(500, np.float32), np.zeros((), np.float32)
    rows = X.T, Targets(Squared(), X[:, 0] * X[:, 1], ones, zero)
    first = FAMILIES["trees"].grow(Fold(*rows, *rows, rng)).trees.take(np.array([0]))
    tree, X = Mixture(first, np.ones(1)), X[:50]
    errors = [np.std(tree.predict(X, draws, 0) - tree.predict(X)) for draws in (4, 10_000)]
    assert 0 < errors[1] < errors[0] / 15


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
