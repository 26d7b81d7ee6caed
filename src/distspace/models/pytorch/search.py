"""Growth: each round trains a network against the current mixture, or a linear head is solved."""

import time
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from distspace.models.components import Components
from distspace.models.pytorch.components import Networks, fresh_seeds
from distspace.models.pytorch.forward import NotFinite, apply_link
from distspace.models.pytorch.head import solve_heads
from distspace.models.pytorch.network import State
from distspace.models.pytorch.noise import Kind
from distspace.models.pytorch.training import JointObjective, Recipe, Trainer
from distspace.models.rows import Rows, Weighed, target_shape
from distspace.models.search import Search
from distspace.models.stages import Fold
from distspace.support.arrays import Array

MOST_STEPS = 20_000
STEPS_BETWEEN_CHECKS = (60, 500)  # one pass over the rows, within these limits
RATES = (3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5)  # the first is too high for a pretrained block
TRIAL_STEPS = 40
TRIAL_MARGINS = 0.1, 0.03  # shares of the higher rate's gain, and of its loss
CHECKED_ROWS = 1000
PATIENCE = 4
LEAST_GAIN = 2e-3
LEAST_RUN_GAIN = 0.01  # in `PATIENCE` checks; below this, another network is a better use of time
RATE_RISE, RATE_RISE_MARGIN = 3, 0.02
LEAST_SHARE = 0.2  # the smallest weight in the mixture that a new network is trained for
MAX_JOINT_WEIGHT = 0.9
# Under the worst overfitting: the weight decay, the same after a frozen part, and the dropout of
# that part's features.
MOST_DECAY, MOST_DECAY_AFTER_FROZEN, MOST_DROPOUT = 0.5, 8.0, 0.7
KL_WEIGHT = 0.005  # times the held-out loss, over the number of rows
# The limit on that weight times the number of parameters, under the worst overfitting. The product
# is about the share of the loss that noise adds, so this protects a large pretrained network.
MOST_NOISE = 0.05
LAST_LAYER_SCALES = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 1.1, 1.25)
DRAWS = 8
MOST_FOLDS = 10


@dataclass(frozen=True, eq=False)
class _Checkpoint:
    """The averaged centre at one check, with its held-out loss alone and in the mixture.

    Each loss is at its own best scale of the last layer: a classifier grows overconfident before
    its accuracy stops rising, and scaling undoes that.
    """

    point: Networks
    spreads: Array
    alone: tuple[float, float]  # the loss, and the scale
    joint: tuple[float, float]


