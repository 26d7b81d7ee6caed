"""One learner on one split, in a process of its own."""

import time
from concurrent.futures import wait
from functools import cache

import numpy as np
import pandas as pd
import psutil

from benchmarks.tables.learners import LEARNERS
from benchmarks.tables.protocol import Split, split_table

MEASURES = ["error", "fit", "predict", "memory"]


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


@cache
def warm_up(learner):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["a", "b"])
    y = X["a"].to_numpy()
    LEARNERS[learner](Split(False, X, y, X, y), 0)(X)
    return psutil.Process().pid


def measure(learner, path, seed, full):
    split = split_table(path, seed, full)
    predict, fit_seconds = timed(LEARNERS[learner], split, seed)
    runs = [timed(predict, split.X_test) for _ in range(3)]
    return split.error(runs[0][0]), fit_seconds, min(seconds for _, seconds in runs)


def watched(pool, pid, *task):
    """The task's measures, and the peak resident memory of the process that ran it."""
    future, process, peak = pool.submit(measure, *task), psutil.Process(pid), 0
    while not future.done():
        peak = max(peak, process.memory_info().rss)
        wait([future], timeout=0.02)
    return dict(zip(MEASURES, [*future.result(), peak / 1e6], strict=True))
