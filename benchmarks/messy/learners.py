"""Each learner's `fit(job, split)` returns a function that predicts a table."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, StratifiedKFold

from benchmarks.distributions.learners import with_date_parts
from benchmarks.messy.protocol import POWERS

ROUNDS, RATE, PATIENCE = 2000, 0.08, 50


def _features(job, X):
    X = X.drop(columns="Exposure", errors="ignore")
    if job.date:
        X = X.assign(**{job.date: pd.to_datetime(X[job.date], utc=True).dt.tz_convert(None)})
    return with_date_parts(X)


def bagged(fit_fold, job, split):
    """The average of eight folds, each stopped early on its held-out rows."""
    (X, categories), y, weight, unit = _features(job, split.X), split.y, np.ones(len(split.y)), 1
    if job.loss in POWERS:  # the rate, weighted by exposure, in units of its mean
        weight = split.X["Exposure"].to_numpy()
        unit = y.sum() / weight.sum()
        y = y / weight / unit
    folds = (StratifiedKFold if split.classify else KFold)(8, shuffle=True, random_state=0)
    members = [
        fit_fold(job, categories, *((X.iloc[rows], y[rows], weight[rows]) for rows in fold))
        for fold in folds.split(X, y)
    ]

    def predict(table):
        features = _features(job, table)[0]
        mean = np.mean([member(features) for member in members], axis=0)
        return mean * unit * table["Exposure"].to_numpy() if job.loss in POWERS else mean

    return predict


def catboost_fold(job, categories, train, held):
    from catboost import CatBoostClassifier, CatBoostRegressor, Pool

    kinds = {
        "cat_features": [name for name in categories if name not in job.text],
        "text_features": list(job.text) or None,
    }
    train, held = (Pool(X, y, weight=weight, **kinds) for X, y, weight in (train, held))
    settings = {"iterations": ROUNDS, "learning_rate": RATE, "allow_writing_files": False}
    if job.loss == "log_loss":
        model = CatBoostClassifier(**settings)
    else:
        losses = {"squared": "RMSE", "poisson": "Poisson", "tweedie": "Tweedie:variance_power=1.5"}
        model = CatBoostRegressor(loss_function=losses[job.loss], **settings)
    model.fit(train, eval_set=held, early_stopping_rounds=PATIENCE, verbose=0)
    return model.predict_proba if job.loss == "log_loss" else model.predict


def lightgbm_fold(job, categories, train, held):
    """Monotone, with the small trees and leaves of many rows that claims call for."""
    import lightgbm

    types = {name: pd.CategoricalDtype(train[0][name].unique()) for name in categories}
    train, held = (lightgbm.Dataset(X.astype(types), y, weight=w) for X, y, w in (train, held))
    settings = {
        "objective": job.loss,
        "learning_rate": 0.03,
        "num_leaves": 8,
        "min_data_in_leaf": 200,
        "monotone_constraints": [job.monotone.get(name, 0) for name in train.data],
        "early_stopping_round": PATIENCE,
        "verbose": -1,
    }
    model = lightgbm.train(settings, train, ROUNDS, valid_sets=[held])
    return lambda X: model.predict(X.astype(types))


def distspace(job, split, monotone=False):
    import distspace as ds

    settings = {"random_state": 0, "time": job.date if job.in_time_order else None}
    if split.classify:
        return ds.DistributionClassifier(**settings).fit(split.X, split.y).predict_proba
    settings |= {"loss": job.loss, "monotone": job.monotone if monotone else None}
    model = ds.DistributionRegressor(distribution=False, **settings)  # as the peers are
    if job.loss not in POWERS:
        return model.fit(split.X, split.y).predict
    model.fit(split.X.drop(columns="Exposure"), split.y, exposure=split.X["Exposure"])
    return lambda X: model.predict(X.drop(columns="Exposure"), exposure=X["Exposure"])


LEARNERS = {
    "catboost": partial(bagged, catboost_fold),
    "distspace": distspace,
    "monotone lightgbm": partial(bagged, lightgbm_fold),
    "monotone distspace": partial(distspace, monotone=True),
}
