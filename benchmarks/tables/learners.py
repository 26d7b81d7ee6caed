"""Each learner, as a careful user runs it: `fit(split, seed)` returns a function that predicts."""

from functools import partial

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

ROUNDS, RATE, PATIENCE = 10_000, 0.05, 300  # of CatBoost


def _predictor(model, split):
    return model.predict_proba if split.classify else model.predict


def _categories(split):
    return list(split.X.select_dtypes("category"))


def _folds(split, seed):
    folds = (StratifiedKFold if split.classify else KFold)(8, shuffle=True, random_state=seed)
    return list(folds.split(split.X, split.y))


def _stopped_catboost(split, seed, rows, held):
    from catboost import CatBoostClassifier, CatBoostRegressor

    model = (CatBoostClassifier if split.classify else CatBoostRegressor)(
        iterations=ROUNDS,
        learning_rate=RATE,
        cat_features=_categories(split),
        random_seed=seed,
        verbose=0,
        allow_writing_files=False,
    )
    train, held = ((split.X.iloc[own], split.y[own]) for own in (rows, held))
    return _predictor(model.fit(*train, eval_set=held, early_stopping_rounds=PATIENCE), split)


def catboost(split, seed):
    """Stopped early on an eighth of the rows."""
    return _stopped_catboost(split, seed, *_folds(split, seed)[0])


def bagged_catboost(split, seed):
    """The average of eight such folds, as TabArena runs it."""
    members = [_stopped_catboost(split, seed, *fold) for fold in _folds(split, seed)]
    return lambda X: np.mean([member(X) for member in members], axis=0)


def default_catboost(split, seed):
    from catboost import CatBoostClassifier, CatBoostRegressor

    model = (CatBoostClassifier if split.classify else CatBoostRegressor)(
        cat_features=_categories(split), random_seed=seed, verbose=0, allow_writing_files=False
    )
    return _predictor(model.fit(split.X, split.y), split)


def chimeraboost(split, seed):
    """It stops early by itself."""
    from chimeraboost import ChimeraBoostClassifier, ChimeraBoostRegressor

    model = (ChimeraBoostClassifier if split.classify else ChimeraBoostRegressor)(random_state=seed)
    return _predictor(model.fit(split.X, split.y, cat_features=_categories(split) or None), split)


def linear(split, seed):
    """Ridge or logistic regression on scaled and one-hot columns, its penalty cross-validated."""
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False), _categories(split)
    logistic = LogisticRegressionCV(Cs=np.logspace(-3, 3, 13), scoring="neg_log_loss", max_iter=500)
    model = logistic if split.classify else RidgeCV(np.logspace(-3, 4, 30))
    pipeline = make_pipeline(make_column_transformer(levels, remainder=numbers), model)
    return _predictor(pipeline.fit(split.X, split.y), split)


def distspace(effort, split, seed):
    import distspace as ds

    point = partial(ds.DistributionRegressor, distribution=False)  # as the peers are
    estimator = ds.DistributionClassifier if split.classify else point
    return _predictor(estimator(effort=effort, random_state=seed).fit(split.X, split.y), split)


LEARNERS = {
    "catboost": catboost,
    "bagged-catboost": bagged_catboost,
    "default-catboost": default_catboost,
    "chimeraboost": chimeraboost,
    "linear": linear,
    **{effort: partial(distspace, effort) for effort in ("fast", "balanced", "best")},
}
