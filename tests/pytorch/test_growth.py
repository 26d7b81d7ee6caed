import copy
import time
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pytorch.modules import Custom, classes, made, perceptron
from torch import nn
from torch.func import functional_call

import distspace as ds
from distspace.losses import LOSSES, LogScore
from distspace.models.pytorch import search, training
from distspace.models.pytorch.training import JointObjective, Trainer


def grown(module, X, y, steps=60, rounds=2, parameters=None, bf16=False, **options):
    settings = {"steps": steps, "learning_rate": 0.03, "batch_size": 128, "bf16": bf16}
    model = ds.TorchModel(module, parameters, **settings)
    return ds.fit(model, X, y, max_steps=rounds, random_state=0, **{"loss": "log_score"} | options)


@pytest.mark.parametrize("bf16", [False, True])
def test_growth_learns_repeats_and_touches_nothing_of_the_callers(bf16):
    (module, _), (X, y), (X_new, y_new) = made("batch norm"), classes(), classes(seed=1)
    before, generator = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    probabilities = grown(module, X, y, bf16=bf16).predict(X_new)
    assert (probabilities.argmax(1) == y_new.numpy()).mean() > 0.85
    assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training
    assert all(tensor.grad is None for tensor in module.parameters())
    assert torch.get_rng_state().equal(generator)
    torch.manual_seed(1)
    with torch.no_grad():
        assert_array_equal(grown(module, X, y, bf16=bf16).predict(X_new), probabilities)
    with torch.inference_mode():
        assert grown(module, X, y, bf16=bf16, rounds=1).loss < 0.5


def test_the_mixture_is_no_worse_than_any_network_met(monkeypatch):
    losses, checkpoint = [], search._Checkpoint
    monkeypatch.setattr(
        search, "_Checkpoint", lambda *fields: losses.append(fields[2][0]) or checkpoint(*fields)
    )
    (module, _), (X, y) = made("perceptron"), classes(100, seed=1)
    mix = grown(module, *classes(60), steps=240, validation=(X, y))
    assert len(losses) == 8
    assert mix.loss <= min(losses) + 1e-7
    assert -np.log(mix.predict(X)[np.arange(100), y]).mean() == pytest.approx(mix.loss, rel=1e-5)


def test_training_against_the_mixture_beats_training_alone(monkeypatch):
    X = torch.rand(600, 2, generator=torch.Generator().manual_seed(0)) * 4 - 2
    y = X.relu().sum(1)  # two units' worth
    torch.manual_seed(3)
    module = nn.Sequential(nn.Linear(2, 1), nn.Softplus(), nn.Linear(1, 1))
    against = grown(module, X, y, steps=180, rounds=3, loss="squared").loss
    monkeypatch.setattr(search, "MAX_JOINT_WEIGHT", 0)
    assert against < 0.92 * grown(module, X, y, steps=180, rounds=3, loss="squared").loss


def test_the_gradient_is_that_of_the_stated_objective():
    (module, _), (X, y), rng = made("float64"), classes(20), np.random.default_rng(0)
    model, rows = ds.TorchModel(module).prepare(X, y, rng.random(20), LogScore(), None)
    objective = JointObjective(rng.random(20), share=0.3, joint_weight=0.6)
    trainer = Trainer(model.recipe, rows, objective, 0.1, rng)
    trainer.sizes = sizes = torch.rand(4, dtype=torch.float64)
    centre, logs = (t.clone().requires_grad_() for t in (trainer.centre, trainer.log_spread))
    noise, settings = torch.randn_like(centre), torch.tensor([0.01, 0.1, 1, 1], dtype=torch.float64)
    slope = partial(trainer._slope, np.arange(20), 20)
    trainer._step(trainer.module, [noise, settings, y[:, None], X.double()], slope)

    parts = (model.recipe.names, trainer._split(centre), logs.exp() * sizes, trainer._split(noise))
    state = {name: mean + scale * z for name, mean, scale, z in zip(*parts, strict=True)}
    own = functional_call(module, state, X.double()).softmax(1)[range(20), y]
    joint = 0.7 * torch.tensor(objective.prediction) + 0.3 * own
    normal = torch.distributions.Normal
    kl = torch.distributions.kl_divergence(normal(0, logs.exp()), normal(0, training.PRIOR_SPREAD))
    objective = torch.tensor(rows.shares) @ (-0.4 * own.log() - 0.6 / 0.3 * joint.log())
    (objective + 0.01 * trainer.counts @ kl).backward()
    assert_allclose(trainer.gradients[0], centre.grad, atol=1e-10)
    assert_allclose(trainer.gradients[1], logs.grad, atol=1e-7)


@pytest.mark.parametrize("name", [name for name, loss in LOSSES.items() if loss.needs_targets])
def test_every_loss_trains(name):
    X, y = classes()
    torch.manual_seed(0)
    module = perceptron(3 if name == "softmax" else 1)
    targets = {"softmax": y, "gamma": 1.0 + 4 * (y == 0)}.get(name, y == 0)
    mix = grown(module, X, targets, rounds=1, loss=name)
    assert mix.loss < 0.6 * mix.history.loss[0]


def test_a_density_trains_without_targets():
    def density(x, layer):
        return torch.exp(-0.5 * (x - layer.bias).square().sum(1))

    X = torch.randn(400, 1, generator=torch.Generator().manual_seed(0)) + 1.5
    mix = grown(Custom(density, nn.Linear(1, 1)), X, None, steps=180, rounds=1)
    assert mix.loss < 0.7  # the best is about 1/2


