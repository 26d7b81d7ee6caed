"""Each row's distribution, against the laws that the targets were drawn from."""

import pickle

import dask.array
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import distspace as ds
from distspace.cli import run

rng = np.random.default_rng(0)
X, NEW = rng.uniform(1, 5, (4000, 2)), rng.uniform(1, 5, (3000, 2))
LAWS = {
    "spread": lambda x: x * rng.normal(size=len(x)),
    "skew": lambda x: rng.gamma(1.5, x),
    "tails": lambda x: x + rng.standard_t(2.5, len(x)),
    "humps": lambda x: x * rng.choice([-1, 1], len(x)) + rng.normal(0, 0.2, len(x)),
    "zeros": lambda x: rng.gamma(2, x) * (rng.random(len(x)) < x / 6),
    "counts": lambda x: rng.poisson(x) * 1.0,
}
DRAWN = {name: (law(X[:, 0]), law(NEW[:, 0]), law(NEW[:, 0])) for name, law in LAWS.items()}


def regress(X, y, sample_weight=None, **options):
    return ds.DistributionRegressor("fast", **options).fit(X, y, sample_weight)


def covered(bounds, y):
    return (bounds[..., 0] <= y) & (y <= bounds[..., 1])


@pytest.fixture(scope="module")
def fits():
    return {name: regress(X, drawn[0]) for name, drawn in DRAWN.items()}


@pytest.mark.parametrize("law", LAWS)
def test_the_crps_is_near_that_of_the_true_law_and_intervals_cover(fits, law):
    _, y, other = DRAWN[law]
    least = np.abs(y - other).mean() / 2  # what the true law scores, in expectation
    assert fits[law].predict_distribution(NEW).crps(y).mean() < 1.09 * least
    inside = covered(fits[law].predict_interval(NEW), y)
    assert 0.875 < inside.mean() < (0.98 if law in ("zeros", "counts") else 0.93)
    assert min(map(np.mean, np.array_split(inside[np.argsort(NEW[:, 0])], 5))) > 0.83


@pytest.mark.parametrize("law", LAWS)
def test_the_methods_describe_one_distribution(fits, law):
    d, levels = fits[law].predict_distribution(NEW[:20]), np.linspace(0.001, 0.999, 200)
    quantiles = d.ppf(levels[:, None])
    assert np.array_equal(quantiles.T, fits[law].predict_quantiles(NEW[:20], levels))
    assert (np.diff(quantiles, axis=0) >= 0).all()
    assert (d.cdf(quantiles) >= levels[:, None] - 1e-9).all()
    assert (d.cdf(quantiles - 1e-6) <= levels[:, None] + 1e-9).all()
    draws, y = d.sample(20_000, random_state=0), DRAWN[law][1][:20]
    assert np.abs(draws.mean(axis=0) - d.mean()).max() < 0.05 * d.std().max()
    plain = np.abs(draws - y).mean(axis=0) - np.abs(draws - draws[::-1]).mean(axis=0) / 2
    assert d.crps(y) == pytest.approx(plain, rel=0.08)


def test_the_density_is_the_slope_of_the_distribution_function(fits):
    d, y = fits["spread"].predict_distribution(NEW[:50]), DRAWN["spread"][1][:50]
    assert d.pdf(y) == pytest.approx((d.cdf(y + 1e-7) - d.cdf(y - 1e-7)) / 2e-7, rel=1e-4)


def test_humps_masses_and_whole_numbers_show(fits):
    humps = fits["humps"].predict_distribution([[4.0, 3.0]])
    assert humps.cdf(1.5) - humps.cdf(-1.5) < 0.05
    zeros = fits["zeros"].predict_distribution([[1.5, 3.0], [4.5, 3.0]])
    assert zeros.cdf(0.0) == pytest.approx([0.75, 0.25], abs=0.12)
    assert zeros.ppf(0.001).tolist() == [0, 0]
    counts = fits["counts"].predict_distribution([[3.0, 3.0]])
    assert counts.pdf(np.arange(8)) == pytest.approx(stats.poisson(3).pmf(np.arange(8)), abs=0.06)
    assert counts.pdf(2.5) == 0


