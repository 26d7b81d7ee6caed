"""Grow a mixture of small convolutional networks on Fashion-MNIST, then save and export it.

python -m examples.fashion_mnist [--rows 20000] [--seconds 90] [--device cuda]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import distspace as ds
from examples.fashion_data import load


def network():
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 5, stride=2, padding=2), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10)),
    )


def tensors(part, rows=None):
    """Images scaled to about mean 0 and deviation 1, and their labels."""
    images, labels = (torch.from_numpy(array[:rows]) for array in load(part))
    return (images[:, None] - 73.0) / 90, labels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--seconds", type=float, default=90)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    # A fifth of the rows are held out to solve the weights; networks train on the rest.
    torch.manual_seed(0)
    mix = ds.fit(
        ds.TorchModel(network()),
        DataLoader(TensorDataset(*tensors("train", options.rows))),
        loss="log_score",
        max_seconds=options.seconds,
        device=options.device,
        random_state=0,
    )
    print("held-out log-loss by round:", *mix.history.loss.round(4))
    print(f"stopped after {mix.history.seconds[-1]:.0f} s: {mix.stopped}")
    for label, weight in zip(mix.components.labels, mix.weights, strict=True):
        print(f"  {weight:.3f}  {label}")

    X, y = tensors("t10k")
    probabilities = mix.predict(X)
    log_loss = -np.log(probabilities[np.arange(len(y)), y]).mean()
    accuracy = np.mean(probabilities.argmax(1) == y.numpy())
    print(f"test log-loss {log_loss:.4f}, accuracy {accuracy:.1%}")

    # The file holds numbers only, so loading takes the architecture again.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fashion.dsm")
        ds.save(mix, path)
        module = ds.load(path, model=network()).to_torch()
    exported = torch.export.export(module, (X[:100],)).module()
    difference = np.abs(exported(X[:100]).numpy(force=True) - probabilities[:100]).max()
    print(f"saved, loaded and exported: probabilities differ by at most {difference:.0e}")


if __name__ == "__main__":
    main()
