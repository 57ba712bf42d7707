import inspect

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import rel_entr
from sklearn import config_context
from sklearn import metrics as sklearn_metrics
from sklearn.model_selection import GridSearchCV, KFold

import fastmll
from fastmll import metrics

from .helpers import make_corpus, make_multilabel_data, make_single_network

seeds = st.integers(0, 2**32 - 1)


def compute_ranking_metrics(Y, scores):
    """Compute the ranking metrics from their definitions, row by row."""
    rows = {"one_error": [], "ranking_loss": [], "coverage": [], "average_precision": []}
    for t, s in zip(Y, scores, strict=True):
        positive, negative, known = s[t == 1], s[t == 0], s[t >= 0]
        if len(positive):
            rows["one_error"].append((negative >= positive.max()).any())
            rows["coverage"].append((known >= positive.min()).sum() - 1)
            rows["average_precision"].append(
                np.mean([(positive >= x).sum() / (known >= x).sum() for x in positive])
            )
            rows["ranking_loss"] += (
                [(positive[:, None] <= negative).mean()] if len(negative) else []
            )
    return {name: np.mean(values) if values else np.nan for name, values in rows.items()}


@given(
    seeds,
    st.integers(1, 120),
    st.sampled_from([0, 1, 8]),
    st.sampled_from([np.float32, np.float64]),
)
def test_ranking_with_ties_and_unknown_labels_in_any_order(seed, width, decimals, dtype):
    random = np.random.default_rng(seed)
    Y = (random.random((12, width)) < random.random((12, 1))).astype(float)
    Y[random.random(Y.shape) < 0.1] = np.nan
    scores = random.standard_normal(Y.shape).round(decimals).astype(dtype)
    order = random.permutation(width)
    actual = metrics.evaluate(Y, scores)
    expected = compute_ranking_metrics(Y, scores)
    assert {name: actual[name] for name in expected} == pytest.approx(expected, nan_ok=True)
    permuted = metrics.evaluate(sparse.csr_array(Y[:, order]), scores[:, order])
    assert permuted == pytest.approx(actual, nan_ok=True)


@given(seeds, st.integers(3, 60))
def test_metrics_match_scikit_learn(seed, width):
    random = np.random.default_rng(seed)
    Y = random.random((30, width)) < 0.3
    scores = random.random((30, width)).round(2)
    Y[:, 0], Y[:, 1] = True, False
    predicted = scores > 0.6
    assert metrics.ranking_loss(Y, scores) == pytest.approx(
        sklearn_metrics.label_ranking_loss(Y, scores)
    )
    assert metrics.coverage(Y, scores) == pytest.approx(
        sklearn_metrics.coverage_error(Y, scores) - 1
    )
    assert metrics.average_precision(Y, scores) == pytest.approx(
        sklearn_metrics.label_ranking_average_precision_score(Y, scores)
    )
    assert metrics.hamming_loss(Y, predicted) == pytest.approx(
        sklearn_metrics.hamming_loss(Y, predicted)
    )
    assert metrics.subset_accuracy(Y, predicted) == pytest.approx(
        sklearn_metrics.accuracy_score(Y, predicted)
    )
    for metric, average in (
        (metrics.micro_f1, "micro"),
        (metrics.macro_f1, "macro"),
        (metrics.row_f1, "samples"),
    ):
        expected = sklearn_metrics.f1_score(Y, predicted, average=average, zero_division=0)
        assert metric(2 * Y - 1, sparse.csr_array(predicted)) == pytest.approx(expected)
    distinct = random.random(Y.shape)
    top_columns = np.take_along_axis(Y, np.argsort(-distinct)[:, :3], axis=1)
    assert metrics.precision_at_k(Y, distinct, 3) == pytest.approx(top_columns.mean())


def test_ties_and_empty_rows_and_labels():
    assert metrics.coverage([[1, 0, 0]], [[0.5, 0.9, 0.1]]) == 1
    for y in np.eye(3):
        assert metrics.ranking_loss([y], [[0.5] * 3]) == metrics.one_error([y], [[0.5] * 3]) == 1
    assert metrics.macro_f1([[1, 0], [1, 0]], [[1, 0], [1, 0]]) == 0.5
    assert metrics.row_f1([[0, 0]], [[0, 0]]) == 1
    assert np.isnan(metrics.ranking_loss([[0, 0], [1, 1]], [[0, 1], [0, 1]]))