def test_a_row_has_one_distribution_however_it_comes(fits, tmp_path):
    model = fits["zeros"]
    wanted = model.predict_quantiles(NEW)
    ds.save(model, tmp_path / "model.dsm")
    for same in ds.load(tmp_path / "model.dsm"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(same.predict_quantiles(NEW), wanted)
    lazy = model.predict_quantiles(dask.array.from_array(NEW, chunks=(700, 2)))
    assert lazy.compute() == pytest.approx(wanted, abs=1e-4)
    assert model.predict_quantiles(sparse.csr_matrix(NEW)) == pytest.approx(wanted, abs=1e-4)
    assert model.predict_quantiles(NEW[5:6]) == pytest.approx(wanted[5:6], abs=1e-4)


def test_the_distribution_changes_no_prediction(fits):
    plain = regress(X, DRAWN["skew"][0], distribution=False)
    assert np.array_equal(plain.predict(NEW), fits["skew"].predict(NEW))
    assert np.ptp(np.diff(plain.predict_interval(NEW))) < 1e-9
    with pytest.raises(ValueError, match="distribution=False"):
        plain.predict_distribution(NEW)


def test_each_output_has_its_own_and_weights_count():
    rng = np.random.default_rng(1)
    y, weights = np.c_[DRAWN["spread"][0], rng.normal(size=4000)], np.tile([1.0, 9.0], 2000)
    y[::2, 1] += 20
    d = regress(X, y, weights).predict_distribution(NEW)
    assert d.interval().shape == (3000, 2, 2)
    assert d.output(1).cdf(10.0).mean() == pytest.approx(0.9, abs=0.03)
    assert np.corrcoef(d.std()[:, 0], NEW[:, 0])[0, 1] > 0.8


@pytest.mark.parametrize("level", [0, 1, 90, -0.1, np.nan])
def test_a_level_outside_the_unit_interval_is_refused(fits, level):
    for ask in fits["skew"].predict_quantiles, fits["skew"].predict_interval:
        with pytest.raises(ValueError, match="between 0 and 1"):
            ask(NEW[:2], level)


def test_a_coverage_that_the_rows_cannot_support_is_the_whole_range(fits):
    assert fits["tails"].predict_interval(NEW[:1], 0.99999).tolist() == [[-np.inf, np.inf]]
    assert fits["skew"].predict_interval(NEW[:1], 0.99999).tolist() == [[0, np.inf]]


def test_sets_hold_the_true_class():
    rng = np.random.default_rng(1)
    labels, new = (rng.poisson(rows[:, 0] ** 2 / 4).clip(max=5) for rows in (X, NEW))
    marks = ds.DistributionClassifier("fast").fit(X, labels).predict_set(NEW, 0.8)
    assert marks[np.arange(len(NEW)), new].mean() == pytest.approx(0.8, abs=0.035)
    assert 1 <= marks.sum(axis=1).min() < marks.sum(axis=1).max()


def test_a_drifting_target_is_scored_forward_and_widens_with_the_horizon():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=1300)})
    y = np.arange(1300) / 50 + rng.normal(size=1300)
    model = regress(table[:1000], y[:1000], models=[ds.Trees()])
    assert model.oof_error_ < 1.2 < 2 < model.forward_error_
    bounds = model.predict_interval(table)
    widths = np.diff(bounds)[:, 0]
    assert widths[:1000].mean() < 4 < widths[1000:1050].mean() < widths[1250:].mean()
    assert covered(bounds, y)[1000:].mean() > 0.8
    steady = regress(table[:1000], y[:1000] - np.arange(1000) / 50)
    assert np.diff(steady.predict_interval(table[1000:])).mean() < 4.5


def test_the_commands_give_what_python_does(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"x": X[:600, 0], "day": pd.date_range("2020-01-01", periods=600)})
    table.assign(y=DRAWN["skew"][0][:600]).to_csv("t.csv", index=False)
    for line in (
        "fit t.csv --target y --effort fast -o m.dsm",
        "predict m.dsm t.csv --quantile 0.1 --quantile 0.9 -o p.csv",
        "evaluate m.dsm t.csv --plot p.png",
    ):
        assert run(line.split()) == 0
    said, model = capsys.readouterr().out, ds.load("m.dsm")
    written = pd.read_csv("p.csv")[["quantile_0.1", "quantile_0.9"]].to_numpy()
    assert written == pytest.approx(model.predict_quantiles(table, [0.1, 0.9]), abs=1e-4)
    crps = model.predict_distribution(table).crps(DRAWN["skew"][0][:600]).mean()
    assert float(said.partition("CRPS")[2].split()[0]) == pytest.approx(crps, rel=1e-3)
    assert "Forward in time, by 'day'" in said
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
