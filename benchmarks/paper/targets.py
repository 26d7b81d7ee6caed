"""Functions to approximate on [−1, 1] or [−1, 1]², and data drawn from them."""

from typing import NamedTuple

import numpy as np

import distspace as ds

# The growth path was tuned on the first group, and revised once for the first four of the second.
TUNED_ON = {
    "sinc 6x": (1, lambda x: np.sinc(6 * x / np.pi)),
    "sin 6πx² · exp −x²": (1, lambda x: np.sin(6 * np.pi * x**2) * np.exp(-(x**2))),
    "sin πx": (1, lambda x: np.sin(np.pi * x)),
    "abs sin 3πx": (1, lambda x: np.abs(np.sin(3 * np.pi * x))),
    "sin 5x · cos 4y": (2, lambda x, y: np.sin(5 * x) * np.cos(4 * y)),
    "bump": (2, lambda x, y: np.exp(-6 * ((x - 0.2) ** 2 + y**2))),
}
SMOOTH = {
    "Runge": (1, lambda x: 1 / (1 + 25 * x**2)),
    "damped wave": (1, lambda x: np.exp(-2 * x) * np.cos(9 * x)),
    "log(1.2 + x)": (1, lambda x: np.log(1.2 + x)),
    "tanh 8x + x²": (1, lambda x: np.tanh(8 * x) + x**2),
    "exp(cos 5x)": (1, lambda x: np.exp(np.cos(5 * x))),
    "x sin 12x": (1, lambda x: x * np.sin(12 * x)),
    "exp(sin(2x + y²))": (2, lambda x, y: np.exp(np.sin(2 * x + y**2))),
    "cos 3(x² + y²)": (2, lambda x, y: np.cos(3 * (x**2 + y**2))),
    "1 / (1 + 2x² + 3y²)": (2, lambda x, y: 1 / (1 + 2 * x**2 + 3 * y**2)),
    "xy + sin 3x": (2, lambda x, y: x * y + np.sin(3 * x)),
}
ROUGH = {
    "step": (1, lambda x: np.sign(x - 0.1)),
    "Friedman, 5 inputs": (
        5,
        lambda a, b, c, d, e: (
            10 * np.sin(np.pi * (a + 1) * (b + 1) / 4) + 5 * c**2 + 5 * d + 2.5 * e
        ),
    ),
}
TARGETS = TUNED_ON | SMOOTH | ROUGH


class Data(NamedTuple):
    """Training rows, and test rows without noise. The targets have a spread of one."""

    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    def error(self, predict):
        return float(np.sqrt(np.mean((predict(self.X_test) - self.y_test) ** 2)))


def draw(name, noise=0.0, rows=None, seed=0):
    inputs, function = TARGETS[name]
    rows = rows or (1000 if inputs == 1 else 4000)
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows + 5000, inputs))
    y = function(*X.T)
    y = (y - y[:rows].mean()) / y[:rows].std()
    return Data(X[:rows], y[:rows] + noise * rng.normal(size=rows), X[rows:], y[rows:])


decay_model = ds.FunctionModel(lambda w, X: np.exp(-X * w.T), bounds=[(0.1, 10.0)])


def decay_curve(noise):
    """Times, one noisy curve, and the rates behind it: 40% near 0.6 and 60% near 4."""
    rng = np.random.default_rng(0)
    rates = np.concatenate([rng.normal(0.6, 0.1, 2000), rng.normal(4, 0.5, 3000)])
    t = np.linspace(0, 8, 1000)
    return t, np.exp(-np.outer(t, rates)).mean(axis=1) + rng.normal(0, noise, len(t)), rates
