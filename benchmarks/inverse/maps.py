"""T1–T2 maps: smooth fits over two parameters, beside Tikhonov's."""

import numpy as np
from scipy import sparse

import distspace as ds
from benchmarks.inverse.tikhonov import by_gcv
from benchmarks.measuring import clocked, header, row

BOUNDS = {"T1": (1, 10_000, "log"), "T2": (1, 10_000, "log")}
SIDE, PEER_SIDE = 96, 24
TIMES = np.stack(np.meshgrid(np.geomspace(1, 30_000, 24), np.geomspace(0.5, 20_000, 64)), axis=2)
TIMES = TIMES.reshape(-1, 2)


def recovery(w, X):
    """Inversion recovery for `X[:, 0]`, and then decay for `X[:, 1]`."""
    return (1 - 2 * np.exp(-X[:, :1] / w[:, 0])) * np.exp(-X[:, 1:] / w[:, 1])


def decades(side):
    along = (np.arange(side) + 0.5) * 4 / side
    return np.stack(np.meshgrid(along, along, indexing="ij"), axis=2).reshape(-1, 2)


def draw(seed, columns):
    """One to three tilted peaks, on either side of T2 = 100 if there are several."""
    rng, mass = np.random.default_rng(seed), 0
    for t2 in rng.permutation([rng.uniform(0.8, 1.4), rng.uniform(2.5, 3), 1.9])[: 1 + seed % 3]:
        shape = np.linalg.inv([[1, 0], [rng.uniform(0, 1), 1]]) / rng.uniform(0.08, 0.2, (2, 1))
        z = (decades(SIDE) - [t2 + rng.uniform(0, 0.6), t2]) @ shape.T
        peak = np.exp(-(z**2).sum(axis=1) / 2)
        mass = mass + rng.uniform(1, 3) * peak / peak.sum()
    mass /= mass.sum()
    return mass, columns @ mass + rng.normal(0, 0.001 * 30 ** rng.random(), len(TIMES))


def tikhonov(y):
    """The penalty is the Laplacian. The cells are filled in by linear interpolation."""
    second = sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], (PEER_SIDE, PEER_SIDE))
    penalty = sparse.kronsum(second, second).toarray()
    weights = by_gcv(recovery(10 ** decades(PEER_SIDE), TIMES), y, penalty, False, 13)
    fine, coarse = decades(SIDE)[:SIDE, 1], decades(PEER_SIDE)[:PEER_SIDE, 1]
    spread = np.array([np.interp(fine, coarse, one) for one in np.eye(PEER_SIDE)])
    return (spread.T @ weights.reshape(PEER_SIDE, -1) @ spread).ravel()


def maps(options):
    w, model, found = 10 ** decades(SIDE), ds.FunctionModel(recovery, BOUNDS), []
    columns = recovery(w, TIMES)
    for seed in range(options.first, options.first + options.count):
        mass, y = draw(seed, columns)
        mix, seconds = clocked(ds.fit, model, TIMES, y, total="free", smooth=True, progress=False)
        refits, more = clocked(mix.bootstrap, 200, random_state=0)
        peer, peer_seconds = clocked(tikhonov, y)
        errors = [np.abs(own / own.sum() - mass).sum() for own in (mix.density(w), peer)]
        low, high = refits.weight_interval(1, 100, "T2")
        truth = mass[w[:, 1] < 100].sum()
        covered = low <= truth <= high if 0.01 < truth < 0.99 else np.nan
        found.append((*errors, seconds, peer_seconds, more / seconds, covered))
    header("", "L1", "Tikhonov's", "Seconds", "Tikhonov's", "Refits over a fit", "Covered")
    row("Mean", *np.nanmean(found, axis=0))
    row("Median", *np.median(found, axis=0)[:-1], "")
