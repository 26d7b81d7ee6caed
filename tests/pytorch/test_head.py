"""A linear head that varies alone is solved, and checked here against scikit-learn."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from pytorch.modules import classes
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, Ridge
from sklearn.metrics import log_loss
from torch import nn

import distspace as ds
from distspace.losses import LOSSES, Softmax, Squared
from distspace.models.pytorch import head


def featured(outputs=3, width=30):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, width), nn.ReLU(), nn.Linear(width, outputs))


def noisy(rows, seed):
    X, y = classes(rows, seed)
    return X + 0.5 * torch.randn(X.shape, generator=torch.Generator().manual_seed(seed + 9)), y


@pytest.mark.parametrize("labelled", [True, False])
def test_each_fit_on_the_path_is_the_ridge_optimum(labelled):
    (X, y), rng = noisy(200, 0), np.random.default_rng(0)
    y = y.numpy() if labelled else 1e4 * (X[:, :3].numpy() + rng.normal(size=(200, 3)))
    shares = rng.random((200, 2)) / 100
    shares[:, 1] /= shares[:, 1].sum()
    X = (X * torch.tensor([3, 1, 1, 0.3]) + 5).double()
    ridge = head._Ridge(X, y, shares, Softmax() if labelled else Squared(), (3,))
    path = ridge.path(torch.full((3, 4), 1e6).double().triu(), torch.zeros(3).double())
    weight, bias, outputs = [next(path) for _ in range(5)][-1]
    widest = np.linalg.eigvalsh(np.cov(X.T, aweights=shares[:, 1], bias=True))[-1]
    assert_allclose(X @ weight.T + bias, outputs[:, 1], rtol=1e-6, atol=1e-6)
    for fit in range(2):
        if labelled:
            classes_share = np.bincount(y, shares[:, 1]) + 0.1
            classes_share /= classes_share.sum()
            penalty = head.PENALTIES[4] * widest * np.mean(classes_share * (1 - classes_share))
            peer = LogisticRegression(C=1 / penalty, tol=1e-9, max_iter=999)
            expected = peer.fit(X, y, shares[:, fit]).predict_proba(X)
            assert_allclose(Softmax().response(outputs[:, fit]), expected, atol=0.01)
        else:
            expected = Ridge(head.PENALTIES[4] * widest).fit(X, y, shares[:, fit]).predict(X)
            assert_allclose(outputs[:, fit], expected, atol=300)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_head_is_as_good_as_logistic_regression_and_its_loss_is_honest():
    module, (X, y), (X_new, y_new) = featured(width=200), noisy(300, 0), noisy(3000, 1)
    mix = ds.fit(ds.TorchModel(module, "2"), X, y, loss="log_score", random_state=0)
    features, new = (module[:2](x).numpy(force=True) for x in (X, X_new))
    peer = LogisticRegressionCV(Cs=np.logspace(-3, 0, 7), scoring="neg_log_loss", max_iter=999)
    ours = log_loss(y_new, mix.predict(X_new))
    assert ours < 1.01 * log_loss(y_new, peer.fit(features, y).predict_proba(new))
    assert mix.loss > log_loss(y, mix.predict(X))
    assert log_loss(y_new, mix.compress(1).predict(X_new)) < 1.02 * ours


def test_coin_flips_are_not_learned():
    module, (X, _) = featured(2, width=500), classes(200)
    y = np.random.default_rng(0).integers(2, size=200)
    mix = ds.fit(ds.TorchModel(module, "2"), X, y, loss="log_score", random_state=0)
    assert mix.loss > 0.67
    assert mix.predict(X).std() < 0.08


@pytest.mark.parametrize("name", [name for name, loss in LOSSES.items() if loss.needs_targets])
@pytest.mark.parametrize("held_out", [False, True])
def test_every_loss_is_solved(name, held_out):
    X, y = classes()
    y = y if name == "softmax" else y == 0
    y = 0.5 + 20 * y if name == "gamma" else y  # which takes no zeros
    model = ds.TorchModel(featured(3 if name == "softmax" else 1), "2")
    validation = (X[:100], y[:100]) if held_out else None
    mix = ds.fit(model, X[100:], y[100:], loss=name, validation=validation, random_state=0)
    assert mix.stopped == "the search has no more components"
    assert mix.loss < 0.7 * mix.history.loss[0]


def test_a_trained_head_is_shrunk_towards_itself():
    module, X = nn.Linear(50, 1, bias=False), torch.randn(220, 50)
    y = module(X).detach()[:, 0] + 0.1 * X[:, 0]
    mix = ds.fit(ds.TorchModel(module), X[:20], y[:20], random_state=0)
    assert np.mean((mix.predict(X[20:])[:, 0] - y[20:].numpy()) ** 2) < 0.02  # of about 0.33


def test_rows_of_zero_weight_are_ignored_and_limits_hold():
    (X, y), model = classes(), ds.TorchModel(featured(), "2")
    weight = torch.arange(300) % 3 == 0
    wrong = torch.where(weight, y, (y + 1) % 3)
    mix = ds.fit(model, X, wrong, sample_weight=weight, loss="log_score", max_components=1)
    assert len(mix) == 1
    assert (mix.predict(X).argmax(1) == y.numpy()).mean() > 0.85


@pytest.mark.parametrize("setting", [{"steps": 5}, {"learning_rate": 0.1}, {"batch_size": 50}])
def test_a_setting_of_training_asks_for_training(setting):
    model = ds.TorchModel(featured(), "2", **setting)
    mix = ds.fit(model, *noisy(100, 0), loss="log_score", max_steps=1, random_state=0)
    assert not mix.rows.X.out_of_fold
