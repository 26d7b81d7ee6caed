"""`fit` on many shapes and losses, beside SciPy, scikit-learn or its floor."""

import time
import warnings
from functools import partial

import numpy as np
from scipy.optimize import least_squares, nnls

import distspace as ds
from benchmarks.measuring import clocked, header, row

BOUNDS = np.array([(0, 10), (0.05, 2)])
PEAKS, SHARES = np.array([[2, 0.3], [5.5, 0.8], [6.2, 0.15]]), np.array([0.3, 0.5, 0.2])
POINTS, HATS = (ds.Basis.grid(BOUNDS, [40, 8], shape) for shape in ("point", "hat"))
PRODUCT = ds.Basis.product([ds.Basis.grid([pair], 16) for pair in BOUNDS])
ALGORITHM_ONE = {"basis": HATS, "method": "projected-gradient", "max_steps": 300}


def peak(w, X):
    return 1 / (1 + ((X - w[:, 0]) / w[:, 1]) ** 2)


def likelihood(w, X):
    return peak(w, X) / (np.pi * w[:, 1])


def channels(w, X):
    return peak(w, X)[..., None] * np.cos(np.arange(30) * w[:, :1] / 10)


def unit(w, X):
    return np.tanh(X @ w.T)


def blend(function, X, atoms=PEAKS, shares=SHARES):
    return np.moveaxis(function(atoms, X), 1, -1) @ shares


def spectrum(rows, function=peak):
    """Three overlapping peaks, with noise."""
    rng = np.random.default_rng(rows)
    X = rng.uniform(0, 10, (rows, 1))
    y = blend(function, X)
    return X, y + rng.normal(0, 0.005, y.shape)


def table(rows, inputs, outputs=None):
    """Inputs, noisy targets, and the targets without noise."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (rows, inputs))
    if outputs:
        truth = np.sin(X @ rng.normal(size=(inputs, outputs)))
    else:
        truth = np.sin(2 * X[:, 0] + X[:, -1]) + X[:, inputs // 2] ** 2
    return X, truth + rng.normal(0, 0.1, truth.shape), truth


class Watched:
    """A function that counts the time spent in it."""

    def __init__(self, function):
        self.function, self.seconds = function, 0.0

    def __call__(self, w, X):
        start = time.perf_counter()
        values = self.function(w, X)
        self.seconds += time.perf_counter() - start
        return values


def restarted(function, bounds, X, y, atoms=PEAKS):
    """`least_squares` from random starts, until its loss is within 1% of the true parameters'."""
    rng, (low, high) = np.random.default_rng(0), np.r_[np.tile(bounds, (3, 1)), [[0, 1]] * 3].T
    enough = 1.01 * np.sum((blend(function, X, atoms) - y) ** 2)

    def residuals(v):
        return (blend(function, X, v[:-3].reshape(3, -1), v[-3:] / v[-3:].sum()) - y).ravel()

    def fit():
        while True:
            best = least_squares(residuals, rng.uniform(low, high), bounds=(low, high), max_nfev=50)
            if 2 * best.cost <= enough:
                return 2 * best.cost / len(y)

    losses, seconds = zip(*(clocked(fit) for _ in range(1 if len(y) > 10_000 else 5)), strict=True)
    return "`least_squares`", np.mean(seconds), np.mean(losses)


def by_nnls(function, bounds, X, y):
    def fit():
        residuals = function(POINTS.centres, X) - y[:, None]
        system = np.vstack([residuals, np.ones(len(POINTS))])
        weights = nnls(system, np.arange(len(system)) == len(y))[0]
        return np.mean((residuals @ weights / weights.sum()) ** 2)

    loss, seconds = clocked(fit, repeats=1 if len(y) > 10_000 else 5)
    return "`nnls`", seconds, loss


