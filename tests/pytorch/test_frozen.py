"""What precedes the first varying parameter runs once a row, and its weights stand once."""

import pickle
import shutil
from collections import OrderedDict
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pytorch.modules import Custom, classes, plain_columns, profile_of, varied
from torch import nn
from torch.utils import data

import distspace as ds
from distspace.models.pytorch import forward
from distspace.models.pytorch.training import Trainer

X, Y = classes(200)


class Counted(nn.Linear):
    rows = 0

    def forward(self, x):
        Counted.rows += x.shape[0] if isinstance(x.shape[0], int) else 0
        return super().forward(x).tanh()


def backboned(width=16):
    torch.manual_seed(0)
    layers = {"front": Counted(4, width), "norm": nn.BatchNorm1d(width)}
    layers |= {"block": nn.Linear(width, 8), "relu": nn.ReLU(True), "head": nn.Linear(8, 3)}
    return nn.Sequential(OrderedDict(layers))


def grown(module, *rows, parameters=("block", "head"), cache=True, **options):
    model = ds.TorchModel(module, parameters, steps=60, learning_rate=0.02, cache=cache)
    return ds.fit(model, *rows, loss="log_score", max_steps=2, random_state=0, **options)


def noisy():
    model = ds.TorchModel(backboned(), "block")
    mix = ds.fit(model, X, Y, loss="log_score", basis=varied(model))
    return replace(mix, weights=np.full(5, 0.2))


def rows_run(function, *arguments, **options):
    Counted.rows = 0
    function(*arguments, **options)
    return Counted.rows


def size(module):
    return sum(tensor.numel() for tensor in module.parameters())


def test_the_frozen_part_runs_once_a_row_in_fit_predict_and_export():
    assert rows_run(grown, backboned(), X, Y) < len(X) + 30  # some rows find the frozen part
    assert rows_run(grown, backboned(), X, Y, cache=False) > 20 * len(X)
    mix = noisy()
    assert rows_run(mix.predict, X) == len(X)
    assert rows_run(mix.to_torch(), X) == len(X)


def test_batches_that_are_joined_after_the_frozen_part_keep_their_rows(monkeypatch):
    monkeypatch.setattr(forward, "CACHE_ENTRIES", 1)
    monkeypatch.setattr(forward, "LEAST_ROWS", 16)
    module = backboned(width=40)
    basis = varied(ds.TorchModel(module, "head"))
    assert_allclose(basis.columns(X), plain_columns(module, basis, X), atol=1e-5)


def test_keeping_the_results_changes_nothing():
    kept, plain = (grown(backboned(), X, Y, cache=cache).predict(X) for cache in (True, False))
    assert_allclose(kept, plain, atol=2e-3)


def test_the_frozen_parts_features_are_dropped_in_training_as_far_as_it_overfits(monkeypatch):
    rates, advance = [], Trainer.advance
    monkeypatch.setattr(Trainer, "advance", lambda *a: rates.append(a[0].dropout.p) or advance(*a))
    flips = torch.randint(3, (len(X),), generator=torch.Generator().manual_seed(0))
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Linear(4, 300), nn.Softshrink(), nn.Linear(300, 64), nn.ReLU(), nn.Linear(64, 3)
    )
    model = ds.TorchModel(module, ["2", "4"], steps=240, learning_rate=0.02)
    mix = ds.fit(model, X, flips, loss="log_score", max_steps=1, random_state=0)
    assert rates[0] == 0
    assert max(rates) > 0.1
    assert all(label.startswith("point") for label in mix.components.labels)
    assert_array_equal(mix.predict(X), mix.predict(X))


def test_random_inputs_are_read_again():
    class Jittered(data.Dataset):
        def __len__(self):
            return len(X)

        def __getitem__(self, row):
            return X[row] + 0.01 * torch.randn(4), Y[row]

    assert rows_run(grown, backboned(), Jittered()) > 20 * len(X)
    assert rows_run(grown, backboned(), [{"input": x} for x in X], Y) < 2 * len(X)


