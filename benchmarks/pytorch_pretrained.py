"""Pretrained models: the head beside logistic regression, and the last block beside AdamW.

    python -m benchmarks.pytorch_pretrained {reviews,titles,fashion} {head,block} [--messy FOLDER]

The models are loaded by name from Hugging Face. The peers keep the frozen part's results by hand.
The test rows are only scored; `--spare` scores other rows instead, for making choices.
"""

import argparse
import copy
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from sklearn.linear_model import LogisticRegressionCV
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits
from torch import nn

import distspace as ds
from benchmarks.measuring import clocked
from benchmarks.pytorch import adam, ensemble, log_loss, report, scores, tempered
from examples.fashion_data import load

RATES, BATCH_SIZE, PATIENCE = (1e-4, 3e-4, 1e-3), 32, 3
ADAMW = {"batch_size": BATCH_SIZE, "patience": PATIENCE, "decay": 0.01}


class Text:
    """BERT with two layers of 128 units, on a column of text."""

    name = "google/bert_uncased_L-2_H-128_A-2"
    block = ("bert.encoder.layer.1", "bert.pooler", "classifier")

    def __init__(self, table, column, labels, tokens, seconds):
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.name)
        options = {"padding": True, "truncation": True, "max_length": tokens}
        self.X = dict(tokenizer(list(table[column]), return_tensors="pt", **options))
        self.y, self.seconds = torch.tensor(np.asarray(labels, np.int64)), seconds
        self.pool, self.test = np.arange(3500), np.arange(3500, 5000)
        self.rows = 2500

    def module(self):
        load = transformers.AutoModelForSequenceClassification.from_pretrained
        return load(self.name, num_labels=int(self.y.max()) + 1).eval()

    def features(self, module, x):
        return module.bert(**x).pooler_output

    def before_block(self, module, x):
        """The last layer's input, with the mask as one more unit."""
        hidden = module.bert.embeddings(x["input_ids"], x["token_type_ids"])
        hidden = module.bert.encoder.layer[0](hidden, x["attention_mask"][:, None, None] > 0)
        return torch.cat([hidden, x["attention_mask"][..., None]], dim=2)

    def from_block(self, module):
        bert = module.bert
        return Masked(bert.encoder.layer[1], bert.pooler, module.dropout, module.classifier)


class Masked(nn.Module):
    def __init__(self, layer, *others):
        super().__init__()
        self.layer, self.others = layer, nn.Sequential(*others)

    def forward(self, x):
        return self.others(self.layer(x[..., :-1].contiguous(), x[:, None, None, :, -1] > 0))


class Fashion:
    """ResNet-18, on images that are enlarged to 64 pixels."""

    name, rows, seconds = "microsoft/resnet-18", 2000, 20
    block = ("resnet.encoder.stages.3.layers.1", "classifier")

    def __init__(self):
        (images, labels), (test_images, test_labels) = load("train"), load("t10k")
        images = torch.tensor(np.concatenate([images[:4000], test_images[:2000]]))[:, None] / 255
        images = nn.functional.interpolate(images, 64, mode="bilinear")
        self.X = {"pixel_values": ((images - 0.45) / 0.225).expand(-1, 3, -1, -1)}
        self.y = torch.tensor(np.concatenate([labels[:4000], test_labels[:2000]]))
        self.pool, self.test = np.arange(4000), np.arange(4000, 6000)

    def module(self):
        load = transformers.AutoModelForImageClassification.from_pretrained
        return load(self.name, num_labels=10, ignore_mismatched_sizes=True).eval()

    def features(self, module, x):
        return module.resnet(self.laid_out(x)).pooler_output.flatten(1)

    def laid_out(self, x):
        return x["pixel_values"].contiguous(memory_format=torch.channels_last)

    def before_block(self, module, x):
        *stages, last = module.resnet.encoder.stages
        front = nn.Sequential(module.resnet.embedder, *stages, last.layers[0])
        return front(self.laid_out(x)).contiguous()

    def from_block(self, module):
        resnet = module.resnet
        return nn.Sequential(resnet.encoder.stages[3].layers[1], resnet.pooler, module.classifier)


def task_named(name, messy):
    if name == "fashion":
        return Fashion()
    file = "food_reviews" if name == "reviews" else "employee_salaries"
    table = pd.read_csv(Path(messy, f"{file}.csv.gz")).sample(5000, random_state=0)
    if name == "reviews":
        return Text(table, "review", table["target"] == "great", tokens=64, seconds=15)
    fifths = pd.qcut(table["target"], 5, labels=False)
    return Text(table, "employee_position_title", fifths, tokens=16, seconds=8)


