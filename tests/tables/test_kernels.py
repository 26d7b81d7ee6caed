"""Each compiled path beside a plain twin."""

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import LogisticRegression, Ridge

from distspace.losses import Logistic, Softmax, Squared
from distspace.models.network.backpropagation import Backpropagation
from distspace.models.network.components import Networks, layers_of, parameter_count
from distspace.models.network.soap import Soap
from distspace.models.radial.components import RadialBumps
from distspace.models.stages import Fold
from distspace.models.tabular.base import Features
from distspace.models.tabular.ridge import ridge_path
from distspace.models.tabular.targets import Targets
from distspace.models.trees import Trees, histograms
from distspace.models.trees import splits as tree_search
from distspace.models.trees.components import SoftTrees, leaf_sums
from distspace.support.products import multiply, padded
from distspace.tables.encoding.scales import Scales

f32 = np.float32
FREE = np.zeros(64, np.int8)  # the signs of features that need not be monotone


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def grown(rows, rng, **settings):
    model, features = (
        Trees(**{"learning_rate": 0.1, "subsample": 0.8} | settings),
        Features(*rows, np.zeros(len(rows[0]), np.int8)),
    )
    *_, last = model.grow(features, features, Fold(None, None, rng))
    return last.components


def targets_of(loss, y, outputs=()):
    return Targets(loss, y, np.ones(len(y), f32), np.zeros(outputs, f32))


def random_trees(rng, count=7, leaves=9, outputs=2):
    trees = SoftTrees.blank(4, count, leaves, outputs)
    shape = trees.parents.shape
    trees.sizes[:] = rng.integers(leaves, size=count)
    trees.parents[:] = rng.integers(np.arange(1, leaves), size=shape)
    trees.features[:] = rng.integers(4, size=shape)
    trees.thresholds[:] = rng.random(shape)
    trees.half_widths[:] = rng.choice(histograms.HALF_WIDTHS, shape)
    trees.values[:] = rng.normal(size=trees.values.shape)
    return trees


def hat_cdf(x, centre, half_width):
    from scipy.stats import triang

    return triang(0.5, centre - half_width, 2 * half_width).cdf(x) if half_width else x >= centre


def plain_shares(trees, tree, X):
    shares = np.zeros((trees.values.shape[2], len(X)))
    shares[0] = 1
    for j in range(trees.sizes[tree]):
        parent, column, centre, half_width = (array[tree, j] for array in trees.splits[1:])
        shares[j + 1] = shares[parent] * hat_cdf(X[:, column], centre, half_width)
        shares[parent] -= shares[j + 1]
    return shares


def test_soft_trees_match_products_of_hat_probabilities(rng):
    trees, X, weights = random_trees(rng), rng.random((77, 4), f32), rng.random(7)
    plain = sum(w * trees.values[t] @ plain_shares(trees, t, X) for t, w in enumerate(weights))
    assert trees.mean(weights, X) == pytest.approx(plain.T, abs=1e-5)


@pytest.mark.parametrize("shape", [(1, 1, 32), (5, 0, 32), (0, 3, 32), (7, 19, 96)])
def test_product(rng, shape):
    matrix, features = rng.normal(size=shape[:2]), rng.normal(size=shape[1:])
    result = np.empty(shape[::2], f32)
    multiply(matrix.astype(f32), features.astype(f32), result)
    assert result == pytest.approx(matrix @ features, abs=1e-5)


def test_bins(rng):
    features, bins = rng.random((3, 700), f32), np.empty((700, 3), np.uint8)
    histograms.fill_bins(bins, features, 64, 0.3)
    assert np.array_equal(bins, np.floor(features.T * 63 + 0.3))


def test_leaf_sums(rng):
    trees, X, signals = random_trees(rng), rng.random((77, 4), f32), rng.normal(size=(3, 77))
    for tree in range(len(trees)):
        sums = leaf_sums(trees.splits, tree, padded(X.T), padded(signals))
        assert sums == pytest.approx(signals @ plain_shares(trees, tree, X).T, abs=1e-4)


