"""Grown mixtures of networks on Fashion-MNIST, beside Adam and a deep ensemble.

    python -m benchmarks.pytorch {mlp,cnn} [--seeds 0 1 2] [--seconds S] [--device cuda]

Every method trains on the first 8,000 training images and makes its choices on the next 2,000.
The 10,000 test images are only scored. `--averaging` compares the two ways to average classifiers;
since that informs a choice, it scores the last 10,000 training images instead, as `--spare` does.
"""

import argparse
import copy
import itertools
import time
from collections import defaultdict

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import nn
from torch.nn.functional import cross_entropy, nll_loss

import distspace as ds
from examples.fashion_data import load
from examples.fashion_mnist import network as convolutional

TRAINING_ROWS, HELD_OUT_ROWS = 8000, 2000
BATCH_SIZE, PATIENCE, RATES = 128, 5, (1e-3, 3e-3, 6e-3)
SECONDS = {"mlp": 6, "cnn": 20}


def perceptron(*sizes):
    layers = [part for pair in itertools.pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(nn.Flatten(), *layers[:-1])


NETWORKS = {"mlp": lambda: perceptron(784, 128, 128, 10), "cnn": convolutional}


def splits(device, spare):
    """Training, held-out and test pairs, standardised by the training pixels."""
    (images, labels), test = load("train"), load("t10k")
    if spare:
        test = images[-10_000:], labels[-10_000:]
    spans = slice(TRAINING_ROWS), slice(TRAINING_ROWS, TRAINING_ROWS + HELD_OUT_ROWS)
    mean, deviation = images[spans[0]].mean(), images[spans[0]].std()
    return [
        (
            torch.tensor((x[:, None] - mean) / deviation).float().to(device),
            torch.tensor(y).to(device),
        )
        for x, y in [*((images[span], labels[span]) for span in spans), test]
    ]


@torch.no_grad()
def probabilities(modules, X):
    total = sum(torch.cat([module(x) for x in X.split(512)]).softmax(1) for module in modules)
    return total / len(modules)


def log_loss(modules, rows):
    return float(nll_loss(probabilities(modules, rows[0]).log(), rows[1]))


def adam(
    module,
    training,
    held_out,
    rate,
    deadline=np.inf,
    averaged=False,
    batch_size=BATCH_SIZE,
    patience=PATIENCE,
    decay=0.0,
):
    """`module` at its best epoch on the held-out rows, and the seconds that training took.

    If `averaged`, its weights are a running mean in which step t counts as t⁴, as in distspace.
    """
    start, (X, y) = time.perf_counter(), training
    live = list(module.to(X.device).parameters())
    optimiser = torch.optim.AdamW(live, rate, weight_decay=decay, fused=True)
    mean = copy.deepcopy(module) if averaged else module
    means, steps = list(mean.parameters()), itertools.count()
    best, best_loss, stale = None, np.inf, 0
    while stale < patience and (best is None or time.perf_counter() < deadline):
        module.train()
        for batch in torch.randperm(len(X)).split(batch_size):
            optimiser.zero_grad()
            cross_entropy(module(X[batch]), y[batch]).backward()
            optimiser.step()
            if averaged:
                with torch.no_grad():
                    torch._foreach_lerp_(means, live, 5 / (next(steps) + 5))
        loss, stale = log_loss([mean.eval()], held_out), stale + 1
        if loss < best_loss:
            best, best_loss, stale = copy.deepcopy(mean), loss, 0
    return best, time.perf_counter() - start


def ensemble(first, member, spent, seconds, held_out):
    """`first`, which took `spent`, and more of `member(deadline)`; and the seconds of them all."""
    members, start = [first], time.perf_counter() - spent
    while time.perf_counter() < start + seconds:
        members.append(member(start + seconds))
    spent = time.perf_counter() - start
    # The last member was cut short, so it stays only if it helps.
    return min(members, members[:-1] or members, key=lambda some: log_loss(some, held_out)), spent


def tempered(modules, held_out, X):
    """The ensemble's probabilities, raised to the power that is best on the held-out rows."""
    logs = probabilities(modules, held_out[0]).log()
    best = minimize_scalar(lambda t: float(cross_entropy(t * logs, held_out[1])), bounds=(0.3, 3))
    return (best.x * probabilities(modules, X).log()).softmax(1)


def scores(predicted, y):
    """Log-loss, accuracy, and the expected calibration error over 15 equal bins of confidence."""
    predicted, y = torch.as_tensor(predicted).cpu().numpy(), y.cpu().numpy()
    confidence, right = predicted.max(axis=1), predicted.argmax(axis=1) == y
    bins = np.minimum(confidence * 15, 14).astype(int)
    calibration = np.abs(np.bincount(bins, confidence - right)).sum() / len(y)
    return -np.log(predicted[np.arange(len(y)), y]).mean(), right.mean(), calibration


def grown(module, loss, seed, training, held_out, **limits):
    """A mixture grown with the default settings, and the seconds that took."""
    start, model = time.perf_counter(), ds.TorchModel(module, device=training[0].device)
    mix = ds.fit(model, *training, loss=loss, validation=held_out, random_state=seed, **limits)
    return mix, time.perf_counter() - start


def compare(make, seed, seconds, training, held_out, X):
    """For each method: its name, its probabilities on `X`, its training time and its networks."""
    torch.manual_seed(seed)
    module = make()
    mix, ours = grown(module, "log_score", seed, training, held_out, max_seconds=seconds)
    for name, averaged in (("Adam, early stopping", False), ("Adam, averaged weights", True)):
        data = training, held_out
        singles = {r: adam(copy.deepcopy(module), *data, r, averaged=averaged) for r in RATES}
        rate = min(RATES, key=lambda rate: log_loss([singles[rate][0]], held_out))
        single, spent = singles[rate]  # choosing the rate is not charged
        yield name, probabilities([single], X), spent, 1

    def member(deadline):
        return adam(make(), training, held_out, rate, deadline, averaged=True)[0]

    members, spent = ensemble(single, member, spent, 2 * ours, held_out)
    yield "An ensemble, twice the time", tempered(members, held_out, X), spent, len(members)

    alone = mix.components.take(np.log(mix.components.columns(mix.rows.X)).mean(0).argmax()[None])
    yield "distspace, its best component", alone.columns(X)[:, 0], np.nan, alone.draws.sum()
    yield "distspace", mix.predict(X), ours, mix.components.draws.sum()


def averaging(make, seed, training, held_out, X):
    """As `compare`, for mixtures that average probabilities and that average logits."""
    for loss in ("log_score", "softmax"):
        torch.manual_seed(seed)
        mix, spent = grown(make(), loss, seed, training, held_out, max_steps=3)
        mean = torch.tensor(mix.predict(X))
        yield (
            loss,
            mean.softmax(1) if loss == "softmax" else mean,
            spent,
            mix.components.draws.sum(),
        )


def report(results):
    print("| Method | Log-loss | Accuracy | Calibration error | Training, s | Forward passes |")
    print("|---|---|---|---|---|---|")
    for name, rows in results.items():
        mean, spread = np.mean(rows, axis=0), np.std(rows, axis=0, ddof=len(rows) > 1)
        print(
            f"| {name} | {mean[0]:.4f} ± {spread[0]:.4f} | {mean[1]:.1%} ± {100 * spread[1]:.1f} "
            f"| {mean[2]:.3f} ± {spread[2]:.3f} | {mean[3]:.1f} | {mean[4]:.0f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--averaging", action="store_true")
    parser.add_argument("--spare", action="store_true")
    options = parser.parse_args()
    make, seconds = NETWORKS[options.network], options.seconds or SECONDS[options.network]
    training, held_out, (X, y) = splits(options.device, options.spare or options.averaging)
    adam(make(), training, held_out, RATES[0], deadline=0)  # PyTorch's first step imports much
    results = defaultdict(list)
    for seed in options.seeds:
        data = training, held_out, X
        runs = (
            averaging(make, seed, *data)
            if options.averaging
            else compare(make, seed, seconds, *data)
        )
        for name, predicted, *costs in runs:
            results[name].append((*scores(predicted, y), *costs))
            print(f"seed {seed}, {name}:", *np.round(results[name][-1], 4), flush=True)
    report(results)


if __name__ == "__main__":
    main()
