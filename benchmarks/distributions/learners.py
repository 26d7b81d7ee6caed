"""Each learner's `fit(split, seed)` returns a function that gives the quantiles at `LEVELS`."""

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import TargetEncoder

from benchmarks.distributions.protocol import LEVELS


def with_date_parts(X):
    X = X.copy()
    for name in X.select_dtypes("datetime"):
        day = X[name].dt
        parts = {"hour": day.hour, "weekday": day.dayofweek, "day of year": day.dayofyear}
        X = X.assign(**{f"{name} {part}": values for part, values in parts.items()})
        X[name] = (X[name] - pd.Timestamp(0)) / pd.Timedelta(days=1)
    texts = list(X.select_dtypes(exclude=["number", "bool"]))
    X[texts] = X[texts].astype(object).fillna("missing").astype(str).astype(object)
    return X, texts


def _as_numbers(split):
    """For a peer that takes only numbers: cross-fitted target encoding, and medians for gaps."""
    X, texts = with_date_parts(split.X)
    encoder, medians = TargetEncoder(target_type="continuous"), X.median(numeric_only=True)

    def convert(table, encode):
        numbers = table.drop(columns=texts).fillna(medians).to_numpy(float)
        return np.c_[numbers, encode(table[texts])] if texts else numbers

    own = convert(X, lambda columns: encoder.fit_transform(columns, split.y))
    return own, lambda table: convert(with_date_parts(table)[0], encoder.transform)


def chimeraboost(split, seed):
    from chimeraboost import ChimeraBoostQuantileRegressor

    X, texts = with_date_parts(split.X)
    model = ChimeraBoostQuantileRegressor(quantiles=LEVELS, random_state=seed)
    model.fit(X, split.y, cat_features=[X.columns.get_loc(name) for name in texts] or None)
    return lambda table: model.predict(with_date_parts(table)[0])


def quantile_forest(split, seed):
    """The leaf size is chosen on a fifth of the rows, as others choose where to stop."""
    from quantile_forest import RandomForestQuantileRegressor

    def grown(X, y, leaf, trees):
        settings = {"min_samples_leaf": leaf, "max_samples_leaf": None, "max_features": 0.5}
        return RandomForestQuantileRegressor(trees, n_jobs=-1, random_state=seed, **settings).fit(
            X, y
        )

    X, convert = _as_numbers(split)
    X_fit, X_held, y_fit, y_held = train_test_split(X, split.y, test_size=0.2, random_state=seed)

    def pinball(leaf):
        residuals = y_held[:1000, None] - grown(X_fit, y_fit, leaf, 30).predict(
            X_held[:1000], list(LEVELS)
        )
        return np.mean(residuals * (LEVELS - (residuals < 0)))

    model = grown(X, split.y, min((1, 5, 25), key=pinball), 100)
    return lambda table: model.predict(convert(table), list(LEVELS))


def _catboost(split, seed, loss, rate):
    from catboost import CatBoostRegressor

    (X, texts), centre, unit = with_date_parts(split.X), split.y.mean(), split.y.std()
    parts = train_test_split(X, (split.y - centre) / unit, test_size=0.2, random_state=seed)
    settings = {"loss_function": loss, "learning_rate": rate, "early_stopping_rounds": 50}
    model = CatBoostRegressor(**settings, random_seed=seed, verbose=0, allow_writing_files=False)
    model.fit(parts[0], parts[2], cat_features=texts, eval_set=(parts[1], parts[3]))
    return lambda table: model.predict(with_date_parts(table)[0]), centre, unit


def catboost_normal(split, seed):
    predict, centre, unit = _catboost(split, seed, "RMSEWithUncertainty", 0.05)

    def quantiles(table):
        mean, variance = predict(table).T[:, :, None]
        return centre + unit * (mean + np.sqrt(variance) * norm.ppf(LEVELS))

    return quantiles


def catboost_quantiles(split, seed):
    """Its time grows with the levels, so it fits 11 and the others are interpolated."""
    fitted = LEVELS[[0, 2, 7, 13, 19, 24, 30, 36, 42, 47, 49]]
    loss = "MultiQuantile:alpha=" + ",".join(f"{level:g}" for level in fitted)
    predict, centre, unit = _catboost(split, seed, loss, 0.1)
    hats = np.array([np.interp(norm.ppf(LEVELS), norm.ppf(fitted), peak) for peak in np.eye(11)])
    return lambda table: centre + unit * np.sort(predict(table), axis=1) @ hats


def ngboost(split, seed):
    from ngboost import NGBRegressor

    X, convert = _as_numbers(split)
    X_fit, X_held, y_fit, y_held = train_test_split(X, split.y, test_size=0.2, random_state=seed)
    share = min(1.0, 3000 / len(X_fit))
    model = NGBRegressor(
        n_estimators=1000,
        learning_rate=0.04,
        minibatch_frac=share,
        verbose=False,
        random_state=seed,
    )
    model.fit(X_fit, y_fit, X_held, y_held, early_stopping_rounds=30)

    def quantiles(table):
        normal = model.pred_dist(convert(table), max_iter=model.best_val_loss_itr + 1).params
        return normal["loc"][:, None] + normal["scale"][:, None] * norm.ppf(LEVELS)

    return quantiles


def distspace(split, seed):
    import distspace as ds

    model = ds.DistributionRegressor(random_state=seed).fit(split.X, split.y)
    return lambda table: model.predict_quantiles(table, LEVELS)


def distspace_point(split, seed):
    """For the cost of the distribution. All its quantiles are the one prediction."""
    import distspace as ds

    model = ds.DistributionRegressor(distribution=False, random_state=seed).fit(split.X, split.y)
    return lambda table: np.broadcast_to(model.predict(table)[:, None], (len(table), len(LEVELS)))


PEERS = {
    "chimeraboost": chimeraboost,
    "quantile-forest": quantile_forest,
    "catboost-normal": catboost_normal,
    "catboost-quantiles": catboost_quantiles,
    "ngboost": ngboost,
}
LEARNERS = {"distspace": distspace, "point": distspace_point, **PEERS}
