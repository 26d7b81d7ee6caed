"""`TorchModel`: the interface that `fit` asks for, over an `nn.Module`."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from distspace.losses import Loss, checked_labels
from distspace.models.base import Model
from distspace.models.components import Components
from distspace.models.growth import grow_rounds
from distspace.models.pytorch.batches import to_numpy
from distspace.models.pytorch.components import MOST_DRAWS, Networks, fresh_seeds
from distspace.models.pytorch.forward import Forward
from distspace.models.pytorch.head import can_solve_head
from distspace.models.pytorch.inputs import as_inputs
from distspace.models.pytorch.network import Network, State, checked_device
from distspace.models.pytorch.noise import Kind
from distspace.models.pytorch.profile import Profile
from distspace.models.pytorch.search import GradientSearch, HeadSearch
from distspace.models.pytorch.training import Recipe
from distspace.models.rows import Rows
from distspace.models.search import Search
from distspace.models.stages import Fold, Stage
from distspace.support.arrays import Array, Seed, checked_sample_weight, require_count

Scale: TypeAlias = float | Mapping[str, float]
Scales: TypeAlias = Scale | Iterable[Scale]


class TorchModel(Model):
    """`u_w(x) = module(x)`, with `w` its parameters. The module is copied, and never changed.

    With `loss="log_score"` and class numbers `y`, the outputs are logits and the mixture averages
    their softmax. With any other loss it averages the outputs themselves.

    Parameters
    ----------
    module : torch.nn.Module
        Takes tensors with the rows first, by position or by name. Returns (rows,) or
        (rows, outputs), or an object with such `logits`.
    parameters : str or iterable of str, optional
        The names of the parameters or submodules that vary, in which `*` matches anything. By
        default, every parameter that requires a gradient. What precedes them runs once a row.
    output : callable, optional
        Picks the output from whatever else the module returns.
    device : str or torch.device, optional
        Where to run, unless `fit` is told another. By default, where the module is.
    bf16 : bool, default False
        Run forward passes in bfloat16. Parameters and sums keep their precision.
    learning_rate : float, optional
        Adam's, for growth. By default, short trials choose it.
    batch_size : int, optional
        Rows in each step of growth. By default 32 to 128, by the number of rows.
    steps : int, optional
        The most steps for one component, by default 20,000. The held-out loss usually stops it
        sooner. With none of these three, a linear head that varies alone is solved, not trained.
    cache : bool, default True
        Reuse the results of the frozen part. Without it, the whole module runs for every draw.

    Examples
    --------
    >>> import torch
    >>> model, X = ds.TorchModel(torch.nn.Linear(3, 2)), torch.randn(20, 3)
    >>> mix = ds.fit(model, X, X[:, 0] > 0, loss="log_score", basis=model.basis(gaussian=0.1))
    >>> mix.predict(X).shape
    (20, 2)
    """

    validation = 0.2
    takes_numbers = True

    def __init__(
        self,
        module: nn.Module,
        parameters: str | Iterable[str] | None = None,
        *,
        output: Callable[[Any], Tensor] | None = None,
        device: Any = None,
        bf16: bool = False,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        steps: int | None = None,
        cache: bool = True,
    ) -> None:
        self.network = network = Network(module, device, bf16, output, cache)
        if learning_rate is not None and not 0 < learning_rate < np.inf:
            raise ValueError(f"learning_rate must be positive and finite, not {learning_rate!r}")
        for name, count in (("batch_size", batch_size), ("steps", steps)):
            if count is not None:
                require_count(name, count)
        if parameters is None:
            chosen = {name for name, tensor in module.named_parameters() if tensor.requires_grad}
        else:
            patterns = [parameters] if isinstance(parameters, str) else parameters
            chosen = {
                n for pattern in patterns for n in self._matching(pattern, network.parameters)
            }
        names = tuple(name for name in network.parameters if name in chosen)
        if not names:
            raise ValueError("no parameter varies: name some, or let some require a gradient")
        if not all(network.parameters[name].is_floating_point() for name in names):
            raise ValueError("the parameters that vary must be real floating-point numbers")
        self.recipe = Recipe(
            network, names, "identity", network.device, learning_rate, batch_size, steps
        )

    def basis(
        self,
        checkpoints: Iterable[nn.Module | Mapping[str, Any]] | None = None,
        *,
        gaussian: Scales = (),
        dropconnect: Scales = (),
        dropout: Scales = (),
        draws: int = 16,
        random_state: Seed = 0,
    ) -> Networks:
        """A point mass at each checkpoint, and then one component at each for every scale given.

        A scale is a number, or a mapping from names to numbers for a scale a layer.

        Parameters
        ----------
        checkpoints : iterable of state dicts or modules, optional
            By default, the module as it was given.
        gaussian : scale or iterable of scales, default ()
            Standard deviations, relative to each tensor's root mean square. The noise is truncated
            at three of them.
        dropconnect : scale or iterable of scales, default ()
            Rates at which single weights are dropped. A number spares biases.
        dropout : scale or iterable of scales, default ()
            Rates at which a layer's input units are dropped. A number spares biases and the
            module's first layer.
        draws : int, default 16
            The networks behind each component that is not a point.
        random_state : int, numpy.random.Generator or None, default 0
            Seeds them.

        Returns
        -------
        Components
            For the `basis` argument of `fit`. Its `labels` describe each component.
        """
        require_count("draws", draws, MOST_DRAWS)
        network, names = self.network, self.recipe.names
        if isinstance(checkpoints, nn.Module | Mapping) and not isinstance(
            checkpoints, nn.ModuleList
        ):
            checkpoints = [checkpoints]
        given = [network.module] if checkpoints is None else checkpoints
        states = [self._checked(checkpoint, number) for number, checkpoint in enumerate(given)]
        if not states:
            raise ValueError("checkpoints is empty")
        rng, every = np.random.default_rng(random_state), np.arange(len(states))
        basis = Networks.points(network, names, states, fresh_seeds(len(states), rng))
        sizes = (
            np.array([[float(s[name].square().mean()) for name in names] for s in states]) ** 0.5
        )
        matrices = [name for name, tensor in network.parameters.items() if tensor.ndim > 1]
        for kind, scales, usual, unit in (
            (Kind.GAUSSIAN, gaussian, names, sizes),
            (Kind.DROPCONNECT, dropconnect, matrices, 1),
            (Kind.DROPOUT, dropout, matrices[1:], 1),
        ):
            several = isinstance(scales, Iterable) and not isinstance(scales, Mapping)
            for scale in scales if several else [scales]:  # type: ignore[union-attr]
                each = self._by_tensor(scale, usual) * unit
                basis = basis.add_noisy(every, kind, each, fresh_seeds(len(states), rng), draws)
        return basis

    def prepare(
        self, X: Any, y: Any, sample_weight: Any, loss: Loss, device: Any
    ) -> tuple[Self, Rows]:
        device = self.recipe.device if device is None else checked_device(device)
        inputs, yielded = as_inputs(X)
        if y is not None and yielded is not None:
            raise ValueError("X holds targets, so y must not be given as well")
        y = yielded if y is None else to_numpy(y)
        if y is not None and y.shape[:1] != (len(inputs),):
            raise ValueError(f"X has {len(inputs)} rows, but y has shape {y.shape}")
        forward = Forward(self.network, self.recipe.names, device, inputs)
        profile = forward.profile
        outputs, labels = profile.outputs, None
        if loss.takes_labels:
            _require_logits(profile)
        if loss.needs_targets:
            y = _checked_targets(y, outputs, loss)
        elif y is not None:
            _require_logits(profile)
            labels, y = checked_labels(y, outputs[0]), None
        elif outputs:
            raise ValueError(f"the {loss.name} loss needs class numbers y, or one likelihood a row")
        prepared = copy.copy(self)
        prepared.recipe = replace(
            self.recipe,
            link="identity" if labels is None else "softmax",
            device=device,
            profile=profile,
            arity=1 if inputs.example.keys else len(inputs.example.tensors),
            keys=inputs.example.keys,
        )
        weights = None if sample_weight is None else to_numpy(sample_weight)
        weights = checked_sample_weight(weights, len(inputs))
        y = np.zeros(len(inputs)) if y is None else y
        return prepared, Rows(replace(forward.cached(), labels=labels), y, weights, loss)

    def search(self, rows: Rows, rng: np.random.Generator) -> Search:
        return GradientSearch(self.recipe, rows, rng)

    def stages(self, fold: Fold) -> Iterator[Stage]:
        """Networks overfit their training rows, so their weights are solved on the held-out."""
        if fold.start is not None and fold.all_rows is not None:
            raise ValueError(
                "a random share of the rows would include some that init was trained on, and the "
                "weights would reward its overfitting; give validation=(X, y), rows that it was "
                "not trained on"
            )
        search, rows = self.search(fold.train, fold.rng), fold.held_out or fold.train
        if fold.held_out and fold.start is None and self._solves_head(fold.all_rows or fold.train):
            search = HeadSearch(self.recipe, fold)
            rows = search.weighed
        return grow_rounds(search, replace(fold, train=rows, held_out=None, all_rows=None))

    def _solves_head(self, rows: Rows) -> bool:
        recipe = self.recipe
        untuned = recipe.learning_rate is recipe.batch_size is recipe.steps is None
        alone = len({name.rpartition(".")[0] for name in recipe.names}) == 1
        return untuned and alone and can_solve_head(recipe, rows) and not rows.X.source.random

    @property
    def code(self) -> Network:
        return self.network

    def components(self, basis: Any) -> Components:
        if not isinstance(basis, Networks):
            raise ValueError(
                f"make the basis with TorchModel.basis; this is a {type(basis).__name__}"
            )
        return replace(basis, model=self.network, **self.recipe.settings)

    def _matching(self, pattern: str, among: Iterable[str]) -> list[str]:
        if not isinstance(pattern, str):
            raise TypeError(f"parameters are chosen by name, not by {type(pattern).__name__}")
        aliases = self.network.aliases.items()
        hit = {name for key, name in aliases if fnmatchcase(f"{key}.", f"{pattern}.*")}
        if not hit.intersection(among):
            names = list(among)
            shown = names if len(names) <= 12 else [*names[:4], "...", *names[-8:]]
            raise ValueError(f"{pattern!r} names none of the parameters {', '.join(shown)}")
        return [name for name in among if name in hit]

    def _by_tensor(self, scale: Any, usual: Sequence[str]) -> Array:
        names = self.recipe.names
        by_name = dict.fromkeys(usual, scale)
        if isinstance(scale, Mapping):
            by_name = {n: value for key, value in scale.items() for n in self._matching(key, names)}
        if not by_name.keys() & names:
            raise ValueError(f"the scale {scale} applies to none of {', '.join(names)}; name some")
        return np.array([by_name.get(name, 0) for name in names], dtype=np.float64)

    def _checked(self, checkpoint: Any, number: int) -> State:
        """The tensors of a checkpoint, which may leave out those that do not vary."""
        network = self.network
        given = checkpoint.state_dict() if isinstance(checkpoint, nn.Module) else checkpoint
        if not isinstance(given, Mapping):
            raise TypeError(f"checkpoint {number} is a {type(given).__name__}, not a state dict")
        if missing := [name for name in self.recipe.names if name not in given]:
            raise ValueError(f"checkpoint {number} lacks {', '.join(missing)}")
        if unknown := given.keys() - network.module.state_dict().keys():
            raise ValueError(f"checkpoint {number} has {sorted(unknown)}, which the module lacks")
        state = {}
        for name, own in (network.parameters | network.buffers).items():
            # A copy, since a generator may yield the same tensors again as it trains.
            state[name] = tensor = torch.as_tensor(given.get(name, own)).detach().to(own, copy=True)
            problem = None
            if tensor.shape != own.shape:
                problem = f"has shape {tuple(tensor.shape)}; the module's has {tuple(own.shape)}"
            elif name in self.recipe.names:
                problem = None if tensor.isfinite().all() else "is not finite"
            elif name in network.parameters and not torch.equal(tensor, own):
                problem = "differs from the module's, but is not among the parameters that vary"
            if problem:
                raise ValueError(f"{name} of checkpoint {number} {problem}")
        return {name: state[name] for name in (*self.recipe.names, *network.buffers)}


def _require_logits(profile: Profile) -> None:
    if profile.outputs in ((), (1,)):
        raise ValueError("this loss needs one logit a class; for one, use loss='logistic'")
    if profile.probabilities:
        raise ValueError("the module must return logits, not probabilities; remove its softmax")


def _checked_targets(y: Array | None, outputs: tuple[int, ...], loss: Loss) -> Array:
    if y is None:
        raise ValueError(f"the {loss.name} loss needs y, or an X that holds targets")
    if outputs in ((), (1,)) and y.shape[1:] in ((), (1,)):
        y = y.reshape(-1, *outputs)
    elif y.ndim == 1 and y.dtype.kind in "biu" and loss.of_residual:
        raise ValueError(
            f"y has shape {y.shape}, but each output has shape {outputs}; if y holds class "
            "numbers, use loss='log_score'"
        )
    return loss.checked_targets(y, outputs)
