"""Seeded problems for the solver's benchmark: columns, with targets (None for likelihoods)."""

from functools import partial

import numpy as np
from scipy.special import ndtr
from scipy.stats import norm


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


def _problem(make, rows, count):
    return f"{make.__name__}-{rows}x{count}", partial(make, rows=rows, count=count)


PROBLEMS = dict(
    [
        _problem(relu_plane, 20_000, 1024),
        _problem(predictions, 100_000, 500),
        _problem(predictions, 30_000, 3000),
        _problem(three_means, 10_000, 100),
        _problem(three_means, 1_000_000, 100),
        _problem(location_mixture, 10_000, 100),
        _problem(location_mixture, 100_000, 300),
        _problem(location_mixture, 1_000_000, 100),
        _problem(predictions, 200, 10),
        _problem(predictions, 30, 40),
        _problem(predictions, 10_000, 50),
        _problem(relu_line, 2000, 256),
        _problem(hats, 20_000, 1024),
        _problem(independent, 10_000, 500),
        _problem(predictive_densities, 5000, 20),
    ]
)
