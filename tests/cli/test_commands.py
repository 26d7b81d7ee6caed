import re

import numpy as np
import polars as pl
import pytest
from files import forms
from sklearn import clone, metrics

import distspace as ds
from distspace.cli.reader import cells

FRAME = forms.FRAME
FIT = "fit table.csv --target y -o new.dsm --effort fast"


def figures(report):
    """The first number of each line, by the line's name."""
    found = re.findall(r"^(\S+) +([-\d,.e]+)", report, re.MULTILINE)
    return {name: float(number.replace(",", "")) for name, number in found}


def write_target(y):
    pl.DataFrame({"x": np.arange(len(y)) / 4, "y": y}).write_csv("table.csv")


def test_fit_reports_and_equals_the_estimator(cli):
    out = cli("fit clean.csv --target label --ignore NEW -o new.dsm --effort fast --seed 5").out
    X = FRAME.drop("label", "new")
    twin = ds.DistributionClassifier("fast", random_state=5).fit(X, FRAME["label"])
    assert np.array_equal(ds.load("new.dsm").predict_proba(X), twin.predict_proba(X))
    assert ds.load("new.dsm").get_params() == twin.get_params() | {"verbose": True}
    for expected in (
        "classification of 'label', 2 classes: 'no', 'yes'",
        r"floor area +number .*9 missing\n +sold +date .*\n +zip +category +3 levels",
        rf"log-loss {twin.oof_error_:.4g} \(constant baseline {twin.baseline_error_:.4g}\)",
        r"[\d,]+ components; gap \d",
    ):
        assert re.search(expected, out)


@pytest.mark.parametrize(
    ("values", "options", "labels"),
    [
        ([0, 1], "", ["0", "1"]),
        ([1, 2, 3, 4, 5, 7], "", ["1", "2", "3", "4", "5", "7"]),
        (["TRUE", "FALSE"], "", ["FALSE", "TRUE"]),
        (["007", "120"], "", ["007", "120"]),
        ([3, 4, 5, 6, 7, 8], "", []),
        ([0.5, 1.5, 2.5], "", []),
        ([0, 1], "--task regression", []),
        ([0, 1, 2], "--loss poisson", []),
        ([0, 1, 2], "--quantile 0.9", []),
        ([0.5, 1.5, 2.5], "--task classification", ["0.5", "1.5", "2.5"]),
        ([-1.0, 9.0, 10.0], "--task classification", ["-1", "9", "10"]),
    ],
)
def test_the_task(values, options, labels, cli):
    write_target(values * 6)
    cli(f"{FIT} {options}")
    after = [f"probability_{label}" for label in labels] or ["lower", "upper"]
    assert cli("predict new.dsm table.csv").table().columns == ["prediction", *after]
    assert "new to the model" not in cli("evaluate new.dsm table.csv").err


def test_a_quantile_is_fitted_and_stored(cli):
    cli("fit clean.csv --target price -o new.dsm --effort fast --quantile 0.9")
    model, X = ds.load("new.dsm"), FRAME.drop("price")
    assert (model.loss, model.quantile) == ("quantile", 0.9)
    assert np.array_equal(model.predict(X), clone(model).fit(X, FRAME["price"]).predict(X))


def test_predict_streams_one_row_for_each(cli, folder, monkeypatch):
    monkeypatch.setattr(cells, "BATCH_CHARACTERS", 200)
    codes = ["007", "NA", "1.50", " padded ", "-3", "12345678901234567890"] * 10
    FRAME.select(*reversed(FRAME.columns), id=pl.Series(codes)).write_csv("table.csv")
    outcome = cli("predict price.dsm table.csv --keep ID --coverage 0.5")
    table, model = outcome.table(schema_overrides={"id": pl.String}), ds.load("price.dsm")
    assert table["id"].to_list() == codes
    expected = np.c_[model.predict(FRAME), model.predict_interval(FRAME, 0.5)]
    assert table.drop("id").to_numpy() == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("name", ["label", "price"])
