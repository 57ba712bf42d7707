"""Protein and nucleotide sequences as text."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastmll
from fastmll.data.text.tokenizers import select_kmer_length, tokenize_kmers

MOTIFS = {
    "ACDEFGHIKLMNPQRSTVWY": ["HRDLKPEN", "GDSGGPLV", "DEADRMLD"],
    "ACGT": ["TATAAAAGGC", "CACGTGACCA", "GGGACTTTCC"],
}


def make_sequences(alphabet, n_rows, flank_length):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=n_rows)
    sequences = []
    for label in labels:
        letters = "".join(rng.choice(list(alphabet), 2 * flank_length))
        index = rng.integers(len(letters))
        sequences.append(letters[:index] + MOTIFS[alphabet][label] + letters[index:])
    return sequences, [[f"family{label}"] for label in labels]


@given(st.lists(st.none() | st.text("ACGTacgt \n*é", max_size=12)), st.sampled_from([3, 6]))
def test_kmers_are_the_windows_of_the_letters(texts, k):
    documents = tokenize_kmers(pa.array(texts, pa.large_string()), k)
    starts, codes = documents.get_row_words()
    assert len(starts) == len(texts) + 1
    for row, text in enumerate(texts):
        letters = "".join(c for c in (text or "").upper() if c in "ACGT")
        expected = [letters[start : start + k] for start in range(len(letters) - k + 1)]
        assert [documents.words[code] for code in codes[starts[row] : starts[row + 1]]] == expected


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["MKTAYIAKQRQISFVKSHFSRQ*", None, ""], 3),
        (["SIINFEKL", "GILGFVFTL"], 3),
        (["MKTAYIAKQR QISFVKSHFS RQLEERLGLI EVQ"], 3),
        (["acgtnacgtacgtacgtacgtacgt", "ACGUACGUACGUACGUACGU\nACGU"], 6),
        (["ELECTRONICS", "FURNITURE", "GROCERIES"], 0),
        (["breadcrumbs", "sourdough"], 0),
        (["HOW DO I SEASON A CAST IRON PAN"], 0),
        (["今日は雨です今日は雨です今日は雨です今日は雨です"], 0),
        ([None, ""], 0),
    ],
)
def test_sequences_are_distinguished_from_free_text(texts, expected):
    assert select_kmer_length(pa.array(texts, pa.large_string())) == expected


@pytest.mark.parametrize("alphabet", MOTIFS)
@pytest.mark.parametrize("flank_length", [15, 100])
def test_model_learns_motifs(alphabet, flank_length, tmp_path):
    sequences, tags = make_sequences(alphabet, 900, flank_length)
    fastmll.MultiLabelClassifier(random_state=0).fit(sequences[:600], tags[:600]).save(
        tmp_path / "m"
    )
    model = fastmll.load_model(tmp_path / "m")
    assert model.evaluate(sequences[600:], tags[600:])["precision_at_1"] >= 0.99
    (column,) = model.model_.signature.encoder.text_columns
    assert 0 < column.vocabulary.kmer_length <= 6
    wrapped = [sequence[:9].lower() + "\n" + sequence[9:] for sequence in sequences[:5]]
    assert_array_equal(model.predict_proba(wrapped), model.predict_proba(sequences[:5]))
    explanation = model.explain(sequences[600:605])
    for label, ((kmer, _),) in zip(explanation.labels, explanation.top(1), strict=True):
        assert kmer in MOTIFS[alphabet][int(label[-1])]