class _Run:
    """The training of one network, which is checked on the held-out rows as it goes."""

    def __init__(
        self, search: "GradientSearch", rate: float, objective: JointObjective, current: Weighed
    ) -> None:
        self.search, self.objective, self.current = search, objective, current
        self.trainer = Trainer(search.recipe, search.rows, objective, rate, search.rng)
        self.kept: list[_Checkpoint] = []  # the best alone, and the best in the mixture
        self.overfitting, self.unit, self.stale, self.best_loss = 0.0, 0.0, 0, np.inf

    def advance(self, steps: int, deadline: float) -> None:
        search, trainer, held_out = self.search, self.trainer, self.current.rows
        noise = MOST_NOISE * max(self.overfitting, 1 / 3)
        weight = min(KL_WEIGHT / len(search.rows), noise / len(trainer.centre))
        steps = min(steps, (search.recipe.steps or MOST_STEPS) - trainer.steps)
        decay = MOST_DECAY if trainer.noisy else MOST_DECAY_AFTER_FROZEN
        trainer.dropout.p = MOST_DROPOUT * self.overfitting
        trainer.advance(steps, decay * self.overfitting, weight * self.unit, deadline)
        point, share = search.point(trainer.average), self.objective.share
        columns = search.scaled_columns(point, held_out)
        others = (1 - share) * self.current.prediction
        alone = min((held_out.objective(column), scale) for scale, column in columns.items())
        joint = min((held_out.objective(others + share * c), scale) for scale, c in columns.items())
        last = _Checkpoint(point, trainer.spreads, alone, joint)
        self.kept = [
            min([*self.kept, last], key=lambda checkpoint: checkpoint.alone),
            min([*self.kept, last], key=lambda checkpoint: checkpoint.joint),
        ]
        # A network moves the mixture's loss in proportion to its share.
        gained = joint[0] < self.best_loss - LEAST_RUN_GAIN * share * abs(joint[0])
        self.stale, self.best_loss = (0, joint[0]) if gained else (self.stale + 1, self.best_loss)
        self.unscaled, self.last = held_out.objective(columns[1]), point

    def training_loss(self) -> float:
        """At the last check, on no more rows than are held out."""
        checked = self.search.checked
        checked = checked.take(np.arange(min(len(checked), len(self.current.rows))))
        return checked.objective(self.last.columns(checked.X)[:, 0])

    def finish(self, deadline: float) -> Self:
        search, trainer = self.search, self.trainer
        interval = int(np.clip(len(search.rows) // trainer.batch_size, *STEPS_BETWEEN_CHECKS))
        with closing(trainer.stepper):
            while self.stale < PATIENCE and trainer.steps < (search.recipe.steps or MOST_STEPS):
                if self.kept:
                    if time.perf_counter() >= deadline:
                        break
                    # Regularisation rises with overfitting, so it needs no setting.
                    self.overfitting = 1 - _loss_ratio(self.training_loss(), self.unscaled)
                    self.unit = abs(self.unscaled)
                self.advance(interval, deadline)
        return self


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
        self.checked = rows.take(weighted[:CHECKED_ROWS])
        self._columns: dict[int, Array] = {}  # on `rows`, by seed
        self.start = recipe.network.parameters | recipe.network.buffers
        self.rate, self.scales = recipe.learning_rate, tuple[float, ...]()
        self.first_loss: float | None = None  # of the first network, until a second is trained

    def point(self, *states: State) -> Networks:
        recipe, seeds = self.recipe, fresh_seeds(len(states), self.rng)
        return replace(
            Networks.points(recipe.network, recipe.names, states, seeds), **recipe.settings
        )

    def first(self) -> Networks:
        """The module as it was given."""
        return self.point(self.start)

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
        return replace(earlier, model=first.model, **self.recipe.settings).join(first)

    def join(self, old: Components, new: Components) -> Networks:
        assert isinstance(old, Networks)
        assert isinstance(new, Networks)
        return old.join(new)

    def propose(self, current: Weighed, seconds_left: float) -> Networks | None:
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
            run = self._train(objective, current, deadline)
        self.trained += 1

        single, joining = run.kept
        new = self._scaled(joining.point, joining.joint[1])
        if run.trainer.noisy:
            sizes = np.array([np.sqrt(np.mean(values**2)) for values in new.parameters.values()])
            seeds = fresh_seeds(1, self.rng)
            new = new.add_noisy(np.array([0]), Kind.GAUSSIAN, joining.spreads * sizes, seeds, DRAWS)
        if (single, single.alone[1]) != (joining, joining.joint[1]):
            new = new.join(self._scaled(single.point, single.alone[1]))
        return new

    def _train(self, objective: JointObjective, current: Weighed, deadline: float) -> _Run:
        """The first round chooses a rate, and the second tries a higher one.

        A higher rate makes networks differ more, so it stays if its own is about as good.
        """
        if self.rate is None:
            run = self._try_rates(objective, current, deadline).finish(deadline)
            self.rate, self.first_loss = run.trainer.rate, run.kept[0].alone[0]
            return run
        if (first := self.first_loss) is not None:
            self.first_loss = None
            with suppress(NotFinite):
                run = _Run(self, RATE_RISE * self.rate, objective, current).finish(deadline)
                if run.kept[0].alone[0] <= first + RATE_RISE_MARGIN * abs(first):
                    self.rate = run.trainer.rate
                return run
        return _Run(self, self.rate, objective, current).finish(deadline)

    def _try_rates(self, objective: JointObjective, current: Weighed, deadline: float) -> _Run:
        """A few steps at each rate, downwards, until one fails to beat a rate that has learned.

        A short trial flatters a low rate, whose steps are less noisy, so it must win by a margin.
        Until the held-out rows show any learning, the training rows rank the rates.
        """
        rows, best, least, fitted = current.rows, None, np.inf, np.inf
        start = self.scaled_columns(self.first(), rows).values()
        unlearned = min(*map(rows.objective, start), _constant_loss(rows))
        learned = unlearned - LEAST_GAIN * abs(unlearned)
        for rate in (rates := _rates(self.recipe)):
            run, loss = _Run(self, rate, objective, current), np.inf
            try:
                run.advance(TRIAL_STEPS, deadline)
                loss = run.kept[0].alone[0]
            except NotFinite:
                if best is None and rate == rates[-1]:
                    raise
            finally:
                run.trainer.stepper.reset()
            if least < learned:
                if least - loss < max(np.multiply(TRIAL_MARGINS, [unlearned - least, abs(least)])):
                    break
                best, least = run, loss
            elif loss < learned:
                best, least = run, loss
            elif run.kept and (own := run.training_loss()) < fitted:
                best, fitted = run, own
            if best is not None and time.perf_counter() >= deadline:
                break
        assert best is not None
        return best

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
            if seed not in self._columns:  # its centre stands for a Gaussian, in one pass
                centre = np.flatnonzero(components.centres == components.centres[index])[:1]
                self._columns[seed] = components.take(centre).columns(self.rows.X)[:, 0]
            prediction = prediction + current.weights[index] * self._columns[seed]
        loss_ratio = _loss_ratio(self.rows.objective(prediction), current.loss)
        return JointObjective(prediction, share, MAX_JOINT_WEIGHT * loss_ratio**4)

    def _scaled(self, point: Networks, scale: float) -> Networks:
        """`point` with its last layer scaled."""
        head = self.recipe.profile and self.recipe.profile.head
        layer = self.recipe.names[-1].rpartition(".")[0] if head is None else head
        parameters = {
            name: values * scale if name.rpartition(".")[0] == layer else values
            for name, values in point.parameters.items()
        }
        return replace(point, parameters=parameters, seeds=fresh_seeds(1, self.rng))

    def scaled_columns(self, point: Networks, rows: Rows) -> dict[float, Array]:
        """The column of `point` at each scale of its last layer, if the output is linear in it."""
        outputs = replace(point, link="identity").columns(rows.X)[:, 0]
        if not self.scales:
            few = rows.take(np.arange(min(len(rows), 16)))
            halved = self._scaled(point, 0.5).columns(few.X)[:, 0]
            expected = self._column(0.5 * outputs[: len(few)], few)
            linear = np.allclose(halved, expected, rtol=0.02, atol=0.01 * np.abs(expected).max())
            self.scales = LAST_LAYER_SCALES if linear else (1.0,)
        return {scale: self._column(scale * outputs, rows) for scale in self.scales}

    def _column(self, outputs: Array, rows: Rows) -> Array:
        if rows.X.labels is None:
            return outputs
        labels = torch.tensor(rows.X.labels[:, None])
        return apply_link(torch.tensor(outputs), "softmax", labels)[:, 0].numpy()


class HeadSearch(GradientSearch):
    """One round, which offers a linear head at every strength of its penalty.

    Where the held-out rows are a share of the user's, every row takes its turn among them. The
    heads are then fitted to all the rows, and weighed by their out-of-fold columns.
    """

    def __init__(self, recipe: Recipe, fold: Fold) -> None:
        assert fold.held_out is not None
        super().__init__(recipe, fold.all_rows or fold.train, fold.rng)
        rows = fold.all_rows or fold.held_out
        self.weighed = replace(rows, X=replace(rows.X, out_of_fold={}))
        self.held_out: Rows | Array = fold.held_out
        if fold.all_rows is not None:
            count = int(np.clip(round(len(rows) / len(fold.held_out)), 2, MOST_FOLDS))
            order = fold.rng.permutation(len(rows))
            labels = rows.y if rows.loss.takes_labels else rows.X.labels
            if labels is not None:  # each fold has its share of every class
                order = order[np.argsort(labels[order], kind="stable")]
            self.held_out = np.argsort(order) % count

    def propose(self, current: Weighed, seconds_left: float) -> Networks | None:
        if self.trained:
            return None
        self.trained, deadline = 1, time.perf_counter() + seconds_left
        states, columns = solve_heads(self.recipe, self.rows, self.held_out, deadline)
        new, old = self.point(*(self.start | state for state in states)), current.components
        assert isinstance(old, Networks)
        known = self.weighed.X.out_of_fold
        known.update(zip([*old.seeds, *new.seeds], [current.columns[:, 0], *columns], strict=True))
        return new


def _rates(recipe: Recipe) -> tuple[float, ...]:
    """The rates to try. An adapter, such as LoRA, has a matrix that starts at zero."""
    given = recipe.network.parameters
    adapters = any(given[name].ndim > 1 and not given[name].any() for name in recipe.names)
    return RATES if adapters or len(recipe.names) == len(given) else RATES[1:]


def _constant_loss(rows: Rows) -> float:
    """The loss of the best constant output."""
    if (labels := rows.X.labels) is not None:
        return rows.objective(np.bincount(labels, rows.shares)[labels].clip(1e-300))
    if not rows.loss.needs_targets:
        return np.inf
    outputs = target_shape(rows.y, rows.loss)
    constant = rows.loss.start(rows.y, rows.weights, outputs)
    return rows.objective(np.broadcast_to(constant, (len(rows), *outputs)))


def _loss_ratio(training_loss: float, held_out_loss: float) -> float:
    """Training over held-out loss, within [0, 1]: one is no overfitting, zero is the most."""
    excess = max(held_out_loss - training_loss, 0)
    return 1 - excess / max(abs(held_out_loss), excess, np.finfo(float).tiny)