def test_validation_may_be_a_list_of_rows():
    rows = [{"input": x, "label": y} for x, y in zip(X, Y, strict=True)]
    listed = grown(backboned(), rows[:150], validation=rows[150:])
    paired = grown(backboned(), rows[:150], validation=(X[150:], Y[150:]))
    assert_allclose(listed.predict(X), paired.predict(X), atol=1e-5)
    with pytest.raises(ValueError, match=r"must be \(X, y\), not 3 items"):
        grown(backboned(), X, Y, validation=(X, X, Y))


def test_nothing_is_kept_without_room_on_disk(monkeypatch):
    expected = grown(backboned(), X, Y).predict(X)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    mix = grown(backboned(), X, Y)
    assert mix.rows.X.cache is None
    assert_allclose(mix.predict(X), expected, atol=2e-3)


def skipping(x, first, second, last):
    h = first(x)
    h += second(h.relu())
    return last(h + x)


def without_gradient(x, first, second, last):
    with torch.no_grad():
        h = first(x)
        gate = second(x) > 0
    return last(h) * gate


def time_first(x, first, second, last):
    steps = first(torch.stack([x, x.square()]))
    return last(second(steps).mean(0))


def flattened_by_time(x, first, second, last):
    steps = first(torch.cat([x, x.square()]))
    return last(steps).view(2, len(x), 4).sum(0) + last(second(x))


def twice(x, first, second, last):
    return last(first(x)) * last(x) + second(x)


def shared(x, first, second, last):
    return first(last(first(second(x))))


def read_early(x, first, second, last):
    return last(second(first(x) @ last.weight))


def rarely_early(x, first, second, last):
    if (x > 2).any():
        x = torch.where(x > 2, last.bias, x)
    return last(second(first(x)))


def rarely_again(x, first, second, last):
    h = first(x)
    if (x > 2).any():
        h = h + first(x * (x > 2)) - first.bias
    return last(second(h))


def masked_by_input(x, first, second, last):
    return last(second(first(x))).masked_fill(x > 2, 0)


def masked_by_result(x, first, second, last):
    h = first(x)
    return last(second(h)).masked_fill(h.detach().abs() > 2, 0)


def branched_late(x, first, second, last):
    h = last(second(first(x)))
    return h * (x <= 2) if x.max().item() > 2 else h


@pytest.mark.parametrize(
    ("function", "skipped"),
    [
        (skipping, "0 1"),
        (without_gradient, "0 1"),
        (time_first, "0 1"),
        (flattened_by_time, ""),
        (twice, "0"),
        (shared, "1"),
        (read_early, "0"),
        (rarely_early, "0 1"),
        (rarely_again, "0 1"),
        (masked_by_input, "0 1"),
        (masked_by_result, "0 1"),
        (branched_late, "0 1"),
    ],
)
def test_any_forward_pass_gives_what_a_plain_loop_gives(function, skipped):
    torch.manual_seed(0)
    module = Custom(function, *(nn.Linear(4, 4) for _ in range(3)))
    rows = torch.cat([X[:3].clamp(max=1), X[3:]])
    prefix = profile_of(module, rows, "layers.2").prefix
    assert list(prefix.skipped if prefix else ()) == [f"layers.{n}" for n in skipped.split()]
    model = ds.TorchModel(module, "layers.2")
    basis = model.basis(gaussian=0.5, draws=4)
    expected = plain_columns(module, basis, rows)
    assert_allclose(basis.columns(rows), expected, atol=1e-5)
    mix = ds.fit(model, rows, rows, basis=basis)
    assert_allclose(mix.components.columns(mix.rows.X), expected, atol=1e-5)
    both = ds.Mixture(mix.components, np.full(2, 0.5))
    assert_allclose(both.to_torch()(rows).detach(), expected.mean(1), atol=1e-5)


