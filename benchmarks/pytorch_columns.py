"""Columns for a basis of networks, beside a loop that loads each draw into the module.

    python -m benchmarks.pytorch_columns [--device cuda] [CASE ...]

Both sides evaluate 64 Gaussian draws (8 components of 8) and average them by component. The loop
is handed its draws ready-made, and gets its fastest batch size; ours makes the draws too.
"""

import argparse

import numpy as np
import torch
from torch import nn

import distspace as ds
from benchmarks.measuring import clocked, header, row
from benchmarks.pytorch import convolutional, perceptron

DRAWS, SCALES = 8, np.linspace(0.02, 0.2, 8)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.inner, self.last = nn.Linear(16, 32), nn.Linear(32, 32), nn.Linear(32, 1)

    def forward(self, x):
        h = self.first(x).relu()
        return self.last(h + self.inner(h).relu())


class Recurrent(nn.Module):
    def __init__(self, outputs=1):
        super().__init__()
        self.cell, self.last = nn.GRU(4, 16, batch_first=True), nn.Linear(16, outputs)

    def forward(self, x):
        return self.last(self.cell(x)[0][:, -1])


def normalised():
    return nn.Sequential(nn.Linear(16, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 1))


def smooth():
    return nn.Sequential(
        nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)
    )


def wide():
    return nn.Sequential(
        *(nn.Conv2d(3, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Conv2d(32, 64, 3, 2, 1), nn.BatchNorm2d(64), nn.ReLU()),
        *(nn.Conv2d(64, 128, 3, 2, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Linear(128, 10)),
    )


def pooling():
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(784, 10)),
    )


CASES = {  # the module, the shape of a row, and numbers of rows
    "8-32-32-1": (lambda: perceptron(8, 32, 32, 1), (8,), (256, 2048, 16384)),
    "32-64-64-10": (lambda: perceptron(32, 64, 64, 10), (32,), (256, 2048, 16384)),
    "residual": (Residual, (16,), (256, 2048, 16384)),
    "layer-norm": (normalised, (16,), (256, 2048, 16384)),
    "tanh": (smooth, (8,), (256, 2048, 16384)),
    "784-128-128-10": (lambda: perceptron(784, 128, 128, 10), (784,), (256, 2048)),
    "pooling": (pooling, (1, 28, 28), (256,)),
    "strided": (convolutional, (1, 28, 28), (256, 1024)),
    "wide": (wide, (3, 32, 32), (64,)),
    "gru": (Recurrent, (12, 4), (256, 2048)),
}


@torch.no_grad()
def looped(module, draws, X, batch_size, softmax):
    columns = []
    for start in range(0, len(draws), DRAWS):
        total = 0
        for state in draws[start : start + DRAWS]:
            module.load_state_dict(state)
            outputs = torch.cat([module(x) for x in X.split(batch_size)])
            total = total + (outputs.softmax(1) if softmax else outputs)
        columns.append(total / DRAWS)
    return torch.stack(columns, dim=1).cpu().numpy()


def measure(name, rows, device):
    make, shape, _ = CASES[name]
    torch.manual_seed(0)
    module, X = make().to(device).eval(), torch.randn(rows, *shape, device=device)
    softmax = module(X[:1]).shape[1] > 1
    model = ds.TorchModel(module)
    basis = model.basis(gaussian=SCALES, draws=DRAWS).take(np.arange(1, len(SCALES) + 1))
    loss = "log_score" if softmax else "squared"
    basis = ds.fit(model, X[:8], np.zeros(8, int), loss=loss, basis=basis).components
    draws = basis.state_dicts(*np.divmod(np.arange(len(basis) * DRAWS), DRAWS))
    spare = make().to(device).eval()
    sizes = sorted({min(size, rows) for size in (128, 1024, 16384) if 16 * size >= rows})
    loops = [lambda size=size: looped(spare, draws, X, size, softmax) for size in sizes]
    tried = [clocked(loop, repeats=2) for loop in loops]
    tolerance = 1e-4 if device == "cpu" else 1e-2
    np.testing.assert_allclose(basis.columns(X), tried[0][0], atol=tolerance)
    fastest = loops[np.argmin([seconds for _, seconds in tried])]
    repeats = 5 if device == "cpu" else 15
    ours = 1e3 * clocked(basis.columns, X, repeats=repeats)[1]
    loop = 1e3 * clocked(fastest, repeats=repeats)[1]
    count = sum(tensor.numel() for tensor in module.parameters())
    row(name, f"{count:,}", f"{rows:,}", loop, ours, f"{loop / ours:.1f}×")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    header("Network", "Parameters", "Rows", "Loop, ms", "distspace, ms", "Speed-up")
    for name in options.cases:
        for rows in CASES[name][2]:
            measure(name, rows, options.device)


if __name__ == "__main__":
    main()
