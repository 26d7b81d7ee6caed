import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from pytorch.modules import MODULES, Custom, classes, made, perceptron, varied
from torch import nn
from torch.utils.data import DataLoader

import distspace as ds
from distspace.models.pytorch import graphs

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA GPU"),
    pytest.mark.filterwarnings("error::UserWarning"),
]
TOLERANCE = 5e-3  # cuDNN computes in TF32 by default


def grown(module, *data, steps=120, rounds=2, loss="log_score", **options):
    options |= {"steps": steps, "learning_rate": 0.03, "batch_size": 128}
    model = ds.TorchModel(module, device="cuda", **options)
    return ds.fit(model, *data, loss=loss, max_steps=rounds, random_state=0)


@pytest.fixture
def replays(monkeypatch):
    """One entry for each step that is taken from a graph."""
    taken, replay = [], graphs._Graph.__call__
    monkeypatch.setattr(graphs._Graph, "__call__", lambda *given: taken.append(replay(*given)))
    return taken


@contextmanager
def only_megabytes(count):
    """Fails unless an allocation is refused meanwhile."""
    torch.cuda.empty_cache()
    allowed, refused = torch.cuda.memory_reserved() + count * 2**20, torch.cuda.memory_stats()
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > refused["num_ooms"]


@pytest.mark.parametrize("name", MODULES)
def test_columns_match_the_cpus(name):
    module, X = made(name)
    there, here = (varied(ds.TorchModel(module, device=device)) for device in ("cuda", "cpu"))
    assert_allclose(there.columns(X), here.columns(X), atol=TOLERANCE)
    assert_allclose(there.columns(X.cuda()), here.columns(X), atol=TOLERANCE)
    assert all(t.is_cuda for t in there.sample(np.array([1]), np.random.default_rng(0))[0].values())
    rough = varied(ds.TorchModel(module, device="cuda", bf16=True))
    assert_allclose(rough.columns(X), here.columns(X), atol=0.1)


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("name", [name for name in MODULES if name != "in place"])  # no gradient
def test_every_module_trains_and_converts(name, bf16):
    module, X = made(name, rows=100)
    y = X.flatten(1)[:, -1].sign().long().clamp(min=0)
    loss = "logistic" if name == "residual" else "log_score"
    mix = grown(module, X, y, steps=30, rounds=1, loss=loss, bf16=bf16)
    assert mix.loss < mix.history.loss[0]
    converted = mix.to_torch()(X.cuda()).numpy(force=True)
    assert np.abs(converted - mix.predict(X)).mean() < (0.05 if bf16 else TOLERANCE)


@pytest.mark.parametrize("bf16", [False, True])
def test_growth_learns_and_touches_nothing_of_the_callers(bf16, replays):
    (module, _), (X, y), generator = made("batch norm"), classes(), torch.cuda.get_rng_state()
    model = ds.TorchModel(module, bf16=bf16, steps=120, learning_rate=0.03)
    mix = ds.fit(model, X, y.cuda(), loss="log_score", device="cuda", max_steps=2, random_state=0)
    assert mix.loss < 0.4
    assert replays
    exported = torch.export.export(mix.to_torch(), (X.cuda(),)).module()
    assert_allclose(exported(X.cuda()).numpy(force=True), mix.predict(X), atol=0.05)
    assert not next(module.parameters()).is_cuda
    assert torch.cuda.get_rng_state().equal(generator)


@pytest.mark.parametrize("name", ["perceptron", "float64", "batch norm", "skipping"])
def test_graphs_train_as_plain_steps_do(name, replays, monkeypatch):
    (module, _), (X, y) = made(name), classes(501)  # batches of two sizes
    replayed = grown(module, X, y, steps=240).predict(X)
    assert len(replays) > 400
    monkeypatch.setattr(graphs, "MOST_GRAPHS", 0)
    assert_allclose(replayed, grown(module, X, y, steps=240).predict(X), atol=1e-3)


