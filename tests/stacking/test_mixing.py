import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import distspace as ds
from distspace.mixing.named_kernels import KERNELS
from distspace.mixing.summary import summarise

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
KNOWN = rng.uniform(0.5, 2, 300)
TRIALS = rng.integers(1, 40, 300)
X = rng.standard_t(4, 300) + KNOWN * rng.normal(size=300)

# The observations, what is known of them, and SciPy's likelihood for atoms w of shape (k, 1).
CASES = {
    "normal": (X, {"scale": KNOWN}, lambda x, w: stats.norm.pdf(x, w, KNOWN)),
    "normal_scale": (X, {"scale": KNOWN}, lambda x, w: stats.norm.pdf(x, 0, np.hypot(w, KNOWN))),
    "poisson": (
        rng.poisson(KNOWN * rng.gamma(1, 5, 300)),
        {"exposure": KNOWN},
        lambda x, w: stats.poisson.pmf(x, w * KNOWN),
    ),
    "binomial": (
        rng.binomial(TRIALS, rng.beta(0.5, 0.5, 300)),
        {"trials": TRIALS},
        lambda x, w: stats.binom.pmf(x, TRIALS, w),
    ),
}


def cauchy(w, x):
    return -np.log(np.pi * (1 + (x - w.T) ** 2))


@pytest.mark.parametrize("kernel", CASES)
def test_no_grid_does_better_and_posteriors_follow_bayes_rule(kernel, tmp_path):
    x, known, likelihood = CASES[kernel]
    prior = ds.npmle(x, kernel, **known)
    joint = likelihood(x, prior.atoms[:, None]).T * prior.weights
    marginal = joint.sum(axis=1)
    assert prior.mixture.loss == pytest.approx(-np.log(marginal).mean())
    assert_allclose(prior.log_likelihood(x, **known), np.log(marginal))
    assert_allclose(prior.posterior_mean(x, **known), joint @ prior.atoms / marginal, atol=1e-12)

    grid = likelihood(x, np.linspace(*prior.mixture.components.model.bounds[0], 600)[:, None])
    assert (grid / marginal).mean(axis=1).max() < 1 + 1e-4  # the condition for a global maximum
    assert prior.mixture.loss <= ds.solve(grid.T, loss="log_score").loss + 1e-8

    ds.save(prior, tmp_path / "prior.dsm")
    assert_allclose(
        ds.load(tmp_path / "prior.dsm").posterior(x, **known), joint / marginal[:, None], atol=1e-12
    )


def test_two_points_closer_than_two_standard_errors_share_one_atom():
    assert_allclose(ds.npmle([-0.9, 0.9]).posterior_mean([-0.9, 0.9]), 0, atol=1e-3)
    apart = ds.npmle([-20, 20, 20, 20])
    assert_allclose([apart.atoms, apart.weights], [[-20, 20], [0.25, 0.75]], atol=1e-6)
    assert_allclose(ds.npmle([3.0]).atoms, [3], atol=1e-5)
    assert_allclose(ds.npmle([0, 0], "poisson").atoms, [0], atol=1e-9)


def test_units_and_a_far_outlier_change_nothing():
    expected = ds.npmle(X).posterior_mean(X)
    moved = 1e-6 * X + 1e3
    assert_allclose(
        (ds.npmle(moved, scale=1e-6).posterior_mean(moved) - 1e3) * 1e6, expected, atol=5e-3
    )
    assert_allclose(ds.npmle([*X, 1e7]).posterior_mean([*X, 1e7]), [*expected, 1e7], atol=5e-3)


def test_weights_count_rows():
    weighted = ds.npmle([-20, 20, 1e9], sample_weight=[1, 3, 0])
    assert_allclose([weighted.atoms, weighted.weights], [[-20, 20], [0.25, 0.75]], atol=1e-6)


@pytest.mark.parametrize("dimensions", [1, 2])
def test_intervals_cover_a_discrete_truth_and_means_shrink(dimensions):
    rng = np.random.default_rng(1)
    truth = np.array([[0, 0], [4, 1], [0, 5.0]])[rng.integers(3, size=500), :dimensions]
    x = truth + rng.normal(size=truth.shape)
    prior = ds.npmle(x, smooth=False)
    assert np.mean((prior.posterior_mean(x) - truth) ** 2) < 0.4
    low, high = prior.posterior_interval(x, 0.9)
    assert low.shape == high.shape == x.shape
    assert np.mean((low - 0.3 <= truth) & (truth <= high + 0.3)) > 0.85
    atoms = prior.atoms[None]
    inside = (low[:, None] <= atoms) & (atoms <= high[:, None])
    assert np.einsum("nk,nkp->np", prior.posterior(x), inside).min() >= 0.9


@pytest.mark.parametrize("name", CASES)
def test_a_summary_has_few_rows_and_the_same_mean_likelihoods(name):
    rng = np.random.default_rng(0)
    known = rng.integers(200, 400, 20_000) / (1 if name == "binomial" else 100)
    x = {"poisson": rng.poisson(20 * known), "binomial": rng.binomial(known.astype(int), 0.97)}
    kernel, weight = KERNELS[name](), rng.random(20_000)
    rows = kernel.table(x.get(name, 2 * known * rng.normal(size=20_000)).astype(float), known)
    kernel = kernel.with_bounds(rows, None)
    few, weights = summarise(kernel, rows, weight)
    w = np.quantile(kernel.modes(rows)[0], [0.5, 0.7, 0.9], axis=0)
    assert len(few) < 1500
    assert_allclose(
        weights @ softmax(kernel.log_likelihoods(w, few), axis=1),
        weight @ softmax(kernel.log_likelihoods(w, rows), axis=1),
        rtol=1e-5,
    )


