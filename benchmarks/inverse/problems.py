"""Seeded curves whose true distributions are known. A place runs from 0 to 1 across the bounds."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

EDGES = np.linspace(0, 1, 2001)
PLACES = (EDGES[1:] + EDGES[:-1]) / 2


def relaxation(w, X):
    return np.exp(-X / w.T)


def scattering(w, X):
    """The field correlation of spheres of radius `w` nm, in water at 90°, after `X` µs."""
    return np.exp(-X * 0.075 / w.T)


def blur(w, X):
    return np.exp(-0.5 * ((X - w.T) / 4) ** 2)


# The function, its bounds, the inputs, and whether the curve has an unknown offset.
KINDS = {
    "relaxation": (relaxation, {"T2": (1, 3000, "log")}, np.geomspace(0.5, 10_000, 256), True),
    "scattering": (scattering, {"R": (1, 1000, "log")}, np.geomspace(1, 100_000, 160), False),
    "deconvolution": (blur, {"position": (0, 100)}, np.linspace(-10, 110, 240), True),
}
# Few of the true peaks are Gaussian, since the components are.
SHAPES = [stats.norm(), stats.skewnorm(4), stats.skewnorm(-4), stats.logistic(), stats.beta(3, 3)]


@dataclass(frozen=True)
class Problem:
    kind: str
    y: np.ndarray
    noise: float
    mass: np.ndarray  # between each pair of EDGES
    cuts: np.ndarray  # the places that part the peaks, with 0 and 1

    def parameter(self, places):
        low, high, *log = next(iter(KINDS[self.kind][1].values()))
        return low * (high / low) ** places if log else low + (high - low) * places

    def peak_weights(self, mass):
        return np.diff(np.interp(self.cuts, EDGES, np.append(0, np.cumsum(mass))))


def draw(seed, spikes=False):
    """One to three peaks, each of its own shape and width, under noise of 0.1% to 3%."""
    rng = np.random.default_rng([seed, spikes])
    kind, count = list(KINDS)[seed % 3], 1 + seed // 3 % 3
    function, _, x, offset = KINDS[kind]
    while np.diff(centres := np.sort(rng.uniform(0.15, 0.85, count))).min(initial=1) < 0.2:
        pass
    mass = np.zeros(len(PLACES))
    for centre, weight in zip(centres, rng.uniform(1, 3, count), strict=True):
        shape, width = SHAPES[rng.integers(len(SHAPES))], 0.02 * 3 ** rng.random()
        z = (EDGES - centre) / (1e-6 if spikes else width)
        mass += weight * np.diff(shape.cdf(shape.mean() + shape.std() * z))
    mass /= mass.sum()
    cuts = np.concatenate([[0], (centres[1:] + centres[:-1]) / 2, [1]])
    problem = Problem(kind, np.empty(len(x)), 0.001 * 30 ** rng.random(), mass, cuts)
    curve = function(problem.parameter(PLACES)[:, None], x[:, None]) @ mass
    noisy = curve + curve.max() * rng.normal(offset * rng.normal(0, 0.03), problem.noise, len(x))
    problem.y[:] = 10 ** rng.uniform(-1, 3) * noisy
    return problem
