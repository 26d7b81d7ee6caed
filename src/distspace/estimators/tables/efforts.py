"""What each level of effort spends. Nothing here depends on a table but through its size."""

from dataclasses import dataclass

import numpy as np

from distspace.models.tabular.boosting import TreeFamily
from distspace.models.tabular.family import Family
from distspace.models.tabular.linear import LinearFamily
from distspace.models.tabular.network_training import NetworkFamily
from distspace.models.tabular.radial_growth import RadialFamily

EFFORTS = ("fast", "balanced", "best")


@dataclass(frozen=True)
class Plan:
    families: tuple[Family, ...]  # slowest first, so that the threads finish together
    folds: int  # that the rows are dealt into
    fitted_folds: int  # of those, how many are held out in turn
    tolerance: float  # the share of the loss that may be given up to leave families out


def plan_for(effort: str, rows: int, outputs: int) -> Plan:
    """More rows earn richer families, and need fewer folds to judge and to average them."""
    if effort not in EFFORTS:
        raise ValueError(f"effort must be one of {', '.join(EFFORTS)}, not {effort!r}")
    growth = float(np.clip(rows / 6000, 1, 64))
    units = int(40 * growth**0.25 * (1.5 if outputs > 8 else 1)) // 8 * 8

    def trees(rate: float, most: int) -> TreeFamily:
        most = int(most * growth**0.25 * (1.5 if outputs > 8 else 1))
        leaves, bins = int(32 * growth**0.3), 64 if growth < 2 else 128 if growth < 8 else 256
        return TreeFamily(leaves, rate, most, bins, row_share=0.8 / growth**0.2)

    def network(steps: int, waved: int = 16, widen: float = 1) -> NetworkFamily:
        steps = int(steps * min(1, rows / 3000) ** 0.25 * growth**0.6)
        hidden, batch = (int(units * widen),) * 3, int(192 * growth**0.4)
        return NetworkFamily(hidden, steps, batch, most_waved=waved)

    def radial(centres: int) -> RadialFamily:
        return RadialFamily(int(centres * min(growth, 6) ** 0.3))

    families: tuple[Family, ...]
    if effort == "fast":
        families = trees(0.17, 384), network(250), radial(256)
        folds = 6 if rows < 400 else 2
    elif effort == "balanced":
        families = trees(0.16, 416), network(500), radial(512)
        folds = 6 if rows < 15_000 else 4 if rows < 100_000 else 2
    else:
        shallow = TreeFamily(leaves=6, rate=0.1, most_trees=1024, bins=128)
        families = network(1200), network(1200, 0, 1.4), trees(0.07, 1536), radial(1000), shallow
        folds = 8 if rows < 100_000 else 4
    dealt = folds if folds > 4 else 8 if rows < 100_000 else 20
    return Plan((*families, LinearFamily()), dealt, folds, 0.0 if effort == "best" else 0.006)
