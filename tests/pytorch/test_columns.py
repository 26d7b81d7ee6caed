import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pytorch.modules import (
    MODULES,
    Custom,
    classes,
    made,
    perceptron,
    plain_columns,
    plain_outputs,
    profile_of,
    varied,
)
from scipy import stats
from torch import nn

import distspace as ds
from distspace.models.pytorch import forward


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MODULES)
def test_columns_equal_a_loop_and_leave_the_module_alone(name, monkeypatch):
    module, X = made(name)
    before, given = copy.deepcopy(module.state_dict()), X.clone()
    basis = varied(ds.TorchModel(module))
    expected = plain_columns(module, basis, X)
    assert np.abs(expected[:, 1:] - expected[:, :1]).max() > 1e-3
    assert_allclose(basis.columns(X), expected, atol=1e-5)
    assert_allclose(basis.columns(X[:1].numpy()), expected[:1], atol=1e-5)
    for constant, value in [("CACHE", 1000), ("BLOCK", 500), ("OVERHEAD", 0)]:
        monkeypatch.setattr(forward, f"{constant}_ENTRIES", value)
        assert_allclose(basis.columns(X), expected, atol=1e-5)
    assert all(part.training for part in module.modules())
    torch.testing.assert_close((module.state_dict(), X), (before, given), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "ways"),
    [
        ("perceptron", "batchable"),
        ("batch norm", "batchable"),
        ("tied", "batchable"),
        ("strided", "batchable channels_last"),
        ("pooling, view", "batchable"),
        ("gru", ""),
        ("branches", ""),
    ],
)
def test_each_way_of_running_is_reached(name, ways):
    found = profile_of(*made(name))
    assert [way for way in ("batchable", "channels_last") if getattr(found, way)] == ways.split()


def test_tiny_likelihoods_keep_their_digits_down_to_a_floor():
    module, X = nn.Linear(1, 2, bias=False), torch.arange(400.0)[:, None]
    module.weight.data = torch.tensor([[0.0], [-1.0]])
    model = ds.TorchModel(module)
    mix = ds.fit(model, X, np.ones(400, int), loss="log_score", basis=model.basis())
    expected = np.minimum(np.logaddexp(0, np.arange(400)), 300)
    assert_allclose(-np.log(mix.components.columns(mix.rows.X)[:, 0]), expected, rtol=1e-6)


@pytest.mark.parametrize("pixel", [(0, 0), (2, 3), (5, 5)])
def test_pooling_does_not_hide_a_missing_value(pixel):
    module, X = made("pooling")
    X[(21, 0, *pixel)] = torch.nan
    with pytest.raises(ValueError, match="row 21: that row of X is not finite"):
        ds.TorchModel(module).basis().columns(X)


@pytest.mark.parametrize("name", ["perceptron", "batch norm", "gru"])
def test_a_subset_leaves_the_other_parameters_fixed(name):
    module, X = made(name)
    last = list(dict(module.named_parameters()))[-1].rpartition(".")[0]
    basis = varied(ds.TorchModel(module, last))
    assert_allclose(basis.columns(X), plain_columns(module, basis, X), atol=1e-5)
    (draw,) = basis.sample(np.array([1]), np.random.default_rng(0))
    moved = {key for key, value in module.state_dict().items() if not value.equal(draw[key])}
    assert moved == {f"{last}.weight", f"{last}.bias"}


def test_subsets_by_pattern_and_by_requires_grad():
    module = perceptron()
    assert list(ds.TorchModel(module, ["*.bias"]).basis().parameters) == ["0.bias", "2.bias"]
    module[0].requires_grad_(False)
    assert list(ds.TorchModel(module).basis().parameters) == ["2.weight", "2.bias"]


def test_hooks_and_integer_inputs():
    module = nn.Sequential(nn.Embedding(7, 4), nn.Flatten(), nn.Linear(8, 2))
    module[2].register_forward_hook(lambda _, __, output: output.cumsum(1))
    X, basis = torch.randint(7, (20, 2)), varied(ds.TorchModel(module))
    assert_allclose(basis.columns(X), plain_columns(module, basis, X), atol=1e-5)


def two_draws(**scales):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(100, 400), nn.Linear(400, 50))
    basis = ds.TorchModel(module).basis(**scales, draws=4)
    return module.state_dict(), *basis.state_dicts(np.ones(3, int), np.arange(3))


def test_gaussian_draws_are_truncated_paired_and_scaled_by_layer():
    centre, first, opposite, other = two_draws(gaussian={"0": 0.1, "1.weight": 0.5})
    for name, scale in [("0.weight", 0.1), ("1.weight", 0.5)]:
        size = scale * centre[name].square().mean().sqrt()
        z, fresh = (((draw[name] - centre[name]) / size).flatten() for draw in (first, other))
        assert 2.9 < z.abs().max() < 3.001
        assert stats.kstest(z, stats.truncnorm(-3, 3).cdf).pvalue > 0.01
        assert abs(np.corrcoef(z, fresh)[0, 1]) < 0.03
        assert_allclose((first[name] + opposite[name]) / 2, centre[name], atol=1e-7)
    assert first["1.bias"].equal(centre["1.bias"])


