"""CRPS, coverage and time, beside each peer.

    python -m benchmarks.distributions CLEAN MESSY [--learners ...] [--only ...] [--record FILE]

The learners take turns on each table, after a fit of a few rows that compiles their kernels.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.distributions.learners import LEARNERS, PEERS
from benchmarks.distributions.protocol import score, split_table, table_paths
from benchmarks.measuring import clocked, read_runs, record_run
from benchmarks.tables.protocol import Split


def warm_up(name):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=600), "b": rng.choice(list("pqrstu"), 600)})
    y = X["a"].to_numpy() + rng.normal(size=600)
    for columns in (["a"], ["a", "b"]):
        LEARNERS[name](Split(False, X[columns], y, None, None), 0)(X[columns])


def summarise(records):
    runs = pd.DataFrame(records).drop_duplicates(["learner", "table"], keep="last")
    crps, fit, predict, coverage, tenth = (
        runs.pivot(index="table", columns="learner", values=name)
        for name in ("crps", "fit", "predict", "coverage", "worst tenth")
    )
    peers = crps[[name for name in PEERS if name in crps]]
    ratios = crps.div(peers.min(axis=1), axis=0).drop(columns="point", errors="ignore")
    if {"distspace", "point", "chimeraboost"} <= set(fit):
        ratios["fit/point"] = fit["distspace"] / fit["point"]
        ratios["fit/chimeraboost"] = fit["distspace"] / fit["chimeraboost"]
        ratios["quantiles/predict"] = predict["distspace"] / predict["point"]
    summary = {"geometric mean": np.exp(np.log(ratios).mean()), "median": ratios.median()}
    print(pd.concat([ratios, pd.DataFrame(summary).T]).round(3).to_string())
    print(pd.concat({"coverage": coverage, "worst tenth": tenth}, axis=1).round(3).T.to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clean", help="holds regression/")
    parser.add_argument("messy")
    parser.add_argument("--learners", nargs="*", choices=LEARNERS, default=list(LEARNERS))
    parser.add_argument("--only", nargs="+", default=(), help="names of tables")
    parser.add_argument("--record", type=Path, help="a file to add to; its last runs count")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.learners:
        warm_up(name)

    records = read_runs(options.record)
    for table, path in table_paths(options.clean, options.messy, options.only).items():
        split = split_table(path, seed=0)
        for name in options.learners:
            predict, fit = clocked(LEARNERS[name], split, 0)
            quantiles, seconds = clocked(predict, split.X_test, repeats=1 if name in PEERS else 3)
            run = {"learner": name, "table": table, "fit": fit, "predict": seconds}
            records.append(run | score(split.y_test, quantiles))
            record_run(options.record, records[-1])
    summarise(records)


if __name__ == "__main__":
    main()
