"""Test log score on five UCI tables: python -m benchmarks.distributions.log_score FOLDER.

Each split holds out a random tenth. There are 20 of them, and 5 of protein, as in the literature.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import distspace as ds
from benchmarks.measuring import header, row

SPLITS = {"concrete": 20, "energy": 20, "kin8nm": 20, "power": 20, "protein": 5}


def main():
    header("Table", "Rows", "Log score", "Standard error")
    for name, count in SPLITS.items():
        X = pd.read_csv(next(Path(sys.argv[1]).glob(f"regression/{name}.csv*")))
        y, rng, scores = X.pop("target").to_numpy(), np.random.default_rng(1), []
        for _ in range(count):
            train, test = np.split(rng.permutation(len(y)), [round(0.9 * len(y))])
            model = ds.DistributionRegressor().fit(X.iloc[train], y[train])
            scores.append(-model.predict_distribution(X.iloc[test]).logpdf(y[test]).mean())
        row(name, f"{len(y):,}", np.mean(scores), np.std(scores, ddof=1) / count**0.5)


if __name__ == "__main__":
    main()
