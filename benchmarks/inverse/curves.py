"""Smooth fits of drawn curves beside Tikhonov's, and how often their error bars cover."""

import warnings
from itertools import chain, pairwise

import numpy as np

import distspace as ds
from benchmarks.inverse.problems import EDGES, KINDS, PLACES, draw
from benchmarks.inverse.tikhonov import tikhonov
from benchmarks.measuring import clocked, header, row

PEERS = {"Tikhonov, identity": 0, "Tikhonov, second difference": 2}


def fit(problem, **options):
    function, bounds, x, offset = KINDS[problem.kind]
    model = ds.FunctionModel(function, bounds)
    return ds.fit(model, x, problem.y, total="free", baseline=offset, progress=False, **options)


def masses(problem, mix):
    density = mix.density(problem.parameter(PLACES))
    return density / density.sum()


def ranges(problem):
    return pairwise(problem.parameter(problem.cuts))


def problems(options, spikes=False):
    return [draw(options.first + seed, spikes) for seed in range(options.count)]


def accuracy(options):
    fit(draw(0), smooth=True)
    for spikes, error in ((False, "L1"), (True, "Wasserstein")):
        drawn, found = problems(options, spikes), {}
        for problem in drawn:
            mix, seconds = clocked(fit, problem, smooth=True)
            runs = {"smooth=True": (masses(problem, mix), seconds)}
            runs |= {name: clocked(tikhonov, problem, order) for name, order in PEERS.items()}
            for name, (mass, seconds) in runs.items():
                away = mass - problem.mass
                size = np.abs(np.cumsum(away)).mean() if spikes else np.abs(away).sum()
                found.setdefault(name, []).append((size, 1e3 * seconds))
        kinds = np.array([problem.kind for problem in drawn])
        beside = "Ours is lower on", "Median of ours over its", "Mean ms", "Median ms"
        header(f"{error} error", *KINDS, "Mean", "Median", *beside)
        for name, (sizes, times) in ((name, np.transpose(own)) for name, own in found.items()):
            wins = np.mean(np.array(found["smooth=True"])[:, 0] < sizes)
            by_kind = [sizes[kinds == kind].mean() for kind in KINDS]
            ratio = np.median(np.array(found["smooth=True"])[:, 0] / sizes)
            beside = (f"{wins:.0%}", ratio) if name in PEERS else ("", "")
            row(
                name,
                *by_kind,
                sizes.mean(),
                np.median(sizes),
                *beside,
                times.mean(),
                np.median(times),
            )


def coverage(options):
    names = "Weights", "Width", "Up to the mode", "Density", "Refits over a fit", "Median"
    header("Truth", "smooth", "Kind", "Peaks", *names)
    fit(draw(0), smooth=True).bootstrap(1)
    smooth = not options.unsmoothed
    for spikes in (False, True):
        found = {kind: [] for kind in KINDS}
        for problem in problems(options, spikes):
            with warnings.catch_warnings(action="ignore"):
                mix, one = clocked(fit, problem, smooth=smooth, random_state=0)
            refits, all_ = clocked(mix.bootstrap, 200, random_state=0)
            truth = problem.peak_weights(problem.mass)
            ends = np.array([refits.weight_interval(*pair) for pair in ranges(problem)])
            # The band is judged where the true density is above a tenth of its greatest.
            shown = np.flatnonzero(problem.mass > 0.1 * problem.mass.max())[::5]
            low, high = refits.band(problem.parameter(PLACES[shown]))
            density = problem.mass[shown] / EDGES[1] / mix.components.space.span[0]
            band = np.mean((low <= density) & (density <= high))
            inside = (ends[:, 0] <= truth) & (truth <= ends[:, 1])
            mode = problem.mass.argmax()
            low, high = refits.weight_interval(*problem.parameter(EDGES[[0, mode]]))
            cut = low <= problem.mass[:mode].sum() <= high
            peaks = len(truth) * (len(truth) > 1)  # a lone peak has all the weight
            sums = peaks * inside.mean(), peaks * np.ptp(ends, axis=1).mean()
            found[problem.kind].append((peaks, *sums, cut, band, one, all_))
        found["all"] = list(chain(*found.values()))
        for kind, own in found.items():
            peaks, inside, width, cut, band, one, all_ = np.sum(own, axis=0)
            names = "spikes" if spikes else "smooth", smooth, kind, int(peaks)
            shares = ("", "") if spikes else (f"{part / len(own):.0%}" for part in (cut, band))
            ratios = all_ / one, np.median([times[-1] / times[-2] for times in own])
            row(*names, f"{inside / peaks:.0%}", width / peaks, *shares, *ratios)


def seeds(options):
    header("smooth", "Largest difference in a peak's weight over four seeds", "Median", "Warned")
    for smooth in (True, False):
        spreads, warned = [], 0
        for problem in problems(options):
            with warnings.catch_warnings(record=True, action="always") as caught:
                fits = [fit(problem, smooth=smooth, random_state=seed) for seed in range(4)]
            weights = [[mix.weight_within(*pair) for pair in ranges(problem)] for mix in fits]
            spreads.append(np.ptp(weights, axis=0).max())
            warned += bool(caught)
        row(smooth, max(spreads), np.median(spreads), f"{warned} of {options.count}")
