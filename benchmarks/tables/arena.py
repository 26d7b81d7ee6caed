"""The six development tables that TabArena has: RMSE or 1 − AUC, over bagged CatBoost's.

python -m benchmarks.tables.arena FOLDER [--time-limit SECONDS] [--folds N] [--only ...]
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold

import distspace as ds
from benchmarks.measuring import clocked, header, row
from benchmarks.tables.learners import bagged_catboost
from benchmarks.tables.protocol import Split, split_table, table_paths

TABLES = "airfoil", "concrete", "diamonds", "protein", "churn", "pima"
PUBLISHED = {"diamonds": 530.7, "protein": 3.559}  # TabArena's own CatBoost, in June 2026


def splits(path):
    whole = split_table(path, 0, full=True)
    X, y = pd.concat([whole.X, whole.X_test]), np.r_[whole.y, whole.y_test]
    return [Split(whole.classify, X.iloc[a], y[a], X.iloc[b], y[b]) for a, b in KFold(3).split(X)]


def best(split, time_limit):
    if split.classify:
        model = ds.DistributionClassifier("best", time_limit=time_limit)
        return model.fit(split.X, split.y).predict_proba
    model = ds.DistributionRegressor("best", time_limit=time_limit, distribution=False)
    return model.fit(split.X, split.y).predict


def error(split, predict):
    answers = predict(split.X_test)
    return (
        1 - roc_auc_score(split.y_test, answers[:, 1]) if split.classify else split.error(answers)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--time-limit", type=float)
    parser.add_argument("--folds", type=int, default=3, help="how many of the three to run")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    options = parser.parse_args()
    header("Table", "Error", "Over CatBoost's", "Longest fit, s")
    for name, path in table_paths(options.folder, options.only).items():
        some = splits(path)[: options.folds]
        fits, seconds = zip(*(clocked(best, own, options.time_limit) for own in some), strict=True)
        ours = np.mean(list(map(error, some, fits)))
        theirs = PUBLISHED.get(name) or np.mean([error(s, bagged_catboost(s, 0)) for s in some])
        row(name, ours, ours / theirs, max(seconds))


if __name__ == "__main__":
    main()
