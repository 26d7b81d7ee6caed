"""Small modules of many kinds, data for them, and the plain loop that they are checked against."""

import numpy as np
import torch
from torch import nn

import distspace as ds
from distspace.models.pytorch.inputs import as_inputs
from distspace.models.pytorch.network import copy_module


class Custom(nn.Module):
    """Layers, and a function of them and the input."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def perceptron(outputs=3, width=8):
    return nn.Sequential(nn.Linear(4, width), nn.ReLU(), nn.Linear(width, outputs))


def residual(x, first, inner, last):
    h = first(x.view(x.size(0), -1) / 2)
    skipped = h.relu() + torch.tanh(inner(h)) * h
    return 1 - last(nn.functional.gelu(skipped)).squeeze(-1)


def in_place(x, first, inner, last):
    h = nn.functional.relu(first(x), inplace=True)
    h += inner(h).sigmoid_()
    return last(nn.functional.leaky_relu(h, 0.3))


def tied():
    module = nn.Sequential(nn.Linear(4, 4), nn.Softmax(1), nn.Linear(4, 4), nn.Linear(4, 3))
    module[2].weight = module[0].weight
    return module


def normalised():
    layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 3)
    module = nn.Sequential(*layers)
    module(torch.randn(50, 4) + 1)  # moves the running statistics
    return module


def recurrent(cell):
    layers = cell(2, 5, batch_first=True), nn.Linear(5, 3)
    return Custom(lambda x, cell, last: last(cell(x)[0][:, -1]), *layers)


def pooling(flatten):
    layers = nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Linear(8, 3)
    return Custom(lambda x, conv, pool, last: last(flatten(pool(conv(x)))), *layers)


def strided():
    layers = nn.Conv2d(2, 5, (3, 2), 2, 1, bias=False), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    same = nn.Conv2d(5, 3, 3, padding="same", dilation=2), nn.Flatten(2), nn.Conv1d(3, 2, 2)
    return nn.Sequential(*layers, *same, nn.ReLU(), nn.Flatten(), nn.Linear(6, 3))


def curves():
    norm = nn.BatchNorm1d(2, affine=False)
    first = norm, nn.Flatten(), nn.Linear(6, 7), nn.LayerNorm(7), nn.GELU(), nn.Linear(7, 5)
    last = nn.Tanh(), nn.ReLU(), nn.Linear(5, 5), nn.SiLU(), nn.Sigmoid(), nn.Linear(5, 3)
    norm(3 * torch.randn(50, 2, 3) + 1)
    return nn.Sequential(*first, *last)


def skipping(x, first, inner, last):
    h = first(x)
    return last((h + inner(h.relu())).relu_())


def three(function, outputs):
    return Custom(function, nn.Linear(4, 6), nn.Linear(6, 6, bias=False), nn.Linear(6, outputs))


MODULES = {  # the module, and the shape of a row
    "perceptron": (perceptron, (4,)),
    "float64": (lambda: perceptron().double(), (4,)),
    "residual": (lambda: three(residual, 1), (2, 2)),
    "in place": (lambda: three(in_place, 3), (4,)),
    "skipping": (lambda: three(skipping, 5), (4,)),
    "strided": (strided, (2, 7, 6)),
    "curves": (curves, (2, 3)),
    "tied": (tied, (4,)),
    "batch norm": (normalised, (4,)),
    "gru": (lambda: recurrent(nn.GRU), (6, 2)),
    "lstm": (lambda: recurrent(nn.LSTM), (6, 2)),
    "pooling": (lambda: pooling(nn.Flatten()), (1, 6, 6)),
    "pooling, view": (lambda: pooling(lambda h: h.view(len(h), -1)), (1, 6, 6)),
    "overwrites": (lambda: Custom(lambda x, net: net(x.mul_(2)), perceptron()), (4,)),
    "branches": (
        lambda: Custom(lambda x, net: net(x) if net(x).isfinite().all() else x, perceptron()),
        (4,),
    ),
    "attention": (
        lambda: Custom(
            lambda x, layer: layer(x).mean(1), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        ),
        (5, 4),
    ),
}


def made(name, rows=40):
    torch.manual_seed(0)
    make, shape = MODULES[name]
    module = make()
    return module, torch.randn(rows, *shape, dtype=next(module.parameters()).dtype)


def classes(rows=300, seed=0):
    X = torch.randn(rows, 4, generator=torch.Generator().manual_seed(seed))
    return X, (X[:, :3] + 0.3 * X[:, 3:] * X[:, 1:]).argmax(1)


def profile_of(module, X, parameters=None):
    model = ds.TorchModel(module, parameters)
    return model.network.profile(as_inputs(X)[0].example, model.recipe.names, torch.device("cpu"))


def varied(model):
    """A basis of every kind of component."""
    return model.basis(gaussian=[0.1, 0.3], dropconnect=0.2, dropout=0.3, draws=3)


@torch.no_grad()
def plain_outputs(module, states, X):
    module, outputs = copy_module(module).eval(), []
    for state in states:
        module.load_state_dict(state)
        outputs.append(module(X.clone()))
    return torch.stack(outputs, dim=1)


def plain_columns(module, components, X, link=lambda outputs: outputs):
    columns = []
    for index, count in enumerate(components.draws):
        states = components.state_dicts(np.full(count, index), np.arange(count))
        columns.append(link(plain_outputs(module, states, X)).mean(1))
    return torch.stack(columns, dim=1).cpu().numpy()
