"""Synthetic tables of awkward shapes: `python -m benchmarks.tables.shapes [SHAPE...]`."""

import argparse
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.measuring import header, row
from benchmarks.tables.learners import LEARNERS
from benchmarks.tables.processes import measure, own_process
from benchmarks.tables.protocol import Split

# training rows, numeric columns, categories, levels of each, classes
SHAPES = {
    "tiny": (50, 5, 0, 0, 0),
    "wide": (2000, 2000, 0, 0, 0),
    "classes": (5000, 10, 0, 0, 100),
    "categories": (20_000, 5, 10, 5000, 0),
    "tall": (100_000, 50, 0, 0, 0),
    "million": (1_000_000, 50, 0, 0, 0),
}
TEST_ROWS = 10_000


def synthetic(rows, numbers, categories, levels, classes):
    """Smooth terms, steps, level effects and noise, in equal measure."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((rows + TEST_ROWS, numbers))
    y = rng.standard_normal(len(values))
    for _ in range(10):
        a, b, c, d = values[:, rng.integers(min(numbers, 30), size=4)].T
        y += np.sin(a + b / 2) / 2 + (c > rng.normal()) * (d > rng.normal())
    X = pd.DataFrame(values, columns=[f"x{i}" for i in range(numbers)], copy=False)
    for index in range(categories):
        codes = rng.zipf(1.2, len(y)) % levels
        X[f"c{index}"] = pd.Categorical(codes.astype(str))
        y += rng.normal(0, 0.4, levels)[codes]
    if classes:
        y = pd.qcut(y, classes, labels=False)
    return Split(bool(classes), X[:rows], y[:rows], X[rows:], y[rows:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES, help=", ".join(SHAPES))
    parser.add_argument(
        "--learners", nargs="+", choices=LEARNERS, default=["balanced", "default-catboost"]
    )
    options = parser.parse_args()
    header("Shape", "Learner", "Error", "Fit, s", "Predict, ms", "One row, ms", "Memory, GB")
    for shape in options.shapes:
        for learner in options.learners:
            with own_process() as process:
                got = process.submit(
                    measure, learner, partial(synthetic, *SHAPES[shape]), 0
                ).result()
            times = got["fit"], 1e3 * got["predict"], 1e3 * got["one row"]
            row(shape, learner, f"{got['error']:.4f}", *times, got["memory"] / 1e3)


if __name__ == "__main__":
    main()
