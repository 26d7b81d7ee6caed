"""Each learner, with its defaults: `fit(split, seed)` returns a function that predicts."""

from functools import partial

import numpy as np


def _predictor(model, split):
    return model.predict_proba if split.classify else model.predict


def _categories(split):
    return list(split.X.select_dtypes("category"))


def catboost(split, seed, rows=slice(None)):
    from catboost import CatBoostClassifier, CatBoostRegressor

    model = (CatBoostClassifier if split.classify else CatBoostRegressor)(
        cat_features=_categories(split), random_seed=seed, verbose=0, allow_writing_files=False
    )
    return _predictor(model.fit(split.X.iloc[rows], split.y[rows]), split)


def bagged_catboost(split, seed):
    from sklearn.model_selection import KFold, StratifiedKFold

    folds = (StratifiedKFold if split.classify else KFold)(5, shuffle=True, random_state=seed)
    members = [catboost(split, seed, rows) for rows, _ in folds.split(split.X, split.y)]
    return lambda X: np.mean([member(X) for member in members], axis=0)


def lightgbm(split, seed):
    from lightgbm import LGBMClassifier, LGBMRegressor

    model = (LGBMClassifier if split.classify else LGBMRegressor)(random_state=seed, verbose=-1)
    return _predictor(model.fit(split.X, split.y), split)


def realmlp(split, seed):
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    model = (RealMLP_TD_Classifier if split.classify else RealMLP_TD_Regressor)(random_state=seed)
    medians = split.X.median(numeric_only=True)  # it takes no missing numbers
    predict = _predictor(model.fit(split.X.fillna(medians), split.y), split)
    return lambda X: predict(X.fillna(medians))


def distspace(effort, split, seed):
    import distspace as ds

    point = partial(ds.DistributionRegressor, distribution=False)  # as the peers are
    estimator = ds.DistributionClassifier if split.classify else point
    return _predictor(estimator(effort=effort, random_state=seed).fit(split.X, split.y), split)


LEARNERS = {
    "catboost": catboost,
    "bagged-catboost": bagged_catboost,
    "lightgbm": lightgbm,
    "realmlp": realmlp,
    **{effort: partial(distspace, effort) for effort in ("fast", "balanced", "best")},
}
