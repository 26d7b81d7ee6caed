"""Seeded random problems, against CVXPY, ArviZ and the gap in plain NumPy."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, ndtr, softmax
from sklearn.isotonic import IsotonicRegression

import distspace as ds
from distspace.losses import LOSSES, as_loss

pytestmark = [
    pytest.mark.filterwarnings("error::distspace.solver.ConvergenceWarning"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]

# Each row's loss in CVXPY's terms.
CONIC = {
    "squared": lambda p, y: cp.square(p - y),
    "huber": lambda p, y: cp.huber(p - y, 2) / 2,
    "quantile": lambda p, y: 0.01 * cp.logistic((p - y) / 0.01) - 0.5 * (p - y),
    "poisson": lambda p, y: cp.exp(p) - cp.multiply(y, p) - y + y * np.log(np.maximum(y, 1)),
    "tweedie": lambda p, y: 2 * cp.exp(p / 2) + 2 * cp.multiply(y, cp.exp(-p / 2)) - 4 * y**0.5,
    "gamma": lambda p, y: cp.multiply(y, cp.exp(-p)) + p - np.log(y) - 1,
    "logistic": lambda p, y: cp.logistic(p) - cp.multiply(y, p),
    "softmax": lambda p, y: cp.log_sum_exp(p, axis=1) - p[np.arange(len(y)), y],
    "log_score": lambda p, y: -cp.log(p),
}


def random_problem(name, rng, rows, count):
    """Columns of random rank and uneven scale, with targets that suit the loss."""
    rank = rng.integers(1, count + 1)
    outputs = (3,) if name == "softmax" else ()
    columns = rng.normal(size=(rows, *outputs, rank)) @ rng.normal(size=(rank, count)) / rank**0.5
    columns *= 10 ** rng.uniform(-1, 0.5, count)
    truth = columns @ rng.dirichlet(np.full(count, 0.2))
    if name == "log_score":
        return np.exp(-(columns**2)), None
    if name == "softmax":
        return columns.transpose(0, 2, 1), (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)
    noisy = truth + rng.logistic(size=rows) * rng.choice([0.01, 1])
    if name in ("tweedie", "gamma"):
        return columns, rng.gamma(2, np.exp(truth) / 2)
    return columns, {"poisson": rng.poisson(np.exp(truth)), "logistic": noisy > 0}.get(name, noisy)


def plain_gap(columns, y, weights, loss, share=None):
    share = np.full(len(columns), 1 / len(columns)) if share is None else share
    slope = as_loss(loss).gradient(y, np.tensordot(columns, weights, (1, 0)))
    gradient = np.einsum("r,rj...,r...->j...", share, columns, slope).reshape(len(weights), -1)
    return gradient.sum(axis=1) @ weights - gradient.sum(axis=1).min()


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("seed", range(6))
def test_every_loss_and_penalty_against_cvxpy(name, seed):
    rng = np.random.default_rng(seed)
    rows, count = rng.integers(2, 60), rng.integers(2, 200 if seed < 2 else 30)
    columns, y = random_problem(name, rng, rows, count)
    share, prior = rng.dirichlet(np.ones(rows)), rng.dirichlet(np.full(count, 5))
    l2, entropy = [(0, 0), (0, 0), (0, 0), (0.1, 0), (0, 0.05), (0.01, 1e-4)][seed]
    options = {"l2": l2, "entropy": entropy, "prior": prior}
    loss = as_loss(name).in_unit(1.0)
    solution = ds.solve(columns, y, loss=loss, sample_weight=share, **options)

    alpha = cp.Variable(count, nonneg=True)
    flat = np.moveaxis(columns, 1, -1).reshape(-1, count)
    prediction = cp.reshape(flat @ alpha, (rows, *columns.shape[2:]), order="C")
    objective = share @ CONIC[name](prediction, y) + l2 * cp.sum_squares(alpha - prior)
    if entropy:
        objective += entropy * cp.sum(cp.rel_entr(alpha, prior))
    optimum = cp.Problem(cp.Minimize(objective), [cp.sum(alpha) == 1]).solve("CLARABEL")

    assert solution.loss == pytest.approx(optimum, rel=1e-6, abs=1e-7)
    alpha.value = solution.weights
    assert solution.loss == pytest.approx(objective.value, rel=1e-9, abs=1e-13)
    assert solution.gap <= 1e-8 * abs(solution.loss) + 1e-12


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(("rows", "count"), [(6000, 100), (300, 400)])
def test_larger_problems_are_certified(name, rows, count):
    columns, y = random_problem(name, np.random.default_rng(rows), rows, count)
    solution = ds.solve(columns, y, loss=name)
    gap = plain_gap(columns, y, solution.weights, solution.loss_function)
    assert gap <= 1e-8 * abs(solution.loss) + 1e-12
    assert solution.gap == pytest.approx(gap, abs=1e-11)


@pytest.mark.parametrize("seed", range(20))
def test_least_squares_at_any_scale_offset_and_rank(seed):
    rng = np.random.default_rng(seed)
    columns, y = random_problem("squared", rng, rng.integers(1, 300), rng.integers(1, 300))
    expected = ds.solve(columns, y)
    scale = 10 ** rng.uniform(-9, 9)
    offset = scale * 1e6 * rng.normal(size=len(y))
    moved = ds.solve(scale * columns + offset[:, None], scale * y + offset)
    assert moved.loss / scale**2 == pytest.approx(expected.loss, rel=1e-6, abs=1e-15)
    assert plain_gap(columns, y, moved.weights, "squared") < 1e-7


def test_useless_columns_of_a_huge_scale_do_not_hide_the_answer():
    rng = np.random.default_rng(0)
    columns, y = random_problem("squared", rng, 500, 20)
    with_junk = ds.solve(np.c_[1e12 * (1 + rng.random((500, 2))), columns], y)
    assert with_junk.loss <= ds.solve(columns, y).loss * (1 + 1e-8)


def test_many_steps_give_the_isotonic_regression_in_either_order_of_storage():
    rng = np.random.default_rng(0)
    x = rng.integers(400, size=6000)
    columns, y = 1.0 * (x[:, None] >= np.arange(401)), (x / 400) ** 2 + rng.normal(0, 0.1, 6000)
    expected = IsotonicRegression(y_min=0, y_max=1).fit_transform(x, y)
    for stored in (columns, np.asfortranarray(columns), columns.astype(np.float32)):
        solution = ds.solve(stored, y)
        assert np.abs(columns @ solution.weights - expected).max() < 1e-6
        assert solution.loss == pytest.approx(np.mean((expected - y) ** 2))


def test_a_dense_support():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(5000, 400))
    y = columns.mean(axis=1) + 0.2 * rng.normal(size=5000)
    solution = ds.solve(columns, y)
    assert 200 < np.count_nonzero(solution.weights) < 400
    assert plain_gap(columns, y, solution.weights, "squared") < 1e-12


def test_an_ill_conditioned_dictionary_is_fitted_to_seven_digits():
    x, knots = np.linspace(-1, 1, 2000), np.linspace(-1.2, 1.2, 64)
    z = (x[:, None] - knots) / (knots[1] - knots[0])
    relus = 200 * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
    assert ds.solve(np.c_[relus, -relus], np.sinc(2 * x)).loss ** 0.5 < 2e-7


@pytest.mark.parametrize("name", ["huber", "quantile"])
def test_a_robust_loss_far_sharper_than_the_residuals(name):
    columns, y = random_problem(name, np.random.default_rng(3), 500, 20)
    alpha = cp.Variable(20, nonneg=True)
    absolute = cp.Problem(cp.Minimize(cp.norm1(columns @ alpha - y)), [cp.sum(alpha) == 1]).solve()
    weights = ds.solve(1e6 * columns, 1e6 * y, loss=as_loss(name).in_unit(1.0)).weights
    assert np.abs(columns @ weights - y).sum() == pytest.approx(absolute, rel=1e-5)


def test_an_outlier_that_the_sample_misses():
    x = np.random.default_rng(0).normal(size=20_000)
    x[12_345] = 80
    grid = np.random.default_rng(1).permutation(np.linspace(-5, 80, 120))
    likelihoods = np.exp(-((x[:, None] - grid) ** 2) / 2)
    solution = ds.solve(likelihoods, loss="log_score")
    assert solution.weights[grid.argmax()] == pytest.approx(1 / len(x))
    assert plain_gap(likelihoods, None, solution.weights, "log_score") <= 1e-8


@pytest.mark.parametrize("decades", [6, 18, 40])
@pytest.mark.parametrize("seed", range(4))
def test_sharp_likelihoods_with_sample_weights_of_any_size(seed, decades):
    rng = np.random.default_rng(seed)
    logs = -(((rng.normal(size=(300, 1)) - np.linspace(-3, 3, 100)) / 0.01) ** 2) / 2
    weight = 10 ** rng.uniform(-decades, 0, 300)
    solution = ds.solve(logs, loss="log_score", log=True, sample_weight=weight, max_steps=40)
    likelihoods, share = softmax(logs, axis=1), weight / weight.sum()
    assert plain_gap(likelihoods, None, solution.weights, "log_score", share) <= 1.1e-8


def test_class_probabilities_are_scored_at_their_labels():
    logits, y = random_problem("softmax", np.random.default_rng(0), 200, 7)
    probabilities = softmax(logits, axis=2)
    expected = ds.solve(probabilities[np.arange(200), :, y], loss="log_score").weights
    assert_allclose(ds.solve(probabilities, y, loss="log_score").weights, expected)
    logs = ds.solve(np.log(probabilities), y, loss="log_score", log=True)
    assert_allclose(logs.weights, expected, atol=1e-6)


def test_several_outputs_count_as_more_rows():
    rng = np.random.default_rng(0)
    columns, y = rng.normal(size=(50, 8, 3)), rng.normal(size=(50, 3))
    flat = ds.solve(columns.transpose(0, 2, 1).reshape(-1, 8), y.ravel())
    assert_allclose(ds.solve(columns, y).weights, flat.weights, atol=1e-9)


def test_a_loss_of_the_users_own():
    class Shifted(ds.losses.Squared):
        def value(self, y, prediction):
            return super().value(y + 1, prediction)

        def gradient(self, y, prediction):
            return super().gradient(y + 1, prediction)

    columns, y = random_problem("squared", np.random.default_rng(0), 40, 6)
    own, expected = ds.solve(columns, y, loss=Shifted()), ds.solve(columns, y + 1)
    assert own.loss == pytest.approx(expected.loss)


def test_entropy_has_a_closed_form_for_a_linear_loss():
    class Linear(ds.Loss):
        def value(self, y, prediction):
            return prediction

        def gradient(self, y, prediction):
            return np.ones_like(prediction)

        def curvature(self, y, prediction):
            return np.zeros_like(prediction)

    costs, prior = np.array([0.3, 0.1, 9.0, 0.2]), np.array([0.4, 0.1, 0.3, 0.2])
    solution = ds.solve(costs[None], [0], loss=Linear(), entropy=0.1, prior=prior, tol=1e-12)
    assert_allclose(solution.weights, softmax(np.log(prior) - costs / 0.1), atol=1e-6)
    assert solution.loss == pytest.approx(-0.1 * logsumexp(-costs / 0.1, b=prior))
    assert ds.solve(costs[None], [0], loss=Linear()).weights.tolist() == [0, 1, 0, 0]


@pytest.mark.filterwarnings("ignore")
def test_bayesian_stacking_agrees_with_arviz():
    import arviz as az

    rng = np.random.default_rng(0)
    y, models = rng.normal(size=80), {}
    for mean in (-0.8, 0.5, 1.0):
        draws = mean + 0.05 * rng.normal(size=(2, 100, 1))
        models[str(mean)] = az.from_dict(
            {"mean": draws}, log_likelihood={"y": -((y - draws) ** 2) / 2}
        )
    loos = {name: az.loo(data, pointwise=True) for name, data in models.items()}
    expected = az.compare(loos, method="stacking")["weight"][list(models)]
    densities = np.column_stack([loo.loo_i for loo in loos.values()])
    assert_allclose(ds.solve(densities, loss="log_score", log=True).weights, expected, atol=2e-3)