@pytest.mark.parametrize("name", ["gru", "pooling", "overwrites", "tied", "attention"])
def test_other_modules_train(name):
    module, X = made(name, rows=100)
    y = X.flatten(1)[:, -1].sign().long().clamp(min=0)
    given = X.clone()
    mix = grown(module, X, y, steps=30, rounds=1)
    assert mix.loss < 0.9 * mix.history.loss[0]
    assert X.equal(given)


@pytest.mark.parametrize(("gain", "rates"), [(1, {3e-3}), (3000, {1e-4, 3e-5, 1e-5})])
def test_the_learning_rate_follows_the_modules_sensitivity(gain, rates, monkeypatch):
    used, advance = [], Trainer.advance
    monkeypatch.setattr(Trainer, "advance", lambda *a: used.append(a[0].rate) or advance(*a))
    torch.manual_seed(0)
    layers = [nn.Linear(4, 16), nn.Linear(16, 3)]
    for tensor in nn.ModuleList(layers).parameters():
        tensor.data /= gain
    module = Custom(lambda x, first, last: gain * last(torch.sin(gain * first(x))), *layers)
    model = ds.TorchModel(module, steps=400)
    mix = ds.fit(model, *classes(), loss="log_score", max_steps=1, random_state=0)
    assert used[-1] in rates
    assert mix.loss < 0.35


@pytest.mark.parametrize(("given", "rates"), [(None, [3e-3, 9e-3]), (0.01, [0.01, 0.01])])
def test_the_second_round_tries_a_higher_rate_unless_one_is_given(given, rates, monkeypatch):
    used, finish = [], search._Run.finish
    monkeypatch.setattr(
        search._Run, "finish", lambda *a: used.append(a[0].trainer.rate) or finish(*a)
    )
    model = ds.TorchModel(made("perceptron")[0], steps=60, learning_rate=given)
    ds.fit(model, *classes(), loss="log_score", max_steps=2, random_state=0)
    assert used == pytest.approx(rates)


def test_a_fixed_backbone_keeps_its_statistics():
    module, _ = made("batch norm")
    (draw,) = grown(module, *classes(), parameters="4", rounds=1).sample(1, random_state=0)
    moved = {key for key, value in module.state_dict().items() if not value.equal(draw[key])}
    assert moved == {"4.weight", "4.bias"}


def test_rows_of_zero_weight_are_ignored():
    (module, _), (X, y) = made("perceptron"), classes()
    weight = torch.arange(300) % 3 == 0
    mix = grown(module, X, torch.where(weight, y, (y + 1) % 3), sample_weight=weight, rounds=1)
    assert (mix.predict(X).argmax(1) == y.numpy()).mean() > 0.8


def test_limits_and_growing_on():
    (module, _), rows, held_out = made("perceptron"), classes(), classes(seed=1)
    first = grown(module, *rows, validation=held_out, max_components=1)
    assert len(first) == 1
    assert grown(module, *rows, validation=held_out, init=first, rounds=1).loss < first.loss
    with pytest.raises(ValueError, match=r"init was trained on.*give validation"):
        grown(module, *rows, init=first)
    assert grown(module, *rows, max_seconds=0).stopped == "the time limit was reached"
    with pytest.raises(ValueError, match="same module, parameters and kind of loss"):
        grown(module, *rows, validation=held_out, init=first, loss="softmax")


def test_growing_on_with_the_same_seed_draws_afresh():
    (module, _), options = made("perceptron"), {"validation": classes(seed=1), "rounds": 1}
    first = grown(module, *classes(), **options)
    model, rows = ds.TorchModel(module).prepare(*classes(), None, LogScore(), None)
    fresh, resumed = (model.search(rows, np.random.default_rng(0)) for _ in range(2))
    fresh.first()
    resumed.resume(first.components)
    assert fresh.rng.random() != resumed.rng.random()


def test_a_bad_start_does_not_make_the_fit_look_exact():
    X, _ = classes()
    torch.manual_seed(0)
    model = ds.TorchModel(nn.Sequential(nn.Linear(4, 1)), "0.bias", steps=600, learning_rate=10)
    mix = ds.fit(model, X, 1000 + X[:, 0], max_steps=1, random_state=0)
    assert 0.1 < mix.loss < 4e-6 * mix.history.loss[0]
    assert mix.stopped == "the step limit was reached"


def test_a_round_that_uses_up_the_time_still_counts(monkeypatch):
    clock, advance = [0.0], Trainer.advance

    def slow(*arguments):
        advance(*arguments)
        clock[0] += 1e6

    monkeypatch.setattr(Trainer, "advance", slow)
    monkeypatch.setattr(time, "perf_counter", lambda real=time.perf_counter: real() + clock[0])
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + clock[0])
    mix = grown(made("perceptron")[0], *classes(), steps=10_000, max_seconds=1e5)
    assert (mix.stopped, len(mix.history.loss)) == ("the time limit was reached", 2)
    assert mix.loss < 0.5 * mix.history.loss[0]


def test_running_out_of_memory_shrinks_the_training_batch():
    def cramped(x, net):
        if len(x) > 40:
            raise torch.OutOfMemoryError
        return net(x).log_softmax(1)

    torch.manual_seed(0)
    assert grown(Custom(cramped, perceptron()), *classes(), rounds=1).loss < 0.4
