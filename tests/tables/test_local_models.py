"""The exact kernel and the nearest neighbours, against plain mathematics."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.gaussian_process.kernels import Matern

import distspace as ds
from distspace.losses import Logistic, Squared
from distspace.models.kernel import evidence
from distspace.models.kernel.components import KernelBumps
from distspace.models.nearest import metric
from distspace.models.nearest.components import NearestRows
from distspace.models.tabular.ridge import kernel_path
from distspace.models.tabular.targets import Targets

f32 = np.float32


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def plain_kernel(a, b, scales, share):
    bump = Matern(5**0.5 / scales[0], nu=2.5)(a, b)
    return share * bump + (1 - share) * np.exp(-cdist(a * scales[1], b * scales[1], "cityblock"))


def bumps(rng):
    scales, centres = 3 * rng.random((2, 3), f32), rng.random((3, 40), f32)
    return KernelBumps(
        3, np.arange(3, dtype=np.int32), scales, 0.3, centres, rng.random((40, 2), f32)
    )


def neighbours(rng):
    rows = rng.random((2, 3), f32), rng.random((2, 700), f32), 1 + rng.random(700, f32)
    return NearestRows(*rows, rng.random((700, 2), f32), np.array([5.0, 40]), np.array([1.0, 2]))


def test_the_bumps_are_a_matern_kernel_and_a_product_of_cusps(rng):
    own, X = bumps(rng), rng.random((50, 3), f32)
    wanted = plain_kernel(X, own.centres.T, own.scales, own.share) @ own.amplitudes
    assert own.mean(np.ones(40), X) == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("make", [bumps, neighbours])
def test_the_mean_is_that_of_the_draws(make, rng):
    own, X = make(rng), rng.random((5, 3), f32)
    draws = own.evaluate(own.sample(np.ones(4000, int), rng), X)
    assert draws.mean(axis=1) == pytest.approx(own.columns(X)[:, 1], abs=0.04)


def test_the_gradient_is_that_of_the_marginal_likelihood(rng):
    X, y, weights = rng.random((30, 2), f32), rng.normal(size=30), rng.uniform(0.5, 2, 30)

    def objective(parameters):
        _, share, noise = evidence.Settings.of(parameters)
        matrix = plain_kernel(X, X, np.exp(parameters[:4]).reshape(2, 2), share)
        matrix += np.diag(noise / weights)
        return np.linalg.slogdet(matrix)[1] / 2 + 15 * np.log(y @ np.linalg.solve(matrix, y))

    at = rng.normal(size=6)
    found = evidence.gradient(at, X.T, y[None], weights)
    assert found == pytest.approx(approx_fprime(at, objective, 1e-6), abs=2e-3)


@pytest.mark.parametrize("loss", [Squared(), Logistic()], ids=lambda loss: loss.name)
def test_the_amplitudes_minimise_the_penalised_loss(loss, rng):
    X, y, weights = rng.random((60, 3)), rng.integers(2, size=60) * 1.0, rng.uniform(0.5, 2, 60)
    matrix = plain_kernel(X, X, np.full((2, 3), 2.0), 0.5)
    targets = Targets.of(loss, y.astype(f32), weights, np.zeros((), f32))
    root, ridge = np.linalg.cholesky(matrix), 0.3 * targets.unit_curvature()

    def objective(white):
        return weights @ loss.value(y, root @ white) + ridge * white @ white / 2

    *_, found = kernel_path(matrix.astype(f32), targets, [2.0, 0.3])
    best = minimize(objective, np.zeros(60)).fun
    assert objective(root.T @ found[:, 0]) == pytest.approx(best, rel=1e-3)


def test_the_neighbours_are_a_k_d_trees(rng):
    own, X = neighbours(rng), rng.random((50, 3), f32)
    distances, rows = KDTree(own.centres.T).query(X @ own.metric.T, 32)
    heights = (np.exp(-5 * distances) - np.exp(-5 * distances[:, -1:])) * own.masses[rows]
    wanted = np.einsum("nk,nko->no", heights, own.values[rows]) / heights.sum(axis=1)[:, None]
    assert own.columns(X)[:, 0] == pytest.approx(wanted, abs=1e-4)


def test_the_gradient_is_that_of_the_neighbours_error(rng):
    X, y, weights = rng.random((3, 40)), rng.random((2, 40)), rng.uniform(0.5, 2, 40)

    def objective(flat):
        points = (flat.reshape(2, 3) @ X).T
        chances = softmax(np.log(weights[10:]) - cdist(points[:10], points[10:]), axis=1)
        return weights[:10] @ ((chances @ y.T[10:] - y.T[:10]) ** 2).sum(axis=1) / 2

    at = rng.normal(0, 5, 6)
    found = metric.gradient(at.reshape(2, 3), X, y, weights, 10).ravel()
    assert found == pytest.approx(approx_fprime(at, objective, 1e-6), abs=1e-4)


@pytest.mark.parametrize("model", [ds.Kernel(), ds.Nearest()], ids=repr)
def test_useless_columns_are_scaled_away_and_a_file_keeps_the_fit(model, rng, tmp_path):
    X = rng.uniform(-1, 1, (1300, 8))
    y = np.sin(4 * X[:, 0]) * np.abs(X[:, 1])
    fit = ds.DistributionRegressor(models=[model], cv=3, distribution=False).fit(X[:1000], y[:1000])
    assert fit.score(X[1000:], y[1000:]) > 0.95
    ds.save(fit, tmp_path / "model.dsm")
    assert np.array_equal(ds.load(tmp_path / "model.dsm").predict(X), fit.predict(X))


class Growing(ds.Network):
    def richer(self):
        return super().richer() if self.steps < 400 else None


def test_spare_time_buys_richer_models_while_they_pay(rng):
    X = rng.uniform(-1, 1, (400, 3))
    y, options = (
        np.sin(3 * X.sum(axis=1)) + rng.normal(0, 0.2, 400),
        {"cv": 2, "distribution": False},
    )
    options["models"] = [Growing(hidden=(8,), steps=30)]
    plain = ds.DistributionRegressor("best", **options).fit(X, y)
    spent = ds.DistributionRegressor("best", time_limit=600, **options).fit(X, y)
    assert spent.oof_error_ < 0.7 * plain.oof_error_
    assert spent.score(X, y) > plain.score(X, y)
