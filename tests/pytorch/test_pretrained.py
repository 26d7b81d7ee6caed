"""Hugging Face models as they come. Each is built from a tiny configuration, with no download."""

import copy
import re
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from numpy.testing import assert_allclose
from pytorch.modules import profile_of
from torch import nn
from torch.utils import data

import distspace as ds

SIZES = {"vocab_size": 12, "pad_token_id": 0, "initializer_range": 0.3}
LAYERS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2} | SIZES
WIDE = LAYERS | {"intermediate_size": 16}
CONFIGS = {
    "bert": lambda: hf.BertConfig(**WIDE),
    "distilbert": lambda: hf.DistilBertConfig(**LAYERS, hidden_dim=16),
    "roberta": lambda: hf.RobertaConfig(**WIDE),
    "gpt2": lambda: hf.GPT2Config(**LAYERS, bos_token_id=1, eos_token_id=1),
    "llama": lambda: hf.LlamaConfig(**WIDE),
}

rng = np.random.default_rng(0)
TEXTS = [rng.integers(2, 12, rng.integers(3, 9)).tolist() for _ in range(120)]
Y = torch.tensor([text[0] % 2 for text in TEXTS])
ROWS = [{"input_ids": text, "labels": label} for text, label in zip(TEXTS, Y, strict=True)]


def padded(rows, side="right"):
    texts = [torch.tensor(row["input_ids"]) for row in rows]
    ids = nn.utils.rnn.pad_sequence(texts, batch_first=True, padding_side=side)
    labels = torch.stack([row["labels"] for row in rows])
    return hf.BatchEncoding({"input_ids": ids, "attention_mask": 1 * (ids > 0), "labels": labels})


LABELLED = padded(ROWS)
X = hf.BatchEncoding({key: LABELLED[key] for key in ("input_ids", "attention_mask")})


def classifier(name="bert"):
    torch.manual_seed(0)
    return hf.AutoModelForSequenceClassification.from_config(CONFIGS[name]()).eval()


def fitted(model, *rows, **options):
    return ds.fit(model, *rows, loss="log_score", max_steps=1, random_state=0, **options)


@torch.no_grad()
def plain_mean(module, mix, inputs):
    module, total = copy.deepcopy(module).eval(), 0
    for index, count in enumerate(mix.components.draws):
        for state in mix.components.state_dicts(np.full(count, index), np.arange(count)):
            module.load_state_dict(state)
            total += module(**inputs).logits.softmax(1).numpy() * mix.weights[index] / count
    return total


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(ROWS)


BY_LENGTH = [[at for at, text in enumerate(TEXTS) if len(text) == n] for n in range(3, 9)]
TENSORS = [row | {"input_ids": torch.tensor(row["input_ids"])} for row in ROWS]
WAYS = {
    "BatchEncoding": (X, Y),
    "dict with labels": (dict(LABELLED),),
    "dict of lists": ({key: values.tolist() for key, values in X.items()}, Y.tolist()),
    "tuple": (tuple(X.values()), Y),
    "TensorDataset": (data.TensorDataset(*LABELLED.values()),),
    "pairs of a dict": (data.DataLoader(ROWS, 16, collate_fn=lambda r: split(padded(r))),),
    "padding loader": (data.DataLoader(ROWS, 16, shuffle=True, collate_fn=padded),),
    "padding stream": (data.DataLoader(Stream(), 4, collate_fn=padded),),
    "single rows": (data.DataLoader(TENSORS, shuffle=True),),
    "batches by length": (data.DataLoader(TENSORS, batch_sampler=BY_LENGTH),),
}


def split(batch):
    return batch, batch.pop("labels")


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_give_the_rows_gives_one_answer(way):
    module, rows = classifier(), WAYS[way]
    model = ds.TorchModel(module, "classifier")
    expected = plain_mean(module, fitted(model, X, Y, validation=LABELLED), X)
    mix = fitted(model, *rows, validation=rows if len(rows) == 2 else rows[0])
    order = np.concatenate(BY_LENGTH) if way == "batches by length" else slice(None)
    assert_allclose(mix.predict(rows[0]), expected[order], atol=0.03)
    assert_allclose(mix.predict(rows[0]), plain_mean(module, mix, X)[order], atol=1e-4)


def test_a_dataset_without_targets_loses_no_input():
    mix = fitted(ds.TorchModel(classifier(), "classifier"), tuple(X.values()), Y)
    assert_allclose(mix.predict(data.TensorDataset(*X.values())), mix.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "parameters", "kept"),  # the numbers that are kept for a row of 8 tokens
    [
        ("bert", ["classifier"], 16),
        ("bert", ["bert.encoder.layer.1", "bert.pooler", "classifier"], 8 * 16),
        ("distilbert", ["pre_classifier", "classifier"], 16),
        ("distilbert", ["*.layer.1", "*classifier"], 8 * 16),
        ("roberta", ["classifier"], 16),
        ("gpt2", ["*.h.1", "score"], 8 * 16),
        ("llama", ["*.layers.1", "score"], 8 * 16 + 2 * 8 * 8),
    ],
)
def test_text_models_keep_little_and_predict_as_their_draws_do(name, parameters, kept, tmp_path):
    module, loader = classifier(name), data.DataLoader(ROWS, 8, collate_fn=padded)
    mix = fitted(ds.TorchModel(module, parameters, steps=40, learning_rate=0.01), loader)
    assert mix.loss < mix.history.loss[0]
    prefix, spool = mix.rows.X.cache
    assert next(spool.read([mix.rows.X.rows[:1]])).entries == kept + 2 * 8
    ds.save(mix, tmp_path / "mix.dsm", frozen=False)
    mix = ds.load(tmp_path / "mix.dsm", model=module)
    assert mix.components.skipped == prefix.skipped
    expected = plain_mean(module, mix, X)
    assert_allclose(mix.predict(loader), expected, atol=1e-4)
    assert_allclose(mix.to_torch()(**X).detach(), expected, atol=1e-4)
    left = padded(ROWS, "left")
    assert_allclose(mix.predict(left), plain_mean(module, mix, left), atol=1e-4)


