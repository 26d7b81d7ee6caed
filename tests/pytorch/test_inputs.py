import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from pytorch.modules import Custom, classes, made, perceptron
from sklearn.metrics import log_loss
from torch import nn
from torch.utils import data

import distspace as ds
from distspace.models.pytorch import forward

X, Y = classes(100)
PAIRS = list(zip(X, Y, strict=True))


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(PAIRS)


class Reversed(data.Sampler):
    def __iter__(self):
        return iter(torch.arange(100).flip(0).split(30))


def fitted(X, y=None, module=None, **options):
    model = ds.TorchModel(module or made("perceptron")[0], steps=10, batch_size=32)
    return ds.fit(model, X, y, max_steps=1, random_state=0, **{"loss": "log_score"} | options)


@pytest.mark.parametrize(
    "loader",
    [
        data.DataLoader(data.TensorDataset(X, Y), 7, shuffle=True),
        data.DataLoader(PAIRS, 7, shuffle=True, drop_last=True),
        data.DataLoader(PAIRS * 2, 7, sampler=data.SubsetRandomSampler(range(100, 200))),
        data.DataLoader(PAIRS, batch_sampler=[range(60), range(60, 100)]),
        data.DataLoader(PAIRS, 7, sampler=data.DistributedSampler(PAIRS, 1, 0)),
        data.DataLoader(PAIRS, batch_sampler=data.BatchSampler(data.RandomSampler(X), 7, True)),
        data.DataLoader(
            data.TensorDataset(X, Y),
            None,
            sampler=data.BatchSampler(data.RandomSampler(X), 7, True),
        ),
        data.DataLoader(PAIRS, batch_sampler=Reversed()),
        data.DataLoader(list(zip(X.split(9), Y.split(9), strict=True)), None, shuffle=True),
        data.DataLoader([{"input": x, "label": y} for x, y in PAIRS], 7, shuffle=True),
        data.DataLoader(Stream(), 7),
        data.DataLoader([(X[:60], Y[:60]), (X[60:], Y[60:])], batch_size=None),
        data.TensorDataset(X, Y),
    ],
)
def test_loaders_give_what_tensors_give(loader):
    assert_allclose(fitted(loader).predict(loader), fitted(X, Y).predict(X), atol=1e-6)


def test_arrays_and_a_loader_to_hold_out(tmp_path):
    np.save(tmp_path / "X.npy", X.double().numpy())
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    mix = fitted(mapped, Y.tolist(), validation=data.DataLoader(PAIRS[:30], 8))
    expected = fitted(X, Y, validation=(X[:30], Y[:30])).predict(X)
    assert_allclose(mix.predict(X.tolist()), expected, atol=1e-6)


