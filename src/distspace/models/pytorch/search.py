"""Growth by gradient: each round trains a network against the current mixture."""

import time
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import torch

from distspace.models.components import Components
from distspace.models.pytorch.components import Networks, fresh_seeds
from distspace.models.pytorch.network import State
from distspace.models.pytorch.noise import Kind
from distspace.models.pytorch.training import JointObjective, Recipe, Trainer
from distspace.models.rows import Rows, Weighed
from distspace.models.search import Search
from distspace.support.arrays import Array

STEPS_BETWEEN_CHECKS = (60, 500)  # one pass over the rows, within these limits
CHECKED_ROWS = 1000
PATIENCE = 4
LEAST_GAIN = 2e-3
LEAST_SHARE = 0.2  # the smallest weight in the mixture that a new network is trained for
MAX_JOINT_WEIGHT = 0.9
MOST_DECAY = 1.5  # the weight decay under the worst overfitting
KL_WEIGHT = 0.005  # times the held-out loss, over the number of rows
LAST_LAYER_SCALES = np.array([1.0, 0.9, 0.8, 0.7])
DRAWS = 8


@dataclass(frozen=True, eq=False)
class _Checkpoint:
    """The averaged centre at one check, with its held-out loss alone and in the mixture."""

    point: Networks
    spreads: Array
    alone: float
    joint: float


