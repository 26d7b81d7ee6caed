"""One battery for every registered loss."""

import numpy as np
import pytest

from distspace import losses

LOG2 = np.log(2)


def case(name, rng):
    loss, prediction = losses.as_loss(name), rng.normal(size=(30, 3) if name == "softmax" else 30)
    y = {
        "softmax": rng.integers(3, size=30),
        "logistic": rng.random(30),
        "poisson": rng.poisson(2, 30),
        "tweedie": rng.gamma(2, size=30) * rng.integers(2, size=30),
        "gamma": rng.gamma(2, size=30),
        "quantile": prediction + rng.normal(0, 0.02, prediction.shape),
    }.get(name, rng.normal(size=30))
    if name == "log_score":
        prediction = np.exp(prediction)
    return loss, loss.checked_targets(y, prediction.shape[1:]), prediction


@pytest.mark.parametrize("name", losses.LOSSES)
def test_derivatives_match_finite_differences(name):
    rng = np.random.default_rng(0)
    loss, y, p = case(name, rng)
    direction, step = rng.normal(size=p.shape), 1e-7

    def along(values):
        return (values * direction).reshape(len(p), -1).sum(axis=1)

    def slope(function):
        return (function(y, p + step * direction) - function(y, p - step * direction)) / (2 * step)

    assert slope(loss.value) == pytest.approx(along(loss.gradient(y, p)), rel=1e-5, abs=1e-7)
    root = loss.root_hessian_times(y, p, direction[:, None]).reshape(len(p), -1)
    assert (root**2).sum(axis=1) == pytest.approx(along(slope(loss.gradient)), rel=1e-4, abs=1e-7)
    direction = np.ones(len(p)) if p.ndim == 1 else np.eye(3)[[0] * len(p)]
    assert along(loss.curvature(y, p)) == pytest.approx(along(slope(loss.gradient)), abs=1e-4)


@pytest.mark.parametrize(
    ("loss", "y", "prediction", "expected"),
    [
        (losses.Squared(), 1.0, 4.0, 9),
        (losses.Huber(2), 0.0, 1.0, 0.5),
        (losses.Huber(2), 0.0, -5.0, 8),
        (losses.Quantile(0.9), 10.0, 0.0, 9),
        (losses.Quantile(0.9), 0.0, 10.0, 1),
        (losses.Poisson(), 2.0, LOG2, 0),
        (losses.Poisson(), 0.0, 0.0, 1),
        (losses.Logistic(), 1.0, 0.0, LOG2),
        (losses.Logistic(), 0.0, 1e4, 1e4),
        (losses.Softmax(), 1, [1e4, 1e4, -1e4], LOG2),
        (losses.LogScore(), 0.0, 0.5, LOG2),
    ],
)
def test_worked_values(loss, y, prediction, expected):
    assert loss.value(np.array([y]), np.array([prediction])) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("name", "y", "outputs"),
    [("squared", np.nan, ()), ("poisson", -1, ()), ("logistic", 2, ()), ("softmax", 3, (3,))],
)
def test_a_target_outside_the_domain_is_named(name, y, outputs):
    with pytest.raises(ValueError, match="row 1"):
        losses.as_loss(name).checked_targets(np.array([0, y]), outputs)


def test_an_unknown_loss_lists_the_known_ones():
    with pytest.raises(ValueError, match="huber"):
        losses.as_loss("absolute")
