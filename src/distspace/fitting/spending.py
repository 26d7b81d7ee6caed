"""Spend the rest of a time limit on other seeds and richer settings of the best models."""

import time
from dataclasses import replace

from distspace.fitting.blend import Blend
from distspace.fitting.clock import Clock
from distspace.fitting.driver import Crossfit, Runner
from distspace.support.threads import serial_blas

SHARE = 0.85  # of the time that is left; the rest is for what follows the blend
PATIENCE, LEAST_GAIN = 5, 3e-4  # trials in a row that gain less than this share of the loss
SEED_PROMISE = 0.6  # of a model's weight, which is the promise of its richer form
RICHER_COST = 3.0


def spend(fit: Crossfit, runner: Runner, seconds: float) -> Crossfit:
    """`fit`, with each further model that lowers its loss. One that is cut short is left out."""
    clock, folds = Clock(SHARE * seconds), range(len(fit.shared))
    problem, entries = replace(fit.problem, clock=clock), list(fit.blend.entries)
    tried: set[tuple[int, bool]] = set()
    costs: dict[int, float] = {}
    misses = 0
    while clock.seconds_left() and misses < PATIENCE:
        trials = [
            (share * (1 if richer else SEED_PROMISE), number, richer)
            for number, share in fit.blend.shares().items()
            for richer in (True, False)
            if entries[number].model.richer() is not None
            and (number, richer) not in tried
            and costs.get(number, 0) * (RICHER_COST if richer else 1) < clock.seconds_left()
        ]
        if not trials:
            break
        _, number, richer = max(trials)
        tried.add((number, richer))
        parent, new, start = entries[number], len(entries), time.perf_counter()
        entries.append(replace(parent, model=(richer and parent.model.richer()) or parent.model))
        growths = runner.grow(problem, {new: entries[new]}, folds, fit.shared)[1]
        costs[new] = time.perf_counter() - start
        if not all(growth.finished for growth in growths[new]):
            break
        old = fit.blend
        with serial_blas():
            blend = Blend.solve(
                [*entries], old.growths | growths, old.rows, old.constant, old.policy
            )
        gain = old.solution.loss - blend.solution.loss
        misses = 0 if gain > LEAST_GAIN * abs(old.solution.loss) else misses + 1
        fit = replace(fit, blend=blend) if gain > 0 else fit
    return fit
