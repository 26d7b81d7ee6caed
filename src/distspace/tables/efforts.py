"""What each level of effort spends. Nothing here depends on a table but through its size."""

from dataclasses import dataclass, replace

import numpy as np

from distspace.models.tabular.boosting import TreeFamily
from distspace.models.tabular.family import Family
from distspace.models.tabular.linear import LinearFamily
from distspace.models.tabular.network_training import NetworkFamily
from distspace.models.tabular.products import LANES
from distspace.models.tabular.radial_growth import RadialFamily
from distspace.models.tabular.screening import ScreenedTrees

EFFORTS = ("fast", "balanced", "best")
LARGE, TALL = 15_000, 130_000  # rows
SCREENS = (24, 96)  # columns; each is tried on a table of four times as many


@dataclass(frozen=True)
class Plan:
    families: tuple[Family, ...]  # slowest first, so that the threads finish together
    folds: int  # that the rows are dealt into
    fitted_folds: int  # of those, how many are held out in turn
    tolerance: float  # the share of the loss that may be given up to leave families out


def plan_for(effort: str, rows: int, columns: int, outputs: int) -> Plan:
    """More rows earn richer families, and need fewer folds to judge and to average them."""
    if effort not in EFFORTS:
        raise ValueError(f"effort must be one of {', '.join(EFFORTS)}, not {effort!r}")
    fast = effort == "fast"  # it stops growing richer sooner, or its time would outrun the rows
    growth = float(np.clip(rows / 6000, 1, 6 if fast else 64))
    many_outputs = 1.5 if outputs > 8 else 1.0

    def trees(rate: float, most: int, leaves: int = 32) -> TreeFamily:
        return TreeFamily(
            leaves=int(leaves * min(growth, 10) ** 0.3),
            rate=rate if fast or rows < TALL else 0.6 * rate,
            most_trees=int(most * growth**0.3 * many_outputs),
            row_share=0.8 / min(growth, 10) ** 0.2,
        )

    def symmetric_trees(rate: float, most: int) -> list[TreeFamily]:
        """They need many rows to pay, and then find weak interactions that other trees miss."""
        family = replace(trees(rate, most), leaves=16, symmetric=True, least_gain=3e-4)
        family = replace(family, rate=rate, column_share=1.0, gain_noise=0.2)
        if rows >= TALL:  # a weak interaction stands out only on many rows at once
            family = replace(family, row_share=1.0, batch_rows=200_000)
        return [family] if rows >= LARGE else []

    def network(steps: int, units: int = 40, most_waved: int = 16) -> NetworkFamily:
        return NetworkFamily(
            hidden=(int(units * growth**0.25 * many_outputs) // 8 * 8,) * 3,
            steps=int(steps * min(1, rows / 3000) ** 0.25 * growth**0.6),
            batch=int(6 * growth**0.4) * LANES,
            most_waved=most_waved,
        )

    def radial(centres: int) -> RadialFamily:
        return RadialFamily(int(centres * min(growth, 6) ** 0.3))

    families: list[Family]
    if fast:
        families = [trees(0.17, 384), network(250), radial(256)]
        folds = 6 if rows < 400 else 2
    elif effort == "balanced":
        families = [trees(0.16, 416), network(500), *symmetric_trees(0.2, 500), radial(512)]
        folds = 6 if rows < LARGE else 4 if rows < TALL else 2
    else:
        families = [trees(0.07, 1536), network(1500), network(1500, 56, most_waved=0)]
        families += [*symmetric_trees(0.1, 1536), radial(1000), trees(0.12, 1024, leaves=6)]
        folds = 8 if rows < TALL else 4
    small = replace(trees(0.1, 416), leaves=16, symmetric=True, column_share=1.0, gain_noise=0.2)
    families += [ScreenedTrees(small, count) for count in SCREENS if columns >= 4 * count]
    dealt = folds if folds > 4 else 8 if rows < TALL else 20
    return Plan((*families, LinearFamily()), dealt, folds, 0.0 if effort == "best" else 0.006)
