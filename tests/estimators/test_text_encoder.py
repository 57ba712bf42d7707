"""Static embeddings, from a tiny Model2Vec model whose synonyms have nearly equal vectors."""

import pickle
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from model2vec import StaticModel
from numpy.testing import assert_allclose, assert_array_equal
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

import fastmll
from fastmll import MultiLabelClassifier, SoftmaxClassifier
from fastmll.cli import main
from fastmll.data.text.encoder import TextEncoder
from fastmll.data.text.tokenizers import tokenize_phrases
from fastmll.stages.stacker.evidence import embeddings

from ..helpers import run_python

TOPICS = {
    "bread": ["loaf", "baguette", "rye", "toast"],
    "drink": ["tea", "juice", "cider", "soda"],
    "fish": ["cod", "salmon", "tuna", "eel"],
    "cheese": ["brie", "gouda", "feta", "edam"],
}
FILLERS = [f"w{index}" for index in range(20)]
UNSEEN_TEXTS = ["w1 toast", "Soda w2", "w3, eel!"]


@pytest.fixture(scope="module")
def encoder_directory(tmp_path_factory):
    rng = np.random.default_rng(0)
    vectors = {"[UNK]": np.zeros(20)} | {word: rng.normal(0, 0.2, 20) for word in FILLERS}
    for name, words in TOPICS.items():
        center = rng.normal(size=20)
        vectors |= {word: center + rng.normal(0, 0.2, 20) for word in [name, *words]}
    vectors["##s"] = rng.normal(0, 0.1, 20)
    tokenizer = Tokenizer(models.WordPiece({token: i for i, token in enumerate(vectors)}))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    directory = tmp_path_factory.mktemp("encoder")
    StaticModel(np.float32(list(vectors.values())), tokenizer).save_pretrained(directory)
    return directory


def make_texts(n_rows=90):
    """No text has a topic's name or its last word, and none is about cheese."""
    rng = np.random.default_rng(1)
    classes = [list(TOPICS)[row % 3] for row in range(n_rows)]
    texts = [" ".join([*rng.choice(FILLERS, 3), rng.choice(TOPICS[c][:3])]) for c in classes]
    return texts, classes


TEXTS, CLASSES = make_texts()
TAGS = [[name] for name in CLASSES]


@pytest.fixture(scope="module")
def model(encoder_directory):
    return MultiLabelClassifier(text_encoder=encoder_directory, random_state=0).fit(TEXTS, TAGS)


def test_pooled_embeddings_agree_with_model2vec(encoder_directory):
    texts = ["Loafs, tea", "cod zzz w3 w3", "", "zzz"]
    encoder = TextEncoder.from_pretrained(encoder_directory)
    tokens = encoder.get_row_tokens(tokenize_phrases(texts))
    pooled = embeddings._pool_tokens(encoder, tokens, np.ones(1, np.float32))
    expected = StaticModel.from_pretrained(encoder_directory).encode(texts, normalize=True)
    assert_allclose(
        embeddings._normalize_rows(pooled), np.pad(expected, [(0, 0), (0, 12)]), atol=5e-3
    )


def test_encoder_generalizes_to_synonyms_that_no_row_has(model):
    assert model.predict_top_k(UNSEEN_TEXTS, 1)[0].ravel().tolist() == [0, 1, 2]
    plain = MultiLabelClassifier(random_state=0).fit(TEXTS, TAGS)
    assert (
        np.diag(model.predict_proba(UNSEEN_TEXTS) - plain.predict_proba(UNSEEN_TEXTS)).min() > 0.2
    )


@pytest.mark.parametrize("parameters", [{}, {"hidden_layer_sizes": 8, "n_members": 2}])
def test_softmax_uses_the_encoder(encoder_directory, parameters):
    model = SoftmaxClassifier(text_encoder=encoder_directory, random_state=0, **parameters)
    assert model.fit(TEXTS, CLASSES).predict(UNSEEN_TEXTS).tolist() == ["bread", "drink", "fish"]


@pytest.mark.parametrize("n_other_labels", [0, 5000])
def test_added_label_is_found_by_meaning_alone(model, n_other_labels):
    model = pickle.loads(pickle.dumps(model))
    model.add_labels({f"X{index}": FILLERS[index % 20] for index in range(n_other_labels)})
    model.add_labels(["cheese"])
    assert model.label_names_[model.predict_top_k(["gouda"], 1)[0].item()] == "cheese"