class Masking(nn.Linear):
    def forward(self, h, x):
        return nn.functional.linear(h, self.weight, self.bias).masked_fill(x > 2, 0.0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_input_that_only_torchscript_compares_is_kept():
    torch.manual_seed(0)
    layers = nn.Linear(4, 4), torch.jit.script(Masking(4, 4))
    module = Custom(lambda x, first, last: last(first(x), x), *layers)
    rows = torch.cat([X[:3].clamp(max=1), X[3:]])
    basis = ds.TorchModel(module, "layers.1").basis()
    assert_allclose(basis.columns(rows)[:, 0], module(rows).detach(), atol=1e-5)


def test_checkpoints_whose_frozen_layers_have_other_statistics():
    module, other = backboned(), backboned()
    other(X + 3)
    model = ds.TorchModel(module, "head")
    mix = ds.fit(model, X, Y, loss="softmax", basis=model.basis([module, other]))
    expected = plain_columns(module, mix.components, X)
    assert np.abs(expected[:, 0] - expected[:, 1]).max() > 0.01
    assert_allclose(mix.components.columns(mix.rows.X), expected, atol=1e-5)
    both = ds.Mixture(mix.components, np.full(2, 0.5))
    assert_allclose(both.to_torch()(X).detach(), expected.mean(1), atol=1e-5)
    assert_allclose(model.basis().columns(X), expected[:, :1], atol=1e-5)


@pytest.mark.parametrize("folds", [False, True])
def test_frozen_weights_stand_once(folds, tmp_path):
    module, path = backboned(width=3000), tmp_path / "mix.dsm"
    model = ds.TorchModel(module, "head")
    if folds:
        mix = grown(module, X, Y, parameters="head", cv=2)
    else:
        mix = ds.fit(model, X, Y, loss="log_score", basis=varied(model))
        mix = replace(mix, weights=np.full(5, 0.2))
    exported = mix.to_torch()
    assert len(exported.members) > 1
    assert size(exported) < 1.05 * size(module)
    ds.save(mix, path)
    loaded = ds.load(path, model=module)
    assert size(loaded.to_torch()) == size(exported)
    assert_allclose(loaded.to_torch()(X).detach(), mix.predict(X), atol=1e-5)


def test_copies_share_the_frozen_weights_but_an_export_does_not():
    mix = grown(backboned(), X, Y)
    network, before = mix.components.model, mix.predict(X)
    weight = network.parameters["front.weight"]
    assert network.copy(torch.device("cpu"), ["head"]).front.weight.data_ptr() == weight.data_ptr()
    assert np.shares_memory(mix.components.fixed["front.weight"], weight.numpy())
    for tensor in mix.to_torch().parameters():
        tensor.data.zero_()
    assert_array_equal(mix.predict(X), before)


def test_an_export_that_shares_its_frozen_part_traces_pickles_and_has_gradients():
    mix = noisy()
    exported, rows = mix.to_torch(), torch.export.Dim("rows")
    program = torch.export.export(exported, (X[:5],), dynamic_shapes=({0: rows},))
    assert_allclose(program.module()(X).detach(), mix.predict(X), atol=1e-5)
    assert_allclose(pickle.loads(pickle.dumps(exported))(X).detach(), mix.predict(X), atol=1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(mix)).predict(X), mix.predict(X))
    assert torch.autograd.gradcheck(exported.double(), X[:2].double().requires_grad_())


def test_a_file_may_leave_the_frozen_weights_out(tmp_path):
    module = nn.Sequential(nn.Linear(4, 300), nn.Linear(300, 300), nn.Linear(300, 3))
    mix, whole, light = grown(module, X, Y, parameters="2"), tmp_path / "a", tmp_path / "b"
    ds.save(mix, whole)
    ds.save(mix, light, frozen=False)
    assert whole.stat().st_size - light.stat().st_size > 4 * 300 * 300
    assert_array_equal(ds.load(light, model=module).predict(X), mix.predict(X))
    module[0].reset_parameters()
    assert_array_equal(ds.load(whole, model=module).predict(X), mix.predict(X))
    with pytest.raises(ValueError, match="leaves the frozen parameters out"):
        ds.load(light, model=module)
