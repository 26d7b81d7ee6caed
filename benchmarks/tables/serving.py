"""What a balanced model is like to use: `python -m benchmarks.tables.serving FOLDER [TABLE...]`.

One-row latency, file size, interval coverage, the cost of compression, and how far predictions
move between two seeds, beside CatBoost's.
"""

import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

import distspace as ds
from benchmarks.tables.learners import LEARNERS
from benchmarks.tables.protocol import split_table, table_paths


def measure(split, folder):
    ours, theirs = (
        [LEARNERS[name](split, seed) for seed in (0, 1)]
        for name in ("balanced", "default-catboost")
    )
    moved = [np.std(one(split.X_test) - other(split.X_test)) for one, other in (ours, theirs)]
    predict, row = ours[0], split.X_test[:1]
    estimator = predict.__self__
    ds.save(estimator, folder / "model.dsm")
    small = getattr(estimator.compress(200, split.X), predict.__name__)
    found = {
        "one row, ms": 1e3 * np.median(timeit.repeat(lambda: predict(row), number=1, repeat=50)),
        "file, MB": (folder / "model.dsm").stat().st_size / 1e6,
        "seed movement / CatBoost's": moved[0] / moved[1],
        "components": len(estimator.mixture_),
        "error at 200 / whole": split.error(small(split.X_test))
        / split.error(predict(split.X_test)),
    }
    if not split.classify:
        low, high = estimator.predict_interval(split.X_test, 0.9).T
        found["90% coverage"] = np.mean((low <= split.y_test) & (split.y_test <= high))
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        paths = table_paths(sys.argv[1], sys.argv[2:])
        found = {name: measure(split_table(path, 0), Path(folder)) for name, path in paths.items()}
    table = pd.DataFrame(found).T
    summary = table.agg(["min", "median", "max"])
    summary.loc["geometric mean"] = np.exp(np.log(table).mean())
    print(pd.concat([table, summary]).round(3).to_string())
