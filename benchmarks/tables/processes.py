"""One learner on one split, in a process of its own."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
import pandas as pd

from benchmarks.measuring import clocked, megabytes, reset_peak
from benchmarks.tables.learners import LEARNERS
from benchmarks.tables.protocol import Split


def own_process():
    return ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn"))


@cache
def _warm_up(learner):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["a", "b"])
    y = X["a"].to_numpy()
    LEARNERS[learner](Split(False, X, y, X, y), 0)(X)


def measure(learner, make_split, seed):
    """Error, seconds to fit, to predict the test rows and one row, and peak megabytes."""
    _warm_up(learner)
    split = make_split()
    reset_peak()
    predict, fit_seconds = clocked(LEARNERS[learner], split, seed)
    prediction, seconds = clocked(predict, split.X_test, repeats=3)
    return {
        "error": split.error(prediction),
        "fit": fit_seconds,
        "predict": seconds,
        "one row": clocked(predict, split.X_test[:1], repeats=10)[1],
        "memory": megabytes("VmHWM"),
    }
