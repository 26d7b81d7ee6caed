import numpy as np
import pytest
from scipy import integrate, stats

import distspace as ds
from distspace.basis import ENVELOPES

SHAPES = [*ENVELOPES, stats.beta(2, 5, loc=-1, scale=3), stats.t(3), stats.gamma(a=0.7)]
every_shape = pytest.mark.parametrize("shape", SHAPES, ids=[*ENVELOPES, "beta", "t", "gamma"])


def cut_basis(shape):
    """One component cut on the left, one on the right and one on both sides."""
    return ds.Basis.at([(0, 1)], [0.05, 0.9, 0.5], [0.2, 0.3, 2.0], shape)


def expectation(basis, index, function):
    def integrand(w):
        return function(w) * basis.density(np.array([[w]]), [0])[0, index]

    centre, scale = basis.centres[index, 0], basis.scales[index, 0]
    kinks = np.clip(centre + scale * np.array([-1, 0, 1, 2]), 0, 1)
    return integrate.quad(integrand, 0, 1, points=kinks, epsabs=1e-9)[0]


@pytest.mark.parametrize("name", ENVELOPES)
def test_envelope_functions_agree(name):
    envelope, z = ENVELOPES[name](), np.linspace(-2.95, 2.95, 60)
    h, levels = 1e-6, np.linspace(0.01, 0.99, 30)
    slope = (envelope.cdf(z + h) - envelope.cdf(z - h)) / (2 * h)
    np.testing.assert_allclose(slope, envelope.pdf(z), atol=1e-8)
    np.testing.assert_allclose(envelope.cdf(envelope.ppf(levels)), levels)
    if envelope.ramp(z) is not None:
        slope = (envelope.ramp(z + h) - envelope.ramp(z - h)) / (2 * h)
        np.testing.assert_allclose(slope, envelope.cdf(z), atol=1e-8)
        assert envelope.ramp(envelope.knots[:1]) == pytest.approx(0)


@every_shape
def test_density_rule_and_draws_describe_one_distribution(shape):
    basis = cut_basis(shape)
    points, weights = basis.rule(np.arange(3), 8)
    draws = basis.sample(np.arange(3).repeat(20_000), np.random.default_rng(0)).reshape(3, -1)
    assert 0 <= min(points.min(), draws.min()) <= max(points.max(), draws.max()) <= 1
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    for i in range(3):
        exact = expectation(basis, i, lambda w: np.cos(3 * w))
        assert weights[i] @ np.cos(3 * points[i, :, 0]) == pytest.approx(exact, abs=1e-7)
        assert np.cos(3 * draws[i]).mean() == pytest.approx(exact, abs=0.02)


@every_shape
def test_thousands_of_nodes_resolve_a_step(shape):
    basis = cut_basis(shape)
    points, weights = basis.rule(np.arange(3), 4096)
    assert points.shape == (3, 4096, 1)
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    quantiles = basis.quantiles(np.arange(3), np.full((3, 1), 0.3))
    np.testing.assert_allclose((weights * (points[..., 0] < quantiles)).sum(axis=1), 0.3, atol=4e-4)
    few, shares = basis.rule(np.arange(3), 16)
    smooth = (np.sum(np.cos(3 * w[..., 0]) * m, 1) for w, m in ((points, weights), (few, shares)))
    np.testing.assert_allclose(*smooth, atol=1e-9)


def test_hats_on_a_grid_add_up_to_the_uniform_density():
    basis, w = ds.Basis.grid([(2, 6)], 5), np.linspace(2, 6, 41)[:, None]
    np.testing.assert_allclose(basis.density(w, [0]) @ [1, 2, 2, 2, 1] / 8, 0.25)


def test_grid_counts_may_differ_by_axis():
    basis = ds.Basis.grid([(0, 1), (0, 4)], [1, 3], shape="point")
    assert basis.centres.tolist() == [[0.5, 0], [0.5, 2], [0.5, 4]]
    assert not basis.scales.any()


def test_sobol_centres_fill_every_stratum():
    basis = ds.Basis.sobol([(0, 16)] * 7, 16)
    assert (np.arange(16) == np.sort(basis.centres.astype(int), axis=0).T).all()


def test_union_keeps_each_envelope():
    parts = [cut_basis("gaussian"), cut_basis(stats.t(3)), cut_basis("hat"), cut_basis("gaussian")]
    union, w = (parts[0] | parts[1]) | (parts[2] | parts[3]), np.linspace(0, 1, 7)[:, None]
    assert len(union.envelopes) == 3
    np.testing.assert_allclose(union.density(w, [0]), np.hstack([p.density(w, [0]) for p in parts]))


def test_a_distribution_of_the_users_own_class_is_an_envelope():
    steps = stats.rv_histogram(([1, 3], [-1, 0, 1]), density=True).freeze()
    points, weights = ds.Basis.at([(-5, 5)], [0.0], 2.0, steps).rule(np.arange(1), 4)
    assert weights[0] @ points[0, :, 0] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ds.Basis.grid([(0, np.inf)], 4), "parameter 0.*widest finite range"),
        (lambda: ds.Basis.grid([(0, 1), (2, 1)], 4), r"parameter 1.*low < high"),
        (lambda: ds.Basis.grid((0, 1), 4), "list of .low, high. pairs"),
        (lambda: ds.Basis.grid([(0, 1)] * 30, 64), "too many for memory.*Basis.sobol"),
        (lambda: ds.Neuron.grid(10**12), "too many for memory"),
        (lambda: ds.Basis.grid([(0, 1)], 2.5), "positive integer"),
        (lambda: ds.Basis.grid([(0, 1)], 4, "box"), "unknown shape 'box'"),
        (lambda: ds.Basis.grid([(0, 1)], 4, stats.poisson(2)), "set of points"),
        (lambda: ds.Basis.grid([(0, 1)], 4, stats.expon()), "component 3 has no mass"),
        (lambda: ds.Basis.at([(0, 1)], [0.5, 2]), "centre 1.*out of bounds"),
        (lambda: ds.Basis.at([(0, 1)], [0.5], -1), "not be negative"),
        (lambda: ds.Basis.at([(0, 1)], [0.5, 0.6], [1, 2, 3]), "scales has shape"),
        (lambda: ds.Basis.grid([(0, 1)], 2) | ds.Basis.grid([(0, 2)], 2), "same bounds"),
        (lambda: ds.Basis.product([cut_basis("hat"), ds.Basis.grid([(0, 1)], 2)], True), "tied"),
    ],
)
def test_bad_bases_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