class GradientSearch(Search):
    """Trains on `rows`. The mixture that it is shown lives on the held-out rows."""

    patience = 2
    max_rounds = 50
    prunes = False  # a network that is of no use now may balance a later one
    tol = LEAST_GAIN

    def __init__(self, recipe: Recipe, rows: Rows, rng: np.random.Generator) -> None:
        self.recipe, self.rows, self.rng = recipe, rows, rng
        self.trained = 0
        weighted = rng.permutation(np.flatnonzero(rows.weights))
        self.checked = rows.take(np.sort(weighted[:CHECKED_ROWS]))
        self._columns: dict[int, Array] = {}  # on `rows`, by seed

    def _point(self, state: State) -> Networks:
        recipe = self.recipe
        point = Networks.points(recipe.network, recipe.names, [state], fresh_seeds(1, self.rng))
        return replace(point, link=recipe.link, device=recipe.device)

    def first(self) -> Networks:
        """The module as it was given."""
        return self._point(self.recipe.network.parameters | self.recipe.network.buffers)

    def resume(self, earlier: Components) -> Networks:
        first = self.first()
        if not (
            isinstance(earlier, Networks)
            and (earlier.link, list(earlier.parameters)) == (first.link, list(first.parameters))
            and all(np.array_equal(earlier.fixed.get(n, ()), a) for n, a in first.fixed.items())
        ):
            raise ValueError("init must be a fit of the same module, parameters and kind of loss")
        self.trained = len(np.unique(earlier.centres))
        # The earlier fit's `random_state` would otherwise replay its batches, noise and seeds.
        self.rng = np.random.default_rng([*first.seeds, *earlier.seeds])
        return replace(earlier, model=first.model, device=first.device).join(first)

    def join(self, old: Components, new: Components) -> Networks:
        assert isinstance(old, Networks)
        assert isinstance(new, Networks)
        return old.join(new)

    def propose(self, current: Weighed, seconds_left: float) -> Networks:
        """The best single network met, the one that best joins `current`, and a Gaussian there."""
        deadline = time.perf_counter() + seconds_left
        objective = self._joint_objective(current)
        device = self.recipe.device
        # The module's own Dropout layers and a dataset's transforms use the global generators.
        with (
            torch.random.fork_rng([device] if device.type == "cuda" else []),
            torch.inference_mode(False),
        ):
            seed = int(fresh_seeds(1, self.rng)[0])
            torch.default_generator.manual_seed(seed)
            if device.type == "cuda":
                with torch.cuda.device(device):
                    torch.cuda.manual_seed(seed)
            trainer = Trainer(self.recipe, self.rows, objective, self.rng)
            with closing(trainer.stepper):
                single, joining, last = self._train(trainer, current, deadline)
        self.trained += 1

        chosen, spreads = self._scale_last_layer([joining, last], current, objective)
        sizes = np.array([np.sqrt(np.mean(values**2)) for values in chosen.parameters.values()])
        seeds = fresh_seeds(1, self.rng)
        new = chosen.add_noisy(np.array([0]), Kind.GAUSSIAN, spreads * sizes, seeds, DRAWS)
        return new.join(single.point)

    def _joint_objective(self, current: Weighed) -> JointObjective:
        """The next network's objective. The more the mixture overfits, the less it counts there."""
        components = current.components
        assert isinstance(components, Networks)
        share = max(1 / (self.trained + 1), LEAST_SHARE)
        if share == 1:
            return JointObjective(np.zeros((len(self.rows), *current.prediction.shape[1:])), 1, 0)
        prediction = np.zeros(())
        for index in np.flatnonzero(current.weights):
            seed = int(components.seeds[index])
            if seed not in self._columns:
                self._columns[seed] = components.take(np.array([index])).columns(self.rows.X)[:, 0]
            prediction = prediction + current.weights[index] * self._columns[seed]
        loss_ratio = _loss_ratio(self.rows.objective(prediction), current.loss)
        return JointObjective(prediction, share, MAX_JOINT_WEIGHT * loss_ratio**4)

    def _train(
        self, trainer: Trainer, current: Weighed, deadline: float
    ) -> tuple[_Checkpoint, _Checkpoint, _Checkpoint]:
        """The checkpoint that is best alone, the one that is best in the mixture, and the last."""
        recipe, objective = self.recipe, trainer.objective
        interval = int(np.clip(len(self.rows) // recipe.batch_size, *STEPS_BETWEEN_CHECKS))
        kept: list[_Checkpoint] = []
        decay, unit, checks_without_gain, best_loss = 0.0, 0.0, 0, np.inf
        while checks_without_gain < PATIENCE and trainer.steps < recipe.steps:
            steps = min(interval, recipe.steps - trainer.steps)
            trainer.advance(steps, decay, KL_WEIGHT * unit / len(self.rows), deadline)
            point = self._point(trainer.average)
            column = point.columns(current.rows.X)[:, 0]
            alone, joint = current.rows.objective(column), _joint_loss(current, objective, column)
            last = _Checkpoint(point, trainer.spreads, alone, joint)
            kept = [
                min([*kept, last], key=lambda checkpoint: checkpoint.alone),
                min([*kept, last], key=lambda checkpoint: checkpoint.joint),
            ]
            if time.perf_counter() >= deadline:
                break
            # A network moves the mixture's loss in proportion to its share.
            gained = joint < best_loss - LEAST_GAIN * objective.share * abs(joint)
            checks_without_gain, best_loss = (
                (0, joint) if gained else (checks_without_gain + 1, best_loss)
            )
            # Weight decay rises with overfitting, so it needs no setting for each task.
            fitted = self.checked.objective(point.columns(self.checked.X)[:, 0])
            decay, unit = MOST_DECAY * (1 - _loss_ratio(fitted, alone)), abs(alone)
        return kept[0], kept[1], last

    def _scale_last_layer(
        self, checkpoints: list[_Checkpoint], current: Weighed, objective: JointObjective
    ) -> tuple[Networks, Array]:
        """The point that best joins the mixture, among these with their last layer scaled down.

        A classifier grows overconfident before its accuracy stops rising, and this undoes that.
        """
        layer = self.recipe.names[-1].rpartition(".")[0]
        trials = []
        for checkpoint in dict.fromkeys(checkpoints):
            for factor in LAST_LAYER_SCALES.tolist():
                parameters = {
                    name: values * factor if name.rpartition(".")[0] == layer else values
                    for name, values in checkpoint.point.parameters.items()
                }
                seeds = fresh_seeds(1, self.rng)
                point = replace(checkpoint.point, parameters=parameters, seeds=seeds)
                loss = _joint_loss(current, objective, point.columns(current.rows.X)[:, 0])
                trials.append((loss, point, checkpoint.spreads))
        return min(trials, key=lambda trial: trial[0])[1:]


def _joint_loss(current: Weighed, objective: JointObjective, column: Array) -> float:
    """The held-out loss once `column` has joined the mixture."""
    return current.rows.objective(
        (1 - objective.share) * current.prediction + objective.share * column
    )


def _loss_ratio(training_loss: float, held_out_loss: float) -> float:
    """Training over held-out loss, within [0, 1]: one is no overfitting, zero is the most."""
    excess = max(held_out_loss - training_loss, 0)
    return 1 - excess / max(abs(held_out_loss), excess, np.finfo(float).tiny)
