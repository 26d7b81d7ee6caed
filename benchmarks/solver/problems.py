"""Seeded problems: columns for `solve`, tables for stacking, and observations for `npmle`."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse, stats
from scipy.signal import lfilter
from scipy.special import expit, ndtr, softmax
from scipy.stats import norm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder


def signed_relus(offsets, width, amplitude):
    """`±amplitude·E max(z + width·ε, 0)` for standard normal `ε`."""
    columns = amplitude * (offsets * ndtr(offsets / width) + width * norm.pdf(offsets / width))
    return np.hstack([columns, -columns])


def relu_line(rng, rows, count):
    x = rng.uniform(-1, 1, rows)
    knots = np.linspace(-1.2, 1.2, count // 2)
    y = np.sin(np.pi * x) + 0.1 * rng.normal(size=rows)
    return signed_relus(x[:, None] - knots, knots[1] - knots[0], 15.0), y


def relu_plane(rng, rows, count):
    x = rng.uniform(-1, 1, (rows, 2))
    angles, knots = np.meshgrid(np.arange(16) * np.pi / 8, np.linspace(-1.4, 1.4, count // 32))
    offsets = x @ [np.cos(angles.ravel()), np.sin(angles.ravel())] - knots.ravel()
    y = np.sin(3 * x[:, 0]) * np.cos(2 * x[:, 1]) + 0.1 * rng.normal(size=rows)
    return signed_relus(offsets, 2.8 * 32 / count, 20.0), y


def hats(rng, rows, count):
    """A density fitted by overlapping hats: most weights are positive."""
    x = rng.uniform(size=rows)
    columns = np.maximum(1 - abs(x[:, None] - np.linspace(0, 1, count)) * count / 2, 0) * count / 2
    return columns, 1 + 0.5 * np.sin(6 * np.pi * x) + 0.3 * rng.normal(size=rows)


def predictions(rng, rows, count):
    """Models of varied skill whose errors share ten factors."""
    signal = rng.normal(size=rows)
    columns = rng.normal(size=(rows, count))
    columns *= rng.uniform(0.1, 0.5, count)
    columns += rng.normal(size=(rows, 10)) @ rng.uniform(0, 0.3, (10, count))
    columns += signal[:, None]
    return columns, signal + 0.5 * rng.normal(size=rows)


def correlated(rng, rows, count):
    """Models from sweeps of a setting: each one's error is mostly its neighbour's."""
    signal = rng.normal(size=rows)
    errors = lfilter([0.3], [1, -0.95], rng.normal(size=(rows, count)))
    errors *= rng.uniform(0.7, 1.3, count)
    errors += rng.normal(size=(rows, 3)) @ rng.uniform(0, 0.5, (3, count))
    return errors + signal[:, None], signal + 0.5 * rng.normal(size=rows)


def steps(rng, rows, count):
    """A rising curve as a mixture of steps."""
    x = rng.uniform(size=rows)
    return 1.0 * (x[:, None] > np.linspace(0, 1, count)), x**2 + 0.1 * rng.normal(size=rows)


def independent(rng, rows, count):
    """Uncorrelated columns that all matter a little."""
    columns = rng.normal(size=(rows, count))
    return columns, columns.mean(axis=1) + 0.1 * rng.normal(size=rows)


def three_means(rng, rows, count):
    return _normal_likelihoods(rng, rng.choice([-2.0, 0.0, 3.0], rows), count)


def location_mixture(rng, rows, count):
    """Half the true means are normal, and half are heavy-tailed."""
    means = np.where(rng.random(rows) < 0.5, rng.normal(size=rows), rng.standard_t(5, rows))
    return _normal_likelihoods(rng, means, count)


def _normal_likelihoods(rng, means, count):
    rows = len(means)
    x = means + rng.normal(size=rows)
    columns = x[:, None] - np.linspace(x.min(), x.max(), count)
    columns *= -0.5 * columns
    columns -= 0.5 * np.log(2 * np.pi)
    return np.exp(columns, out=columns), None


def predictive_densities(rng, rows, count):
    columns, y = predictions(rng, rows, count)
    return norm.pdf(y[:, None], columns, rng.uniform(0.5, 1.0, count)), None


def counts(rng, rows, count):
    columns, y = predictions(rng, rows, count)
    return columns / 2, rng.poisson(np.exp(y / 2)).astype(float)


def logits(rng, rows, count):
    columns, y = predictions(rng, rows, count)
    return columns, (rng.random(rows) < expit(y)).astype(float)


def outputs(rng, rows, count, width):
    """Models of varied skill, each with several outputs."""
    signal = rng.normal(size=(rows, width))
    errors = rng.normal(size=(rows, count, width)) * rng.uniform(0.3, 2, (count, 1))
    return signal[:, None] + errors, signal


def class_logits(rng, *shape):
    columns, signal = outputs(rng, *shape)
    return columns, (signal + rng.gumbel(size=signal.shape)).argmax(axis=1)


def class_probabilities(rng, *shape):
    columns, y = class_logits(rng, *shape)
    return softmax(columns, axis=2), y


def sparse_features(rng, rows, count):
    """Four entries a row; the first twenty columns make the target."""
    columns = sparse.random_array((rows, count), density=4 / count, rng=rng, format="csr")
    return columns, columns[:, :20].mean(axis=1) + 0.01 * rng.normal(size=rows)


def sparse_sources(rng, rows, count):
    """Each row may come from its true source or from three others, as reads from transcripts."""
    sources = rng.integers(count, size=(rows, 4))
    sources[:, 0] = rng.choice(count, rows, p=rng.dirichlet(np.full(count, 0.5)))
    entries = rng.uniform(0.2, 1, 4 * rows), (np.arange(rows).repeat(4), sources.ravel())
    return sparse.csr_array(entries, shape=(rows, count)), None


def _problem(group, loss, make, *shape):
    name = f"{group} {loss} {make.__name__} {'x'.join(map(str, shape))}"
    return name, (loss, lambda rng: make(rng, *shape))


# A name gives each its loss, and a function from a generator to its columns and targets.
PROBLEMS = dict(
    [
        _problem("large", "squared", relu_plane, 20_000, 1024),
        _problem("large", "squared", predictions, 100_000, 500),
        _problem("large", "squared", predictions, 30_000, 3000),
        _problem("large", "squared", correlated, 80_000, 600),
        _problem("large", "squared", steps, 15_000, 1200),
        _problem("mixing", "log_score", three_means, 10_000, 100),
        _problem("mixing", "log_score", three_means, 1_000_000, 100),
        _problem("mixing", "log_score", location_mixture, 10_000, 100),
        _problem("mixing", "log_score", location_mixture, 100_000, 300),
        _problem("mixing", "log_score", location_mixture, 1_000_000, 100),
        _problem("small", "squared", predictions, 200, 10),
        _problem("small", "squared", predictions, 30, 40),
        _problem("small", "squared", predictions, 10_000, 50),
        _problem("small", "squared", relu_line, 2000, 256),
        _problem("small", "log_score", predictive_densities, 5000, 20),
        _problem("small", "squared", hats, 20_000, 1024),
        _problem("small", "squared", independent, 10_000, 500),
        *(
            _problem("other", loss, make, *shape)
            for loss, make in [
                ("huber", predictions),
                ("quantile", predictions),
                ("poisson", counts),
                ("logistic", logits),
            ]
            for shape in [(300, 8), (50_000, 60)]
        ),
        _problem("other", "log_score", predictive_densities, 300, 8),
        _problem("other", "squared", predictions, 1, 5),
        _problem("other", "squared", predictions, 1_000_000, 5),
        _problem("other", "squared", predictions, 100, 50_000),
        _problem("other", "log_score", predictive_densities, 100, 50_000),
        _problem("other", "squared", outputs, 50_000, 20, 3),
        _problem("other", "softmax", class_logits, 50_000, 20, 3),
        _problem("other", "softmax", class_logits, 2000, 20, 300),
        _problem("other", "log_score", class_probabilities, 2000, 20, 300),
        _problem("other", "squared", sparse_features, 200_000, 2000),
        _problem("other", "squared", sparse_features, 100_000, 30),
        _problem("other", "log_score", sparse_sources, 200_000, 2000),
    ]
)


def numeric_table(rng, rows, width):
    X = rng.normal(size=(rows, width))
    members = [(f"ridge {alpha}", Ridge(alpha)) for alpha in (0.1, 30, 10_000)]
    return X, X[:, :5].sum(axis=1) + rng.normal(size=rows), members


def class_table(rng, rows, classes):
    y = rng.permutation(rows) % classes
    members = [("bayes", GaussianNB()), ("discriminant", LinearDiscriminantAnalysis())]
    return rng.normal(size=(classes, 20))[y] / 2 + rng.normal(size=(rows, 20)), y, members


def category_table(rng, rows):
    codes, encode = rng.integers(500, size=(rows, 10)), OneHotEncoder(handle_unknown="ignore")
    members = [(f"ridge {alpha}", make_pipeline(encode, Ridge(alpha))) for alpha in (1, 100)]
    return pd.DataFrame(codes.astype(str)), np.sin(codes[:, 0]) + rng.normal(size=rows), members


# Rows, and a function to features, targets and members. Cheap members show the stack's own cost.
TABLES = {
    "tiny": (50, partial(numeric_table, width=5)),
    "tall": (200_000, partial(numeric_table, width=20)),
    "wide": (200, partial(numeric_table, width=20_000)),
    "categories": (5000, category_table),
    "three classes": (50_000, partial(class_table, classes=3)),
    "50 classes": (2000, partial(class_table, classes=50)),
}


def normal_means(rng, rows):
    x = rng.standard_t(4, rows) + rng.normal(size=rows)
    return x, "normal", {}, partial(norm.logpdf, x[:, None])


def uneven_means(rng, rows):
    scale = rng.uniform(0.5, 2, (rows, 1))
    x = rng.normal(rng.standard_t(4, (rows, 1)), scale)
    return x[:, 0], "normal", {"scale": scale}, lambda w: norm.logpdf(x, w, scale)


def plane_means(rng, rows):
    x = rng.normal(3 * rng.integers(2, size=(rows, 2)), 1.1)
    return x, "normal", {}, lambda w: norm.logpdf(x[:, None], w).sum(axis=2)


def normal_scales(rng, rows):
    x = rng.normal(rng.standard_t(4, (rows, 1)))
    return x[:, 0], "normal_scale", {"scale": 1}, lambda w: norm.logpdf(x, 0, np.hypot(w, 1))


def rates(rng, rows):
    exposure = rng.uniform(0.5, 2, (rows, 1))
    x = rng.poisson(exposure * rng.gamma(2, 5, (rows, 1)))
    return (
        x[:, 0],
        "poisson",
        {"exposure": exposure},
        lambda w: stats.poisson.logpmf(x, w * exposure),
    )


def proportions(rng, rows):
    trials = rng.integers(1, 100, (rows, 1))
    x = rng.binomial(trials, rng.beta(2, 5, (rows, 1)))
    return x[:, 0], "binomial", {"trials": trials}, partial(stats.binom.logpmf, x, trials)


def logistic_means(rng, rows):
    def kernel(w, x):
        return -2 * np.logaddexp((x - w.T) / 2, (w.T - x) / 2)

    x = rng.logistic(rng.standard_t(4, (rows, 1)))
    return x[:, 0], kernel, {}, lambda w: kernel(w[:, None], x)


# Each gives observations, the kernel, what is known of the rows, and log-likelihoods at points.
KERNELS = {
    "normal": normal_means,
    "normal, uneven scales": uneven_means,
    "normal, plane": plane_means,
    "normal_scale": normal_scales,
    "poisson": rates,
    "binomial": proportions,
    "own": logistic_means,
}
