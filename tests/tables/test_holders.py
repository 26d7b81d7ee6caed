"""One table gives one model and one set of predictions, whatever holds it."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import distspace as ds
from distspace.cli import run

pytestmark = pytest.mark.filterwarnings("ignore::distspace.ColumnWarning")


def random_table(seed, rows=150):
    """Some columns of every kind, with gaps, and rows to predict that have new values too."""
    rng = np.random.default_rng(seed)
    total = rows + 40
    moments = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(10**6, size=total), "min")
    kinds = {
        "real": rng.normal(size=total).round(6),
        "whole": pd.array(rng.integers(-50, 5000, total), "Int64"),
        "flag": pd.array(rng.random(total) < 0.3, "boolean"),
        "word": rng.choice(["Köln", "a, b", 'the "best"', "None", "x"], total),
        "rare": [f"v{n}" for n in rng.geometric(0.06, total)],
        "day": moments.normalize(),
        "moment": moments,
        "written": moments.strftime("%d %b %Y"),
        "price": [f"${n:,.2f}" for n in rng.uniform(0, 9000, total)],
        "id": [f"row {n}" for n in range(total)],
    }
    table = pd.DataFrame({name: kinds[name] for name in rng.permutation(list(kinds))[:7].tolist()})
    y = rng.normal(size=total) + sum(pd.factorize(table[c], sort=True)[0] % 3 for c in table)
    for name in table.columns[1:]:
        first = rng.choice([0, rows])  # some columns have gaps only at prediction
        table.loc[rng.integers(first, total, 15), name] = None
    if "word" in table:
        table.loc[rows + 1, "word"] = "new"
    return table[:rows].assign(y=y[:rows].round(4)), table[rows:].reset_index(drop=True)


def through_csv(read):
    def convert(table, folder):
        table.to_csv(folder / "frame.csv", index=False)
        return read(folder / "frame.csv")

    return convert


FRAMES = {
    "objects": lambda table, _: table.astype(object),
    "Arrow types": lambda table, _: pa.table(table).to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": lambda table, _: pl.from_pandas(table),
    "Arrow": lambda table, _: pa.table(table),
    "Dask": lambda table, _: dd.from_pandas(table, 3),
    "pandas.read_csv": through_csv(lambda p: pd.read_csv(p, keep_default_na=False, na_values="")),
    "polars.read_csv": through_csv(pl.read_csv),
}
FILES = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "tsv": lambda table, path: table.to_csv(path, sep="\t", na_rep="N/A"),
    "ssv": lambda table, path: table.to_csv(path, sep=";", decimal=",", index=False),
    "parquet": lambda table, path: table.to_parquet(path),
    "xlsx": lambda table, path: table.to_excel(path, index=False, engine="xlsxwriter"),
}


@pytest.fixture(scope="module", params=range(4))
def case(request):
    train, test = random_table(request.param)
    model = ds.DistributionRegressor("fast").fit(train.drop(columns="y"), train["y"])
    return train, test, model, model.predict(test)


@pytest.mark.parametrize("holder", FRAMES)
def test_frames(case, holder, tmp_path):
    train, test, model, expected = case
    X, new = (FRAMES[holder](table, tmp_path) for table in (train.drop(columns="y"), test))
    assert np.array_equal(np.asarray(model.predict(new)), expected)
    again = ds.DistributionRegressor("fast").fit(X, train["y"])
    assert np.array_equal(again.predict(test), expected)


@pytest.mark.parametrize("suffix", FILES)
def test_files(case, suffix, tmp_path, monkeypatch):
    train, test, model, expected = case
    monkeypatch.chdir(tmp_path)
    FILES[suffix](train, f"train.{suffix}")
    FILES[suffix](test, f"test.{suffix}")
    ds.save(model, "python.dsm")
    assert not run(f"fit train.{suffix} --target y -o file.dsm --effort fast".split())
    assert np.array_equal(ds.load("file.dsm").predict(test), expected)
    for name in ("python.dsm", "file.dsm"):
        assert not run(f"predict {name} test.{suffix} -o out.parquet".split())
        assert np.array_equal(pl.read_parquet("out.parquet")["prediction"], expected)


def test_a_frame_in_which_pandas_lost_a_level_fits_as_its_file_does(case, tmp_path):
    words = [
        table.assign(word=["None", "b", "c", "b", "Z"] * (len(table) // 5)) for table in case[:2]
    ]
    train, test = (through_csv(pd.read_csv)(table, tmp_path) for table in words)
    fits = [
        ds.DistributionRegressor("fast").fit(t.drop(columns="y"), t["y"]) for t in (words[0], train)
    ]
    assert train["word"].isna().any()
    assert np.array_equal(fits[0].predict(words[1]), fits[1].predict(test))


@pytest.mark.parametrize("holder", [pd.DataFrame, pl.from_pandas])
def test_a_row_predicts_the_same_alone_as_in_any_batch(case, holder):
    _, test, model, expected = case
    rng = np.random.default_rng(0)
    batches = [[row] for row in range(12)] + [rng.integers(40, size=n) for n in (2, 31, 33, 700)]
    for rows in batches:
        assert np.array_equal(model.predict(holder(test.iloc[rows])), expected[rows])