@pytest.mark.parametrize("kind", ["dropconnect", "dropout"])
def test_masks_drop_at_their_rate_and_rescale_the_rest(kind):
    centre, draw, *_ = two_draws(**{kind: 0.25})
    kept = draw["1.weight"] != 0
    assert kept.double().mean() == pytest.approx(0.75, abs=0.06)
    assert_allclose(draw["1.weight"], kept * centre["1.weight"] / 0.75, rtol=1e-6)
    assert (kept == kept[0]).all() == (kind == "dropout")
    assert draw["0.weight"].equal(centre["0.weight"]) == (kind == "dropout")
    assert draw["1.bias"].equal(centre["1.bias"])


def test_a_seed_means_what_the_file_format_says():
    module = nn.Linear(5, 1)
    basis = ds.TorchModel(module).basis(gaussian=1.0, draws=4)
    start = (basis.seeds[1] + 162_013) % 2**18
    z = stats.truncnorm(-3, 3).ppf(np.random.Generator(np.random.PCG64(0)).random(start + 6)[-6:])
    (draw,) = basis.state_dicts(np.array([1]), np.array([3]))
    assert_allclose(
        draw["weight"], module.weight.numpy(force=True) - basis.scales[1, 0] * z[:5], atol=1e-6
    )
    assert_allclose(
        draw["bias"], module.bias.numpy(force=True) - basis.scales[1, 1] * z[5:], atol=1e-6
    )


def test_each_checkpoint_keeps_its_own_statistics():
    module, X = made("batch norm")

    def checkpoints():
        for _ in range(2):
            module(X + 5)
            yield module.state_dict()  # the same tensors each time

    columns = ds.TorchModel(module).basis(checkpoints()).columns(X)
    assert_allclose(columns[:, 1:], plain_outputs(module, [module.state_dict()], X), atol=1e-5)
    assert np.abs(columns[:, 0] - columns[:, 1]).max() > 0.01


def test_sampled_predictions_converge_at_the_monte_carlo_rate():
    module, X = made("perceptron")
    basis = varied(ds.TorchModel(module))
    mix = ds.Mixture(basis, np.array([0.1, 0.1, 0.2, 0.3, 0.3]))
    exact = mix.predict(X)
    assert_allclose(exact, np.einsum("nkc,k->nc", basis.columns(X), mix.weights), atol=1e-6)

    def error(draws):
        return np.sqrt(np.mean([(mix.predict(X, draws, seed) - exact) ** 2 for seed in range(20)]))

    assert error(25) / error(2500) == pytest.approx(10, rel=0.4)
    states = mix.sample(300, random_state=0)
    outputs = plain_outputs(module, states, X)
    assert_allclose(basis.evaluate(states, X), outputs, atol=1e-5)
    assert_allclose(outputs.mean(1), mix.predict(X, 300, random_state=0), atol=1e-5)


def test_a_fixed_basis_is_solved_like_its_probability_columns():
    (module, _), (X, y) = made("perceptron"), classes()
    model = ds.TorchModel(module)
    basis = model.basis([perceptron() for _ in range(4)], gaussian=0.5, dropout=0.3, draws=4)
    mix = ds.fit(model, X, y, loss="log_score", basis=basis)
    columns = plain_columns(module, basis, X, lambda logits: logits.softmax(2))
    assert mix.loss == pytest.approx(ds.solve(columns, y.numpy(), loss="log_score").loss, rel=1e-6)
    assert -np.log(mix.predict(X)[np.arange(len(y)), y]).mean() == pytest.approx(mix.loss, rel=1e-6)
    assert mix.compress(1).loss >= mix.loss
    noisy = ds.fit(
        model, X, y, loss="log_score", basis=basis, method="projected-gradient", max_steps=10
    )
    assert mix.loss <= noisy.loss <= mix.loss + noisy.gap + 1e-6


@pytest.mark.parametrize("name", ["perceptron", "residual", "tied", "gru"])
def test_threads_get_the_serial_result(name):
    module, X = made(name, rows=200)
    basis, inputs = varied(ds.TorchModel(module)), [X + shift for shift in range(8)]
    with torch.inference_mode():
        serial = [basis.columns(x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(basis.columns, inputs)), serial)


@pytest.mark.parametrize("name", ["perceptron", "batch norm", "pooling"])
def test_bf16_is_close_but_not_the_same(name):
    module, X = made(name)
    rough, exact = (varied(ds.TorchModel(module, bf16=on)).columns(X) for on in (True, False))
    assert 1e-5 < np.abs(rough - exact).max() < 0.05


def test_running_out_of_memory_shrinks_the_batch(monkeypatch):
    module, X = made("tied")
    basis = varied(ds.TorchModel(module))
    expected, apply_link, room = basis.columns(X), forward.apply_link, 0

    def cramped(outputs, *others):
        if outputs.numel() > room:
            raise torch.OutOfMemoryError
        return apply_link(outputs, *others)

    monkeypatch.setattr(forward, "apply_link", cramped)
    for room in (300, 20):  # noqa: B007
        assert_allclose(basis.columns(X), expected, atol=1e-5)
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        basis.columns(X)


def test_a_module_that_squeezes_away_a_single_row():
    module = Custom(lambda x, net: net(x).tanh().cumsum(1).squeeze(), perceptron(1))
    assert ds.TorchModel(module).basis().columns(torch.randn(1, 4)).shape == (1, 1)
