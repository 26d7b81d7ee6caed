"""Synthetic tables of awkward shapes: `python -m benchmarks.tables.shapes LEARNER SHAPE...`.

Peak memory is the whole process's, so give one shape where it matters.
"""

import resource
import sys
import time

import numpy as np
import pandas as pd

from benchmarks.tables.learners import LEARNERS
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


if __name__ == "__main__":
    learner = LEARNERS[sys.argv[1]]
    learner(synthetic(*SHAPES["tiny"]), 0)
    for name in sys.argv[2:]:
        split = synthetic(*SHAPES[name])
        start = time.perf_counter()
        predict = learner(split, 0)
        fitted = time.perf_counter()
        prediction = predict(split.X_test)
        times = f"fit {fitted - start:.2f} s, predict {time.perf_counter() - fitted:.3f} s"
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(
            f"{name}: error {split.error(prediction):.4f}, {times}, peak {peak:.2f} GB", flush=True
        )
