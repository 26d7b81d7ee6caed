"""Error, fit time, predict time and peak memory, as ratios to the first learner.

    python -m benchmarks.tables FOLDER --learners bagged-catboost linear fast balanced

Each learner lives in a process of its own, warmed on a few rows, and they take turns on each split.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measuring import read_runs, record_run
from benchmarks.tables.learners import LEARNERS
from benchmarks.tables.processes import measure, own_process
from benchmarks.tables.protocol import split_table, table_paths


def summarise(records, learners):
    runs = pd.DataFrame(records).set_index(["learner", "table", "split"])
    logs = {name: np.log(runs.loc[name] / runs.loc[learners[0]]).dropna() for name in learners[1:]}
    ratios = {name: np.exp(log.groupby("table").mean()) for name, log in logs.items()}
    by_table = pd.concat({name: ratio[["error", "fit"]] for name, ratio in ratios.items()}, axis=1)
    summary = {
        name: np.exp(np.log(ratio).mean()).to_dict()
        | {"median error": ratio["error"].median(), "worst error": ratio["error"].max()}
        for name, ratio in ratios.items()
    }
    print(by_table.round(3).to_string(), f"\n\nGeometric means, against {learners[0]}:")
    print(pd.DataFrame(summary).T.round(3).to_string())
    own = np.exp(np.log(runs.loc[learners[0]]).mean())
    print(f"{learners[0]}: fit {own.fit:.3g} s, predict {own.predict:.3g} s, {own.memory:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds regression/, binary/ and multiclass/")
    default = ["bagged-catboost", "catboost", "chimeraboost", "linear", "fast", "balanced", "best"]
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=default)
    parser.add_argument("--only", nargs="+", default=(), help="names of tables")
    parser.add_argument("--splits", type=int, default=1)
    parser.add_argument("--full", action="store_true", help="no cap on the rows")
    parser.add_argument("--record", type=Path, help="a file of finished runs, to resume from")
    options = parser.parse_args()

    records = read_runs(options.record)
    done = {(run["learner"], run["table"], run["split"]) for run in records}
    paths = table_paths(options.folder, options.only)
    pools = {name: own_process() for name in options.learners}
    for seed in range(options.splits):
        for table, path in paths.items():
            for name, pool in pools.items():
                if (name, table, seed) in done:
                    continue
                split = partial(split_table, path, seed, options.full)
                run = {"learner": name, "table": table, "split": seed}
                records.append(run | pool.submit(measure, name, split, seed).result())
                record_run(options.record, records[-1])
    for pool in pools.values():
        pool.shutdown()
    summarise(records, options.learners)


if __name__ == "__main__":
    main()
