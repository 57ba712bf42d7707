"""The stacker's kernels, and the phrase index, against dense formulas."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit

from fastmll.data.matrices import get_csr_arrays
from fastmll.data.text.phrases import PhraseIndex
from fastmll.data.text.tokenizers import tokenize_phrases
from fastmll.data.text.vocabulary import Vocabulary
from fastmll.stages.stacker.stage import compute_softplus
from fastmll_kernels import entry_points as kernels
from fastmll_kernels.text_layout import Matches, TokenTable

SEEDS = st.integers(0, 10_000)


def make_sparse(rng, *shape):
    dense = np.float32(rng.uniform(0.1, 1, shape) * (rng.random(shape) < 0.3))
    return dense, get_csr_arrays(sparse.csr_array(dense))


@given(SEEDS, st.integers(1, 12))
def test_matches_are_the_best_phrases_of_the_strongest_labels(seed, width):
    rng = np.random.default_rng(seed)
    (X, rows), (W, coef) = make_sparse(rng, 4, 15), make_sparse(rng, 15, 12)
    is_word, phrase_labels = rng.random(15) < 0.3, rng.integers(7, size=12)
    matches = Matches(*np.zeros((2, 4, width), int), *np.zeros((3, 4, width), "f"))
    scratch = np.zeros((12, 3), "f"), np.zeros(13, np.int32), np.zeros(7, np.int32)
    kernels.match_phrases(rows, coef, is_word, phrase_labels, 0.4, *scratch, matches)
    actual, labels = np.zeros((10, 4, 7), "f"), np.tile(np.arange(7), (4, 1))
    word_starts, counts = np.array([0, 0, 3, 8, 50]), np.float32(rng.uniform(0, 9, (2, 7)))
    kernels.compute_match_channels(
        matches, word_starts, labels, counts, 2, np.zeros(7, np.int32), actual
    )

    sums = np.array([(X * ~is_word) @ W, ((X > 0) & ~is_word) @ W, ((X > 0) & is_word) @ W])
    best = np.zeros((3, 4, 7))
    for row in range(4):
        eligible = np.flatnonzero(sums[1, row] >= 0.4)
        for phrase in eligible[np.argsort(-sums[0, row, eligible])][:width][::-1]:
            best[:, row, phrase_labels[phrase]] = sums[:, row, phrase]
    strength, (completeness, exact) = best[0], np.minimum(best[1:], 1) ** 3
    lengths, log_counts = np.diff(word_starts)[:, None] + 1, np.log1p(2 * counts)[:, None]
    expected = [
        strength,
        completeness,
        exact,
        strength / lengths**0.5,
        np.minimum(strength, 3) ** 2,
    ]
    expected += [*(completeness * log_counts), *log_counts, np.log(lengths / 20)]
    assert_allclose(actual, np.broadcast_arrays(*expected), rtol=1e-5, atol=1e-6)
    assert not scratch[0].any()


@given(SEEDS)
def test_conditional_rates_equal_the_dense_product(seed):
    rng = np.random.default_rng(seed)
    rates, csr_rates = make_sparse(rng, 11, 11)
    labels, logits = rng.integers(11, size=(4, 6)), np.float32(rng.normal(0, 50, (4, 6)))
    sums, out = np.zeros(11, "f"), np.empty((4, 6), "f")
    kernels.sum_conditional_rates(labels, logits, 3, csr_rates, sums, out)
    expected = np.einsum("rj,rjl->rl", expit(logits[:, :3]), rates[labels[:, :3]])
    assert_allclose(out, np.take_along_axis(expected, labels, 1), rtol=1e-5, atol=1e-30)
    assert not sums.any()


def test_softplus_equals_its_formula():
    x = np.float32(np.linspace(-80, 80, 1001)).reshape(7, -1)
    assert_allclose(compute_softplus(x), np.logaddexp(0, np.float64(x)), rtol=1e-6)


def test_a_score_channel_expands_to_three_features():
    channels = np.float32([[[1, 4]], [[7, 8]]])
    features = np.zeros((2, 6), "f")
    arguments = np.array([True, False]), channels, np.float32([[2, 3]])
    kernels.expand_channels(channels, *arguments, features)
    assert features.tolist() == [[1, 2, -3, 7, 1, 0], [4, 12, 0, 8, 1, 0]]


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(-3, 3)), min_size=1))
def test_top_pairs_use_the_last_score_of_a_repeated_label(pairs):
    expected = sorted(dict(pairs).items(), key=lambda pair: (-pair[1], pair[0]))[:3]
    labels, scores = np.array(pairs).T.copy()[:, None]
    top = np.empty((1, len(expected)), int), np.empty((1, len(expected)), "f")
    kernels.select_top_pairs(labels, np.float32(scores), np.empty(8, np.int32), *top)
    assert_array_equal(np.vstack(top).T, expected)


@given(SEEDS, st.sampled_from([16, 48]))
def test_embedding_kernels_equal_their_formulas(seed, width):
    rng = np.random.default_rng(seed)
    table = TokenTable(rng.integers(-127, 128, (9, width), np.int8), rng.random(9, "f"))
    starts, tokens = np.array([0, 5, 5, 7]), rng.integers(9, size=7, dtype=np.int32)
    label_vectors, labels = rng.standard_normal((6, width), "f"), rng.integers(6, size=(3, 4))
    sums, (dots, cosines) = np.zeros((3, width), "f"), np.zeros((2, 3, 4), "f")
    kernels.pool_tokens(starts, tokens, table, np.float32([2, 1]), sums)
    kernels.compute_pair_dots(sums, label_vectors, labels, dots)
    scratch = np.empty(width, "f")
    kernels.find_nearest_tokens(starts, tokens, 3, table, label_vectors, labels, scratch, cosines)
    for row, row_tokens in enumerate(np.split(tokens, starts[1:-1])):
        vectors = table.vectors[row_tokens] * table.scales[row_tokens, None]
        assert_allclose(sums[row], vectors.sum(axis=0) + vectors[:1].sum(axis=0), atol=1e-3)
        assert_allclose(dots[row], label_vectors[labels[row]] @ sums[row], atol=1e-2)
        units = vectors[:3] / np.linalg.norm(vectors[:3], axis=1, keepdims=True)
        expected = (units @ label_vectors[labels[row]].T).max(axis=0, initial=0)
        assert_allclose(cosines[row], expected, atol=1e-5)


WORDS = st.sampled_from(["a", "egg", "eggs", "eggplant", "iron", "雨", "-"])


@given(st.lists(st.lists(WORDS, max_size=3).map(" ".join), min_size=1, max_size=6), st.data())
def test_phrases_match_themselves_fully_however_they_are_added(phrases, data):
    vocabulary = Vocabulary.fit(pa.array(["a egg", "a iron"]))[0]
    split, empty = data.draw(st.integers(0, len(phrases))), PhraseIndex.from_no_phrases()
    stepwise = empty.add_phrases(phrases[:split], vocabulary).add_phrases(
        phrases[split:], vocabulary
    )
    documents = tokenize_phrases(phrases)
    coverages = []
    for index in stepwise, empty.add_phrases(phrases, vocabulary):
        terms = index.count_terms(documents, documents.get_row_words())
        terms = sparse.csr_array(terms[::-1], (len(phrases), index.index.n_columns))
        coverages.append(((terms > 0) @ index.coef).toarray())
    assert_allclose(*coverages, rtol=1e-5)
    has_words = np.diff(documents.get_row_words().starts) > 0
    assert_allclose(coverages[0].diagonal(), 2 * has_words, rtol=1e-5)  # words, and other terms