def test_unknown_labels_are_not_treated_as_negative():
    values = metrics.evaluate([[1, np.nan, 0], [np.nan] * 3], None, [[1, 1, 1], [1, 1, 1]])
    assert (values["hamming_loss"], values["subset_accuracy"]) == (0.5, 0)
    assert values["row_f1"] == values["micro_f1"] == pytest.approx(2 / 3)


def test_frames_are_matched_by_name():
    Y = pd.DataFrame({"a": [1, 0], "b": [0, 1]})
    assert metrics.hamming_loss(Y, Y[["b", "a"]]) == 0


def test_metrics_accumulate_across_blocks():
    random = np.random.default_rng(0)
    Y = random.random((3000, 1000)) < 0.003
    scores = random.random((3000, 1000), np.float32)
    assert metrics.coverage(Y, scores) == pytest.approx(
        compute_ranking_metrics(Y, scores)["coverage"]
    )
    scores[2500, 7] = np.nan
    with pytest.raises(ValueError, match="row 2500, column 7 is NaN"):
        metrics.coverage(Y, scores)


def test_distribution_metrics():
    random = np.random.default_rng(0)
    Y = random.dirichlet(np.ones(4), 50)
    p = random.dirichlet(np.ones(4), 50)
    y = np.arange(50) % 4
    assert metrics.kl_divergence(Y, p) == pytest.approx(rel_entr(Y, p).sum(axis=1).mean(), rel=1e-5)
    assert metrics.log_loss(y, p) == pytest.approx(sklearn_metrics.log_loss(y, p))
    assert metrics.evaluate_distributions(y, p)["accuracy"] == pytest.approx(
        (p.argmax(1) == y).mean()
    )
    assert metrics.kl_divergence([[0.2, 0.2, np.nan]], [[0.1, 0.1, 0.8]]) == pytest.approx(
        0, abs=1e-7
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.one_error([[1, 0]], [[1, 0, 0]]), r"shape \(1, 2\)"),
        (lambda: metrics.hamming_loss([[1, 0]], [[0.7, 0]]), "predicted at row 0, column 0 is 0.7"),
        (lambda: metrics.hamming_loss([[1, 0]], [[np.nan, 0]]), "predicted at row 0"),
        (lambda: metrics.precision_at_k([[1, 0]], [[1, 0]], 3), "k must not exceed the number"),
        (lambda: metrics.log_loss([0], [[3, -2]]), "must be non-negative and sum to 1"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def make_labels_and_scores(seed, dtype=np.float64):
    """Return labels with NaN and an all-negative column, and probabilities with ties."""
    random = np.random.default_rng(seed)
    y = (random.random((40, 6)) < [0, 0.1, 0.3, 0.5, 0.5, 0.9]).astype(float)
    y[:2, 1:] = [[1], [0]]
    scores = np.clip(0.3 * y + random.random(y.shape) - 0.1, 0, 1).round(1).astype(dtype)
    y[2:][random.random((38, 6)) < 0.15] = np.nan
    return y, scores


def compute_max_f1(y, scores):
    precision, recall, _ = sklearn_metrics.precision_recall_curve(y, scores)
    return (2 * precision * recall / np.maximum(precision + recall, 1e-300)).max()


@pytest.mark.parametrize(
    ("name", "reference_metric"),
    [
        ("roc_auc", sklearn_metrics.roc_auc_score),
        ("pr_auc", sklearn_metrics.average_precision_score),
        ("f_max", compute_max_f1),
        ("brier_score", sklearn_metrics.brier_score_loss),
        ("label_log_loss", lambda y, p: sklearn_metrics.log_loss(y, p, labels=[0, 1])),
    ],
)
@settings(max_examples=12)
@given(seeds, st.sampled_from([np.float32, np.float64]))
def test_label_wise_metrics_match_scikit_learn(name, reference_metric, seed, dtype):
    y, scores = make_labels_and_scores(seed, dtype)
    metric = getattr(metrics, name)
    known = ~np.isnan(y)
    requires_positive = name in ("roc_auc", "pr_auc", "f_max")
    expected = [
        np.nan if requires_positive and not j else reference_metric(y[rows, j], scores[rows, j])
        for j, rows in enumerate(known.T)
    ]
    np.testing.assert_allclose(metric(y, scores, None), expected, rtol=1e-5)
    assert metric(sparse.csr_array(y), scores, "macro") == pytest.approx(
        np.nanmean(expected), rel=1e-5
    )
    assert metric(y, scores, "micro") == pytest.approx(
        reference_metric(y[known], scores[known]), rel=1e-5
    )


@given(seeds)
def test_f_max_matches_the_cafa_definition(seed):
    y, scores = make_labels_and_scores(seed)
    rows = (y == 1).any(axis=1)
    is_positive = y[rows] == 1
    f1_scores = []
    for threshold in np.unique(scores):
        predicted = ((scores >= threshold) & ~np.isnan(y))[rows]
        true_positives = (predicted & is_positive).sum(axis=1)
        is_covered = predicted.any(axis=1)
        if true_positives.any():
            precision = (true_positives[is_covered] / predicted.sum(axis=1)[is_covered]).mean()
            recall = (true_positives / is_positive.sum(axis=1)).mean()
            f1_scores.append(2 * precision * recall / (precision + recall))
    assert metrics.f_max(y, scores) == pytest.approx(max(f1_scores))


@given(seeds, st.integers(1, 5))
def test_metrics_at_k_match_their_definitions(seed, k):
    random = np.random.default_rng(seed)
    y = random.random((20, 9)) < 0.4
    train = random.random((50, 9)) < random.random(9)
    scores = random.random((20, 9))
    y[:, 0] = True
    top_columns = np.argsort(-scores)[:, :k]
    is_relevant = np.take_along_axis(y, top_columns, 1)
    top_k = top_columns, np.take_along_axis(scores, top_columns, 1)
    inverse_propensities = 1 + (np.log(50) - 1) * 2.5**0.55 * (train.sum(axis=0) + 1.5) ** -0.55
    psp = (is_relevant * inverse_propensities[top_columns]).sum() / np.sort(
        y * inverse_propensities
    )[:, -k:].sum()
    for score_input in scores, top_k:
        assert metrics.ndcg_at_k(y, score_input, k) == pytest.approx(
            sklearn_metrics.ndcg_score(y, scores, k=k)
        )
        assert metrics.recall_at_k(y, score_input, k) == pytest.approx(
            (is_relevant.sum(1) / y.sum(1)).mean()
        )
        assert metrics.psp_at_k(y, score_input, k, train) == pytest.approx(psp)


def test_perfect_top_k_scores_one_regardless_of_lower_ranks():
    y, scores = [[1, 1, 1, 1, 1, 0]], [[6, 5, 4, 3, 2, 1]]
    assert metrics.ndcg_at_k(y, scores, 3) == pytest.approx(1)
    assert metrics.psp_at_k(y, scores, 3, np.triu(np.ones((6, 6)))) == pytest.approx(1)


def test_f_max_of_a_single_label_equals_its_max_f1():
    y, scores = [0, 1, 0, 1], [4, 3, 2, 1]
    assert metrics.f_max(y, scores) == pytest.approx(compute_max_f1(y, scores))


@settings(max_examples=10)
@given(seeds, st.sampled_from(["micro", "macro"]))
def test_weighted_metrics_match_scikit_learn(seed, average):
    y, scores = make_labels_and_scores(seed)
    y, weights = np.nan_to_num(y[:, 1:]), np.random.default_rng(seed).random(40)
    scores, predicted = scores[:, 1:], scores[:, 1:] > 0.5
    for name in "precision", "recall", "f1":
        expected = getattr(sklearn_metrics, f"{name}_score")(
            y, predicted, average=average, sample_weight=weights, zero_division=0
        )
        actual = getattr(metrics, f"{average}_{name}")(y, predicted, sample_weight=weights)
        assert actual == pytest.approx(expected)
    assert metrics.roc_auc(y, scores, average, sample_weight=weights) == pytest.approx(
        sklearn_metrics.roc_auc_score(y, scores, average=average, sample_weight=weights)
    )


@pytest.mark.parametrize("name", metrics.scorers.METRICS)
@settings(max_examples=5)
@given(seeds)
def test_integer_weights_equal_repeated_rows(name, seed):
    random = np.random.default_rng(seed)
    y, response = make_labels_and_scores(seed)
    metric = getattr(metrics, name)
    _, response_name, *parameters = inspect.signature(metric).parameters
    if response_name == "predicted":
        response = response > 0.5
    elif name in ("log_loss", "kl_divergence"):
        y, response = random.dirichlet(np.ones(6), (2, 40))
    options = {"k": 2, "Y_train": y, "accretion": random.random(6)}
    options = {key: value for key, value in options.items() if key in parameters}
    weights = random.integers(4, size=40)
    expected = metric(y.repeat(weights, axis=0), response.repeat(weights, axis=0), **options)
    assert metric(y, response, sample_weight=weights, **options) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("label_count", [4, 9000])
def test_unstored_scores_rank_below_negative_ones(label_count):
    Y = sparse.csr_array(([1, 1], ([0, 1], [0, 1])), (2, label_count))
    scores = sparse.csr_array(([-0.5, -2, -1], ([0, 0, 1], [0, 1, 1])), Y.shape)
    assert metrics.precision_at_k(Y, scores, 1) == metrics.average_precision(Y, scores) == 1
    assert metrics.roc_auc(Y, scores) == metrics.f_max(Y, scores) == 1


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("is_dict", [False, True])
def test_a_search_scores_with_its_weights(routing, is_dict):
    X, Y = make_multilabel_data()
    weights = np.random.default_rng(0).random(120)
    model, scorer = make_single_network(max_iter=2), metrics.scorer("roc_auc")
    with config_context(enable_metadata_routing=routing):
        search = GridSearchCV(
            model.set_fit_request(sample_weight=True) if routing else model,
            {},
            scoring={"score": scorer} if is_dict else scorer,
            refit=False,
            cv=KFold(2),
        ).fit(X, Y, sample_weight=weights)
    scores = model.fit(X[60:], Y[60:], weights[60:]).decision_function(X[:60])
    expected = sklearn_metrics.roc_auc_score(Y[:60], scores, sample_weight=weights[:60])
    assert search.cv_results_["split0_test_score"][0] == pytest.approx(expected)


@pytest.mark.parametrize("convert", [np.array, lambda Y: pd.DataFrame(Y).add_prefix("y")])
def test_scorers_add_ancestors_as_evaluate_does(convert):
    X, Y = make_multilabel_data()
    Y = convert(np.c_[np.zeros(120, int), Y[:, :2]])
    model = make_single_network(hierarchy=[(0, 1), (0, 2)], max_iter=5).fit(X, Y)
    expected = model.evaluate(X, Y)
    for name in "micro_f1", "macro_recall", "roc_auc", "precision_at_1":
        assert metrics.scorer(name)(model, X, Y) == pytest.approx(expected[name])
    assert metrics.scorer("psp_at_1", Y_train=Y)(model, X, Y) == pytest.approx(expected["psp_at_1"])


def test_label_report_is_sorted_hides_absent_labels_and_pools_by_frequency():
    texts, tags = make_corpus(400)
    model = fastmll.MultiLabelClassifier(random_state=0).fit(texts, tags)
    test_texts, test_tags = make_corpus(40, seed=1)
    test_tags = [[tag.replace("tag3", "new") for tag in row] for row in test_tags]
    report = model.evaluate(test_texts, test_tags, per_label=True)
    names = [*model.label_names_, "new"]
    Y, predicted, Y_train = (
        np.array([[name in row for name in names] for row in rows])
        for rows in (test_tags, model.predict_tags(test_texts), tags)
    )

    def compute_record(columns):
        *values, _ = sklearn_metrics.precision_recall_fscore_support(
            Y, predicted, labels=columns, average="micro", zero_division=0
        )
        record = dict(zip(["precision", "recall", "f1"], values, strict=True))
        return record | {"support": Y[:, columns].sum()}

    supports = [record["support"] for record in report["per_label"].values()]
    assert supports == sorted(filter(None, Y.sum(axis=0)), reverse=True)
    assert "tag3" not in report["per_label"]
    for name, record in report["per_label"].items():
        assert record == pytest.approx(compute_record([names.index(name)]))
    counts, is_used = Y_train.sum(axis=0), (Y | predicted).any(axis=0)
    bands = {"100-999": counts >= 100, "10-99": (counts >= 10) & (counts < 100), "0": counts == 0}
    assert list(report["by_frequency"]) == list(bands)
    for band, is_member in bands.items():
        columns = np.flatnonzero(is_member & is_used)
        expected = compute_record(columns) | {"labels": len(columns)}
        assert report["by_frequency"][band] == pytest.approx(expected)
