"""What each level of effort spends. Nothing here depends on a table but through its size."""

from dataclasses import replace

from distspace.fitting.blend import Policy
from distspace.models.kernel import Kernel
from distspace.models.linear import Linear
from distspace.models.nearest import Nearest
from distspace.models.network import Network
from distspace.models.radial import Radial
from distspace.models.tabular.base import SMALL_ROWS, TALL_ROWS, TabularModel
from distspace.models.trees import Trees

EFFORTS = ("fast", "balanced", "best")
FEW_ROWS, LARGE_ROWS, HUGE_ROWS = 2500, 15_000, 700_000
MANY_COLUMNS = 64
SCREENS = (24, 96)  # columns; each is tried on a table of four times as many


def blend_policy(effort: str) -> Policy:
    if effort not in EFFORTS:
        raise ValueError(f"effort must be one of {', '.join(EFFORTS)}, not {effort!r}")
    policies = Policy(15.0, 0.006), Policy(30.0, 0.003, 1000), Policy(30.0, 0.0, 2000)
    return policies[EFFORTS.index(effort)]


def fold_counts(effort: str, rows: int, budgeted: bool = False) -> tuple[int, int]:
    """How many folds the rows are split into, and how many are fitted. More rows need fewer."""
    if effort == "fast":
        fitted = 6 if rows < 400 else 2
    elif effort == "balanced":
        fitted = 6 if rows < LARGE_ROWS else 4 if rows < TALL_ROWS else 1 + (rows < HUGE_ROWS)
    else:
        fitted = 8 if rows < TALL_ROWS or budgeted else 4
    return fitted if fitted > 4 else 8 if rows < TALL_ROWS else 20, fitted


def preset_models(
    effort: str, rows: int, columns: int, outputs: int, monotone: bool = False
) -> list[TabularModel]:
    """The slowest come first, so that the threads finish together."""
    tall = rows >= TALL_ROWS
    if effort == "fast":  # it stops growing richer sooner, or its time would outrun the rows
        rows = min(rows, 6 * SMALL_ROWS)

    def trees(rate: float, count: int, leaves: int = 32) -> Trees:
        model = Trees(learning_rate=0.6 * rate if rows >= TALL_ROWS else rate)
        return model.sized(rows, outputs, count, leaves)

    def symmetric(model: Trees) -> Trees:
        return replace(model, leaves=16, symmetric=True, column_share=1.0, gain_noise=0.2)

    def patient(rate: float, count: int) -> list[Trees]:
        """They need many rows to pay, and then find weak interactions that other trees miss."""
        model = replace(symmetric(trees(rate, count)), learning_rate=rate, l2=60.0, tol=3e-4)
        if tall:  # a weak interaction stands out only on many rows at once
            model = replace(model, subsample=1.0, batch_rows=200_000)
        return [model] if rows >= LARGE_ROWS else []

    def network(steps: int, units: int = 40, periodic: int = 16) -> Network:
        return Network(periodic_features=periodic).sized(rows, outputs, steps, units)

    def radial(centres: int) -> Radial:
        return Radial().sized(rows, outputs, centres)

    models: list[TabularModel]
    if effort == "fast":
        models = [trees(0.17, 384), network(250), radial(256)]
    elif effort == "balanced":
        models = [trees(0.16, 416), network(500), *patient(0.2, 500), radial(512)]
        models += [Kernel(sample=128, steps=12)] * (rows < FEW_ROWS)
        models += [Nearest(steps=60)] * (FEW_ROWS / 3 < rows < TALL_ROWS)
    else:
        models = [network(1500).richer().richer()] * (SMALL_ROWS <= rows < TALL_ROWS)
        models += [Kernel(sample=320, steps=24)] * (rows <= SMALL_ROWS)
        models += [trees(0.07, 1536), network(1500), network(1500, 56, periodic=0)]
        models += [*patient(0.1, 1536), radial(1000), trees(0.12, 1024, leaves=6), Nearest()]
    if monotone:  # symmetric and small trees lose least to the constraint
        models = [model for model in models if model.can_be_monotone]
        models += [replace(symmetric(trees(0.16, 640)), l2=60.0, tol=3e-4)]
        finer = replace(trees(0.12, 640, leaves=6), bins=200, column_share=1.0, gain_noise=0.2)
        models += [trees(0.12, 416, leaves=4), finer] * (effort != "fast")
    # A tree sees a random few of many columns, and would seldom meet two that matter together.
    screens = (count for count in SCREENS if columns >= 4 * count)
    models += [replace(symmetric(trees(0.1, 416)), max_columns=count) for count in screens]
    models += [replace(network(500), screened=True)] * (columns >= MANY_COLUMNS and not monotone)
    return [*models, Linear()]
