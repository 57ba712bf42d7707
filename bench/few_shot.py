"""Tagging from 100 to 1,000 texts: accuracy against training rows, and the time to fit.

SetFit takes hours, so each peer's result is cached in build/few_shot. Delete a file to rerun it.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from sklearn.metrics import label_ranking_average_precision_score
from sklearn.preprocessing import MultiLabelBinarizer

from .cache import get_cached_result
from .data import load_corpus
from .peers.few_shot import PEERS, POTION
from .timing import measure_call

CORPORA = "goemotions", "reuters", "cooking"
ROW_COUNTS = 100, 300, 1000
TEST_ROWS = 2000
ENCODERS = {"fastmll": None, "fastmll + potion-base-8M": POTION}


class Case(NamedTuple):
    texts: list
    Y: np.ndarray
    test_texts: list
    test_Y: np.ndarray
    names: list


@cache
def load_case(corpus, row_count):
    """Y has a column for every label of the corpus."""
    (texts, tags), (test_texts, test_tags) = (load_corpus(corpus, p) for p in ("train", "test"))
    binarizer = MultiLabelBinarizer().fit(tags + test_tags)
    rows = np.random.default_rng(row_count).permutation(len(texts))[:row_count]
    return Case(
        [texts[row] for row in rows],
        binarizer.transform([tags[row] for row in rows]),
        test_texts[:TEST_ROWS],
        binarizer.transform(test_tags[:TEST_ROWS]),
        binarizer.classes_.tolist(),
    )


def score_case(case, predict_scores):
    return label_ranking_average_precision_score(case.test_Y, predict_scores(case.test_texts))


@cache
def run_fastmll(model_name, corpus, row_count):
    """Return the average precision, and the best elapsed and CPU seconds of three fits."""
    import pandas as pd

    import fastmll

    case = load_case(corpus, row_count)
    model = fastmll.MultiLabelClassifier(text_encoder=ENCODERS[model_name], random_state=0)
    Y = pd.DataFrame(case.Y, columns=case.names)
    seconds = np.min([measure_call(model.fit, case.texts, Y)[1] for _ in range(3)], axis=0)
    return score_case(case, model.decision_function), *seconds


def run_peer(model_name, corpus, row_count):
    """A peer gets its better test result, with or without the names as extra training rows."""

    def run_trials():
        case = load_case(corpus, row_count)
        fit, shared_seconds = measure_call(PEERS[model_name], case.texts, case.Y)
        name_rows = [name.replace("-", " ") for name in case.names]
        with_names = case.texts + name_rows, np.vstack([case.Y, np.eye(len(name_rows), dtype=int)])
        results = []
        for texts, Y in (case.texts, case.Y), with_names:
            predict_scores, seconds = measure_call(fit, texts, Y)
            results.append([score_case(case, predict_scores), *(shared_seconds + seconds)])
        return results

    return max(get_cached_result(f"few_shot/{model_name} {corpus} {row_count}", run_trials))


def get_result(model_name, corpus, row_count):
    """Return the average precision, and the elapsed and CPU seconds."""
    return (run_fastmll if model_name in ENCODERS else run_peer)(model_name, corpus, row_count)


def few_shot_accuracy():
    model_names, cases = [*ENCODERS, *PEERS], list(product(CORPORA, ROW_COUNTS))
    table = np.array([[get_result(name, *case)[0] for name in model_names] for case in cases])
    yield "corpus", "rows", *model_names
    for (corpus, row_count), values in zip(cases, table, strict=True):
        yield corpus, f"{row_count:,}", *(f"{value:.3f}" for value in values)
    yield "mean", "", *(f"{value:.3f}" for value in table.mean(axis=0))


def few_shot_time():
    yield "`fit` on 1,000 texts", *CORPORA
    for name in *ENCODERS, *PEERS:
        _, elapsed, cpu = np.transpose([get_result(name, corpus, 1000) for corpus in CORPORA])
        cells = [format(seconds, ",.2f" if seconds < 10 else ",.0f") for seconds in cpu]
        if name in ENCODERS:
            cells = [f"{cell} ({s:.2f} elapsed)" for cell, s in zip(cells, elapsed, strict=True)]
        yield name, *cells


def plot_accuracy(path):
    from matplotlib.figure import Figure

    figure = Figure((9, 3.8), layout="constrained")
    for axes, corpus in zip(figure.subplots(1, len(CORPORA)), CORPORA, strict=True):
        for name in *ENCODERS, *PEERS:
            values = [get_result(name, corpus, row_count)[0] for row_count in ROW_COUNTS]
            style = "o-" if name in ENCODERS else "s--"
            axes.plot(ROW_COUNTS, values, style, label=name, markersize=4)
        axes.set(title=corpus, xlabel="training rows", xscale="log")
        axes.set_xticks(ROW_COUNTS, [f"{row_count:,}" for row_count in ROW_COUNTS])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("average precision")
    handles = figure.axes[0].get_lines()
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)
