"""Figures for the docs."""

from pathlib import Path

from matplotlib import pyplot

FIGURES = Path(__file__).parents[2] / "docs" / "figures"


def panels(count, width=4.4):
    pyplot.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    return pyplot.subplots(1, count, figsize=(width * count, 3.3), layout="constrained")


def save(figure, name):
    FIGURES.mkdir(exist_ok=True)
    figure.savefig(FIGURES / f"{name}.png", dpi=90, pil_kwargs={"optimize": True})
    pyplot.close(figure)
