"""What is computed across partitions equals what is computed on all the rows at once."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastmll
from fastmll import pipeline
from fastmll.data.statistics import ColumnStatistics
from fastmll.data.text import counting
from fastmll.data.text.tokenizers import tokenize_words
from fastmll.data.text.vocabulary import Vocabulary
from fastmll.data.training_data import TrainingData
from fastmll.engines import DiskEngine, Engine
from fastmll.partitioned import loading
from fastmll.partitioned.loading import fit_partitions, load_sample
from fastmll.partitioned.source import Block, Source
from fastmll.scorers.sparse_linear import SparseLinearSettings, pattern
from fastmll.scorers.sparse_linear.rows import Rows
from fastmll.stages.folds import Fold
from fastmll.stages.stacker.evidence import cooccurrence
from fastmll.training.checkpoints import CheckpointDirectory

from ..helpers import make_corpus

pytestmark = pytest.mark.usefixtures("small_blocks")
TEXTS, TAGS = make_corpus(4000, labels=40)
ALL_TAGS = sorted({tag for tags in TAGS for tag in tags})


def make_source(texts=TEXTS, tags=TAGS, weights=None, groups=None):
    columns = texts, tags, weights, groups
    bounds = pairwise([0, 1, 700, 2500, len(texts)])
    blocks = [Block(*(None if c is None else c[a:b] for c in columns)) for a, b in bounds]
    return Source(blocks, lambda block: block, len(texts), Block(texts[:50], tags[:50]), ALL_TAGS)


def load_data(tmp_path, **columns):
    estimator = fastmll.MultiLabelClassifier(random_state=0)
    return load_sample(estimator, DiskEngine(1e9, tmp_path), make_source(**columns))


def fit_source(model, tmp_path, source=None):
    engine = DiskEngine(1e9, tmp_path)
    fit_partitions(model, engine, lambda: source or make_source(), None, CheckpointDirectory())
    return model


def make_table_source(X, Y, **fields):
    blocks = [
        Block(X[start : start + 1000], Y[start : start + 1000]) for start in range(0, len(Y), 1000)
    ]
    return Source(blocks, lambda block: block, len(Y), blocks[0], **fields)


def gather_shards(data):
    view = data.shards.make_view(data.weights)
    return [
        view.select_data(shard) for shard in data.shards.engine.gather_results(data.shards.handles)
    ]


@given(
    st.lists(st.text("abc é", max_size=12), min_size=1, max_size=40),
    st.lists(st.integers(0, 40), max_size=4),
)
def test_vocabulary_does_not_depend_on_the_partitions(texts, boundaries):
    expected = Vocabulary.fit(array := pa.array(texts))[0]
    parts = [tokenize_words(array[a:b]) for a, b in pairwise([0, *sorted(boundaries), 40])]
    actual = Vocabulary.fit_partitions(Engine(), parts, 0)[0]
    assert_array_equal(actual.index.terms, expected.index.terms)
    assert_array_equal(actual.index.pairs, expected.index.pairs)
    assert_array_equal(actual.weights, expected.weights)


def test_merged_counts_are_bounded_and_keep_the_most_frequent(monkeypatch):
    monkeypatch.setattr(counting, "MAX_COUNTED_ITEMS", 3)
    first, second = (tokenize_words(pa.array([t])) for t in ("a a b c d", "e a b b f g"))
    merged = counting.merge_word_counts(*map(counting.count_words, [first, second]))
    assert dict(zip(merged.words.to_pylist(), merged.counts, strict=True)) == {"a": 3, "b": 3}
    assert (merged.n_tokens, merged.n_rows) == (11, 2)


@pytest.mark.parametrize("sign", [1, -1])
def test_merged_cooccurrences_are_bounded_and_keep_the_most_frequent(monkeypatch, sign):
    monkeypatch.setattr(cooccurrence, "MERGED_PAIRS", 200 * 80)
    counts = np.random.default_rng(0).permutation(200 * 200).reshape(200, 200) + 1.0
    sums = [sparse.csr_array(sign * counts / 2)]
    (merged,) = cooccurrence.Cooccurrence.merge_sums(sums, sums)
    is_largest = counts >= np.sort(counts)[:, -80, None]
    assert_array_equal(merged.toarray(), counts * is_largest if sign > 0 else -counts)


def test_shards_have_each_weighted_row_once(tmp_path):
    weights = np.arange(4000) % 4
    data = load_data(tmp_path, weights=weights)
    expected = TrainingData.from_inputs(
        TEXTS, TAGS, weights, fastmll.MultiLabelClassifier()._build_task
    )
    shards = gather_shards(data)
    assert len(shards) > 3
    assert len(data.rows) < 1000
    assert data.counts.n_rows == sum(len(shard.weights) for shard in shards) == 3000
    assert_allclose(data.counts.positive, expected.counts.positive, rtol=1e-6)
    products = sum((s.X.T @ s.labels.multiply(s.weights[:, None])).toarray() for s in shards)
    weighted_labels = expected.labels.multiply(expected.weights[:, None])
    assert_allclose(products, (expected.X.T @ weighted_labels).toarray(), rtol=1e-4)


def test_sparsity_pattern_equals_that_of_one_matrix(tmp_path):
    weights = np.random.default_rng(0).uniform(1, 2, 4000)  # so that no two labels tie
    data = load_data(tmp_path, weights=weights)
    full_data = TrainingData.from_signature(data.signature, TEXTS, TAGS, weights, data.weight_unit)
    settings = SparseLinearSettings(np.ones(data.X.shape[1], np.float32), 1, 5)
    rows = Rows.from_data(full_data, settings.feature_weights)
    expected = pattern.select_coefficients(None, rows, full_data.counts, settings)[0]
    data.shards.engine.memory_limit = 1e12
    actual = pattern.select_sharded_coefficients(data, settings)[0]
    assert_array_equal(actual.indptr, expected.indptr)
    actual, expected = (
        {*zip(np.repeat(np.arange(len(c.indptr) - 1), np.diff(c.indptr)), c.indices, strict=True)}
        for c in (actual, expected)
    )
    assert len(actual & expected) > 0.97 * len(expected)  # the labels of one row can tie


def test_evidence_and_fingerprints_cover_all_the_rows(tmp_path):
    model = fastmll.MultiLabelClassifier(label_descriptions={"tag0": "0k1"}, random_state=0)
    expected = model.fit(TEXTS, TAGS).model_
    fit_source(model, tmp_path)
    actual = model.model_
    assert_allclose(actual.stacker.counts, expected.stacker.counts)
    assert actual.stacker.total_terms == pytest.approx(expected.stacker.total_terms)
    first, second = (m.stacker.evidence for m in (actual, expected))
    assert (first["cooccurrence"].counts != second["cooccurrence"].counts).nnz == 0
    assert_allclose(first["label_terms"].match_counts, second["label_terms"].match_counts, 1e-5)
    assert_array_equal(*(m.checkpoint.seen_rows.fingerprints for m in (actual, expected)))


def test_the_sample_has_every_copy_of_its_documents(tmp_path):
    data = load_data(tmp_path, texts=TEXTS[:2000] + [text.upper() for text in TEXTS[:2000]])
    copies = pd.Series(data.X @ np.random.default_rng(0).random(data.X.shape[1])).value_counts()
    assert len(copies) > 300
    assert (copies == 2).all()


def test_a_frequent_text_does_not_fill_the_sample(tmp_path):
    for seed in range(8):
        source = make_source(texts=["thanks"] * 3500 + TEXTS[:500])
        estimator = fastmll.MultiLabelClassifier(random_state=seed)
        assert 900 < len(load_sample(estimator, DiskEngine(1e9, tmp_path), source).rows) < 1100


def test_a_held_out_group_leaves_every_shard(tmp_path):
    groups = np.array([tags[0] for tags in TAGS])
    data = load_data(tmp_path, tags=[tags[:1] for tags in TAGS], groups=groups)
    column = data.signature.task.find_column("tag1")
    is_held_out = data.groups == data.groups[data.labels[:, [column]].toarray().argmax()]
    fold = data.mask_rows(np.flatnonzero(~is_held_out))
    assert fold.counts.n_rows == np.count_nonzero(groups != "tag1")
    assert fold.counts.positive[column] == 0
    assert sum(shard.count_labels().positive[column] for shard in gather_shards(fold)) == 0


def test_the_digest_follows_the_labels(tmp_path):
    changed = [["tag39"], *TAGS[1:]]
    digests = [load_data(tmp_path, tags=tags).shards.digest for tags in (TAGS, TAGS, changed)]
    assert digests[0] == digests[1] != digests[2]


def test_a_scorer_that_needs_all_rows_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("fastmll.scorers.SparseLinearModel.supports_shards", False)
    with pytest.raises(ValueError, match="training on partitions"):
        fit_source(fastmll.MultiLabelClassifier(), tmp_path)


def test_a_held_out_group_leaves_the_evidence(tmp_path):
    groups = np.array([tags[0] for tags in TAGS])
    columns = {"tags": [tags[:1] for tags in TAGS], "groups": groups}
    model = fastmll.MultiLabelClassifier(random_state=0)
    model = fit_source(model, tmp_path, make_source(**columns)).model_
    data = load_data(tmp_path, **columns)
    column = data.signature.task.find_column("tag1")
    rows = np.flatnonzero(data.labels[:, [column]].toarray())
    counts = model.stacker.exclude_rows(Fold(model, data, rows)).counts
    assert counts[0, column] == 0
    assert counts[1].max() == np.count_nonzero(groups != "tag1")


def test_unlabelled_rows_do_not_shrink_the_sample(tmp_path):
    source = make_source(tags=[tags if i % 10 == 0 else None for i, tags in enumerate(TAGS)])
    estimator = fastmll.MultiLabelClassifier(random_state=0)
    data = load_sample(estimator, DiskEngine(1e9, tmp_path), source._replace(n_rows=400))
    assert len(data.rows) == data.counts.n_rows == 400


def test_a_negligible_holdout_replaces_the_inner_fold(tmp_path, monkeypatch):
    monkeypatch.setattr("fastmll.training.splits.MAX_UNTRAINED_FRACTION", 2)
    monkeypatch.setattr("fastmll.stages.stacker.stage.MIN_VALIDATION_POSITIVES", 1)
    monkeypatch.setattr("fastmll.training.context.FitContext.for_fold", None)
    model = fit_source(fastmll.MultiLabelClassifier(random_state=0), tmp_path)
    assert 3400 < model.model_.counts.n_rows < 3600  # without half of the sample
    assert model.score(*make_corpus(500, labels=40, seed=1)) > 0.9


@pytest.mark.parametrize(
    ("n_blocks", "n_shards", "n_pieces"), [(9, 4, 4), (200, 130, 64), (3, 400, 134)]
)
def test_each_piece_goes_to_one_shard_and_no_shard_is_empty(n_blocks, n_shards, n_pieces):
    pieces = np.arange(n_pieces * n_blocks).reshape(n_pieces, n_blocks)
    shards = loading._assign_pieces(pieces.tolist(), n_shards)
    assert sorted(np.concatenate(shards)) == pieces.ravel().tolist()
    assert 0 < max(map(len, shards)) <= 2 * min(map(len, shards))


def test_column_statistics_cover_all_the_rows(tmp_path):
    X = np.random.default_rng(0).normal(5, size=(6000, 40))
    X[:, 1:21], X[:, 21:] = np.nan, 0
    X[np.arange(1, 40) * 150, np.arange(1, 40)] = 3
    source = make_table_source(X, X[:, :1] > [4, 6])
    estimator = fastmll.MultiLabelClassifier(random_state=0)
    actual = load_sample(estimator, DiskEngine(1e9, tmp_path), source).statistics
    expected = ColumnStatistics.from_matrix(X, np.arange(6000))
    for name in expected._fields[1:]:
        assert_allclose(getattr(actual, name), getattr(expected, name), err_msg=name)


def test_categories_outside_the_sample_are_learnt(tmp_path):
    random = np.random.default_rng(0)
    names, targets = np.array([f"c{i}" for i in range(1500)]), random.integers(2, size=(1500, 2))
    codes = random.integers(1500, size=15_000)
    X = pd.DataFrame({"shop": pd.Categorical(names[codes]), "amount": random.random(15_000)})
    source = make_table_source(X, targets[codes], categories={"shop": sorted(names)})
    model = fastmll.MultiLabelClassifier(n_members=1, max_iter=3, random_state=0)
    fit_source(model, tmp_path, source)
    assert (model.predict(pd.DataFrame({"shop": names, "amount": 0.5})) == targets).mean() > 0.98


@pytest.mark.parametrize(
    ("groups", "fold_count", "fraction"), [(None, 1, 0.5), (np.arange(4000) % 200, 5, 0.2)]
)
def test_a_small_sample_does_not_multiply_the_inner_fits(
    tmp_path, monkeypatch, groups, fold_count, fraction
):
    monkeypatch.setattr("fastmll.stages.stacker.stage.HOLDOUT_ROWS", 1000)
    monkeypatch.setattr("fastmll.training.splits.MIN_INNER_ROWS", 1000)
    plans, plan_splits = [], pipeline.plan_splits
    monkeypatch.setattr(
        pipeline, "plan_splits", lambda *a: plans.append(plan_splits(*a)) or plans[-1]
    )
    fit_source(fastmll.MultiLabelClassifier(random_state=0), tmp_path, make_source(groups=groups))
    sizes = [len(split.holdout_indices) for split in plans[0].compute_inner_splits()]
    assert len(sizes) == pytest.approx(fold_count, rel=0.2)
    assert sizes[0] == pytest.approx(fraction * len(plans[0].data.rows), rel=0.1)
