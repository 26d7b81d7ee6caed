"""Modules that resist being copied, cast, perturbed or differentiated."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from pytorch.modules import Custom, classes, perceptron, plain_columns
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

import distspace as ds

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
X, Y = classes()


def grown(module, X=X, parameters=None):
    model = ds.TorchModel(module, parameters, steps=120, learning_rate=0.03)
    return ds.fit(model, X, Y, loss="log_score", max_steps=1, random_state=0)


class Rotary(nn.Module):
    def __init__(self, persistent):
        super().__init__()
        self.net = perceptron()
        self.register_buffer("turns", torch.polar(torch.ones(2), 6 * torch.rand(2)), persistent)

    def forward(self, x):
        turned = torch.view_as_complex(x.view(-1, 2, 2)) * self.turns
        return self.net(torch.view_as_real(turned).flatten(1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("persistent", [False, True])
def test_a_complex_buffer_keeps_its_imaginary_part(persistent, tmp_path):
    module = Rotary(persistent)
    assert_allclose(ds.TorchModel(module).basis().columns(X)[:, 0], module(X).detach(), atol=1e-6)
    mix = grown(module)
    ds.save(mix, tmp_path / "mix.dsm")
    loaded = ds.load(tmp_path / "mix.dsm", model=Rotary(True) if persistent else module)
    assert mix.loss < 0.4
    assert_allclose(loaded.predict(X), mix.predict(X), atol=1e-6)
    assert_allclose(loaded.to_torch()(X).detach(), mix.predict(X), atol=1e-5)


@pytest.mark.parametrize(("width", "map"), [(8, None), (3, None), (4, None), (4, "householder")])
def test_an_orthogonal_layer_barely_moves_under_little_noise_and_trains(width, map):
    torch.manual_seed(0)
    module = perceptron(width=width)
    parametrizations.orthogonal(module[0], orthogonal_map=map)
    basis = ds.TorchModel(module).basis(gaussian=1e-4)
    for columns in (basis.columns(X), plain_columns(module, basis, X)):
        assert_allclose(columns[:, 1], module(X).detach(), atol=1e-3)
    mix = grown(module)
    assert mix.loss < 0.6
    module.load_state_dict(mix.sample(1, random_state=0)[0])
    assert_allclose(torch.linalg.svdvals(module[0].weight).detach(), 1, atol=1e-4)


def changed(change):
    module = perceptron()
    change(module[0])
    return module


def checkpointed(reentrant):
    def forward(x, first, last):
        return last(checkpoint(first, x, use_reentrant=reentrant).relu())

    return Custom(forward, nn.Linear(4, 8), nn.Linear(8, 3))


MAKERS = {
    "pruned": lambda: changed(lambda layer: prune.l1_unstructured(layer, "weight", 0.2)),
    "weight norm": lambda: changed(nn.utils.weight_norm),
    "spectral norm": lambda: changed(nn.utils.spectral_norm),
    "scripted": lambda: torch.jit.script(perceptron()),
    "traced": lambda: torch.jit.trace(perceptron(), X),
    "scripted within": lambda: nn.Sequential(torch.jit.script(perceptron(8)), nn.Linear(8, 3)),
    "reentrant": lambda: checkpointed(True),
    "checkpointed": lambda: checkpointed(False),
}


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("name", MAKERS)
def test_it_trains_converts_and_is_saved(name, frozen, tmp_path):
    torch.manual_seed(0)
    module = MAKERS[name]()
    before = module(X).detach()
    names = [name for name, _ in module.named_parameters()]
    mix = grown(module, parameters=names[-2:] if frozen else None)
    assert mix.loss < 0.8 * mix.history.loss[0]
    (draw,) = mix.components.state_dicts(np.array([0]), np.array([0]))
    if not frozen:
        bias = next(name for name in names if name.endswith("bias"))
        assert (draw[bias] - module.state_dict()[bias]).abs().max() > 0.1
    ds.save(mix, tmp_path / "mix.dsm")
    loaded = ds.load(tmp_path / "mix.dsm", model=MAKERS[name]())
    assert_allclose(loaded.predict(X), mix.predict(X), atol=1e-5)
    assert_allclose(loaded.to_torch()(X).detach(), mix.predict(X), atol=1e-5)
    basis = ds.TorchModel(module).basis(gaussian=0.1, draws=4)
    assert_allclose(basis.columns(X), plain_columns(MAKERS[name](), basis, X), atol=1e-5)
    assert name == "spectral norm" or module(X).equal(before)


@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
def test_sparse_gradients(layer):
    module = nn.Sequential(layer(3, 4, sparse=True), nn.Flatten(), nn.Linear(4, 3))
    assert grown(module, Y[:, None], parameters="0").loss < 0.5


def test_parameters_that_no_gradient_reaches_are_named():
    with pytest.raises(ValueError, match="no gradient reaches"):
        grown(Custom(lambda x, net: net(x).detach(), perceptron()))
