"""A file of every format version still opens, and predicts what it did when it was written."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from files.pinned import PINNED
from pandas.testing import assert_frame_equal

import distspace as ds
from distspace.cli import run
from distspace.persistence.model_file import FORMAT_VERSION


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def folder(request):
    return Path(__file__).parent / f"format-{request.param}"


@pytest.mark.parametrize("name", ["regressor", "classifier"])
def test_table_models(folder, name, tmp_path):
    paths = folder / f"{name}.dsm", folder / "rows.csv", "-o", tmp_path / "out.csv"
    assert run(["predict", *map(str, paths)]) == 0
    expected = pd.read_csv(folder / f"{name}.csv")
    assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), expected, rtol=1e-4, atol=1e-4)


def test_mixtures(folder):
    x, expected, posterior = pl.read_csv(folder / "curves.csv").to_numpy().T
    assert ds.load(folder / "mixing.dsm").posterior_mean(x, scale=0.3) == pytest.approx(posterior)
    assert ds.load(folder / "mixture.dsm").predict(x[:, None]) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("name", PINNED)
def test_every_other_kind_of_model(folder, name):
    if folder.name < f"format-{PINNED[name].since}":
        pytest.skip("that format could not hold it")
    loaded = ds.load(folder / f"{name}.dsm", model=PINNED[name].code())
    expected = np.array(json.loads((folder / f"{name}.json").read_text()))
    single_precision = name.startswith(("table", "torch"))
    assert PINNED[name].ask(loaded) == pytest.approx(
        expected, abs=1e-4 if single_precision else 1e-9
    )
