"""`distspace demo`: the real commands, on a table that needs no download."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import load_breast_cancer

from distspace.cli.evaluating import evaluate_file
from distspace.cli.reader.cells import Source
from distspace.cli.terminal import say
from distspace.cli.training import fit_file


def run_demo() -> None:
    """Fit on three quarters of the table, and score on the rest."""
    data = load_breast_cancer()
    table = pl.DataFrame(data.data, schema=data.feature_names.tolist(), orient="row")
    table = table.with_columns(diagnosis=data.target_names[data.target])
    table = table[np.random.default_rng(0).permutation(len(table))]
    cut = 3 * len(table) // 4
    say(f"Breast Cancer Wisconsin (Wolberg, Street and Mangasarian): {len(table)} tumours.")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        train, test, model = Path("train.csv"), Path("test.csv"), Path("model.dsm")
        table[:cut].write_csv(train)
        table[cut:].write_csv(test)
        say("", f"$ distspace fit {train} --target diagnosis -o {model}")
        fit_file(Source(train), "diagnosis", model)
        say("", f"$ distspace evaluate {model} {test}")
        evaluate_file(model, Source(test))
    say("", "Those files were temporary. Try the same commands on a table of your own.")
