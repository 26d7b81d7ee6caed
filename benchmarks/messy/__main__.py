"""Error and time on the messy tables, beside CatBoost bagged over eight early-stopped folds.

python -m benchmarks.messy FOLDER [--learners ...] [--only ...] [--record FILE]
"""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measuring import clocked, read_runs, record_run
from benchmarks.messy.learners import LEARNERS
from benchmarks.messy.protocol import JOBS, error, split_table


def violations(job, split, predict):
    """How many of 200 test rows fall anywhere, as a column sweeps to thrice its range."""
    ((name, sign),) = job.monotone.items()
    low, high = split.X[name].min(), split.X[name].max()
    grid = np.linspace(2 * low - high, 2 * high - low, 600)
    swept = split.X_test.iloc[np.repeat(np.arange(200), len(grid))]
    curves = predict(swept.assign(**{name: np.tile(grid, 200)})).reshape(200, -1)
    return int((sign * np.diff(curves) < 0).any(axis=1).sum())


def summarise(records):
    runs = pd.DataFrame(records).drop_duplicates(["learner", "table"], keep="last")
    table = runs.pivot(index="table", columns="learner").dropna(axis=1, how="all")
    print(table.to_string(float_format="{:.5g}".format))
    if {"catboost", "distspace"} <= set(runs["learner"]):
        ratios = pd.DataFrame(
            {name: table[name, "distspace"] / table[name, "catboost"] for name in ("error", "fit")}
        )
        summary = {"geometric mean": np.exp(np.log(ratios).mean()), "median": ratios.median()}
        print(pd.concat([ratios, pd.DataFrame(summary).T]).round(3).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--learners", nargs="*", choices=LEARNERS, default=list(LEARNERS))
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--record", type=Path, help="a file to add to; its last runs count")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    records = read_runs(options.record)
    for table in options.only:
        job, split = JOBS[table], split_table(options.folder, table)
        for name in options.learners:
            if name.startswith("monotone") and not job.monotone:
                continue
            if name.endswith("distspace"):  # loads its kernels
                LEARNERS[name](job, replace(split, X=split.X[::4], y=split.y[::4]))
            predict, fit = clocked(LEARNERS[name], job, split)
            run = {"learner": name, "table": table, "fit": fit}
            records.append(run | {"error": error(job, split, predict(split.X_test))})
            if job.monotone:
                records[-1]["violations"] = violations(job, split, predict)
            record_run(options.record, records[-1])
    summarise(records)


if __name__ == "__main__":
    main()
