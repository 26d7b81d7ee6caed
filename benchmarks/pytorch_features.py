"""Each feature of `TorchModel` beside plain PyTorch, and what ten times the rows costs.

    python -m benchmarks.pytorch_features [--device cuda] [steps] [predict] [files] [cold] [tenfold]

The data are random, and nothing was tuned on these networks.
"""

import argparse
import copy
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils import data

import distspace as ds
from benchmarks.measuring import clocked, header, row, tenfold
from benchmarks.pytorch import perceptron

BATCH_SIZE, ROWS, HELD_OUT_ROWS = 128, 4096, 512


class Recurrent(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.cell, self.last = nn.GRU(4, 16, batch_first=True), nn.Linear(16, outputs)

    def forward(self, x):
        return self.last(self.cell(x)[0][:, -1])


def wide():
    return nn.Sequential(
        *(nn.Conv2d(3, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Conv2d(32, 64, 3, 2, 1), nn.BatchNorm2d(64), nn.ReLU()),
        *(nn.Conv2d(64, 128, 3, 2, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Linear(128, 10)),
    )


def embedded():
    return nn.Sequential(nn.Embedding(20_000, 16), perceptron(128, 64, 2))


NETWORKS = {  # the module, a maker of rows, and steps of training
    "tiny": (lambda: perceptron(3, 8, 2), lambda rows: torch.randn(rows, 3), 300),
    "5,000 inputs": (lambda: perceptron(5000, 64, 5), lambda rows: torch.randn(rows, 5000), 120),
    "1,000 classes": (lambda: perceptron(20, 64, 1000), lambda rows: torch.randn(rows, 20), 240),
    "20,000 categories": (embedded, lambda rows: torch.randint(20_000, (rows, 8)), 240),
    "convolutional": (wide, lambda rows: torch.randn(rows, 3, 16, 16), 60),
    "gru": (lambda: Recurrent(4), lambda rows: torch.randn(rows, 12, 4), 120),
}


def problem(name, rows, device="cpu"):
    torch.manual_seed(0)
    make, inputs, _ = NETWORKS[name]
    module, X = make().to(device), inputs(rows).to(device)
    return module, X, torch.randint(module(X[:2]).shape[1], (rows,), device=device)


def mixture(module, X, y):
    """Two points and two Gaussians of 8 draws, much as growth leaves."""
    model = ds.TorchModel(module)
    basis = model.basis([module, module], gaussian=0.1, draws=8)
    components = ds.fit(model, X[:8], y[:8], loss="log_score", basis=basis).components
    return ds.Mixture(components, np.full(4, 0.25))


def beside(feature, case, ours, theirs, repeats=3):
    ours, theirs = (1e3 * clocked(run, repeats=repeats)[1] for run in (ours, theirs))
    row(feature, case, f"{ours:,.1f}", f"{theirs:,.1f}", f"{ours / theirs:.2f}×")


def adam(module, X, y, steps):
    """As many steps as a round of growth, with the held-out loss as often."""
    module = copy.deepcopy(module).to(X.device)  # which also compacts a GRU's weights for cuDNN
    optimiser = torch.optim.Adam(module.parameters(), fused=True)
    for step in range(1, steps + 1):
        batch = torch.randint(len(X), (BATCH_SIZE,), device=X.device)
        optimiser.zero_grad()
        cross_entropy(module(X[batch]), y[batch]).backward()
        optimiser.step()
        if step % 60 == 0:
            with torch.no_grad():
                float(cross_entropy(module.eval()(X[:HELD_OUT_ROWS]), y[:HELD_OUT_ROWS]))
            module.train()


def grow(module, X, y, steps, **options):
    model = ds.TorchModel(module, learning_rate=1e-3, batch_size=BATCH_SIZE, steps=steps)
    return ds.fit(model, X, y, loss="log_score", max_steps=1, random_state=0, **options)


def steps(device):
    """No round is long enough to stop early."""
    for name, (*_, count) in NETWORKS.items():
        module, X, y = problem(name, ROWS, device)
        held_out = X[:HELD_OUT_ROWS], y[:HELD_OUT_ROWS]
        ours = partial(grow, module, X, y, count, validation=held_out)
        beside(f"A round of {count} steps", name, ours, partial(adam, module, X, y, count), 2)


@torch.no_grad()
def averaged(members, batches):
    """The plain way to predict, with every draw kept as a module."""
    means = [sum(member(x).softmax(1) for member in members) / len(members) for x in batches]
    return torch.cat(means).cpu()


def predict(device):
    for name in NETWORKS:
        module, X, y = problem(name, 1024, device)
        mix = mixture(module, X, y)
        members = mix.to_torch().members
        for feature, x, repeats in (("one row", X[:1], 10), ("1,024 rows", X, 2)):
            plain = partial(averaged, members, [x])
            beside(f"`predict`, {feature}", name, partial(mix.predict, x), plain, repeats)
    module, X, y = problem("tiny", 100_000)
    mix, loader = mixture(module.to(device), X, y), data.DataLoader(list(X), 1024)
    members = mix.to_torch().members
    beside(
        "`predict`, a loader of 100,000 rows",
        "tiny",
        lambda: mix.predict(loader),
        lambda: averaged(members, (x.to(device) for x in loader)),
    )


def files(device):
    name = "5,000 inputs"
    module, X, y = problem(name, 8, device)
    mix = mixture(module, X, y)
    converted = mix.to_torch()
    beside("`to_torch`", name, mix.to_torch, lambda: copy.deepcopy(converted))
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "mix.dsm"), Path(folder, "members.pt")
        state = converted.state_dict()
        beside("`save`", name, lambda: ds.save(mix, ours), lambda: torch.save(state, theirs))
        beside(
            "`load`",
            name,
            lambda: ds.load(ours, model=module),
            lambda: converted.load_state_dict(torch.load(theirs)),
        )


SETUP = """import torch; from torch import nn
module = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 2)).to({device!r})
X = torch.randn(1000, 3, device={device!r}); y = X[:, :2].argmax(1)
"""
COLD = {
    "A new process that fits and saves": (
        "import distspace as ds; model = ds.TorchModel(module, steps=300)\n"
        "ds.save(ds.fit(model, X, y, loss='log_score', max_steps=1), 'mix.dsm')",
        "optimiser = torch.optim.Adam(module.parameters(), fused=True)\n"
        "for batch in torch.randint(1000, (300, 128)):\n"
        "    optimiser.zero_grad()\n"
        "    nn.functional.cross_entropy(module(X[batch]), y[batch]).backward(); optimiser.step()\n"
        "torch.save(module.state_dict(), 'module.pt')",
    ),
    "A new process that loads and predicts": (
        "import distspace as ds; ds.load('mix.dsm', model=module).predict(X)",
        "module.load_state_dict(torch.load('module.pt')); module(X).cpu()",
    ),
}


def cold(device):
    with tempfile.TemporaryDirectory() as folder:
        for feature, programs in COLD.items():
            commands = ([sys.executable, "-c", SETUP.format(device=device) + p] for p in programs)
            runs = (partial(subprocess.run, line, cwd=folder, check=True) for line in commands)
            beside(feature, "tiny", *runs, repeats=2)


class Stream(data.IterableDataset):
    def __init__(self, X, y):
        self.X, self.y = X, y

    def __iter__(self):
        return zip(self.X.split(1024), self.y.split(1024), strict=True)


def scaling(device):
    def case(rows, call):
        def prepare(rows):
            torch.manual_seed(0)
            module, X = perceptron(20, 48, 5).to(device), torch.randn(rows, 20)
            y = (X[:, :5] + X[:, 5:10] * X[:, 10:15]).argmax(1)
            return partial(call, module, X, y, mixture(module, X, y))

        return rows, prepare

    def grown(source):
        return lambda module, X, y, _: grow(module, *source(X, y), steps=len(X) // 100)

    def weighed(module, X, y, mix):
        ds.fit(ds.TorchModel(module), X, y, loss="log_score", basis=mix.components)

    def indexed(*tensors):
        return data.Subset(data.TensorDataset(*tensors), range(len(tensors[0])))

    cases = {
        "`fit`, grown": case(20_000, grown(lambda X, y: (X, y))),
        "`fit`, grown from a dataset": case(6_000, grown(lambda X, y: (indexed(X, y), None))),
        "`fit`, grown from a stream": case(
            20_000, grown(lambda X, y: (data.DataLoader(Stream(X, y), None), None))
        ),
        "`fit`, a basis": case(200_000, weighed),
        "`predict`": case(100_000, lambda _, X, y, mix: mix.predict(X)),
        "`predict`, a dataset": case(20_000, lambda _, X, y, mix: mix.predict(indexed(X))),
        "`predict(draws=100)`": case(100_000, lambda _, X, y, mix: mix.predict(X, 100, 0)),
        "`compress`": case(50_000, lambda _, X, y, mix: mix.compress(2, X)),
    }
    tenfold(cases, repeats=2)


def main():
    features = {part.__name__: part for part in (steps, predict, files, cold)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*features, "tenfold"])
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if features.keys() & options.parts:
        header("Feature", "Network", "distspace, ms", "PyTorch, ms", "Ratio")
    for name in options.parts:
        (features | {"tenfold": scaling})[name](options.device)


if __name__ == "__main__":
    main()
