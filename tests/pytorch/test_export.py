import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from pytorch.modules import MODULES, classes, made, perceptron, varied

import distspace as ds


def mixture(module, link="softmax", parameters=None):
    basis = replace(varied(ds.TorchModel(module, parameters)), link=link)
    return ds.Mixture(basis, np.array([0.2, 0.5, 0.0, 0.0, 0.3]))


@pytest.mark.parametrize("name", MODULES)
def test_to_torch_predicts_the_same(name):
    module, X = made(name)
    mix = mixture(module, "identity" if name == "residual" else "softmax")
    assert_allclose(mix.to_torch()(X).detach(), mix.predict(X), atol=1e-5)


def test_to_torch_is_differentiable():
    module, X = made("float64", rows=2)
    converted = mixture(module).to_torch()
    assert torch.autograd.gradcheck(converted, X.requires_grad_())
    converted(X)[0, 0].backward()
    assert all(tensor.grad.any() for tensor in converted.parameters())


def test_to_torch_exports_for_any_number_of_rows():
    module, X = made("batch norm")
    mix, rows = mixture(module), torch.export.Dim("rows")
    program = torch.export.export(mix.to_torch(), (X[:5],), dynamic_shapes=({0: rows},))
    assert_allclose(program.module()(X).detach(), mix.predict(X), atol=1e-5)


@pytest.mark.parametrize("wrap", [ds.TorchModel, lambda module: module])
def test_a_file_needs_only_the_modules_code(wrap, tmp_path):
    module, X = made("batch norm")
    mix = mixture(module, parameters="4")
    ds.save(mix, tmp_path / "mix.dsm")
    loaded = ds.load(tmp_path / "mix.dsm", model=wrap(MODULES["batch norm"][0]()))
    assert_array_equal(loaded.predict(X), mix.predict(X))
    assert_allclose(loaded.to_torch()(X).detach(), mix.predict(X), atol=1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(loaded)).predict(X), mix.predict(X))


def test_a_file_holds_no_draws_and_refuses_another_module(tmp_path):
    module, path = perceptron(width=2000), tmp_path / "mix.dsm"
    ds.save(ds.Mixture(ds.TorchModel(module).basis(gaussian=0.1, draws=100), np.ones(2) / 2), path)
    assert path.stat().st_size < 1.1 * 4 * sum(tensor.numel() for tensor in module.parameters())
    with pytest.raises(ValueError, match=r"'2.weight': \(3, 2000\).* where the module has"):
        ds.load(path, model=perceptron())
    with pytest.raises(ValueError, match="model="):
        ds.load(path)


@pytest.mark.parametrize(
    ("field", "value"), [("centres", 1), ("kinds", 4), ("draws", 0), ("draws", 10**9)]
)
def test_impossible_fields_are_refused(field, value):
    with pytest.raises(ValueError, match=field):
        replace(ds.TorchModel(perceptron()).basis(), **{field: np.array([value])})


def test_pytorch_is_imported_only_when_used():
    code = "import sys, distspace as ds; ds.fit, ds.load; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_loaded_classifier_plots_its_own_probabilities(tmp_path):
    pyplot.switch_backend("agg")
    (module, _), (X, y) = made("perceptron"), classes()
    model = ds.TorchModel(module)
    ds.save(ds.fit(model, X, y, loss="log_score", basis=model.basis()), tmp_path / "mix.dsm")
    loaded = ds.load(tmp_path / "mix.dsm", model=module)
    figure = ds.plot(loaded, X, y)
    counts = np.histogram(loaded.predict(X)[np.arange(len(y)), y], 20, (0, 1))[0]
    assert [bar.get_height() for bar in figure.axes[1].patches] == counts.tolist()
    pyplot.close(figure)


def test_a_plot_takes_inputs_by_name_or_as_a_tuple():
    pyplot.switch_backend("agg")
    (X, y), module = classes(), torch.nn.Bilinear(4, 4, 3)
    model = ds.TorchModel(module)
    mix = ds.fit(model, (X, X.flip(0)), y, loss="log_score", basis=model.basis())
    counts = np.histogram(mix.predict((X, X.flip(0)))[np.arange(len(y)), y], 20, (0, 1))[0]
    for given in ((X, X.flip(0)), {"input1": X, "input2": X.flip(0).tolist()}):
        figure = ds.plot(mix, given, y)
        assert [bar.get_height() for bar in figure.axes[1].patches] == counts.tolist()
        pyplot.close(figure)


def test_a_mixture_of_mixtures_becomes_one_module():
    torch.manual_seed(0)
    model, X = ds.TorchModel(torch.nn.Linear(3, 2)), torch.randn(20, 3)
    parts = [ds.Mixture(model.basis(gaussian=s), np.array([0.2, 0.8])) for s in (0.1, 1.0)]
    both = ds.Mixture.of(parts, np.array([0.25, 0.75]))
    np.testing.assert_allclose(both.to_torch()(X).detach(), both.predict(X), atol=1e-5)
