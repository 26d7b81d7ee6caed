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


def plan_for(effort: str, rows: int, outputs: int) -> Plan:
    if effort not in EFFORTS:
        raise ValueError(f"effort must be one of {', '.join(EFFORTS)}, not {effort!r}")
    if effort == "fast":
        return Plan(
            (
                TreeFamily(rate=0.14, most_trees=512),
                NetworkFamily(steps=300),
                RadialFamily(centres=300),
                LinearFamily(),
            ),
            8,
            2,
        )
    if effort == "best":
        return Plan(
            (
                TreeFamily(rate=0.05, most_trees=2048),
                TreeFamily(leaves=6, bins=128),
                NetworkFamily(steps=2000),
                NetworkFamily(steps=2000, hidden=(64, 64, 64), most_waved=0),
                RadialFamily(centres=1500),
                LinearFamily(),
            ),
            8,
            8,
        )
    return Plan(
        (
            TreeFamily(),
            NetworkFamily(),
            NetworkFamily(most_waved=0),
            RadialFamily(),
            LinearFamily(),
        ),
        6,
        6,
    )
