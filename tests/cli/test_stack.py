import numpy as np
import polars as pl
import pytest

# The log-score optimum of these likelihoods is (13/16, 3/16).
LIKELIHOODS = np.array([[0.9, 0.1]] * 3 + [[0.1, 0.9]])
OPTIMUM = {"a": 13 / 16, "b": 3 / 16}
TRUTH = np.array([1, 0, 1, 0])
POSITIVE = np.where(TRUTH[:, None] == 1, LIKELIHOODS, 1 - LIKELIHOODS)


def table(columns, **more):
    return pl.DataFrame(columns, ["a", "b"], orient="row").with_columns(**more)


def by_class():
    truth = np.array(["x", "y", "z", "x"])
    return pl.DataFrame(
        {
            f"{model}:{label}": np.where(truth == label, right, (1 - right) / 2)
            for label in "zyx"
            for model, right in zip("ab", LIKELIHOODS.T, strict=True)
        }
        | {"y": truth}
    )


@pytest.mark.parametrize(
    ("frame", "options", "weights"),
    [
        (table(np.log(LIKELIHOODS) - 1000), "", OPTIMUM),
        (table([[0.0, -np.inf]] * 3 + [[-np.inf, 0.0]]), "", {"a": 0.75, "b": 0.25}),
        (table(LIKELIHOODS, id=pl.lit("x")), "--no-log --ignore id", OPTIMUM),
        (table(POSITIVE, y=TRUTH), "--target y", OPTIMUM),
        (table(POSITIVE, y=np.where(TRUTH, "yes", "no")), "--target y", OPTIMUM),
        (by_class(), "--target y", OPTIMUM),
        (table(np.eye(2), y=np.array([0.8, 0.2])), "--target y", {"a": 0.8, "b": 0.2}),
        (table(np.eye(2), y=np.array([0.8, 0.2])), "--target y --loss huber", {"a": 0.8, "b": 0.2}),
    ],
)
def test_weights(frame, options, weights, cli):
    frame.write_csv("table.csv")
    outcome = cli(f"stack table.csv {options}")
    assert dict(outcome.table().rows()) == pytest.approx(weights, abs=1e-6)
    assert "best alone is 'a'" in outcome.err or np.isinf(frame["a"].min())


@pytest.mark.parametrize("loss", ["huber", "quantile"])
def test_weights_do_not_depend_on_the_unit(loss, cli):
    rng = np.random.default_rng(0)
    y = rng.normal(size=80)
    frame, weights = table(y[:, None] + rng.standard_t(1.5, (80, 2)), y=y), []
    for unit in (1e-4, 1e4):
        (frame * unit).write_csv("table.csv")
        weights.append(cli(f"stack table.csv --target y --loss {loss}").table()["weight"][0])
    assert weights[0] == pytest.approx(weights[1], abs=1e-4)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("a,b\n0.9,0.1\n", "", "--no-log if they are densities"),
        ("a,b\n-1,-2\n", "--loss squared", "name them with --target"),
        ("a,b\n-1,-2\n-1,\n", "", "'b' has no value in row 3"),
        ("a,b\n1,2\n0,0\n", "--no-log", "gives row 3 no chance"),
        ("a,b,y\n1,2,3\n2,inf,4\n", "--target y", "'b' is infinite in row 3"),
        ("a,id\n-1,x\n", "", "'id' does not hold numbers"),
        ("-1.5,-2.5\n-1.5,-0.5\n", "", "add a header"),
        ("a,b,y\n2,0.5,p\n1,0.5,q\n", "--target y", "'a' must hold probabilities"),
        ("a,b,y\n1,0,p\n1,0,q\n1,0,r\n", "--target y", "MODEL:CLASS"),
        ("a:p,a:q,y\n1,0,p\n1,0,r\n", "--target y", "row 3 is 'r'"),
    ],
)
def test_bad_tables(data, options, message, refusal, folder):
    (folder / "table.csv").write_text(data)
    assert message in refusal(f"stack table.csv {options}")