def test_predictions_line_up_with_empty_rows(name, cli, folder):
    first, second = forms.text().splitlines()[1:3]
    lines = [",".join(forms.HEADER), "", first, ",,,,,,", " ", second, ",,,,,,", ""]
    (folder / "table.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    header, *clean = cli(f"predict {name}.dsm clean.csv --keep zip").out.splitlines()
    out = cli(f"predict {name}.dsm table.csv --keep zip").out.splitlines()
    assert out[:3] + out[4:] == [header, "", clean[0], "", clean[1]]
    nothing = FRAME.clear(1)
    expected = ds.load(f"{name}.dsm").predict(nothing)[0]
    cli(f"predict {name}.dsm table.csv -o out.parquet")
    written = pl.read_parquet("out.parquet")["prediction"]
    assert len(written) == 3
    assert written[1] == pytest.approx(expected)
    assert out[3].startswith(str(written[1]))


def test_a_model_saved_from_python(cli, refusal):
    X = FRAME.with_columns(
        pl.col("new").cast(pl.Boolean), city=pl.Series(["NA", "na", " x", "?"] * 15)
    ).drop("label", "floor area")
    y = np.c_[X["price"], X["city"] == "NA"]
    X.with_columns(y=y[:, 1]).write_csv("table.csv")
    for targets in (y, y[:, 1]):
        model = ds.DistributionRegressor("fast").fit(X, targets)
        ds.save(model, "new.dsm")
        table = cli("predict new.dsm table.csv").table().select("^prediction.*$")
        assert table.to_numpy().ravel() == pytest.approx(model.predict(X).ravel())
    assert "--target" in refusal("evaluate new.dsm table.csv")
    assert figures(cli("evaluate new.dsm table.csv --target y").out)["R²"] > 0.9


def test_evaluate_agrees_with_scikit_learn(cli, monkeypatch):
    monkeypatch.setattr(cells, "BATCH_CHARACTERS", 500)
    y, prediction = FRAME["price"], ds.load("price.dsm").predict(FRAME)
    lower, upper = ds.load("price.dsm").predict_interval(FRAME).T
    assert figures(cli("evaluate price.dsm clean.csv").out) == pytest.approx(
        {
            "Rows": 60,
            "RMSE": metrics.root_mean_squared_error(y, prediction),
            "MAE": metrics.mean_absolute_error(y, prediction),
            "R²": metrics.r2_score(y, prediction),
            "CRPS": ds.load("price.dsm").predict_distribution(FRAME).crps(y).mean(),
            "Coverage": y.is_between(pl.Series(lower), pl.Series(upper)).mean(),
        },
        rel=1e-3,
    )
    pl.concat([FRAME, FRAME[:2].with_columns(label=pl.Series(["maybe", None]))]).write_csv("t.csv")
    outcome, model = cli("evaluate label.dsm t.csv"), ds.load("label.dsm")
    assert figures(outcome.out) == pytest.approx(
        {
            "Rows": 61,
            "Log-loss": metrics.log_loss(FRAME["label"], model.predict_proba(FRAME)),
            "Accuracy": model.score(FRAME, FRAME["label"]) * 60 / 61,
            "AUC": 1,
        },
        rel=1e-3,
    )
    assert "1 row with a label that is new" in outcome.err
    assert "1 row with no target" in outcome.err


@pytest.mark.parametrize(("name", "panel"), [("label", "Calibration"), ("price", "against actual")])
def test_show(name, panel, cli, folder):
    out, model = cli(f"show {name}.dsm --plot figure.svg").out, ds.load(f"{name}.dsm")
    importances = zip(model.feature_names_in_, model.feature_importances_, strict=True)
    for label, share in [*model.family_weights_.items(), *importances]:
        assert re.search(rf"{label} +{share:.1%}", out)
    assert f"gap {model.mixture_.gap:.2g}" in out
    assert panel in (folder / "figure.svg").read_text(encoding="utf-8")


def test_no_name_or_label_becomes_a_formula_or_an_escape(cli):
    labels = ["=HYPERLINK(1)", "\x1b[31mred"] * 15
    pl.DataFrame({"\x1b]0;$x^$\x07": [0, 1] * 15, "y": labels}).write_csv("table.csv")
    outcomes = [cli(FIT), cli("show new.dsm --plot f.png"), cli("predict new.dsm table.csv")]
    outcomes.append(cli("predict label.dsm table.csv", succeeds=False))
    assert not any(re.search("[\x07\x1b]", done.out + done.err) for done in outcomes)
    assert outcomes[2].table()["prediction"][:2].to_list() == ["'=HYPERLINK(1)", r"\x1b[31mred"]


def test_demo_beats_a_constant_and_leaves_nothing(cli, folder):
    before = set(folder.iterdir())
    assert figures(cli("demo").out)["Accuracy"] > 0.9
    assert set(folder.iterdir()) == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit clean.csv -o new.dsm", "Missing option '--target'"),
        ("fit clean.csv --target label -o new.dsm --effort most", "'most' is not one of"),
        ("fit absent.csv --target label -o label.dsm", "absent.csv: No such file"),
        ("fit clean.csv --target lable -o label.dsm", "did you mean 'label'?"),
        ("fit clean.csv --target label --ignore label -o new.dsm", "cannot be ignored"),
        ("fit clean.csv --target price -o n.dsm --quantile .1 --quantile .9", "more than once"),
        ("fit clean.csv --target price --target label -o new.dsm", "more than once"),
        ("fit clean.csv --target price -o new.dsm --category zip --number zip", "to both"),
        ("fit clean.csv --target price -o new.dsm --category zip --ignore zip", "both ignored"),
        ("predict label.dsm clean.csv --coverage 0.5", "this model has classes"),
        ("fit clean.csv --target sold -o new.dsm", "holds dates"),
        ("fit clean.csv --target city --task regression -o new.dsm", "holds numbers, but row 2"),
        ("fit clean.csv --target price --task classification -o new.dsm", "continuous"),
        ("fit clean.csv --target price --loss poisson -o new.dsm", "non-negative"),
        ("fit clean.csv --target price --encoding rot13 -o new.dsm", "not a known encoding"),
        ("fit clean.csv --target price --encoding utf-32 -o new.dsm", "not text in utf-32"),
        ("fit clean.csv --target label -o clean.csv", "is an input"),
        ("fit absent.csv --target label -o nowhere/new.dsm", "nowhere/new.dsm: No such file"),
        ("fit clean.csv --target label -o .", "it is a folder"),
        ("predict label.dsm clean.csv -o ./label.dsm", "is an input"),
        ("predict label.dsm clean.csv -o out.xlsx", "name a .csv"),
        ("predict label.dsm clean.csv --keep id -o out.csv", "no column 'id'"),
        ("predict price.dsm clean.csv --coverage 90", "between 0 and 1"),
        ("predict clean.csv label.dsm", "clean.csv is not a distspace model file"),
        ("evaluate label.dsm clean.csv --target city", "cannot be the target"),
        ("show label.dsm --plot figure.doc", "name a .png"),
    ],
)
def test_bad_input_gets_one_line(line, message, refusal):
    assert message in refusal(line)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a"] * 9, "one class only"),
        ([f"id{row}" for row in range(50)], "an identifier"),
        ([1.5, 2.5, np.inf], "'y' is infinite in row 4"),
    ],
)
def test_bad_targets(y, message, refusal):
    write_target(y)
    assert message in refusal(FIT)


