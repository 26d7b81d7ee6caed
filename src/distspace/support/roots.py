"""The root of a costly increasing function, from a guess."""

from collections.abc import Callable

from scipy.optimize import brentq


def root_near(
    rising: Callable[[float], float], at: float, step: float, low: float, high: float, tol: float
) -> float:
    """Walk from `at` until the sign changes, then refine; or stop once past `low` or `high`.

    It asks again for points that it has seen, so `rising` should remember them.
    """
    step = -step if rising(at) > 0 else step
    while low < at < high and rising(at + step) * step < 0:
        at += step
    return float(brentq(rising, at, at + step, xtol=tol)) if low < at < high else at
