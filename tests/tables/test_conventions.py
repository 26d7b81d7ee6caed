"""scikit-learn's own checks, and running beside other work."""

from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from distspace import DistributionClassifier, DistributionRegressor

X, y = make_friedman1(500, random_state=0)


@parametrize_with_checks([DistributionRegressor("fast"), DistributionClassifier("fast")])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def serial():
    return DistributionRegressor(n_jobs=1).fit(X, y)


def test_the_model_depends_on_the_seed_and_not_on_the_threads(serial):
    assert np.array_equal(DistributionRegressor(n_jobs=3).fit(X, y).predict(X), serial.predict(X))
    other = DistributionRegressor(random_state=1).fit(X, y)
    assert not np.array_equal(other.predict(X), serial.predict(X))


def test_predicting_from_four_threads(serial):
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(serial.predict, np.array_split(X, 7)))
    assert np.concatenate(parts) == pytest.approx(serial.predict(X), abs=1e-9)


def test_a_grid_search_on_two_processes_equals_the_serial_one():
    grid = {"loss": ["squared", "huber"]}
    searches = [GridSearchCV(DistributionRegressor("fast"), grid, cv=2, n_jobs=n) for n in (1, 2)]
    one, two = (search.fit(X, y).cv_results_["mean_test_score"] for search in searches)
    assert np.array_equal(one, two)


def test_folds_and_partitions_spread_over_a_dask_cluster(serial):
    import dask.array as da
    from distributed import Client

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=2, **options) as client:
        with joblib.parallel_config(backend="dask"):
            remote = DistributionRegressor().fit(X, y)
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
        lazy = remote.predict(da.from_array(X, chunks=(200, 4)))
        assert lazy.chunks == ((200, 200, 100),)
        assert lazy.compute() == pytest.approx(serial.predict(X), abs=1e-9)
