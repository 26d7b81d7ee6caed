"""The figures of `distspace show --plot` and `distspace evaluate --plot`."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from distspace.cli.terminal import printable
from distspace.predictive.distribution import PredictiveDistribution
from distspace.support.arrays import Array
from distspace.support.atomic import replacing

_COLOUR = "#2b6cb0"
_STYLE: Any = {
    "text.parse_math": False,  # a column may be called "$ per $100"
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
}


def draw(
    path: Path,
    heading: Sequence[str],
    families: Mapping[str, float],
    columns: Mapping[str, float],
    diagnostic: Array,
    classes: int,
) -> None:
    """Draw the shares of families and of columns beside the out-of-fold diagnostic."""
    with _saved_to(path) as figure:
        panels = figure.subplot_mosaic(
            [["families", "diagnostic"], ["columns", "diagnostic"]],
            height_ratios=(len(families) + 1, len(columns) + 1),
        )
        figure.suptitle("\n".join(map(printable, heading)), fontsize=11)
        _bars(panels["families"], families, "Weight per family")
        _bars(panels["columns"], columns, "Importance of each column")
        _diagnostic(panels["diagnostic"], diagnostic, classes)


def draw_distributions(
    path: Path, rows: PredictiveDistribution, y: Array, name: str, x: Array
) -> None:
    """Draw a fan over `x`, the first row's density, and the calibration."""
    with _saved_to(path) as figure:
        panels, rows = figure.subplot_mosaic("ff;dc"), rows.output(0)
        title = f"The first {len(rows):,} rows"
        rows.plot_fan(x, y, panels["f"]).set(title=title, xlabel=printable(name))
        rows.plot_density(0, panels["d"]).set(title="The first row, and its actual target")
        panels["d"].axvline(y[0], color="0.15")
        rows.plot_calibration(y, panels["c"]).set(title="Calibration")


@contextmanager
def _saved_to(path: Path) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(figsize=(11, 6.4), layout=ConstrainedLayoutEngine(w_pad=0.15, h_pad=0.12))
        yield figure
        with replacing(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)


def _bars(axes: Axes, shares: Mapping[str, float], title: str) -> None:
    names = [printable(name if len(name) <= 30 else name[:29] + "…") for name in shares]
    bars = axes.barh(range(len(names)), list(shares.values()), color=_COLOUR, tick_label=names)
    axes.bar_label(bars, fmt="{:.1%}", padding=3, fontsize=9)
    axes.set(title=title, xticks=[], ylim=(len(names) - 0.5, -0.5), xmargin=0.15)
    axes.spines["bottom"].set_visible(False)
    axes.tick_params(left=False)


def _diagnostic(axes: Axes, means: Array, classes: int) -> None:
    if not classes:
        labels = "Predicted against actual", "predicted", "actual"
    elif classes == 2:
        labels = "Calibration", "predicted probability of the second class", "its observed share"
    else:
        labels = "Calibration", "probability given to the predicted class", "share that was right"
    ends = means.min(), means.max()
    axes.plot(ends, ends, "--", color="0.6", label="perfect")
    axes.plot(*means.T, "o-", color=_COLOUR, label=f"mean of each of {len(means)} equal groups")
    axes.set(title=f"{labels[0]}, out of fold", xlabel=labels[1], ylabel=labels[2], box_aspect=1)
    axes.locator_params(nbins=6)
    axes.grid(color="0.92")
    axes.legend(frameon=False, loc="upper left")
