"""`distspace show`, and the summary that `fit` shares with it."""

from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from distspace.cli.terminal import aligned, figure, say
from distspace.persistence.model_file import read_model

MOST_COLUMNS = 15
_FIGURE_FORMATS = (".png", ".svg", ".pdf")


def score_lines(fitted: Any) -> list[str]:
    """A fitted table's out-of-fold score beside a constant's, and its mixture's size and gap."""
    error, score = fitted.scored_by.error_name, fitted.scored_by.score_name
    if fitted.labels:
        error, score = "log-loss", "accuracy"
    trials = {"Out of fold": fitted}
    if fitted.forward is not None:
        date = fitted.encoder.columns[fitted.forward.column].name
        trials = {} if fitted.forward.calibrated else trials  # the folds themselves ran forward
        trials[f"Forward in time, by {date!r}"] = fitted.forward
    lines = [
        f"{name}: {error} {figure(own.error)} (constant baseline "
        f"{figure(own.baseline_error)}), {score} {own.score:.4f}"
        for name, own in trials.items()
    ]
    if rare := fitted.ranking:
        ranked = (
            f"Class {str(fitted.labels[rare.label])!r}: AUC {rare.auc:.4f}, average precision "
            f"{rare.average_precision:.4f} (constant baseline {rare.share:.4f})"
        )
        lines.insert(1, ranked)
    return [*lines, _mixture_line(fitted.mixture)]


def _mixture_line(mixture: Any) -> str:
    gap = "" if mixture.gap is None else f"; gap {mixture.gap:.2g} over the columns solved"
    return f"Mixture: {np.count_nonzero(mixture.weights):,} components{gap}"


def _ranked(shares: Iterable[tuple[str, float]], most: int) -> dict[str, float]:
    """The largest shares first, with those beyond `most` as one."""
    ranked = sorted(shares, key=lambda item: -item[1])
    if len(ranked) > most + 1:
        rest = ranked[most:]
        ranked[most:] = [(f"({len(rest):,} others)", sum(share for _, share in rest))]
    return dict(ranked)


def _bar_lines(shares: Mapping[str, float]) -> list[str]:
    rows = ((name, f"{share:6.1%}", "#" * round(40 * share)) for name, share in shares.items())
    return aligned(rows, indent=2)


def check_plot(plot: Path | None) -> None:
    if plot is not None and plot.suffix.lower() not in _FIGURE_FORMATS:
        raise ValueError(f"cannot draw to {plot}: name a {', '.join(_FIGURE_FORMATS)} file")
    if plot is not None and find_spec("matplotlib") is None:
        raise ValueError("--plot needs Matplotlib; install the extra distspace[plot]")


def show_file(path: Path, plot: Path | None) -> None:
    """Describe the model in `path`, and draw it if `plot` names a file."""
    check_plot(plot)
    saved = read_model(path)
    fitted = saved.fitted
    if saved.estimator is None:
        if plot is not None:
            raise ValueError(f"{path} is not a model of a table; draw it with distspace.plot")
        say(_mixture_line(fitted) if hasattr(fitted, "gap") else repr(fitted))
        return

    target = f" of {fitted.schema.target.name!r}" if fitted.schema.target else ""
    classes = len(fitted.labels)
    task = f"Classification{target}, {classes:,} classes" if classes else f"Regression{target}"
    names = (column.name for column in fitted.encoder.columns)
    columns = _ranked(zip(names, fitted.importances, strict=True), MOST_COLUMNS)
    families = _ranked(zip(fitted.families, fitted.family_weights, strict=True), MOST_COLUMNS)
    heading = [f"{task}, at effort {saved.parameters.get('effort')}", *score_lines(fitted)]
    say(*heading, "", "Weight per family:", *_bar_lines(families))
    say("", "Importance, as a share of the variation in the prediction:", *_bar_lines(columns))
    if plot is not None:
        from distspace.cli.figure import draw

        draw(plot, heading, families, columns, fitted.diagnostic, classes)
        say("", f"Saved {plot}")
