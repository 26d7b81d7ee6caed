"""What the distribution is compared with: training the parameters themselves."""

import numpy as np
import torch


def tensor(values):
    return torch.as_tensor(np.asarray(values), dtype=torch.float32)


def train(parameters, objective, optimiser, rate, steps):
    """`steps` steps, with the rate decaying to zero on a cosine."""
    if optimiser == "Adam":
        method = torch.optim.Adam(parameters, lr=rate, fused=True)
    else:
        method = torch.optim.SGD(parameters, lr=rate, momentum=0.9)
    for step in range(steps):
        method.param_groups[0]["lr"] = rate * (1 + np.cos(np.pi * step / steps)) / 2
        method.zero_grad()
        objective().backward()
        method.step()


def predictor(forward):
    return lambda X: forward(tensor(X)).detach().numpy()


def deep_network(X, y, rate=3e-3, steps=4000):
    """A 3 × 64 ReLU network, trained on all the rows at each step."""
    torch.manual_seed(0)
    layers = []
    for width in (X.shape[1], 64, 64):
        layers += [torch.nn.Linear(width, 64), torch.nn.ReLU()]
    network = torch.nn.Sequential(*layers, torch.nn.Linear(64, 1), torch.nn.Flatten(0))
    X, y = tensor(X), tensor(y)
    train(network.parameters(), lambda: ((network(X) - y) ** 2).mean(), "Adam", rate, steps)
    return predictor(network)


METHODS = ("SGD", "Adam", "particles")
RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)


def hidden_layer(X, y, width, method, rate, steps, amplitude, starts=1, seed=0):
    """One hidden layer of ReLU units, from several starts at once. Integer `y` are classes.

    "particles" are equal point masses in the mixture's own box, moved by Adam. Otherwise the layer
    is unconstrained, with PyTorch's usual initialisation. Predictions have shape (starts, N, ...).
    """
    torch.manual_seed(seed)
    classes = y.dtype.kind == "i"
    outputs, inputs, particles = y.max() + 1 if classes else 1, X.shape[1], method == "particles"

    def uniform(limit, *shape):
        return (limit * (2 * torch.rand(starts, *shape) - 1)).requires_grad_()

    directions, offsets = uniform(inputs**-0.5, inputs, width), uniform(inputs**-0.5, 1, width)
    signs, level = uniform(width**-0.5, width, outputs), uniform(width**-0.5, 1, outputs)

    def forward(X):
        hidden = torch.relu(X @ directions - offsets)
        return (
            hidden @ signs * (amplitude / width) if particles else hidden @ signs + level
        ).squeeze(2)

    def objective():
        if particles:
            directions.data.clamp_(-1, 1), signs.data.clamp_(-1, 1)
        if classes:
            losses = torch.nn.functional.cross_entropy(forward(rows).flatten(0, 1), targets)
            return starts * losses
        return starts * ((forward(rows) - targets) ** 2).mean()

    rows, targets = tensor(X), torch.as_tensor(y).repeat(starts) if classes else tensor(y)
    train(
        [directions, offsets, signs, level],
        objective,
        "SGD" if method == "SGD" else "Adam",
        rate,
        steps,
    )
    return predictor(forward)


def best_rate(score):
    """The learning rate of the lowest `score(rate)`. A run that diverged scores NaN."""
    return RATES[np.nanargmin([score(rate) for rate in RATES])]


def random_features(X, width, rng):
    """A constant, and ReLU units that bend at random training rows."""
    directions = rng.normal(size=(width, X.shape[1]))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    offsets = (directions * X[rng.integers(len(X), size=width)]).sum(axis=1)
    return lambda X: np.column_stack([np.maximum(X @ directions.T - offsets, 0), np.ones(len(X))])