@pytest.mark.parametrize(("lanes", "leaves"), [(2, 1), (4, 1), (2, 3)])
def test_the_best_split_and_half_width_match_a_plain_search(rng, lanes, leaves):
    bins = rng.integers(32, size=(900, 5), dtype=np.uint8)
    moments = rng.normal(size=(900, lanes)).astype(f32) + (bins[:, [3]] / 8).astype(f32)
    moments[:, 0] = rng.uniform(0.5, 1.5, 900)
    group, columns = np.arange(1, leaves + 1), np.array([0, 3, 4], np.uint32)
    found, parts = np.ones((leaves + 1, 3, 32, lanes), f32), []
    for place in group:
        rows = np.arange(place, 900, 4, dtype=np.uint32)
        histograms.fill_histogram(found[place], bins, columns, moments, rows)
        parts.append((bins[rows], moments[rows].astype(float)))
        plain = [[moments[rows][bins[rows, c] == b].sum(0) for b in range(32)] for c in columns]
        assert found[place] == pytest.approx(np.array(plain), abs=1e-4)

    def score(moments):
        return (moments[:, 1:].sum(axis=0) ** 2).sum() / (moments[:, 0].sum() + 2)

    def gained(column, edge):
        gains = [
            score(m[b[:, column] < edge]) + score(m[b[:, column] >= edge]) - score(m)
            for b, m in parts
        ]
        return np.maximum(gains, 0).sum()

    gain, k, edge = max((gained(c, b), k, b) for k, c in enumerate(columns) for b in range(1, 32))
    search, state = histograms.SplitSettings(2.0, 0.1, 1.0, 1.0, 0.0, 1.0), np.ones(1, np.uint64)
    best = histograms.best_split(found, group, search, state, np.zeros((5, 32), f32), FREE)
    assert best == (pytest.approx(gain, rel=1e-3), k, edge)

    def explained(half_width):
        total = 0
        for b, m in parts:
            gate = hat_cdf((b[:, 3] + 0.5) / 31, edge / 31, half_width)
            gate = gate - np.average(gate, weights=m[:, 0])
            total += ((gate @ m[:, 1:]) ** 2).sum() / (gate**2 @ m[:, 0] + 2)
        return total

    widest = max(histograms.HALF_WIDTHS, key=explained)
    assert histograms.best_half_width(found, group, k, edge, search, np.inf) == widest > 0


@pytest.mark.parametrize(("symmetric", "count"), [(False, 6), (True, 8)])
def test_a_hard_tree_matches_plain_greedy_growth(rng, symmetric, count):
    X = rng.integers(16, size=(400, 3), dtype=np.uint8)
    g = (np.sin(X[:, 0] / 3) * (X[:, 1] > 6) + rng.normal(0, 0.1, 400)).astype(f32)

    def gain(rows, beyond):
        left, right, whole = (
            g[side].sum() ** 2 / (side.sum() + 1) for side in (rows & ~beyond, rows & beyond, rows)
        )
        return max(left + right - whole, 0)

    leaves = [np.ones(400, bool)]
    while len(leaves) < count:
        every = list(range(len(leaves)))
        _, group, column, edge = max(
            (sum(gain(leaves[leaf], X[:, c] > b) for leaf in group), group, c, b)
            for group in ([every] if symmetric else [[leaf] for leaf in every])
            for c in range(3)
            for b in range(15)
        )
        for leaf in group:
            leaves.append(leaves[leaf] & (X[:, column] > edge))
            leaves[leaf] = leaves[leaf] & ~leaves[-1]

    trees, features = SoftTrees.blank(3, 1, count, 1), padded((X.T + 0.5) / 15)
    hard = histograms.SplitSettings(1.0, 0.5, 1.0, 1.0, 0.0, 0.0, symmetric)
    scratch = np.empty((count, 3, 16, 2), f32), np.zeros(4, f32), np.ones(1, np.uint64)
    moments = np.column_stack([np.ones(400, f32), g])
    tree_search.search_tree(trees.splits, 0, features, X, moments, hard, *scratch, FREE[:3])
    assert np.array_equal(plain_shares(trees, 0, features.T[:400]), leaves)


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_clear_step_is_hard_and_placed_far_finer_than_a_bin(rng, symmetric):
    X = rng.random((20_000, 2), f32)
    rows = X.T, targets_of(Squared(), (X[:, 1] > 0.4321) + rng.normal(0, 0.1, 20_000))
    trees = grown(rows, rng, leaves=4, symmetric=symmetric, max_trees=1, bins=16, column_share=1.0)
    assert (trees.features[0, 0], trees.half_widths[0, 0]) == (1, 0)
    assert trees.thresholds[0, 0] == pytest.approx(0.4321, abs=0.1 / 15)


def test_each_leaf_is_a_damped_newton_step_on_what_earlier_trees_left(rng):
    X = rng.random((300, 3), f32)
    residual = np.sin(5 * X[:, 0]) + X[:, 1]
    rows = X.T, targets_of(Squared(), residual)
    trees = grown(rows, rng, leaves=8, learning_rate=0.3, max_trees=11, l2=2.0)
    assert len(trees) == 11
    for tree in range(11):
        shares = plain_shares(trees, tree, X)
        values = 0.3 * shares @ residual / (shares.sum(axis=1) + 2)
        assert trees.values[tree, 0] == pytest.approx(values, abs=1e-4)
        residual = residual - values @ shares