def test_a_loader_is_streamed_and_may_pad(monkeypatch):
    sizes = []

    def padded(pairs):
        sizes.append(len(pairs))
        rows, labels = zip(*pairs, strict=True)
        return nn.utils.rnn.pad_sequence(rows, batch_first=True), torch.stack(labels)

    monkeypatch.setattr(forward, "BLOCK_ENTRIES", 200)
    ragged = [(x.expand(1 + at // 20, 4), y) for at, (x, y) in enumerate(PAIRS)]
    module = Custom(lambda x, net: net(x.sum(1)), perceptron())
    loader = data.DataLoader(ragged, 10, collate_fn=padded)
    mix = fitted(loader, module=module)
    summed = torch.stack([x.sum(0, keepdim=True) for x, _ in ragged])
    assert_allclose(mix.predict(loader), mix.predict(summed), atol=1e-5)
    assert max(sizes) <= 50


@pytest.mark.filterwarnings("error")
def test_probabilities_sum_to_one_in_double_precision():
    mix = fitted(X, Y)
    for probabilities in (mix.predict(X), mix.predict(X, draws=7)):
        assert_allclose(probabilities.sum(1), 1, atol=1e-12)
        log_loss(Y, probabilities)


def with_nan(row):
    return X.index_fill(0, torch.tensor(row), torch.nan)


def mixed(pairs):
    x, y = data.default_collate(pairs)
    return x, y.roll(1)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X[:, :3], Y), {}, r"fails on torch.float32 rows of shape \(3,\)"),
        ((X, Y[:5]), {}, r"100 rows, but y has shape \(5,\)"),
        ((X[:0], Y[:0]), {}, "no rows"),
        ((X, Y + 1), {}, r"class number from 0 to 2; row \d+ is 3"),
        ((X, Y - 1), {"loss": "softmax"}, "class number from 0 to 2"),
        ((X, Y), {"loss": "squared"}, "use loss='log_score'"),
        ((X, X), {"loss": "squared"}, r"shape \(100, 4\), but each prediction has shape \(3,\)"),
        ((X,), {}, "needs class numbers"),
        ((X,), {"loss": "squared"}, "needs y"),
        (((X, X), Y), {}, "takes 2 positional arguments but 3"),
        ((X.numpy().astype(str), Y), {}, "real numbers"),
        ((with_nan(17), Y), {"validation": (X, Y)}, "row 17: that row of X is not finite"),
        ((X, Y), {"validation": (with_nan(9), Y)}, "row 9: that row of X is not finite"),
        ((X, Y, Custom(lambda x, net: net(x).log(), perceptron())), {}, "check the module"),
        ((X, Y, Custom(lambda x, net: (net(x),), perceptron())), {}, "one tensor, not a tuple"),
        ((X, Y, Custom(lambda x, net: net(x).sum(), perceptron())), {}, "expected reals of shape"),
        ((X, Y, nn.Sequential(perceptron(), nn.Softmax(1))), {}, "logits, not probabilities"),
        ((X, Y, nn.Sequential(perceptron(), nn.Softmax(1))), {"loss": "softmax"}, "must return"),
        ((X, Y, perceptron(1)), {}, "logistic"),
        ((X, Y), {"device": "cuda:99"}, "CUDA devices"),
        ((X, Y), {"basis": ds.Basis.grid([(0, 1)], 2)}, "TorchModel.basis"),
        ((data.DataLoader(PAIRS), Y), {}, "y must not be given"),
        ((data.DataLoader([{"input": X[0], "id": "a"}]),), {}, r"X\['id'\] must hold real numbers"),
        (({"input": X, "mask": X[:5]}, Y), {}, "equally many rows"),
        (({"input": [[1.0], [1.0, 2.0]]}, Y[:2]), {}, "differ in length; pad them"),
        (({"input": X, "labels": Y}, Y), {}, "y must not be given"),
        ((data.DataLoader(PAIRS, sampler=[0, 1, 1]),), {}, "repeats rows"),
        ((data.DataLoader(PAIRS, 10, collate_fn=mixed),), {}, "targets change"),
    ],
)
def test_bad_data_are_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        fitted(*arguments, **options)


def test_divergence_is_named():
    model = ds.TorchModel(perceptron(1), learning_rate=1e30)
    with pytest.raises(ValueError, match="diverged; lower learning_rate"):
        ds.fit(model, X, X[:, 0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda m: ds.TorchModel(m, "head"), "'head' names none of the parameters 0.weight"),
        (lambda m: ds.TorchModel(m, []), "no parameter varies"),
        (lambda m: ds.TorchModel(m, batch_size=0), "batch_size must be"),
        (lambda m: ds.TorchModel(nn.LazyLinear(2)), "lazy"),
        (lambda m: ds.TorchModel(m).basis([perceptron(2)]), r"2.weight of checkpoint 0 has shape"),
        (lambda m: ds.TorchModel(m).basis([m, {}]), "checkpoint 1 lacks 0.weight"),
        (lambda m: ds.TorchModel(m, "2").basis(perceptron()), "0.weight .* differs"),
        (lambda m: ds.TorchModel(m).basis(dropout=1.0), "below one"),
        (lambda m: ds.TorchModel(m).basis(gaussian=-1), "non-negative"),
        (lambda m: ds.TorchModel(m[0]).basis(dropout=0.1), "applies to none"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make(perceptron())