def function():
    rng = np.random.default_rng(0)
    X, atoms = rng.normal(size=(1000, 10)), rng.uniform(-0.5, 0.5, (3, 10))
    wide = X, blend(unit, X, atoms) + rng.normal(0, 0.01, 1000)
    draws = PEAKS[rng.choice(3, 2000, p=SHARES)]
    readings = draws[:, 0] + draws[:, 1] * rng.standard_cauchy(2000), None
    x, y = spectrum(2000)
    cases = {
        "grown, 1 row": (peak, spectrum(1), {}, restarted),
        "grown, 300 rows": (peak, spectrum(300), {}, restarted),
        "grown, 100,000 rows": (peak, spectrum(100_000), {}, restarted),
        "grown, 30 outputs": (channels, spectrum(300, channels), {}, restarted),
        "grown, 10 parameters": (unit, wide, {"validation": 0.2}, partial(restarted, atoms=atoms)),
        **{
            f"grown, {loss}": (peak, (x, y.clip(0, 1)), {"loss": loss}, None)
            for loss in ("huber", "quantile", "poisson", "logistic")
        },
        "grown, softmax": (channels, (x, (3 * x[:, 0]).astype(int)), {"loss": "softmax"}, None),
        "grown, log_score": (likelihood, readings, {"loss": "log_score"}, None),
        "320 points, 1 row": (peak, spectrum(1), {"basis": POINTS}, by_nnls),
        "320 points, 300 rows": (peak, spectrum(300), {"basis": POINTS}, by_nnls),
        "320 points, 100,000 rows": (peak, spectrum(100_000), {"basis": POINTS}, by_nnls),
        "320 hats": (peak, (x, y), {"basis": HATS}, None),
        "product, 16 × 16 hats": (peak, (x, y), {"basis": PRODUCT}, None),
        "Algorithm 1, 300 steps": (peak, (x, y), ALGORITHM_ONE, None),
    }
    header("Case", "Seconds", "In the function", "Loss", "Peer", "Seconds", "Loss")
    for name, (fn, data, options, peer) in cases.items():
        watched, bounds = Watched(fn), np.array([(-1, 1)] * 10) if fn is unit else BOUNDS
        fit = partial(ds.fit, ds.FunctionModel(watched, bounds), random_state=0, **options)
        fit(*(part if part is None else part[:20] for part in data))  # loads modules and kernels
        watched.seconds = 0.0
        mix, seconds = clocked(fit, *data)
        rival = peer(fn, bounds, *data) if peer else ("",) * 3
        row(name, seconds, f"{watched.seconds / seconds:.0%}", mix.loss, *rival)


def neuron():
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    warnings.filterwarnings("ignore", module="sklearn")
    cases = [(1, 1), (100, 1), (100_000, 1), (20_000, 2), (2000, 10), (2000, 200), (1000, 2, 20)]
    cases = [("squared", *shape) for shape in cases]
    cases += [(loss, 3000, 2) for loss in ("huber", "quantile", "poisson", "logistic")]
    cases += [("softmax", 2000, 4, 3), ("softmax", 2000, 4, 20)]
    header("Loss", "Rows × inputs × outputs", "Seconds", "Error", "MLP: seconds", "Error")
    for loss, rows, *shape in cases:
        X, y, truth = table(rows + 5000, *shape)
        peer = MLPRegressor(random_state=0)
        if loss == "poisson":
            y, truth = np.random.default_rng(1).poisson(np.exp(truth)), np.exp(truth)
            peer = MLPRegressor("poisson", random_state=0)
        elif loss in ("logistic", "softmax"):
            y = (y > 0).astype(int) if loss == "logistic" else y.argmax(axis=1)
            peer = MLPClassifier(random_state=0)
        labels = isinstance(peer, MLPClassifier)
        fit = partial(ds.fit, ds.Neuron(), loss=loss, random_state=0)
        fit(X[:50], y[:50], max_steps=1).predict(X[:1])  # loads modules and kernels
        mix, seconds = clocked(fit, X[:rows], y[:rows])
        its_seconds = clocked(peer.fit, X[:rows], y[:rows])[1]
        ours, its = mix.predict(X[rows:]), peer.predict(X[rows:])
        if labels:
            ours = ours > 0 if ours.ndim == 1 else ours.argmax(axis=1)
            ours, its = (f"{np.mean(guess != y[rows:]):.1%}" for guess in (ours, its))
        else:
            ours = mix.rows.loss.response(ours)
            ours, its = (np.sqrt(np.mean((guess - truth[rows:]) ** 2)) for guess in (ours, its))
        row(loss, " × ".join(f"{n:,}" for n in (rows, *shape)), seconds, ours, its_seconds, its)