@pytest.mark.parametrize(
    ("labels", "options", "classes", "said"),
    [
        (["NA", "EU", "AS"], "", ["AS", "EU", "NA"], ""),
        (["NA", "EU", "AS"], "--missing NA", ["AS", "EU"], "10 rows with no target"),
        (["NA", "yes", "no"], "", ["no", "yes"], "name the target with --category"),
        (["NA", "Asia", "Europe"], "--category y", ["Asia", "Europe", "NA"], ""),
    ],
)
def test_na_in_a_target(labels, options, classes, said, cli):
    write_target(labels * 10)
    assert said in cli(f"{FIT} {options}").err
    assert ds.load("new.dsm").classes_.tolist() == classes
    assert figures(cli("evaluate new.dsm table.csv").out)["Rows"] == 10 * len(classes)


def test_columns_of_no_use_are_said(cli):
    FRAME.with_columns(y="price", same=1, id=pl.format("r{}", pl.int_range(pl.len()))).write_csv(
        "table.csv"
    )
    errors = cli(FIT).err
    assert "distspace: learned nothing from 'same'" in errors
    assert "distspace: learned nothing from the values of 'id'" in errors
    FRAME.with_columns(same=1, id=1, city=pl.lit("Lima")).write_csv("table.csv")
    assert "distspace: no value in column 'city'" in cli("predict new.dsm table.csv").err
