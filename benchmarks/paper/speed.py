"""The exact solver beside Algorithm 1, and the closed form beside draws."""

from functools import partial

import numpy as np

import distspace as ds
from benchmarks.measuring import clocked, header, row
from benchmarks.paper.report import panels, save
from benchmarks.paper.targets import decay_curve, decay_model, draw


def solver():
    sine, wave, plane = (draw(name, 0.1) for name in ("sin πx", "damped wave", "xy + sin 3x"))
    problems = {
        "decay, 64 hats": (decay_model, *decay_curve(0.003)[:2], ds.Basis.grid([(0.1, 10)], 64)),
        "sin πx, 32 Gaussians": (ds.Neuron(25.0), sine.X, sine.y, ds.Neuron.grid(16)),
        "damped wave, 256 hats": (ds.Neuron(500.0), wave.X, wave.y, ds.Neuron.grid(128, "hat")),
        "xy + sin 3x, 256 Gaussians": (
            ds.Neuron(30.0),
            plane.X,
            plane.y,
            ds.Neuron.grid(16, inputs=2, directions=8),
        ),
    }
    header("Problem", "Algorithm 1: loss", "s", "Default: loss", "ms", "ms to that loss", "Sooner")
    for name, (model, X, y, basis) in problems.items():
        fit = partial(ds.fit, model, X, y, basis=basis, random_state=0)
        exact, seconds = clocked(fit, repeats=10)
        rough, rough_seconds = clocked(fit, method="projected-gradient")
        histories = (fit().history for _ in range(10))
        reached = min(h.seconds[np.argmax(h.loss <= rough.loss)] for h in histories)
        row(
            name,
            rough.loss,
            rough_seconds,
            exact.loss,
            1e3 * seconds,
            1e3 * reached,
            f"{rough_seconds / reached:.0f}×",
        )


def draws():
    counts, rng = [10, 100, 1000, 10_000], np.random.default_rng(0)
    figure, (errors, times) = panels(2)
    header(
        "Target",
        "Components",
        "Rows",
        "Closed form, ms",
        "1,000 draws, ms",
        "Faster",
        "RMSE of the draws",
    )
    for colour, name in (("C0", "damped wave"), ("C1", "exp(sin(2x + y²))")):
        data = draw(name, 0.1)
        mix = ds.fit(ds.Neuron(), data.X, data.y, random_state=0)
        for rows in (1000, 100_000):
            X = rng.uniform(-1, 1, (rows, data.X.shape[1]))
            exact, seconds = clocked(mix.predict, X, repeats=20)
            drawn, slow = clocked(mix.predict, X, 1000, rng, repeats=3)
            error = np.sqrt(np.mean((drawn - exact) ** 2))
            row(
                name,
                len(mix),
                f"{rows:,}",
                1e3 * seconds,
                1e3 * slow,
                f"{slow / seconds:.0f}×",
                error,
            )
        exact, seconds = clocked(mix.predict, X[:10_000], repeats=20)
        spread = [
            np.sqrt(np.mean([(mix.predict(X[:50], R, rng) - exact[:50]) ** 2 for _ in range(30)]))
            for R in counts
        ]
        errors.loglog(counts, spread, "o-", color=colour, label=name)
        cost = [1e3 * clocked(mix.predict, X[:10_000], R, repeats=2)[1] for R in counts]
        times.loglog(counts, cost, "o-", color=colour)
        times.axhline(1e3 * seconds, color=colour, linestyle="--", label="closed form")
    errors.set(xlabel="draws R", ylabel="RMS distance from the closed form")
    times.set(xlabel="draws R", ylabel="ms for 10,000 rows")
    errors.legend(frameon=False), times.legend(frameon=False)
    save(figure, "draws")