def picked(task, rows):
    return {key: values[rows] for key, values in task.X.items()}


@torch.no_grad()
def in_batches(function, X):
    parts = zip(*(values.split(64) for values in X.values()), strict=True)
    return torch.cat([function(dict(zip(X, part, strict=True))) for part in parts])


def count(module):
    return sum(tensor.numel() for tensor in module.parameters())


def head(task, seed, rows, test):
    """For each method: its name, its probabilities on `test`, its time and its passes."""
    module, X, y = task.module(), picked(task, rows), task.y[rows]

    def features(X):
        return in_batches(lambda x: task.features(module, x), X).numpy()

    training, passing = clocked(features, X)
    options = {"scoring": "neg_log_loss", "max_iter": 1000, "l1_ratios": (0,)}
    options |= {"Cs": np.logspace(-4, 2, 10), "use_legacy_attributes": False}
    tested, forward = clocked(features, test, repeats=2)
    for name, scaler in (("", StandardScaler(with_std=False)), (", scaled", StandardScaler())):
        scaled = scaler.fit_transform(training)
        with threadpool_limits(1):  # on two, its OpenMP and BLAS pools contend: ten times slower
            peer, spent = clocked(LogisticRegressionCV(**options).fit, scaled, y.numpy())
        predicted = peer.predict_proba(scaler.transform(tested))
        yield f"Logistic regression{name}", predicted, passing + spent, 1

    def fit():
        model = ds.TorchModel(module, "classifier")
        return ds.fit(model, X, y, loss="log_score", random_state=seed)

    mix, spent = clocked(fit)
    predicted, predicting = clocked(mix.predict, test, repeats=2)
    yield "distspace", predicted, spent, mix.components.draws.sum()
    sizes = count(mix.to_torch()) / count(module)
    print(f"predict takes {predicting / forward:.2f} forward passes; {sizes:.4f}× the parameters")


def block(task, seed, rows, test):
    """As `head`. Every method trains on the same four fifths, and makes its choices on the rest."""
    module, parts = task.module(), np.split(rows, [len(rows) * 4 // 5])
    training, held_out = ((picked(task, part), task.y[part]) for part in parts)

    def fit():
        model, options = ds.TorchModel(module, task.block), {"max_seconds": task.seconds}
        return ds.fit(
            model, *training, loss="log_score", validation=held_out, random_state=seed, **options
        )

    mix, ours = clocked(fit)
    yield "distspace", mix.predict(test), ours, mix.components.draws.sum()

    def before(X):
        return in_batches(lambda x: task.before_block(module, x), X)

    def fresh():
        tail = copy.deepcopy(task.from_block(module))
        nn.init.normal_(list(tail.parameters())[-2], std=0.02)
        return tail

    start = time.perf_counter()
    training, held_out = ((before(X), y) for X, y in (training, held_out))
    passing, test = time.perf_counter() - start, before(test)
    # The rate is chosen on the first seed's held-out rows, and that time is not charged.
    rates = [task.rate] if hasattr(task, "rate") else RATES
    singles = {rate: adam(fresh(), training, held_out, rate, **ADAMW) for rate in rates}
    task.rate = min(singles, key=lambda rate: log_loss([singles[rate][0]], held_out))
    single, spent = singles[task.rate]
    yield "AdamW, tempered", tempered([single], held_out, test), passing + spent, 1

    def member(deadline):
        return adam(fresh(), training, held_out, task.rate, deadline, **ADAMW)[0]

    members, spent = ensemble(single, member, passing + spent, 2 * ours, held_out)
    yield "An ensemble, twice the time", tempered(members, held_out, test), spent, len(members)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["reviews", "titles", "fashion"])
    parser.add_argument("varying", choices=["head", "block"])
    parser.add_argument("--messy", help="the folder of food_reviews and employee_salaries.csv.gz")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--spare", action="store_true")
    options = parser.parse_args()
    task, results = task_named(options.task, options.messy), defaultdict(list)
    torch.optim.Adam(nn.Linear(1, 1).parameters())  # PyTorch's first optimiser imports much
    for seed in options.seeds:
        torch.manual_seed(seed)
        rows, spare = np.split(np.random.default_rng(seed).permutation(task.pool), [task.rows])
        test = spare if options.spare else task.test
        compare = head if options.varying == "head" else block
        for name, predicted, *costs in compare(task, seed, rows, picked(task, test)):
            results[name].append((*scores(predicted, task.y[test]), *costs))
            print(f"seed {seed}, {name}:", *np.round(results[name][-1], 4), flush=True)
    print("AdamW's rate:", getattr(task, "rate", None))
    report(results)


if __name__ == "__main__":
    main()