@pytest.mark.parametrize(("first", "count"), [(3, 0), (9, 0), (50, 91)])
def test_graphs_are_given_up_when_the_module_changes_its_calls(first, count, replays):
    steps = []

    def scheduled(x, net):
        steps.extend([1] * net.training)
        return net(x) * (1.0 if len(steps) + len(replays) < first else 0.5)

    assert grown(Custom(scheduled, perceptron()), *classes(), steps=150, rounds=1).loss < 0.4
    assert len(replays) == count


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("parameters", ["4", ["2", "4"]])
def test_a_frozen_part_and_the_defaults(parameters, bf16):
    torch.manual_seed(0)
    module, (X, y) = nn.Sequential(*perceptron(32, 32), nn.ReLU(), nn.Linear(32, 3)), classes()
    model = ds.TorchModel(module, parameters, device="cuda", bf16=bf16)
    mix = ds.fit(model, {"input": X}, y, loss="log_score", max_steps=1, random_state=0)
    assert mix.rows.X.cache is not None
    assert mix.loss < 0.5
    converted = mix.to_torch()(X.cuda()).numpy(force=True)
    assert np.abs(converted - mix.predict(X)).mean() < (0.05 if bf16 else TOLERANCE)


def test_loaders_give_what_tensors_give():
    (module, _), (X, y) = made("perceptron"), classes()
    expected = grown(module, X.cuda(), y.cuda(), rounds=1).predict(X.cuda())
    loader = DataLoader(list(zip(X, y, strict=True)), 7, shuffle=True, pin_memory=True)
    assert_allclose(grown(module, loader, rounds=1).predict(loader), expected, atol=1e-4)


def test_values_that_are_not_finite_are_named():
    (module, _), (X, _) = made("perceptron"), classes()
    with pytest.raises(ValueError, match="diverged; lower learning_rate"):
        ds.fit(ds.TorchModel(perceptron(1), device="cuda", learning_rate=1e30), X, X[:, 0])
    X[17] = torch.nan
    with pytest.raises(ValueError, match="row 17: that row of X is not finite"):
        ds.TorchModel(module, device="cuda").basis().columns(X.cuda())


def test_a_fit_loads_where_there_is_no_gpu_and_comes_back(tmp_path):
    (module, _), (X, y) = made("perceptron"), classes()
    model = ds.TorchModel(module.cuda(), steps=60)
    mix = ds.fit(model, X, y, loss="log_score", max_steps=2, random_state=0)
    ds.save(mix, tmp_path / "mix.dsm")
    np.save(tmp_path / "X.npy", X.numpy())
    code = (
        "import numpy as np, distspace as ds; from torch import nn;"
        "module = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3));"
        "mix = ds.load('mix.dsm', model=module); ds.save(mix, 'back.dsm');"
        "np.save('p.npy', mix.predict(np.load('X.npy')))"
    )
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=hidden, check=True)
    assert_allclose(np.load(tmp_path / "p.npy"), mix.predict(X), atol=1e-5)
    back = ds.load(tmp_path / "back.dsm", model=module)
    assert all(tensor.is_cuda for tensor in back.to_torch().parameters())
    assert_allclose(back.predict(X), mix.predict(X), atol=1e-6)


@pytest.mark.parametrize("name", ["perceptron", "batch norm", "pooling", "gru"])
def test_a_real_shortage_of_memory(name):
    module, X = made(name, rows=200_000)
    basis = ds.TorchModel(module, device="cuda").basis(gaussian=0.1, draws=64)
    expected = basis.columns(X)
    with only_megabytes(64):
        assert_allclose(basis.columns(X), expected, atol=TOLERANCE)


def test_a_real_shortage_of_memory_in_training():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(4, 2**15), nn.ReLU(), nn.Linear(2**15, 3))
    model = ds.TorchModel(module, device="cuda", batch_size=4000, steps=60)
    with only_megabytes(256):  # one batch's activations take 500
        mix = ds.fit(model, *classes(5000), loss="log_score", max_steps=1, random_state=0)
    assert mix.loss < 0.5 * mix.history.loss[0]