@pytest.mark.parametrize("label", [None, "fish"])
def test_explanation_sums_to_the_score_and_names_the_synonym(model, label):
    texts = [*UNSEEN_TEXTS, "", "zzz"]
    explanation = model.explain(texts, label)
    scores = model.decision_function(texts)
    assert_allclose(explanation.scores, scores[:, 2] if label else scores.max(axis=1), atol=1e-4)
    total = explanation.baseline + explanation.contributions.sum(axis=1)
    assert_allclose(total, explanation.scores, atol=1e-4)
    word, contribution = explanation.top(1)[2][0]
    assert word == "eel"
    assert contribution > 1
    assert abs(dict(explanation.top()[2]).get("!", 0)) < 1e-3


def test_partial_fit_starts_and_continues_with_an_encoder(encoder_directory):
    model = MultiLabelClassifier(text_encoder=encoder_directory, random_state=0)
    for start in 0, 45:
        model.partial_fit(TEXTS[start : start + 45], TAGS[start : start + 45])
        assert model.predict_top_k(UNSEEN_TEXTS, 1)[0].ravel().tolist() == [0, 1, 2]
    assert model.model_.stacker.evidence["embeddings"].gram.trace() == pytest.approx(90)


@pytest.mark.parametrize(("serving", "tolerance"), [(False, 0), (True, 0.02)])
def test_saved_model_needs_only_its_own_file(encoder_directory, tmp_path, serving, tolerance):
    directory = shutil.copytree(encoder_directory, tmp_path / "encoder")
    model = MultiLabelClassifier(text_encoder=directory, random_state=0).fit(TEXTS, TAGS)
    model.save(tmp_path / "model", serving=serving)
    shutil.rmtree(directory)
    loaded = fastmll.load_model(tmp_path / "model")
    expected = model.decision_function(UNSEEN_TEXTS)
    assert_allclose(loaded.decision_function(UNSEEN_TEXTS), expected, rtol=0, atol=tolerance)
    assert loaded.model_.stacker.evidence["embeddings"].encoder.vectors.dtype == np.int8
    if not serving:
        scores = [
            m.partial_fit(TEXTS, TAGS).decision_function(UNSEEN_TEXTS) for m in (model, loaded)
        ]
        assert_array_equal(*scores)


def test_command_line_takes_an_encoder(encoder_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"text": TEXTS, "tags": TAGS}).to_json("a.jsonl", orient="records", lines=True)
    (tmp_path / "new.txt").write_text("\n".join(UNSEEN_TEXTS))
    main(["train", "a.jsonl", "--text-encoder", str(encoder_directory), "-o", "model"])
    main(["predict", "model", "new.txt", "--top", "1", "-o", "out.csv"])
    assert pd.read_csv("out.csv")["label_1"].tolist() == ["bread", "drink", "fish"]
    with pytest.raises(SystemExit):
        main(["train", "a.jsonl", "-m", "rbf", "--text-encoder", "x", "-o", "model"])
    assert "--text-encoder does not apply to rbf" in capsys.readouterr().err


def test_unusable_encoder_is_an_error_before_training(encoder_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("fastmll.estimators.base.fit_model", None)
    for name in tmp_path, tmp_path / "missing":
        with pytest.raises(ValueError, match="name or the directory of a Model2Vec model"):
            MultiLabelClassifier(text_encoder=name).fit(TEXTS, TAGS)
    model = MultiLabelClassifier(text_encoder=encoder_directory)
    with pytest.raises(ValueError, match="needs free text"):
        model.fit(np.ones((90, 2)), TAGS)
    with pytest.raises(ValueError, match="needs a loss with probabilities"):
        MultiLabelClassifier(text_encoder=encoder_directory, loss="bpmll").fit(TEXTS, TAGS)
    monkeypatch.setitem(sys.modules, "model2vec", None)
    with pytest.raises(ImportError, match='"embeddings" extra'):
        model.fit(TEXTS, TAGS)


def test_neither_the_default_nor_a_saved_model_imports_the_hub_client(model, tmp_path):
    model.save(tmp_path / "model")
    code = """
        import sys, fastmll
        fastmll.MultiLabelClassifier().fit(["rye", "tea"] * 9, [["a"], ["b"]] * 9)
        fastmll.load_model(sys.argv[1]).predict(["tea"])
        print([name for name in ("huggingface_hub", "model2vec") if name in sys.modules])
    """
    assert run_python(code, tmp_path / "model").stdout.strip() == "[]"
