import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from pytorch.modules import MODULES, classes, made, varied

import distspace as ds

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA GPU")
TOLERANCE = 5e-3  # cuDNN computes in TF32 by default


@pytest.mark.parametrize("name", MODULES)
def test_columns_match_the_cpus(name):
    module, X = made(name)
    there, here = (varied(ds.TorchModel(module, device=device)) for device in ("cuda", "cpu"))
    assert_allclose(there.columns(X), here.columns(X), atol=TOLERANCE)
    assert_allclose(there.columns(X.cuda()), here.columns(X), atol=TOLERANCE)
    assert all(t.is_cuda for t in there.sample(np.array([1]), np.random.default_rng(0))[0].values())


@pytest.mark.parametrize("bf16", [False, True])
def test_growth(bf16):
    (module, _), (X, y) = made("batch norm"), classes()
    model = ds.TorchModel(module, bf16=bf16, steps=120, learning_rate=0.03)
    mix = ds.fit(model, X, y.cuda(), loss="log_score", device="cuda", max_steps=2, random_state=0)
    assert mix.loss < 0.4
    assert_allclose(mix.to_torch()(X.cuda()).numpy(force=True), mix.predict(X), atol=0.05)
    assert not next(module.parameters()).is_cuda


def test_a_fit_loads_where_there_is_no_gpu(tmp_path):
    (module, _), (X, y) = made("perceptron"), classes()
    model = ds.TorchModel(module.cuda(), steps=60)
    mix = ds.fit(model, X, y, loss="log_score", max_steps=2, random_state=0)
    ds.save(mix, tmp_path / "mix.dsm")
    np.save(tmp_path / "X.npy", X.numpy())
    code = (
        "import numpy as np, distspace as ds; from torch import nn;"
        "module = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3));"
        "np.save('p.npy', ds.load('mix.dsm', model=module).predict(np.load('X.npy')))"
    )
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=hidden, check=True)
    assert_allclose(np.load(tmp_path / "p.npy"), mix.predict(X), atol=1e-5)


def test_a_real_shortage_of_memory():
    module, X = made("batch norm", rows=400_000)
    basis = ds.TorchModel(module, device="cuda").basis(gaussian=0.1, draws=64)
    expected = basis.columns(X)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 2**26
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        assert_allclose(basis.columns(X), expected, atol=1e-5)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