def test_many_rows_are_summarised_first_and_end_at_the_maximum():
    x = np.random.default_rng(0).standard_t(5, 6000) * 2
    prior = ds.npmle(x)
    grid = stats.norm.pdf(x, np.linspace(x.min(), x.max(), 300)[:, None])
    assert (grid / np.exp(prior.log_likelihood(x))).mean(axis=1).max() < 1 + 2e-4


def test_a_kernel_of_the_users_own(tmp_path):
    prior = ds.npmle(X, cauchy, bounds=[(-10, 10)])
    grid = cauchy(np.linspace(-10, 10, 600)[:, None], X[:, None])
    assert prior.mixture.loss <= ds.solve(grid, loss="log_score", log=True).loss + 1e-8
    ds.save(prior, tmp_path / "prior.dsm")
    loaded = ds.load(tmp_path / "prior.dsm", model=cauchy)
    assert_allclose(loaded.posterior_mean(X), prior.posterior_mean(X))


def test_a_narrow_kernel_in_wide_bounds():
    x = np.repeat([-300.0, 5, 400], [2, 2, 4]) + 1e-4 * np.tile([-1, 1], 4)
    for kernel in (
        lambda w, x: -(((x - w.T) / 1e-3) ** 2) / 2,
        lambda w, x: np.where(abs(x - w.T) < 0.1, 0, -np.inf),
    ):
        prior = ds.npmle(x, kernel, bounds=[(-1000, 1000)])
        best = kernel(np.zeros((1, 1)), 1e-4).item() + np.log([0.25] * 4 + [0.5] * 4)
        assert_allclose(prior.log_likelihood(x), best, atol=1e-4)


@pytest.mark.parametrize(
    ("kernel", "x", "known", "certain", "impossible"),
    [
        ("poisson", [0, 0], {}, 0, 3),
        ("binomial", [0, 0], {"trials": 4}, 0, 1),
        ("binomial", [4, 4], {"trials": 4}, 4, 3),
    ],
)
def test_an_impossible_count_has_no_likelihood(kernel, x, known, certain, impossible):
    prior = ds.npmle(x, kernel, **known)
    assert_allclose(prior.log_likelihood([certain, impossible]), [0, -np.inf], atol=1e-12)
    with pytest.raises(ValueError, match="row 1 has zero likelihood"):
        prior.posterior_mean([certain, impossible])


def test_the_plot_shows_the_atoms():
    import matplotlib
    from matplotlib import pyplot

    matplotlib.use("Agg")
    figure = ds.plot(ds.npmle([-20, 20, 20, 20]))
    low, high = figure.axes[0].get_xlim()
    pyplot.close(figure)
    assert low <= -20
    assert high >= 20


def test_standard_errors_are_never_assumed_after_a_fit_that_had_them_by_row():
    with pytest.raises(ValueError, match="give scale"):
        ds.npmle(X, scale=KNOWN).posterior_mean(X)
    prior = ds.npmle(X, scale=0.5)
    assert_allclose(prior.posterior_mean(X), prior.posterior_mean(X, scale=0.5))


@pytest.mark.parametrize(
    ("x", "kernel", "options", "message"),
    [
        ([1, np.nan], "normal", {}, "row 1"),
        ([], "normal", {}, "not empty"),
        ([1, 2], "normal", {"scale": [1, 0]}, "scale must be positive; row 1"),
        ([1, 2], "normal", {"scale": [1, 1, 1]}, "scale has shape"),
        ([1, 2], "normal", {"trials": 3}, "takes scale"),
        ([1, 0], "normal_scale", {}, "no maximum"),
        ([1, 2.5], "poisson", {}, "whole number"),
        ([1, 2], "poisson", {"bounds": [(-1, 1)]}, "bounds"),
        ([1, 2], "binomial", {}, "give trials"),
        ([1, 4], "binomial", {"trials": 3}, "at most"),
        ([1, 2], "gamma", {}, "unknown kernel"),
        ([1, 2], cauchy, {}, "needs bounds"),
        ([1, 2], lambda w, x: np.where(x == w.T, 0, -np.inf), {"bounds": [(0, 9)]}, "narrow"),
        ([1, 2], lambda w, x: w, {"bounds": [(0, 1)]}, "returned shape"),
    ],
)
def test_bad_input(x, kernel, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ds.npmle(x, kernel, **options)


@pytest.mark.parametrize("seed", range(3))
def test_no_atom_is_missed_where_standard_errors_vary_widely(seed):
    rng = np.random.default_rng(seed)
    scale = np.exp(2 * rng.normal(size=500))
    x = rng.normal(size=500) + scale * rng.normal(size=500)
    fitted = ds.npmle(x, scale=scale).log_likelihood(x, scale=scale)
    # At the optimum, no single atom has a mean likelihood ratio above one.
    ratios = np.exp(stats.norm.logpdf(x, x[:, None], scale) - fitted).mean(axis=1)
    assert ratios.max() < 1 + 1e-4
