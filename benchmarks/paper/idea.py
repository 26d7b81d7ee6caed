"""The figure of the README."""

import numpy as np

import distspace as ds
from benchmarks.paper.report import panels, save


def draw():
    model = ds.FunctionModel(lambda w, X: np.sin(X * w.T), [(1, 10)])
    x, rng = np.linspace(0, 4, 200)[:, None], np.random.default_rng(0)
    truth = ds.Basis.at(model.bounds, [3.0, 7.5], [0.9, 0.6])
    y = model.components(truth).mean(np.array([0.55, 0.45]), x) + rng.normal(0, 0.04, len(x))
    mix = ds.fit(model, x, y, basis=ds.Basis.grid(model.bounds, 19))
    w = np.linspace(1, 10, 1000)
    singles = model.evaluate(w[:, None], x)
    losses = ((singles - y[:, None]) ** 2).mean(axis=0)
    best = losses.argmin()

    figure, (landscape, distribution, fit) = panels(3, 3.9)
    landscape.plot(w, losses, color="C1")
    landscape.plot(w[best], losses[best], "o", color="C1")
    landscape.axhline(mix.loss, color="C0", linewidth=2)
    landscape.annotate("best single w", (w[best] + 0.3, losses[best] - 0.035), color="C1")
    landscape.annotate("best distribution", (5.5, mix.loss + 0.025), color="C0")
    landscape.set(title="Over one w, the loss is not convex", xlabel="w", ylabel="loss")

    hats = mix.components.basis.density(w[:, None], [0])
    distribution.plot(w, hats / 30, color="0.75", linewidth=0.8)
    distribution.fill_between(w, mix.density(w), alpha=0.6, zorder=3)
    distribution.set(
        title="Over a mixture's weights, it is", xlabel="w", ylabel="density ρ(w)", ylim=0
    )

    fit.plot(x, y, ".", color="0.6", markersize=4)
    fit.plot(x, singles[:, best], color="C1", label="best single w")
    fit.plot(x, mix.predict(x), color="C0", linewidth=2, label="mean under ρ")
    fit.set(title="Predict with the mean of sin(wx)", xlabel="x", ylabel="y", ylim=(-1.45, 1.1))
    fit.legend(frameon=False, ncols=2, loc="lower center")
    save(figure, "idea")
