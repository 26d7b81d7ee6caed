"""Text columns."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score

import distspace as ds
from distspace.tables.schema import words

ALPHABETS = {
    "latin": ("abcdefghiklmnoprstuvz", " "),
    "cyrillic": ("абвгдежзиклмнопрстуф", " "),
    "unspaced": ("".join(map(chr, range(0x4E00, 0x4E80))), ""),
}


def reviews(rows, script="latin", seed=0):
    """Texts of twelve words, and whether more of them are kind than unkind."""
    (letters, space), rng = ALPHABETS[script], np.random.default_rng(0)
    lexicon = np.array(["".join(rng.choice(list(letters), 5 if space else 2)) for _ in range(300)])
    drawn = np.random.default_rng(seed).integers(300, size=(rows, 12))
    drawn[:, 0] %= 20
    tone = ((drawn < 10) * 1.0 - ((drawn >= 10) & (drawn < 20))).sum(axis=1)
    return pd.DataFrame({"review": [space.join(own) for own in lexicon[drawn]]}), tone > 0


def classify(X, y, **options):
    return ds.DistributionClassifier("fast", **options).fit(X, y)


@pytest.fixture(scope="module")
def fitted():
    return classify(*reviews(1200))


@pytest.mark.parametrize("script", ALPHABETS)
def test_words_are_read_by_default_in_any_script(script):
    model, (X, y) = classify(*reviews(1200, script)), reviews(500, script, seed=1)
    assert model.columns_[0].kind == "text"
    assert roc_auc_score(y, model.predict_proba(X)[:, 1]) > 0.9


def test_a_word_never_seen_and_letter_case_change_nothing(fitted):
    X = reviews(50, seed=1)[0]
    wanted = fitted.predict_proba(X)
    assert np.array_equal(fitted.predict_proba(X["review"].str.upper().to_frame()), wanted)
    assert np.array_equal(fitted.predict_proba(X + " ψψψψ"), wanted)
    assert np.isfinite(fitted.predict_proba(pd.DataFrame({"review": [None, "", "ψ"]}))).all()


def test_a_file_and_a_compressed_copy_read_the_words(fitted, tmp_path):
    X, y = reviews(400, seed=1)
    ds.save(fitted, tmp_path / "model.dsm")
    assert np.array_equal(ds.load(tmp_path / "model.dsm").predict_proba(X), fitted.predict_proba(X))
    assert roc_auc_score(y, fitted.compress(20, reviews(400)[0]).predict_proba(X)[:, 1]) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_words_that_say_nothing_do_not_flatter_the_score(seed):
    model = classify(reviews(800)[0], np.random.default_rng(seed).random(800) < 0.5, cv=4)
    assert 0.68 < model.oof_error_ < 0.7
    assert model.predict_proba(reviews(300, seed=1)[0]).std() < 0.06


def test_dirty_labels_share_what_their_clean_spellings_learned():
    rng, jobs = np.random.default_rng(0), ["engineer", "librarian", "firefighter", "accountant"]

    def table(rows):
        kinds, spots = rng.integers(4, size=rows), rng.integers(8, size=rows)
        slips = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (rows, 2))
        cells = zip(kinds, spots, slips, strict=True)
        typed = [jobs[k][:at] + "".join(slip) + jobs[k][at + 1 :] for k, at, slip in cells]
        return pd.DataFrame({"job": typed}), kinds

    (X, y), (new, wanted) = table(600), table(200)
    assert classify(X, y).score(new, wanted) > 0.95


@pytest.mark.parametrize("spell", ["user-{:08x}".format, "{:b}".format, "order {}".format])
def test_an_identifier_is_ignored(spell):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=300), "id": list(map(spell, rng.permutation(300)))})
    with pytest.warns(ds.ColumnWarning, match="'id'"):
        model = classify(X, X["x"] > 0)
    assert model.columns_[1].kind != "text"


def test_text_can_be_named_but_must_be_a_column():
    X = pd.DataFrame({"note": ["very good", "good enough", "very bad", "bad enough"] * 20})
    model = classify(X, X["note"].str.contains("good"), text=["note"])
    assert model.columns_[0].kind == "text"
    with pytest.raises(ValueError, match="nope"):
        classify(X, X["note"].str.contains("good"), text=["nope"])


def test_the_terms_are_those_of_a_plain_tf_idf(monkeypatch):
    monkeypatch.setattr(words, "BLOCK_CHARACTERS", 500)
    texts = reviews(60)[0]["review"].tolist()

    def terms(text):
        split, padded = text.split(), f" {text} "
        pieces = [padded[i : i + n] for n in (3, 4) for i in range(len(padded) - n + 1)]
        return [*zip(split), *pairwise(split), *((p, 0) for p in pieces)]

    plain = TfidfVectorizer(analyzer=lambda t: list(map(str, terms(t))), min_df=2, binary=True)
    wanted, vocabulary = plain.fit_transform(texts).toarray(), words.Vocabulary.fit(texts)
    found = np.vstack([vocabulary.matrix(*own).toarray() for own in vocabulary.find(texts)])
    assert found @ found.T == pytest.approx(wanted @ wanted.T, abs=1e-5)