def test_lora_adapters_learn_with_the_defaults():
    settings = peft.LoraConfig(task_type="SEQ_CLS", r=4, target_modules=["query", "value"])
    module = peft.get_peft_model(classifier(), settings)
    mix = fitted(ds.TorchModel(module, steps=340), X, Y)
    assert all("lora_" in name or "classifier" in name for name in mix.components.parameters)
    assert mix.loss < 0.6 * mix.history.loss[0]
    assert_allclose(mix.predict(X), plain_mean(module, mix, X), atol=1e-4)


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(reentrant):
    module, varying = classifier(), ["bert.encoder.layer.1", "classifier"]
    module.gradient_checkpointing_enable({"use_reentrant": reentrant})
    mix = fitted(ds.TorchModel(module, varying, steps=60, learning_rate=0.01), X, Y)
    name = "bert.encoder.layer.1.output.dense.bias"
    assert np.abs(mix.components.parameters[name]).max() > 0.01


def test_an_image_model_keeps_neither_pixels_nor_its_backbones_statistics():
    torch.manual_seed(0)
    sizes = {"embedding_size": 4, "hidden_sizes": [4, 8], "depths": [1, 2], "layer_type": "basic"}
    module = hf.ResNetForImageClassification(hf.ResNetConfig(**sizes)).eval()
    images = {"pixel_values": torch.randn(120, 3, 16, 16) + Y[:, None, None, None]}
    block = "resnet.encoder.stages.1.layers.1"
    mix = fitted(ds.TorchModel(module, [block, "classifier"], steps=40), images, Y)
    assert next(mix.rows.X.cache[1].read([mix.rows.X.rows[:1]])).entries == 8 * 2 * 2
    assert_allclose(mix.predict(images), plain_mean(module, mix, images), atol=1e-4)
    (draw,) = mix.sample(1, random_state=0)
    moved = [key for key, value in module.state_dict().items() if not value.equal(draw[key])]
    assert all(key.startswith((block, "classifier")) for key in moved)


def test_an_output_is_picked_by_a_function_that_load_asks_for_again(tmp_path):
    module, path = classifier().bert, tmp_path / "mix.dsm"
    with pytest.raises(ValueError, match="output= function"):
        ds.fit(ds.TorchModel(module), X, Y)
    model = ds.TorchModel(module, "pooler", output=lambda out: out.pooler_output[:, 0], steps=40)
    mix = ds.fit(model, X, Y, max_steps=1, random_state=0)
    assert mix.loss < mix.history.loss[0]
    ds.save(mix, path)
    assert_allclose(ds.load(path, model=model).to_torch()(X).detach(), mix.predict(X), atol=1e-5)
    with pytest.raises(ValueError, match=r"TorchModel\(module, output="):
        ds.load(path, model=module)


def test_a_module_may_take_the_whole_mapping():
    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = classifier()

        def forward(self, features):
            return {"logits": self.inner(**features).logits}

    assert profile_of(Wrapper(), X, "inner.classifier").head == "inner.classifier"
    wrapped = fitted(ds.TorchModel(Wrapper(), "inner.classifier"), X, Y)
    plain = fitted(ds.TorchModel(classifier(), "classifier"), X, Y)
    assert_allclose(wrapped.to_torch()(X).detach(), plain.predict(X), atol=1e-4)


def test_the_manuals_recipe_runs(monkeypatch, tmp_path):
    page = Path(__file__).parents[2].joinpath("docs", "pytorch.md").read_text(encoding="utf-8")
    (recipe,) = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    torch.manual_seed(0)
    module = hf.BertForSequenceClassification(hf.BertConfig(**WIDE | {"num_hidden_layers": 6}))
    monkeypatch.setattr(hf.AutoTokenizer, "from_pretrained", lambda _: lambda *_, **__: X)
    loader = hf.AutoModelForSequenceClassification
    monkeypatch.setattr(loader, "from_pretrained", lambda *_, **__: module)
    monkeypatch.chdir(tmp_path)
    names = {"ds": ds, "texts": TEXTS, "labels": Y.tolist()}
    exec(recipe.replace("max_seconds=120", "max_seconds=0.3"), names)
    for fit in ("head", "block", "lora"):
        assert names[fit].loss <= names[fit].history.loss[0]
    assert_allclose(names["loaded"].predict(X), names["head"].predict(X))


def test_an_input_that_was_fitted_on_cannot_be_left_out():
    mix = fitted(ds.TorchModel(classifier(), parameters=["classifier"]), LABELLED)
    misspelt = {"input_ids": X["input_ids"], "attention_masks": X["attention_mask"]}
    for inputs in misspelt, X["input_ids"]:
        with pytest.raises(ValueError, match=r"lacks .*attention_mask"):
            mix.predict(inputs)
