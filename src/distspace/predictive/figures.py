"""Plots of the distributions of one output, each on Matplotlib's `axes`."""

from typing import Any

import numpy as np

from distspace.predictive.marginal import Marginal
from distspace.support.arrays import Array

COLOUR = "#2b6cb0"
MOST_BARS, FEW_PLACES = 80, 24
LEVELS = 0.05, 0.25, 0.5, 0.75, 0.95


def draw_density(axes: Any, row: Marginal) -> None:
    """The probability of each of equal stretches, so that a point mass shows as a tall bar."""
    low, high = row.quantiles([0.002, 0.998])[0]
    step = np.ceil((high - low + 1) / MOST_BARS) if row.whole else (high - low) / MOST_BARS or 1.0
    edges = low - (0.5 if row.whole else step / 2) + step * np.arange((high - low) // step + 3)
    axes.stairs(np.diff(row.cdf(edges[None])[0]) / step, edges, fill=True, color=COLOUR)
    axes.set(xlabel="target", ylabel="density")


def draw_fan(axes: Any, marginal: Marginal, x: Array, y: Array | None) -> None:
    """Rows of one `x` are pooled. With few values of it, each has a bar."""
    places, owners = np.unique(x, return_inverse=True)
    if len(places) < len(x):
        pools = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])
        each = marginal.quantiles((np.arange(100) + 0.5) / 100)
        bands = np.array([np.quantile(each[rows], LEVELS) for rows in pools])
    else:
        bands = marginal.quantiles(LEVELS)[np.argsort(owners)]
    bars = isinstance(places[0], str) or len(places) <= min(FEW_PLACES, len(x) / 2)
    for label, low, high, alpha in ("90%", 0, 4, 0.2), ("50%", 1, 3, 0.4):
        draw, width = (axes.vlines, 10) if bars else (axes.fill_between, 0)
        style = {"color": COLOUR, "alpha": alpha, "linewidth": width, "label": label}
        draw(places, bands[:, low], bands[:, high], **style)
    axes.plot(places, bands[:, 2], "_" if bars else "-", color=COLOUR, linewidth=1, label="median")
    if y is not None:
        axes.plot(x, y, ".", color="0.15", markersize=3, label="actual")
    axes.set(ylabel="target")
    axes.legend(frameon=False)


def draw_calibration(axes: Any, marginal: Marginal, y: Array) -> None:
    """A target on a point mass counts as spread over that mass's levels."""
    below, up_to = marginal.cdf(y[:, None], inclusive=False), marginal.cdf(y[:, None])
    levels = np.linspace(0, 1, 51)
    shares = ((levels - below) / np.maximum(up_to - below, 1e-12)).clip(0, 1).mean(axis=0)
    axes.plot([0, 1], [0, 1], "--", color="0.6", label="perfect")
    axes.plot(levels, shares, color=COLOUR, label="these rows")
    axes.set(xlabel="level of the quantile", ylabel="share of targets below it")
    axes.legend(frameon=False)
