"""Stacking weights on real out-of-fold predictions.

Each table's held-out rows are halved. One half chooses the default penalty; the other reports.
"""

import warnings

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, linear_model, neighbors, tree
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.tables.protocol import split_table, table_paths
from distspace.fitting.blend import solve_penalised

PENALTIES = 0, 0.3, 1, 3, 10, 30, 100
TRAINING_ROWS = 200, 1000


def library(classify, features):
    """Sixteen quick models of five kinds."""

    def pick(regressor, classifier):
        return classifier if classify else regressor

    def linear(alpha):
        return pick(linear_model.Ridge(alpha), linear_model.LogisticRegression(C=1 / alpha))

    boosted = pick(LGBMRegressor, LGBMClassifier)
    forest = pick(ensemble.ExtraTreesRegressor, ensemble.ExtraTreesClassifier)
    nearest = pick(neighbors.KNeighborsRegressor, neighbors.KNeighborsClassifier)
    single = pick(tree.DecisionTreeRegressor, tree.DecisionTreeClassifier)
    quiet = {"verbose": -1, "n_jobs": 1, "max_bin": 31, "colsample_bytree": 0.5}
    return [
        *map(linear, (0.1, 10)),
        *map(nearest, (3, 10, 30)),
        *(single(min_samples_leaf=size, random_state=0) for size in (5, 20)),
        *(forest(20, max_features=0.3, min_samples_leaf=size, random_state=0) for size in (1, 4)),
        *(
            boosted(num_leaves=size, n_estimators=40, learning_rate=0.15, **quiet)
            for size in (3, 6, 16)
        ),
        *(
            make_pipeline(Nystroem(gamma=gamma / features, random_state=0), linear(alpha))
            for gamma in (0.1, 0.7)
            for alpha in (0.01, 0.3)
        ),
    ]


def predictions(path, rows):
    """Out-of-fold and held-out columns: residuals, or the probabilities of the true classes."""
    split = split_table(path, seed=0)
    encode = make_column_transformer(
        (
            OneHotEncoder(handle_unknown="ignore", max_categories=5, sparse_output=False),
            make_column_selector(dtype_include="category"),
        ),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
    )
    X, y = encode.fit_transform(split.X[:rows]), split.y[:rows]
    X_test, y_test = encode.transform(split.X_test[:3000]), split.y_test[:3000]

    def column(model, train, X_new, y_new):
        if not split.classify:
            mean = y[train].mean()
            return model.fit(X[train], y[train] - mean).predict(X_new) + mean - y_new
        probability = model.fit(X[train], y[train]).predict_proba(X_new)
        return np.maximum((probability * (model.classes_ == y_new[:, None])).sum(axis=1), 1e-15)

    models, folds = library(split.classify, X.shape[1]), list(KFold(5).split(X))
    out_of_fold = [np.concatenate([column(m, a, X[b], y[b]) for a, b in folds]) for m in models]
    held_out = [column(model, slice(None), X_test, y_test) for model in models]
    return split.classify, np.transpose(out_of_fold), np.transpose(held_out)


def error(classify, blend):
    """Log-loss, or RMSE, of each column of `blend`."""
    return -np.log(blend).mean(axis=0) if classify else np.sqrt(np.mean(blend**2, axis=0))


def greedy(classify, columns, rounds=50):
    """Ensemble selection with replacement, stopped at its best round."""
    counts, history = np.zeros(columns.shape[1]), []
    for size in range(1, rounds + 1):
        errors = error(classify, ((columns @ counts)[:, None] + columns) / size)
        counts[errors.argmin()] += 1
        history.append((errors.min(), counts / size))
    return min(history, key=lambda entry: entry[0])[1]


def weightings(classify, columns):
    count = columns.shape[1]
    # Each row's probabilities of its own class, as class 0 of one.
    problem = (columns[..., None], "log_score") if classify else (columns, "squared")
    zeros = np.zeros(len(columns))
    return {
        "greedy selection": greedy(classify, columns),
        "equal weights": np.full(count, 1 / count),
        "best single model": np.eye(count)[error(classify, columns).argmin()],
    } | {
        f"penalty {penalty}": solve_penalised(problem[0], zeros, problem[1], penalty).weights
        for penalty in PENALTIES
    }


def ensembles(options):
    warnings.filterwarnings("ignore", module="sklearn")
    for rows in TRAINING_ROWS:
        ratios, members = [], []
        for path in table_paths(options.tables).values():
            classify, out_of_fold, held_out = predictions(path, rows)
            named = weightings(classify, out_of_fold)
            weights = np.transpose(list(named.values()))
            errors = np.array([error(classify, held_out[half::2] @ weights) for half in (0, 1)])
            ratios.append(errors / errors[:, :1])
            members.append(np.count_nonzero(weights, axis=0))
        print(f"{rows} rows, {len(ratios)} tables: error over greedy selection's (geometric mean)")
        choosing, testing = np.exp(np.log(ratios).mean(axis=0))
        wins = (np.array(ratios)[:, 1] < 1).sum(axis=0)
        for line in zip(named, choosing, testing, wins, np.mean(members, axis=0), strict=True):
            print("  {:18} choosing {:.4f}  test {:.4f}  wins {:2}  members {:.1f}".format(*line))
