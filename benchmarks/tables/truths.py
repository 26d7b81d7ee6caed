"""Simple truths that are easy to miss: `python -m benchmarks.tables.truths [LEARNER ...]`.

Each figure is the mean over three draws, on 2,000 new rows.
"""

import sys

import numpy as np
import pandas as pd

from benchmarks.measuring import header, row
from benchmarks.tables.learners import LEARNERS
from benchmarks.tables.protocol import Split

TEST_ROWS = 2000


def useless(rng, rows):
    X = rng.normal(size=(rows, 504))
    return X, 2 * X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] + rng.normal(0, 0.3, rows)


def xor(rng, rows):
    X = rng.integers(2, size=(rows, 200))
    return X, X[:, 17] ^ X[:, 101]


def difference(rng, rows):
    a, y = rng.normal(0, 1e4, rows), rng.normal(size=rows)
    return np.c_[a, a + y], y


def proportional(rng, rows):
    X = rng.lognormal(0, 1.5, (rows, 1))
    return X, 2 * X[:, 0]


def codes(rng, rows):
    X = np.c_[rng.integers(200, size=rows), rng.normal(size=rows)]
    return X, rng.normal(size=200)[X[:, 0].astype(int)] + X[:, 1] + rng.normal(0, 0.3, rows)


def special(rng, rows):
    X = np.c_[rng.integers(101, size=rows), rng.normal(size=rows)]
    return X, X[:, 0] / 50 + 10 * (X[:, 0] == 0) + X[:, 1] + rng.normal(0, 0.3, rows)


# name: the table, its training rows, and whether it has classes
TRUTHS = {
    "500 useless columns, RMSE": (useless, 1000, False),
    "XOR among 200, accuracy": (xor, 1000, True),
    "b − a, RMSE": (difference, 1000, False),
    "2x, RMSE": (proportional, 1000, False),
    "200 codes, RMSE": (codes, 4000, False),
    "A special value, RMSE": (special, 2000, False),
}


def score(learner, draw, rows, classify, seed):
    X, y = draw(np.random.default_rng(seed), rows + TEST_ROWS)
    X = pd.DataFrame(X).add_prefix("x")
    split = Split(classify, X[:rows], y[:rows], X[rows:], y[rows:])
    prediction = LEARNERS[learner](split, seed)(split.X_test)
    return np.mean(prediction.argmax(axis=1) == y[rows:]) if classify else split.error(prediction)


if __name__ == "__main__":
    learners = sys.argv[1:] or ["balanced", "catboost"]
    header("Table", *learners)
    for name, truth in TRUTHS.items():
        row(name, *(np.mean([score(own, *truth, seed) for seed in range(3)]) for own in learners))
