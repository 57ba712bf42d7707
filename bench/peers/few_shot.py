"""Text classifiers for small training sets.

Each `prepare_*` function takes texts and a dense Y, does any training that the label names do not
affect, and returns a `fit(texts, Y)` that returns a function from texts to scores.
"""

import sys
import tempfile

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_union
from sklearn.svm import LinearSVC

sys.modules["kernels"] = None  # or transformers takes our source directory for its plug-in

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
POTION = "minishlab/potion-base-8M"
SETFIT_PAIR_ITERATIONS = 10
MAX_TOKENS = 128  # of a text in SetFit's training, whose time is quadratic in them


def fit_one_vs_rest(classifier, encode_texts, texts, Y):
    """Labels with no positive row rank last."""
    columns = np.flatnonzero(Y.any(axis=0))
    model = OneVsRestClassifier(classifier).fit(encode_texts(texts), Y[:, columns])

    def predict_scores(test_texts):
        scores = np.full((len(test_texts), Y.shape[1]), -1e3, np.float32)
        scores[:, columns] = model.decision_function(encode_texts(test_texts))
        return scores

    return predict_scores


def prepare_linear_svc(texts, Y):
    def fit(texts, Y):
        vectorizer = make_union(
            TfidfVectorizer(sublinear_tf=True),
            TfidfVectorizer(sublinear_tf=True, analyzer="char_wb", ngram_range=(3, 5)),
        )
        return fit_one_vs_rest(LinearSVC(C=0.5), vectorizer.fit(texts).transform, texts, Y)

    return fit


def make_logistic_head(encoder):
    def encode_texts(texts):
        return encoder.encode(texts, normalize_embeddings=True, show_progress_bar=False)

    return lambda texts, Y: fit_one_vs_rest(LogisticRegression(C=30), encode_texts, texts, Y)


def prepare_minilm(texts, Y):
    from sentence_transformers import SentenceTransformer

    return make_logistic_head(SentenceTransformer(MINILM))


def prepare_setfit(texts, Y):
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(MINILM, multi_target_strategy="one-vs-rest")
    model.model_body.max_seq_length = MAX_TOKENS
    dataset = Dataset.from_dict({"text": texts, "label": Y.tolist()})
    with tempfile.TemporaryDirectory() as directory:
        arguments = TrainingArguments(
            directory,
            num_iterations=SETFIT_PAIR_ITERATIONS,
            save_strategy="no",
            report_to="none",
            show_progress_bar=False,
        )
        Trainer(model, arguments, train_dataset=dataset).train_embeddings(texts, Y.tolist())
    return make_logistic_head(model.model_body)


def prepare_model2vec(texts, Y):
    from model2vec.train import StaticModelForClassification

    def fit(texts, Y):
        model = StaticModelForClassification.from_pretrained(path=POTION)
        # By default it validates so often that it stops before it has learnt from few rows.
        model.fit(texts, [np.flatnonzero(row).tolist() for row in Y], validation_steps=100)

        def predict_scores(test_texts):
            scores = np.zeros((len(test_texts), Y.shape[1]), np.float32)
            scores[:, np.array(model.classes, int)] = model.predict_proba(test_texts)
            return scores

        return predict_scores

    return fit


PEERS = {
    "LinearSVC": prepare_linear_svc,
    "MiniLM + logistic regression": prepare_minilm,
    "model2vec classifier": prepare_model2vec,
    "SetFit": prepare_setfit,
}
