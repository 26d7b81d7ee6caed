"""Each kind of object that a model file can hold: how to fit one, and what to ask of it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import stats

import distspace as ds


class Pinned(NamedTuple):
    fit: Callable
    ask: Callable
    code: Callable = lambda: None  # gives the `model` argument of `load`
    since: int = 1  # the first format that has it


T = np.linspace(0, 4, 30)[:, None]
SIGNAL = np.exp(-T[:, 0] / 2) * (np.cos(2 * T[:, 0]) + np.cos(5 * T[:, 0])) / 2
ROWS = np.sin(np.arange(1.0, 361).reshape(120, 3) ** 2).astype(np.float32)
CLASSES = ROWS.argmax(axis=1)
COUNTS = np.arange(30.0) ** 2 % 11


def waves():
    return ds.FunctionModel(
        lambda w, X: np.exp(-X * w[:, 0]) * np.cos(X * w[:, 1]), bounds=[(0, 2), (1, 5)]
    )


FREE = {"total": "free", "baseline": True, "smooth": True}


def decays():
    return ds.FunctionModel(lambda w, X: np.exp(-X / w.T), bounds={"time": (0.1, 10, "log")})


def square():
    return ds.FunctionModel(lambda w, X: np.cos(X * w[:, 0]) * np.cos(X * w[:, 1]), [(1, 5)] * 2)


def laplace(w, x):
    return -np.abs(x - w.T) - np.log(2)


def network():
    from torch import nn

    return nn.Sequential(nn.Linear(3, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 3))


def envelopes():
    model = waves()
    basis = ds.Basis.at(model.bounds, [[0.5, 2.0]], [[0.2, 0.3]], shape=stats.t(5))
    for shape in ("hat", "uniform", "gaussian", "point"):
        basis |= ds.Basis.sobol(model.bounds, 4, shape=shape)
    return ds.fit(model, T, SIGNAL, basis=basis, loss="huber", random_state=0)


def product(model, **tied):
    blocks = [ds.Basis.grid([pair], 4, shape="hat") for pair in model.bounds]
    return ds.fit(model, T, SIGNAL, basis=ds.Basis.product(blocks, **tied), random_state=0)


def grown_network():
    model = ds.TorchModel(network(), steps=60, learning_rate=0.05)
    return ds.fit(model, ROWS, CLASSES, loss="log_score", max_steps=2, random_state=0)


def noisy_network(**noise):
    """One step from equal weights, so that every component keeps some."""
    module = network()
    model = ds.TorchModel(module, parameters=["0", "3"])
    basis = model.basis([module], **noise)
    return ds.fit(
        model, ROWS, np.zeros_like(ROWS), basis=basis, method="projected-gradient", max_steps=1
    )


def table(estimator, y):
    return lambda: estimator().fit(ROWS[:24, :1], y[:24])


def curve(mixture):
    return mixture.predict(T[::5])


def outputs(fitted):
    return fitted.predict(ROWS[:4])


def shrunk(prior):
    return prior.posterior_mean(COUNTS[:6])


def intervals(regressor):
    return regressor.predict_interval(ROWS[:4, :1], 0.5)


def regressor(loss):
    return lambda: ds.DistributionRegressor("fast", loss=loss, cv=2)


def policies():
    """Text, a cross, a series in time, and a monotone number."""
    rng, rows = np.random.default_rng(0), np.arange(900)
    a, b = rng.integers(12, size=(2, 900))
    notes = [f"the {'good' if k % 2 else 'poor'} one {chr(97 + k % 26) * 3} {k % 3}" for k in rows]
    named = {"a": [f"a{k}" for k in a], "b": [f"b{k}" for k in b], "note": notes}
    table = pl.DataFrame({"week": rows // 3, "x": ROWS[rows % 120, 0], **named})
    return table, np.exp(rng.normal(size=(12, 12))[a, b] + rows % 2 + rows / 900 + table["x"])


def priced():
    trees = [ds.Trees(max_trees=8, leaves=4)]
    roles = {"text": ["note"], "time": "week", "monotone": {"x": 1}, "distribution": False}
    model = ds.DistributionRegressor(models=trees, loss="tweedie", cv=2, **roles)
    return model.fit(*policies(), exposure=np.resize([0.5, 1], 900))


CODES = np.c_[np.arange(400) % 40, 1e4 * ROWS.ravel()[np.arange(400) % 360]].astype(float)
CODES = np.c_[CODES, CODES[:, 1] + np.cos(np.arange(400) ** 2)]


def local():
    """Both local models, the effects of single values, and an exact line."""
    y = 3 * (CODES[:, 2] - CODES[:, 1]) + 2 * np.sin(CODES[:, 0] ** 2)
    models = [ds.Kernel(steps=1, max_rows=20), ds.Nearest(steps=2, max_rows=40)]
    return ds.DistributionRegressor(models=models, cv=2, distribution=False).fit(CODES, y)


PINNED = {
    "function": Pinned(
        lambda: ds.fit(waves(), T, SIGNAL, max_components=4, random_state=0), curve, waves
    ),
    "envelopes": Pinned(envelopes, curve, waves),
    "product": Pinned(lambda: product(waves()), curve, waves),
    "product-tied": Pinned(lambda: product(square(), tied=True), curve, square),
    "neuron-grid": Pinned(
        lambda: ds.fit(ds.Neuron(), T, SIGNAL, basis=ds.Neuron.grid(8, shape="hat")), curve
    ),
    "torch-grown": Pinned(grown_network, outputs, network),
    "torch-basis": Pinned(
        lambda: noisy_network(gaussian=0.3, dropout=0.2, dropconnect=0.2), outputs, network
    ),
    "mixing-scale": Pinned(lambda: ds.npmle(COUNTS - 4.5, "normal_scale"), shrunk),
    "mixing-poisson": Pinned(lambda: ds.npmle(COUNTS, "poisson"), shrunk),
    "mixing-binomial": Pinned(lambda: ds.npmle(COUNTS, "binomial", trials=12), shrunk),
    "mixing-own": Pinned(
        lambda: ds.npmle(COUNTS, laplace, bounds=[(-1, 11)]), shrunk, lambda: laplace
    ),
    "mixing-smooth": Pinned(
        lambda: ds.npmle(COUNTS - 4.5),
        lambda own: np.array(own.posterior_interval(COUNTS[:3])),
        since=2,
    ),
    "bootstrap": Pinned(
        lambda: ds.fit(decays(), T, 3 * np.exp(-T[:, 0]) + ROWS[:30, 0] / 50, **FREE).bootstrap(40),
        lambda refits: np.array(refits.weight_interval(0.8, 1.2)),
        decays,
        since=2,
    ),
    "table-huber": Pinned(table(regressor("huber"), ROWS[:, :2]), intervals),
    "table-quantile": Pinned(table(regressor("quantile"), ROWS[:, 2]), intervals),
    "table-poisson": Pinned(table(regressor("poisson"), CLASSES), intervals),
    "table-gamma": Pinned(table(regressor("gamma"), CLASSES + 0.5), intervals, since=2),
    "table-roles": Pinned(priced, lambda own: own.predict(policies()[0][-4:], exposure=2), since=2),
    "table-local": Pinned(local, lambda own: own.predict(CODES[:4]), since=2),
    "table-binary": Pinned(
        table(lambda: ds.DistributionClassifier("fast", cv=2), CLASSES == 0),
        lambda classifier: classifier.predict_proba(ROWS[:4, :1]),
    ),
}
