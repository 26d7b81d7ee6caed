"""A code for "missing", such as 9999, does no more harm than a missing value."""

import numpy as np
import pytest

import distspace as ds
from distspace.tables.scales import Scales


def error(x, y):
    fit = ds.DistributionRegressor("fast").fit(x[:300, None], y[:300])
    return np.sqrt(np.mean((fit.predict(x[300:, None]) - y[300:]) ** 2))


@pytest.mark.parametrize("codes", [[9999], [-999], [-999, 9999], [97, 98, 99], [-3.4e38]])
@pytest.mark.parametrize("share", [0.02, 0.1, 0.7])
def test_sentinels_fit_as_well_as_missing_values(codes, share):
    rng = np.random.default_rng(0)
    x, lost = rng.uniform(size=3000), rng.random(3000) < share
    y = x + rng.normal(0, 0.05, 3000)
    coded = np.where(lost, rng.choice(codes, 3000), x)
    assert error(coded, y) < 1.1 * error(np.where(lost, np.nan, x), y)


def test_sentinels_keep_their_own_meanings_in_a_model_file(tmp_path):
    x = np.r_[np.linspace(0, 1, 200), np.tile([-999.9, 9998, 9999], 30)][:, None]
    y = np.r_[x[:200, 0], np.tile([3, -2, 5], 30)] + np.random.default_rng(0).normal(0, 0.01, 290)
    ds.save(ds.DistributionRegressor("fast").fit(x, y), tmp_path / "model.dsm")
    predicted = ds.load(tmp_path / "model.dsm").predict(np.float32(x[-3:]))
    assert predicted == pytest.approx([3, -2, 5], abs=0.2)


@pytest.mark.parametrize("count", [1, 30, 3000])
def test_sentinels_leave_the_scales_alone(count):
    x = np.random.default_rng(0).normal(size=300)
    plain, coded = Scales.fit(x[None]), Scales.fit(np.r_[x, [9999] * count, [-999] * count][None])
    assert list(coded.sentinels) == [-999, 9999]
    assert (coded.medians, coded.spreads) == (plain.medians, plain.spreads)
    assert np.array_equal(coded.ranks, plain.ranks)


@pytest.mark.parametrize(
    "signal",
    [
        np.tile([0, 9999], 50),
        np.tile([0, 1, 10, 100, 1000], 20),
        np.random.default_rng(0).lognormal(0, 2, 1000),
        np.r_[np.arange(50), 1e6 + np.arange(50)],
    ],
)
def test_ordinary_values_are_not_sentinels(signal):
    assert not len(Scales.fit(signal[None] * 1.0).sentinels)
