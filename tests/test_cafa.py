"""CAFA's metrics, against cafaeval."""

import numpy as np
import pandas as pd
import pytest
from cafaeval.evaluation import cafa_eval
from numpy.testing import assert_allclose
from scipy import sparse

from fastmll import metrics

TERMS = [f"GO:{index:07d}" for index in range(25)]


def make_annotations(seed):
    """Return the edges of a DAG, and labels and scores that are consistent with it."""
    random = np.random.default_rng(seed)
    edges = sorted({(random.integers(child), child) for child in range(1, 25) for _ in range(2)})
    Y = random.random((30, 25)) < 0.1
    Y[:, 0] = True
    scores = (0.3 * Y + 0.69 * random.random(Y.shape)).round(2) + 0.001
    scores *= (random.random(Y.shape) < 0.3) & (np.arange(30) > 2)[:, None]
    for parent, child in sorted(edges, key=lambda edge: -edge[1]):
        Y[:, parent] |= Y[:, child]
        scores[:, parent] = np.maximum(scores[:, parent], scores[:, child])
    return edges, Y, scores


@pytest.mark.filterwarnings("ignore:The inplace keyword")
@pytest.mark.parametrize("seed", range(4))
def test_weighted_metrics_equal_cafaevals(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    edges, Y, scores = make_annotations(seed)
    accretion = metrics.information_accretion(Y, edges)
    stanzas = [
        f"[Term]\nid: {term}\nname: {term}\nnamespace: function\n"
        + "".join(f"is_a: {TERMS[parent]} ! parent\n" for parent, child in edges if child == index)
        for index, term in enumerate(TERMS)
    ]
    files = {
        "go.obo": stanzas,
        "truth.tsv": [f"P{row}\t{TERMS[j]}" for row, j in np.argwhere(Y)],
        "ia.tsv": [f"{term}\t{value}" for term, value in zip(TERMS, accretion, strict=True)],
        "scores/a.tsv": [f"P{row}\t{TERMS[j]}\t{scores[row, j]}" for row, j in np.argwhere(scores)],
    }
    (tmp_path / "scores").mkdir()
    for name, lines in files.items():
        (tmp_path / name).write_text("\n".join([*lines, ""]))
    curves, _ = cafa_eval("go.obo", "scores", "truth.tsv", "ia.tsv", th_step=0.0005)
    frame, by_term = pd.DataFrame(Y, columns=TERMS), dict(zip(TERMS, accretion, strict=True))
    for arguments in (Y, scores, accretion), (frame, sparse.csr_array(scores), by_term):
        assert metrics.weighted_f_max(*arguments) == pytest.approx(curves["f_w"].max(), 1e-12)
        assert metrics.s_min(*arguments) == pytest.approx(curves["s_w"].min(), 1e-12)
    assert metrics.s_min(Y, scores, np.ones(25)) == pytest.approx(curves["s"].min(), 1e-12)


def test_information_accretion_is_conditional_on_all_parents():
    edges, Y, _ = make_annotations(0)
    smoothed = np.vstack([Y, np.ones(25, bool)])
    parents = [[parent for parent, child in edges if child == j] for j in range(25)]
    expected = [
        -np.log2(smoothed[smoothed[:, p].all(axis=1), j].mean()) for j, p in enumerate(parents)
    ]
    Y[Y[:, 1:].any(axis=1), 0] = False  # which is implied
    assert_allclose(metrics.information_accretion(Y, edges), expected, atol=1e-12)
    named_edges = [(TERMS[parent], TERMS[child]) for parent, child in edges]
    assert_allclose(
        metrics.information_accretion(pd.DataFrame(Y, columns=TERMS), named_edges),
        expected,
        atol=1e-12,
    )


@pytest.mark.parametrize(
    ("scores", "accretion", "message"),
    [
        ([[1, 0]], [1], r"accretion must have shape \(2,\)"),
        ([[1, 0]], [1, np.inf], "finite"),
        ([[1, 0]], {"GO:1": 1}, "none of the columns"),
        ([[1, np.nan]], [1, 1], "row 0, column 1 is NaN"),
    ],
)
def test_invalid_arguments_raise(scores, accretion, message):
    with pytest.raises(ValueError, match=message):
        metrics.s_min([[1, 0]], scores, accretion)
