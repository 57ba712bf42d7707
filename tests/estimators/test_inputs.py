"""Input formats and input validation of `fit` and `predict`."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastmll
from fastmll import BPMLLClassifier, MultiLabelClassifier, SoftmaxClassifier
from fastmll.data.statistics import ColumnStatistics
from fastmll.scorers.network.training.scaling import fit_scaler

from ..helpers import get_flat_weights, make_multilabel_data, make_single_network

X, Y = make_multilabel_data()
ESTIMATOR_CLASSES = [BPMLLClassifier, MultiLabelClassifier, fastmll.RBFClassifier]


def copy_with_value(matrix, row, column, value):
    matrix = matrix.astype(object if isinstance(value, str) else float)
    matrix[row, column] = value
    return matrix


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_all_target_formats_give_identical_models(estimator_class):
    variants = [
        Y.astype(bool),
        2 * Y - 1,
        pd.DataFrame(Y),
        pd.DataFrame(Y).astype("boolean"),
        Y.tolist(),
    ]
    variants += [sparse.csr_matrix(Y), sparse.coo_array(Y), np.asfortranarray(Y.astype(np.uint8))]
    expected = get_flat_weights(estimator_class(max_iter=2, random_state=0).fit(X, Y))
    for variant in variants:
        assert_array_equal(
            get_flat_weights(estimator_class(max_iter=2, random_state=0).fit(X, variant)), expected
        )


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_all_feature_formats_match_without_mutation(estimator_class, tmp_path):
    values = (8 * make_multilabel_data(density=0.2)[0]).round()
    np.save(tmp_path / "X.npy", values)
    read_only = values.copy()
    csr_int64 = sparse.csr_array(values)
    csr_float32 = sparse.csr_matrix(values, dtype=np.float32)
    csr_int64.indices = csr_int64.indices.astype(np.int64)
    csr_int64.indptr = csr_int64.indptr.astype(np.int64)
    for array in read_only, csr_int64.data, csr_int64.indices, csr_int64.indptr:
        array.flags.writeable = False
    variants = [
        read_only,
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        np.asfortranarray(values),
        np.repeat(values, 2, 1)[:, ::2],
    ]
    variants += [values.astype(dtype) for dtype in (np.float32, np.float16, ">f8", int)] + [
        pd.DataFrame(values),
        values.tolist(),
    ]
    variants += [
        csr_int64,
        csr_float32,
        csr_int64.tocsc(),
        csr_int64.tolil(),
        pd.DataFrame(values).astype(pd.SparseDtype(float, 0)),
    ]
    expected = estimator_class(max_iter=2, random_state=0).fit(values, Y).decision_function(values)
    for variant in variants:
        assert_array_equal(
            estimator_class(max_iter=2, random_state=0).fit(variant, Y).decision_function(variant),
            expected,
        )
    assert_array_equal(csr_float32.toarray(), read_only)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (copy_with_value(X, 7, 2, np.inf), Y, "X at row 7, column 2 is inf"),
        (sparse.csr_array(copy_with_value(X, 7, 2, -np.inf)), Y, "X at row 7, column 2 is -inf"),
        (
            pd.DataFrame(copy_with_value(X, 7, 2, "x"), columns=list("abcdefghij")),
            Y,
            r"row 7, column 2 \('c'\) is not a number",
        ),
        (X, copy_with_value(Y, 3, 1, -1), "Y at row 3, column 1 is -1"),
        (X, copy_with_value(Y, 3, 1, 2), "Y at row 3, column 1 is 2"),
        (X, copy_with_value(Y, 3, 1, 0.5), "Y at row 3, column 1 is 0.5"),
        (X, copy_with_value(2 * Y - 1, 3, 1, 3), "Y at row 3, column 1 is 3"),
        (X, Y[1:], "same number of rows"),
        (X[:, 0], Y, "must be 2-D"),
        (X[:0], Y[:0], "0 sample"),
        (X[:2], [["a", "b"], "c"], "list of tags, got 'c' at row 1"),
        (X[:2], [[0, 0, 0], [1, 1, 1]], "No row of Y has both"),
        (sparse.csr_array((2, 2**40)), Y[:2], "the limit is"),
    ],
)
def test_invalid_data_is_rejected(x, y, message):
    with pytest.raises(ValueError, match=message):
        BPMLLClassifier().fit(x, y)


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo"])
@pytest.mark.parametrize("value", [-1, 10**6])
def test_malformed_sparse_matrices_are_rejected(sparse_format, value):
    model = make_single_network(max_iter=1).fit(X, Y)
    for attribute in ("row", "col") if sparse_format == "coo" else ("indices", "indptr"):
        for method, matrix in (model.predict, X), (lambda y: model.fit(X, y), Y):
            malformed = sparse.coo_array(matrix).asformat(sparse_format)
            getattr(malformed, attribute)[3] = value
            with pytest.raises(ValueError, match="malformed sparse"):
                method(malformed)


def test_duplicate_and_unsorted_sparse_entries_are_summed():
    noncanonical = sparse.csr_array(([1.0, 2, 3, 4], [2, 0, 2, 1], [0, 3, 4]), (2, 3))
    model = make_single_network(max_iter=1)
    assert_array_equal(
        get_flat_weights(model.fit(noncanonical, np.eye(2))),
        get_flat_weights(model.fit(sparse.csr_array([[2.0, 0, 4], [0, 4, 0]]), np.eye(2))),
    )
    assert_array_equal(noncanonical.indices, [2, 0, 2, 1])


@pytest.mark.parametrize(
    "parameters",
    [
        {"hidden_layer_sizes": (0,)},
        {"hidden_layer_sizes": 2.5},
        {"loss": "softmax"},
        {"batch_size": 0},
        {"learning_rate_init": np.nan},
        {"weight_decay": 1e4},
        {"dropout": 1},
        {"dropout": (0.1, 0.1, 0.1)},
        {"threshold": "best"},
        {"threshold": 1.5},
        {"min_labels": 3, "max_labels": 2},
        {"n_jobs": 0},
        {"class_weight": [1, 2]},
        {"class_weight": {"nothing": 2}},
        {"hierarchy": [(0, 1), (1, 0)]},
        {"hierarchy": [(0, 99)]},
    ],
    ids=str,
)
def test_invalid_parameters_are_rejected(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        MultiLabelClassifier(**parameters).fit(X, Y)


def test_oversized_network_is_rejected():
    with pytest.raises(ValueError, match="the limit is"):
        MultiLabelClassifier((10**6, 10**6)).fit(X, Y)


@pytest.mark.parametrize("loss", ["bpmll", "bpmll_max", "bpmll_top_k"])
def test_rows_without_label_pairs_cause_no_update(loss):
    x, y = np.eye(3) + 1, np.array([[0, 0, 0], [1, 1, 1], [1, 0, 0]])
    model = BPMLLClassifier(loss=loss, scale=None, random_state=0)
    assert np.isfinite(model.fit(x, y).decision_function(x)).all()
    assert_array_equal(get_flat_weights(model), get_flat_weights(model.fit(x[2:], y[2:])))


@pytest.mark.parametrize("estimator_class", [BPMLLClassifier, MultiLabelClassifier])
@pytest.mark.parametrize("loss", ["bpmll", "cross_entropy"])
@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate_init": 1e3},
        {"learning_rate_init": 1e3, "weight_decay": 0},
        {"scale": None},
        {},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Training diverged")
def test_large_updates_give_finite_weights_or_error_with_epoch(estimator_class, loss, options):
    model = estimator_class(loss=loss, activation="relu", random_state=0, **options)
    try:
        is_valid_outcome = np.isfinite(
            get_flat_weights(model.fit(X + 1e8 * (np.arange(10) == 0), Y))
        ).all()
    except ValueError as error:
        is_valid_outcome = options and "epoch" in str(error) and "learning" in str(error)
    assert is_valid_outcome


def test_failed_fit_leaves_model_unchanged():
    model = make_single_network(solver="sgd", weight_decay=0, max_iter=2).fit(X, Y)
    initial_weights = get_flat_weights(model)
    for method in model.set_params(learning_rate_init=1e20).fit, model.partial_fit:
        with pytest.raises(ValueError, match="diverged in epoch"):
            method(np.tile(X, (5, 1)), np.tile(Y, (5, 1)))
        assert_array_equal(get_flat_weights(model), initial_weights)


@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scale", ["range", "quantile"])
def test_missing_features_are_imputed_with_training_mean(convert_matrix, scale):
    with_missing = copy_with_value(X, slice(0, 30), 4, np.nan)
    model = BPMLLClassifier(max_iter=5, scale=scale).fit(convert_matrix(with_missing), Y)
    imputed = copy_with_value(X, slice(0, 30), 4, X[30:, 4].mean())
    assert_allclose(
        model.decision_function(convert_matrix(with_missing[:30])),
        model.decision_function(convert_matrix(imputed[:30])),
        atol=1e-6,
    )


def test_column_of_ones_and_missing_values_stays_informative():
    indicator = np.where(Y[:, :1], 1, np.nan)
    assert_array_equal(
        MultiLabelClassifier(random_state=0).fit(indicator, Y[:, :1]).predict(indicator), Y[:, :1]
    )


def test_long_tailed_counts_are_learned_from_dense_and_sparse_input():
    rng = np.random.default_rng(0)
    counts = np.exp(3 * rng.standard_normal((1500, 8))) * (rng.random((1500, 8)) < 0.4)
    x, y = counts[:1000], counts[:, :5] > 1
    dense_model, sparse_model = (
        MultiLabelClassifier(random_state=0).fit(matrix, y[:1000])
        for matrix in (x, sparse.csr_array(x))
    )
    assert fastmll.metrics.micro_f1(y[1000:], dense_model.predict(counts[1000:])) > 0.9
    assert_allclose(
        dense_model.predict_proba(counts), sparse_model.predict_proba(counts), atol=1e-4
    )


def test_feature_that_is_zero_in_training_has_no_effect():
    model = MultiLabelClassifier(max_iter=3).fit(copy_with_value(X, slice(None), 0, 0), Y)
    assert_array_equal(
        *(model.predict_proba(copy_with_value(X, slice(None), 0, value)) for value in (0, 2024))
    )


def test_integer_feature_columns_are_matched_by_name():
    model = BPMLLClassifier(max_iter=2).fit(pd.DataFrame(X), Y)
    assert_array_equal(model.predict(pd.DataFrame(X).iloc[:, ::-1]), model.predict(X))


def test_scaling_methods_give_expected_statistics():
    rows = np.arange(200)
    columns = [
        rows**2 + 1e9,
        3.0 * (rows % 4 > 0),
        np.where(rows < 20, -rows, 0),
        np.full(200, 7.0),
        np.zeros(200),
    ]
    matrix = np.column_stack(columns)
    scaled = {
        method: fit_scaler(matrix, ColumnStatistics.from_matrix(matrix, rows), method)
        .transform(matrix, rows)
        .dense[:, :5]
        for method in ("range", "standard", "quantile")
    }
    for result in scaled.values():
        assert_allclose(result[:, 1:], matrix[:, 1:] / [3, 19, np.inf, 1], rtol=1e-6)
        assert result[:, 0].mean() == pytest.approx(0, abs=0.01)
    assert np.ptp(scaled["range"][:, 0]) == pytest.approx(1.6)
    assert scaled["standard"][:, 0].std() == pytest.approx(1)
    assert_allclose(np.quantile(scaled["quantile"][:, 0], [0.16, 0.5, 0.84]), [-1, 0, 1], atol=0.05)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_label_without_positives_is_never_predicted(estimator_class):
    model = estimator_class(min_labels=5, random_state=0).fit(
        copy_with_value(X, slice(None), 0, 3), copy_with_value(Y, slice(None), 2, 0)
    )
    assert_array_equal(model.predict(X).mean(axis=0), [1, 1, 0, 1, 1])


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_unknown_labels_are_not_treated_as_negative(estimator_class):
    x, y = make_multilabel_data(600)
    masked_labels = copy_with_value(y, (y[:, 0] == 1) & (np.arange(600) % 2 == 0), 0, np.nan)
    recall = [
        estimator_class(random_state=0).fit(x, labels).predict(x)[y[:, 0] == 1, 0].mean()
        for labels in (masked_labels, np.nan_to_num(masked_labels))
    ]
    assert recall[0] > recall[1] + 0.1


def test_data_frame_columns_are_matched_by_name():
    x, y = pd.DataFrame(X, columns=list("abcdefghij")), pd.DataFrame(Y, columns=list("vwxyz"))
    model = MultiLabelClassifier(max_iter=2).fit(x, y)
    assert model.label_names_ == list("vwxyz")
    assert_array_equal(model.predict_proba(x.iloc[:, ::-1]), model.predict_proba(x))
    assert model.score(x, y.iloc[:, ::-1]) == model.score(x, y)
    with pytest.raises(ValueError, match=r"Missing: \['a'\]"):
        model.predict(x.rename(columns={"a": "A"}))


@pytest.mark.parametrize(
    ("row", "message"),
    [([0.5, 0.3, 0], "Row 4 of Y sums to 0.8"), ([0.6, 0.6, -0.2], "row 4, column 2")],
)
def test_soft_targets_must_be_distributions(row, message):
    soft_targets = np.tile([0.33, 0.33, 0.33], (120, 1))
    assert_allclose(SoftmaxClassifier().fit(X, soft_targets).predict_proba(X), 1 / 3, atol=0.05)
    with pytest.raises(ValueError, match=message):
        SoftmaxClassifier().fit(X, copy_with_value(soft_targets, 4, slice(None), row))


@pytest.mark.parametrize("classes", [["b", "a", "c"], [7, -1, 3], [1.0, 5.0, 2.0]])
def test_classes_accept_strings_integers_and_floats(classes):
    x, y = make_multilabel_data(300, labels=3)
    y = np.array(classes)[y.argmax(axis=1)]
    model = SoftmaxClassifier(random_state=0).fit(x, pd.Series(y).where(np.arange(300) > 5))
    assert model.classes_.tolist() == sorted(classes)
    assert model.score(x, y) == (model.predict(x) == y).mean() > 0.85
    with pytest.raises(ValueError, match="not one of the classes"):
        model.partial_fit(x[:1], [99])


@pytest.mark.parametrize("names", [[0, 1, 2], [30, 10, 20]], ids=str)
def test_integer_label_columns_are_matched_by_name(names):
    x, y = make_multilabel_data(60, 4, 3)
    frame = pd.DataFrame(y, columns=names)
    model = make_single_network(max_iter=30).fit(x, frame)
    reversed_frame = frame[names[::-1]]
    assert model.score(x, reversed_frame) == model.score(x, pd.DataFrame(y)) == model.score(x, y)
    assert fastmll.metrics.hamming_loss(frame, reversed_frame) == 0


def test_arrow_table_columns_are_matched_by_name():
    x, y = make_multilabel_data(60, 3, 3)
    table = pa.table(dict(zip("abc", x.T, strict=True)))
    model = make_single_network(max_iter=2).fit(table, y)
    assert_array_equal(model.predict_proba(table.select([2, 0, 1])), model.predict_proba(x))


def test_delimited_tags_are_not_inferred_as_classes():
    x, y = make_multilabel_data(60, 3, 3)[0], ["a;b", "a", "b;c"] * 20
    with pytest.raises(ValueError, match="'a;b', which looks like a list of tags"):
        make_single_network().fit(x, y)
    assert len(make_single_network("softmax", max_iter=1).fit(x, y).classes_) == 3
    assert (
        len(make_single_network(max_iter=1).fit(x, ["[0, 1]", "[1, 2]", "[2, 3]"] * 20).classes_)
        == 3
    )


def test_targets_without_negatives_are_rejected():
    x, y = make_multilabel_data(60, 3, 3)
    with pytest.raises(ValueError, match="only ones and NaN"):
        make_single_network().fit(x, np.where(y, 1, np.nan))


def test_nan_among_string_targets_is_not_a_class():
    model = make_single_network("softmax", max_iter=1).fit(
        make_multilabel_data(60, 3, 3)[0], ["p", "q", np.nan] * 20
    )
    assert model.classes_.tolist() == ["p", "q"]


@pytest.mark.parametrize("y", [np.ones((120, 1)), np.ones((120, 3), bool), [["only"]] * 120])
def test_labels_without_a_negative_are_rejected(y):
    with pytest.raises(ValueError, match="Y has no negative label"):
        fastmll.MultiLabelClassifier().fit(np.arange(120.0)[:, None], y)


@pytest.mark.filterwarnings("ignore:A column-vector")
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
@pytest.mark.parametrize("missing", [None, np.nan])
def test_string_dtype_classes_are_saved_and_loaded(tmp_path, shape, missing):
    y = np.array(["high", "low", missing] * 10, np.dtypes.StringDType(na_object=missing))
    x = np.arange(30.0)[:, None]
    model = fastmll.MultiLabelClassifier(n_members=1, max_iter=2).fit(x, y.reshape(shape))
    model.save(tmp_path / "model")
    loaded = fastmll.load_model(tmp_path / "model")
    assert loaded.classes_.tolist() == ["high", "low"]
    assert loaded.predict(x).tolist() == model.predict(x).tolist()


def test_masked_classes_and_long_doubles():
    X, y = np.eye(4, dtype=np.longdouble), np.ma.masked_equal([-9, 0, 1, 1], -9)
    assert fastmll.SoftmaxClassifier(n_members=1, max_iter=1).fit(X, y).classes_.tolist() == [0, 1]
