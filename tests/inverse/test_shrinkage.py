"""`npmle`'s smooth prior: its posteriors against closed forms, and its intervals' coverage."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import distspace as ds

pytestmark = pytest.mark.filterwarnings("error")


def posterior_cdf(prior, x, scale, w):
    """Along each axis, for normal rows `x`, (N, p), under a prior of Gaussians."""
    x, scale, w = (np.reshape(own, (len(x), 1, -1)) for own in (x, scale, w))
    spread = np.hypot(prior.widths, scale)
    odds = stats.norm.logpdf(x, prior.centres, spread).sum(axis=2) + np.log(prior.weights)
    odds = np.exp(odds - odds.max(axis=1, keepdims=True))
    means = prior.centres + (prior.widths / spread) ** 2 * (x - prior.centres)
    below = stats.norm.cdf(w, means, prior.widths * scale / spread)
    return np.einsum("nk,nkp->np", odds, below) / odds.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("axes", [1, 2])
def test_intervals_match_the_closed_form_however_precise_a_row_is(axes):
    rng = np.random.default_rng(0)
    prior = ds.npmle(rng.standard_t(3, (200, axes)) + rng.normal(size=(200, axes)))
    x, scale = rng.normal(0, 4, (40, axes)), 10 ** rng.uniform(-7, 2, (40, axes))
    for end, level in zip(prior.posterior_interval(x, 0.9, scale=scale), (0.05, 0.95), strict=True):
        assert_allclose(posterior_cdf(prior.smooth_prior, x, scale, end), level, atol=0.006)


def test_false_sign_rates_match_the_closed_form_and_bound_the_wrong_signs():
    rng = np.random.default_rng(0)
    w = np.where(rng.random(3000) < 0.8, 0, rng.normal(0, 3, 3000))
    prior = ds.npmle(x := w + rng.normal(size=3000))
    rates, ones = prior.local_false_sign_rate(x), np.ones(3000)
    at_most, under = (posterior_cdf(prior.null_prior, x, ones, c * ones) for c in (1e-300, -1e-300))
    assert_allclose(rates, np.minimum(at_most, 1 - under)[:, 0], atol=0.005)
    called = rates < 0.2
    assert called.sum() > 200
    assert np.mean(w[called] * x[called] <= 0) < rates[called].mean() + 0.02
    assert np.median(rates[w == 0]) > 0.85


PRIORS = {
    "smooth": lambda rng, n: rng.normal(size=n),
    "heavy": lambda rng, n: rng.standard_t(2, n),
    "spiked": lambda rng, n: rng.choice([0.0, 3.0], n, p=[0.8, 0.2]),
}


@pytest.mark.parametrize(("rows", "draws"), [(8, 40), (500, 3)])
@pytest.mark.parametrize("name", PRIORS)
def test_intervals_cover(name, rows, draws):
    rng, inside, widths = np.random.default_rng(0), [], []
    for _ in range(draws):
        x = (w := PRIORS[name](rng, rows)) + rng.normal(size=rows)
        low, high = ds.npmle(x).posterior_interval(x, 0.9)
        inside.append((low <= w) & (w <= high))
        widths.append(high - low)
    assert np.mean(inside) > 0.86
    if name == "smooth" and rows > 8:
        assert np.mean(widths) < 1.15 * 2 * 1.645 * np.sqrt(0.5)


def test_counts_cover_and_a_rate_of_exactly_zero_stays_possible():
    rng = np.random.default_rng(0)
    w = rng.gamma(4, 2, 1000) * (rng.random(1000) < 0.5)
    low, high = ds.npmle(x := rng.poisson(w), "poisson").posterior_interval(x, 0.9)
    assert (low[w == 0] == 0).all()
    assert np.mean(((low <= w) & (w <= high))[w > 0]) > 0.85
    w = rng.beta(4, 10, 1000)
    low, high = ds.npmle(x := rng.binomial(30, w), "binomial", trials=30).posterior_interval(x, 0.9)
    assert np.mean((low <= w) & (w <= high)) == pytest.approx(0.9, abs=0.03)


def test_your_own_kernel_agrees_with_the_named_one_and_keeps_to_its_bounds():
    x = np.random.default_rng(0).normal(0, 1.5, 300)
    expected = ds.npmle(x).posterior_interval(x)
    own = ds.npmle(10**x, lambda w, x: -(np.log10(x / w.T) ** 2) / 2, bounds=[(1e-9, 1e9, "log")])
    assert_allclose(np.log10(own.posterior_interval(10**x)), expected, atol=0.15)
    assert np.abs(ds.npmle(x, bounds=[(-1, 1)]).posterior_interval(x)).max() <= 1


def test_your_own_kernel_of_two_parameters():
    def mean_and_spread(w, x):
        return -6 * np.log(w[:, 1]) - 3 * ((x[:, :1] - w[:, 0]) ** 2 + x[:, 1:]) / w[:, 1] ** 2

    rng = np.random.default_rng(0)
    w = np.column_stack([rng.normal(size=200), rng.lognormal(0, 0.3, 200)])
    draws = rng.normal(w[:, :1], w[:, 1:], (200, 6))
    x = np.column_stack([draws.mean(axis=1), draws.var(axis=1)])
    prior = ds.npmle(x, mean_and_spread, bounds={"mean": (-6, 6), "spread": (0.1, 5, "log")})
    low, high = prior.posterior_interval(x, 0.9)
    assert np.mean((low <= w) & (w <= high)) == pytest.approx(0.9, abs=0.05)


def test_a_far_row_keeps_about_its_own_error():
    prior = ds.npmle([*np.random.default_rng(0).normal(size=200), 1e7])
    low, high = prior.posterior_interval(x := np.array([1e7, -1e9]), 0.9)
    assert_allclose([x - low, high - x], 1.645, atol=0.3)


def test_the_atoms_stay_the_maximum_and_files_keep_the_smooth_prior(tmp_path):
    x, scale = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]
    prior, plain = (ds.npmle(x, scale=scale, smooth=smooth) for smooth in (True, False))
    assert_array_equal([prior.atoms, prior.weights], [plain.atoms, plain.weights])
    assert_array_equal(*plain.posterior_interval(x, scale=scale))
    ds.save(prior, tmp_path / "prior.dsm")
    loaded = ds.load(tmp_path / "prior.dsm")
    low, high = loaded.posterior_interval(x, 0.9, scale=scale)
    assert_allclose([low, high], prior.posterior_interval(x, 0.9, scale=scale))
    assert (high - low > scale).all()
    assert (loaded.local_false_sign_rate(x, scale=scale) > 0.5).all()


def test_weights_count_rows_unless_they_are_shares():
    x, counts = np.arange(6.0), np.array([40, 30, 15, 8, 4, 3])
    repeated = ds.npmle(x.repeat(counts), "poisson").posterior_interval(x)
    assert_allclose(ds.npmle(x, "poisson", sample_weight=counts).posterior_interval(x), repeated)
    shares = ds.npmle(x, sample_weight=np.full(6, 1e-6)).posterior_interval(x)
    assert_allclose(shares, ds.npmle(x).posterior_interval(x))


def test_what_has_no_smooth_prior_or_no_sign_says_so():
    old = ds.load(Path(__file__).parent.parent / "files" / "format-1" / "mixing.dsm")
    with pytest.warns(UserWarning, match="too short"):
        ends = old.posterior_interval([0.0], scale=0.3)
    assert_array_equal(ends, replace(old, smooth=False).posterior_interval([0.0], scale=0.3))
    with pytest.raises(ValueError, match="no smooth prior"):
        old.local_false_sign_rate([0.0], scale=0.3)
    with pytest.raises(ValueError, match="either sign"):
        ds.npmle([1, 5], "poisson").local_false_sign_rate([1])
    with pytest.raises(ValueError, match="True or False"):
        ds.npmle([1, 5], smooth=0.3)
