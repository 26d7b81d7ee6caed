"""Every model under every loss that suits it. A model joins by a line in `MODELS`."""

import functools
import pickle

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

import distspace as ds

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (240, 2))
signal = 1.5 * X[:, 0] + 0.5 * X[:, 1]


class LogCosh(ds.Loss):
    def value(self, y, prediction):
        return np.logaddexp(prediction - y, y - prediction) - np.log(2)

    def gradient(self, y, prediction):
        return np.tanh(prediction - y)

    def curvature(self, y, prediction):
        return 1 - np.tanh(prediction - y) ** 2


LOSSES = {name: loss() for name, loss in ds.losses.LOSSES.items()} | {"own": LogCosh()}
TARGETS = dict.fromkeys(LOSSES, signal + rng.normal(0, 0.2, 240)) | {
    "poisson": rng.poisson(np.exp(signal)),
    "logistic": rng.random(240) < expit(3 * signal),
    "softmax": np.digitize(signal + rng.normal(0, 0.3, 240), [-0.5, 0.5]),
    "log_score": None,
    "tweedie": rng.gamma(4, np.exp(signal) / 4) * (rng.random(240) < 0.9),
    "gamma": rng.gamma(8, np.exp(signal) / 8),
}


def function(loss):
    def plane(w, X):
        values = X @ w.T
        if loss == "log_score":
            return np.exp(-((X[:, :1] - w[:, 0]) ** 2) / 0.1) + 1e-3
        return values[:, :, None] * np.arange(-1, 2) if loss == "softmax" else values

    return ds.FunctionModel(plane, [(-5, 5)] * 2, shape="hat", nodes=16)


def module(loss):
    import torch

    torch.manual_seed(0)
    outputs = 3 if loss in ("softmax", "log_score") else 1
    return ds.TorchModel(torch.nn.Linear(2, outputs), steps=60, learning_rate=0.1)


def estimator(loss):
    if loss in ("logistic", "softmax"):
        return LogisticRegression()
    return PoissonRegressor(alpha=0.01) if loss in ("poisson", "tweedie", "gamma") else Ridge()


MODELS = {
    "Trees": lambda _: ds.Trees(max_trees=32),
    "Radial": lambda _: ds.Radial(centres=40),
    "Kernel": lambda _: ds.Kernel(sample=64, steps=5),
    "Nearest": lambda _: ds.Nearest(steps=10),
    "Network": lambda _: ds.Network(steps=60),
    "Linear": lambda _: ds.Linear(),
    "Neuron": lambda _: ds.Neuron(),
    "FunctionModel": function,
    "TorchModel": module,
    "estimator": estimator,
}
LIKELIHOODS = ("FunctionModel", "TorchModel")
PAIRS = [(m, loss) for m in MODELS for loss in LOSSES if loss != "log_score" or m in LIKELIHOODS]
every_pair = pytest.mark.parametrize(("name", "loss"), PAIRS)


def targets(name, loss):
    return TARGETS["softmax" if (name, loss) == ("TorchModel", "log_score") else loss]


@functools.cache
def fitted(name, loss):
    model = MODELS[name](loss)
    steps = None if name in ("Trees", "Radial", "Network", "Linear") else 2
    options = {"loss": LOSSES[loss], "cv": 2, "max_steps": steps, "random_state": 0}
    return model, ds.fit(model, X, targets(name, loss), **options)


def test_every_public_model_is_listed():
    public = {
        n for n in ds.__all__ if isinstance(c := getattr(ds, n), type) and ds.Model in c.mro()
    }
    assert public - {"Model", "BoundedModel"} <= MODELS.keys()


@pytest.mark.parametrize("name", [name for name in MODELS if name not in LIKELIHOODS])
def test_a_model_that_is_no_likelihood_says_so(name):
    with pytest.raises(ValueError, match="log_score"):
        fitted(name, "log_score")


@pytest.mark.parametrize(("name", "loss"), [pair for pair in PAIRS if pair[1] != "log_score"])
def test_it_beats_the_best_constant_and_reports_its_loss(name, loss):
    mixture, y = fitted(name, loss)[1], TARGETS[loss]
    prediction = mixture.predict(X)
    y = LOSSES[loss].checked_targets(
        y.reshape(prediction.shape) if loss != "softmax" else y, prediction.shape[1:]
    )
    loss = LOSSES[loss].with_width(y, np.ones(240))
    constant = np.full(prediction.shape, loss.start(y, np.ones(240), prediction.shape[1:]))
    own, baseline = (loss.value(y, guess).mean() for guess in (prediction, constant))
    assert own < 0.7 * baseline
    assert 0.9 * own < mixture.loss < baseline
    assert 0 <= mixture.gap < 1e-6 * mixture.loss


@every_pair
def test_draws_converge_to_the_mean(name, loss):
    mixture = fitted(name, loss)[1]
    exact = mixture.predict(X[:8])

    def error(draws):
        gaps = [mixture.predict(X[:8], draws, random_state=seed) - exact for seed in range(12)]
        return np.sqrt(np.mean(np.square(gaps)))

    few, many = error(40), error(4000)
    assert many < max(few / 4, 1e-6)


@every_pair
def test_a_file_round_trips(name, loss, tmp_path):
    model, mixture = fitted(name, loss)
    if name == "estimator":
        with pytest.raises(TypeError, match="holds no code; save it with pickle"):
            ds.save(mixture, tmp_path / "m.dsm")
        loaded = pickle.loads(pickle.dumps(mixture))
    else:
        ds.save(mixture, tmp_path / "m.dsm")
        loaded = ds.load(tmp_path / "m.dsm", model=model.code and model)
    assert np.array_equal(loaded.predict(X), mixture.predict(X))
    assert (loaded.loss, loaded.gap) == (mixture.loss, mixture.gap)