def test_bumps_are_the_matern_kernel(rng):
    arrays = [rng.normal(size=shape).astype(f32) for shape in [(2, 3), (20, 2), (20, 1)]]
    metric, centres, amplitudes = arrays
    X, weights = 3 * rng.normal(size=(100, 3)), rng.random(20)
    plain = Matern(np.sqrt(3), nu=1.5)(X @ metric.T, centres) * weights @ amplitudes
    assert RadialBumps(*arrays).mean(weights, X) == pytest.approx(plain, abs=2e-5)


def plain_network(sizes, parameters, signal):
    for layer in layers_of(sizes, parameters):
        sums = layer[:, :-1] @ signal + layer[:, -1:]
        signal = sums * (1 + sums / np.hypot(sums, 1)) / 2
    return sums


def test_networks_match_a_plain_forward_pass(rng):
    sizes, X = (7, 5, 4, 2), rng.normal(size=(600, 3))
    parameters = rng.normal(size=(1, parameter_count(sizes))).astype(f32)
    waves = [wave(frequency * X[:, 1]) / 4 for wave in (np.sin, np.cos) for frequency in (2, 5)]
    plain = plain_network(sizes, parameters[0], np.vstack([X.T, *waves]))
    network = Networks(sizes, parameters, np.array([1], np.int32))
    assert network.mean(np.ones(1), X) == pytest.approx(plain.T, abs=1e-4)


def test_backpropagation_matches_finite_differences(rng):
    sizes, x = (3, 5, 4, 4, 3), rng.normal(size=(3, 40))
    parameters = rng.normal(0, 0.5, parameter_count(sizes))
    targets, rows = targets_of(Softmax(), rng.integers(3, size=40), 3), np.arange(5, 25)
    inputs = np.column_stack([x.T, np.ones(40)]).astype(f32, order="C")
    found = Backpropagation(layers_of(sizes, parameters.astype(f32)), inputs, 20)(rows, targets)

    def loss(at):
        return 20 * targets.take(rows).mean_loss(plain_network(sizes, at, x[:, rows]))

    steps = 1e-6 * np.eye(len(parameters))
    plain = [(loss(parameters + step) - loss(parameters - step)) / 2e-6 for step in steps]
    assert np.concatenate(found, axis=None) == pytest.approx(plain, abs=1e-4)


def test_soap_is_adam_in_its_bases(rng):
    layers = tuple(np.zeros((3, 4), f32) for _ in range(4))
    soap = Soap(layers)
    for _ in range(5):
        soap.step(tuple(rng.normal(size=(4, 3, 4)).astype(f32)), 0.1)
    layer, mean, square, left, right = (array.copy() for array in soap.states[0][:5])
    gradients = tuple(rng.normal(size=(4, 3, 4)).astype(f32))
    soap.step(gradients, 0.1)
    turned = left.T @ gradients[0] @ right
    mean, square = 0.9 * mean + 0.1 * turned, 0.98 * square + 0.02 * turned**2
    adam = mean / (1 - 0.9**6) / np.sqrt(square / (1 - 0.98**6))
    assert not np.allclose(left, np.eye(3))
    assert layers[0] == pytest.approx(layer - 0.1 * left @ adam @ right.T, abs=1e-3)


def test_the_ridge_path_matches_scikit_learn(rng):
    X = rng.normal(size=(300, 5)).astype(f32)
    y = (X[:, 0] - X[:, 1] + rng.normal(size=300)).astype(f32)
    *_, found = ridge_path(X.T, targets_of(Squared(), y), [100, 7])
    assert found[:, 0] == pytest.approx(Ridge(7, fit_intercept=False).fit(X, y).coef_, abs=1e-4)
    *_, found = ridge_path(X.T, targets_of(Logistic(), (y > 0).astype(f32)), [100, 8])
    peer = LogisticRegression(C=1 / 2, fit_intercept=False).fit(X, y > 0)  # λ·h₀ = 8/4
    assert found[:, 0] == pytest.approx(peer.coef_[0], rel=0.025, abs=0.01)


def test_scales_interpolate_their_knots(rng):
    signals = np.array([rng.lognormal(size=900), rng.integers(5, size=900)])
    scales, probes = Scales.fit(signals), rng.normal(2, 4, (2, 200))
    ranks, values = np.empty((2, 2, 200), f32)
    scales.apply(probes, ranks, values)
    for s in range(2):
        assert ranks[s] == pytest.approx(np.interp(probes[s], scales.knots[s], scales.ranks[s]))
        z = (probes[s] - scales.medians[s]) / scales.spreads[s]
        assert values[s] == pytest.approx(np.where(abs(z) <= 3, z, 6 * np.sign(z) - 9 / z))
