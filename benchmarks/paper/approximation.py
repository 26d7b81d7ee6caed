"""`fit(Neuron(), X, y)` with its defaults, beside a deep network and a spline."""

import numpy as np
from scipy.interpolate import make_interp_spline, make_smoothing_spline

import distspace as ds
from benchmarks.measuring import clocked, header, row
from benchmarks.paper.peers import deep_network
from benchmarks.paper.targets import ROUGH, SMOOTH, draw


def spline(X, y, noise):
    """A cubic smoothing spline, its penalty chosen on every fifth row; without noise, a quintic."""
    order = np.argsort(X[:, 0])
    x, y = X[order, 0], y[order]
    held = np.arange(len(x)) % 5 == 2

    def held_out_error(penalty):
        curve = make_smoothing_spline(x[~held], y[~held], lam=penalty)
        return np.mean((curve(x[held]) - y[held]) ** 2)

    if noise:
        curve = make_smoothing_spline(x, y, lam=min(np.logspace(-5, 0, 11), key=held_out_error))
    else:
        curve = make_interp_spline(x, y, k=5)
    return lambda X: curve(X[:, 0])


def compare(names, noises=(0.0, 0.1)):
    warm = draw("sin πx")
    ds.fit(ds.Neuron(), warm.X, warm.y).predict(warm.X)
    deep_network(warm.X, warm.y, steps=5)
    header(
        "Target", "Noise", "Ours", "s", "Network", "s", "Error ratio", "Time ratio", "Spline", "s"
    )
    for noise in noises:
        for name in names:
            data = draw(name, noise)
            mix, ours_time = clocked(ds.fit, ds.Neuron(), data.X, data.y, random_state=0)
            network, its_time = clocked(deep_network, data.X, data.y)
            ours, its, rival = data.error(mix.predict), data.error(network), ("", "")
            if data.X.shape[1] == 1:
                curve, seconds = clocked(spline, data.X, data.y, noise)
                rival = data.error(curve), seconds
            row(
                name,
                noise,
                ours,
                ours_time,
                its,
                its_time,
                its / ours,
                its_time / ours_time,
                *rival,
            )


def on_a_line():
    compare([name for name, (inputs, _) in SMOOTH.items() if inputs == 1])


def in_a_plane():
    compare([name for name, (inputs, _) in SMOOTH.items() if inputs == 2])


def rough():
    compare(ROUGH, noises=[0.0])
