"""The options that give a column a part to play."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import distspace as ds

rng = np.random.default_rng(0)
WORDS = ["late", "broken", "cheap", "kind", "quick", "rude", "fresh", "stale", "warm", "cold"]
TABLE = pl.DataFrame(
    {
        "age": rng.integers(18, 80, 300),
        "power": rng.random(300).round(3),
        "note": [" ".join(rng.choice(WORDS, 4)) for _ in range(300)],
        "week": np.arange(300) // 3,
        "years": rng.uniform(0.1, 1, 300).round(2),
        "share": rng.integers(1, 4, 300),
        "branch": rng.integers(30, size=300),
        "cost": (rng.gamma(2, 50, 300) * (rng.random(300) < 0.3)).round(2),
    }
)
FIT = "fit t.csv --target cost -o m.dsm --effort fast"


@pytest.fixture(autouse=True)
def table(folder):
    TABLE.write_csv("t.csv")


def test_pricing_equals_the_estimator(cli, refusal):
    roles = "--exposure years --weight share --ignore branch --increasing power --decreasing age"
    out = cli(f"{FIT} --loss tweedie --text note {roles}").out
    X, years = TABLE.select("age", "power", "note", "week"), TABLE["years"]
    twin = ds.DistributionRegressor(
        "fast", loss="tweedie", text=["note"], monotone={"power": 1, "age": -1}
    ).fit(X, TABLE["cost"], TABLE["share"], exposure=years)
    wanted = twin.predict(X, exposure=years)
    assert "Tweedie deviance" in out
    assert ds.load("m.dsm").predict(X, exposure=years) == pytest.approx(wanted, rel=1e-4)
    written = cli("predict m.dsm t.csv").table()["prediction"]
    assert written.to_numpy() == pytest.approx(ds.load("m.dsm").predict(X, exposure=years))
    assert "Total" in cli("evaluate m.dsm t.csv --weight share").out
    TABLE.drop("years").write_csv("bare.csv")
    assert "years" in refusal("predict m.dsm bare.csv")


def test_a_group_is_held_out_whole(cli):
    code = pl.col("branch") * 7919 % 31
    TABLE.select("branch", "age", code=code, cost=code**3 % 17 + 0.5).write_csv("t.csv")
    cli(FIT)
    assert ds.load("m.dsm").oof_score_ > 0.8
    cli(f"{FIT} --group branch")
    assert ds.load("m.dsm").oof_score_ < 0.4


def test_time_is_scored_forward(cli):
    assert "Forward in time, by 'week'" in cli(f"{FIT} --time week").out


def test_a_rare_class_has_auc_and_average_precision(cli):
    rare = TABLE.with_columns(cost=(pl.col("power") + rng.normal(0, 0.2, 300)) > 0.95)
    rare.write_csv("t.csv")
    assert "average precision" in cli(FIT).out
    lines = cli("evaluate m.dsm t.csv").out
    scores = rare["cost"], ds.load("m.dsm").predict_proba(rare)[:, 1]
    assert f"{metrics.roc_auc_score(*scores):.4f}" in lines.partition("AUC")[2]
    assert f"{metrics.average_precision_score(*scores):.4f}" in lines.partition("precision")[2]


@pytest.mark.parametrize(
    "option", ["weight", "exposure", "group", "time", "text", "increasing", "decreasing"]
)
def test_a_name_that_is_no_column_and_the_target_are_refused(option, refusal):
    assert "nope" in refusal(f"{FIT} --{option} nope")
    assert "cost" in refusal(f"{FIT} --{option} cost")


def test_a_bad_row_has_its_number_in_the_file(cli):
    TABLE.with_columns(TABLE["years"].clone().scatter(4, -1)).write_csv("t.csv")
    assert "'years', is negative in row 6" in cli(f"{FIT} --exposure years", succeeds=False).err
    assert "another part" in cli(f"{FIT} --weight age --increasing age", succeeds=False).err
    cli(f"{FIT} --loss tweedie")
    TABLE.with_columns(TABLE["cost"].clone().scatter(4, -1)).write_csv("bad.csv")
    assert "row 6 is -1" in cli("evaluate m.dsm bad.csv", succeeds=False).err
    assert "'note' holds" in cli(f"{FIT} --increasing note", succeeds=False).err
