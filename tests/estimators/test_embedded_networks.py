"""What "auto" does with tables: its selection, accuracy, importances, and every later use."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import average_precision_score, f1_score, log_loss, roc_auc_score
from sklearn.multioutput import MultiOutputClassifier

import fastmll
from fastmll import MultiLabelClassifier

from ..helpers import get_flat_weights, make_corpus, make_multilabel_data

TRAIN, TEST = slice(0, 2000), slice(2000, None)


def make_orders(row_count=3000, noise_count=10, seed=0):
    """Return a frame, and labels that are rules on its first five columns."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "amount": rng.lognormal(4, 1, row_count),
            "income": np.where(rng.random(row_count) < 0.2, np.nan, rng.normal(size=row_count)),
            "created": pd.to_datetime(rng.integers(19_000, 20_000, row_count), unit="D"),
            "channel": rng.choice(["web", "shop", "phone", None], row_count),
            "store": pd.Categorical(rng.integers(120, size=row_count)),
        }
    ).join(pd.DataFrame(rng.normal(size=(row_count, noise_count))).add_prefix("noise"))
    labels = {
        "band": X["amount"].between(40, 90),
        "no_income": X["income"].isna(),
        "weekend": X["created"].dt.day_of_week >= 5,
        "no_channel": X["channel"].isna(),
        "odd_store": X["store"].astype(int) % 2 == 1,
    }
    return X, pd.DataFrame(labels).astype(int)


def fit_default(X, Y, **parameters):
    return MultiLabelClassifier(random_state=0, **parameters).fit(X, Y)


@pytest.fixture(scope="module")
def orders():
    return make_orders()


@pytest.fixture(scope="module")
def model(orders):
    X, Y = orders
    return fit_default(X[TRAIN], Y[TRAIN])


def test_default_learns_bands_missingness_weekdays_and_codes(model, orders):
    X, Y = orders
    assert model.recipe_.embeds_columns
    assert f1_score(Y[TEST], model.predict(X[TEST]), average=None).min() > 0.97


@pytest.mark.parametrize(
    "parameters",
    [
        {"hidden_layer_sizes": (48, 32)},
        {"scale": "standard"},
        {"solver": "sgd"},
        {"loss": "zlpr"},
    ],
    ids=str,
)
def test_explicit_parameters_select_a_plain_network(orders, parameters):
    X, Y = orders
    model = fit_default(X[:300], Y[:300], max_iter=1, **parameters)
    assert not model.recipe_.embeds_columns
    assert len(model.coefs_[0]) == model.model_.signature.n_features


def make_selection_cases():
    rng = np.random.default_rng(0)
    X, Y = make_multilabel_data(600, 150)
    yield "diffuse signal", X, Y, False
    yield "a few normal columns", *make_multilabel_data(600, 8), False
    yield "counts of words", sparse.csr_array(rng.poisson(0.05, (600, 300))), Y, False
    yield "many labels and columns", np.round(X), np.tile(Y, 20), False
    yield "many labels", np.round(X[:, :20]), np.tile(Y, 20), True
    yield "too few rows", np.exp(X[:50, :8]), Y[:50], False
    yield "skewed columns", np.exp(X[:, :8]), Y, True
    yield "counts", np.round(X), Y, True
    yield "few relevant columns", X, (np.abs(X[:, :3]) > 1) * 1, True
    yield "one missing value", np.where(np.eye(600, 8) * np.eye(600, 1), np.nan, X[:, :8]), Y, True


@pytest.mark.parametrize("case", [*make_selection_cases()], ids=lambda case: case[0])
def test_auto_embeds_only_heterogeneous_columns(case):
    _, X, Y, expected = case
    assert fit_default(X, Y, max_iter=1, n_members=1).recipe_.embeds_columns == expected


def test_200_irrelevant_columns_cost_little():
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(8000, 203))
    logits = np.c_[np.sin(3 * np.log(X[:, :2])), np.log(X[:, 2])]
    Y = rng.logistic(size=logits.shape) < logits
    few, many = (
        roc_auc_score(Y[3000:], fit_default(rows[:3000], Y[:3000]).predict_proba(rows[3000:]))
        for rows in (X[:, :3], X)
    )
    assert many > few - 0.01


@pytest.mark.parametrize("other_label_count", [1, 10])
def test_a_pure_interaction_among_irrelevant_columns_is_learnt(other_label_count):
    X = np.random.default_rng(0).uniform(-1, 1, (3000, 40))
    Y = np.c_[X[:, :other_label_count] > 0.5, X[:, 20] * X[:, 21] > 0]
    model = fit_default(X[TRAIN], Y[TRAIN])
    assert model.recipe_.embeds_columns
    assert roc_auc_score(Y[TEST, -1], model.predict_proba(X[TEST])[:, -1]) > 0.98


def test_each_of_100_categories_may_have_its_own_slope():
    rng = np.random.default_rng(0)
    codes, x = rng.integers(100, size=6000), rng.normal(size=6000)
    X, Y = pd.DataFrame({"store": pd.Categorical(codes), "x": x}), np.c_[(codes % 2 - 0.5) * x > 0]
    assert fit_default(X[:4000], Y[:4000]).score(X[4000:], Y[4000:]) > 0.95


def test_over_64_classes_are_learnt_from_rare_categories():
    codes = np.random.default_rng(0).integers(100, size=2000)
    X = pd.DataFrame({"code": pd.Categorical(codes)})
    model = fastmll.SoftmaxClassifier(random_state=0, n_members=1, max_iter=30)
    assert model.fit(X[:1000], codes[:1000]).score(X[1000:], codes[1000:]) > 0.95


@pytest.mark.parametrize("seed", range(8))
def test_two_groups_do_not_disable_the_target_encoding(seed):
    codes = np.random.default_rng(0).integers(300, size=2500)
    X, Y = pd.DataFrame({"code": pd.Categorical(codes)}), np.c_[codes % 2]
    model = MultiLabelClassifier(random_state=seed, n_members=1)
    assert model.fit(X[TRAIN], Y[TRAIN], groups=np.arange(2000) % 2).score(X[TEST], Y[TEST]) > 0.9


@pytest.mark.usefixtures("weight_only_updates")
def test_partial_fit_extends_a_range_and_keeps_what_was_learnt():
    x = np.random.default_rng(0).uniform(0, 2, (4000, 1))
    Y = np.abs(x - 1) < 0.5
    is_low = x[:, 0] < 1
    model = fit_default(x[is_low], Y[is_low])
    expected = model.predict(x)
    model.set_params(learning_rate_init=1e-9, threshold=float(model.thresholds_[0]))
    assert (model.partial_fit(x[TRAIN], Y[TRAIN]).predict(x) == expected).mean() > 0.99
    model.set_params(learning_rate_init="auto")
    for _ in range(20):
        model.partial_fit(x[TRAIN], Y[TRAIN])
    assert model.score(x[TEST], Y[TEST]) > 0.98


def test_a_block_that_is_not_one_hot_counts_as_its_largest_indicator(model, orders):
    signature = model.model_.signature
    X = signature.encode_features(orders[0][:50].fillna({"channel": "web"})).X.toarray()
    blurred = X.copy()
    for start, stop in signature.layout.category_ranges:
        blurred[:, start:stop] = 0.7 * X[:, start:stop] + 0.1
    assert_array_equal(model.decision_function(blurred), model.decision_function(X))


def test_a_column_with_no_training_category_gives_a_warning(model, orders):
    with pytest.warns(UserWarning, match=r"No value in the column 'channel'.*\['fax'\]"):
        model.predict(orders[0][:50].assign(channel="fax"))


@pytest.mark.parametrize("effect_std", [0, 2])
def test_many_rare_categories_approach_the_bayes_loss(effect_std):
    """A target encoding that leaked a row's own label would be far too confident on new rows."""
    rng = np.random.default_rng(0)
    codes, x = rng.integers(2000, size=14_000), rng.normal(size=14_000)
    logits = x + rng.normal(0, effect_std, 2000)[codes]
    y = (rng.logistic(size=14_000) < logits) * 1
    X = pd.DataFrame({"x": x, "customer": pd.Categorical(codes)})
    probabilities = fit_default(X[:10_000], y[:10_000, None]).predict_proba(X[10_000:])[:, -1]
    # Five rows per category leave about a third of its variance unexplained.
    max_excess = 0.13 if effect_std else 0.005
    true_loss = log_loss(y[10_000:], 1 / (1 + np.exp(-logits[10_000:])))
    assert log_loss(y[10_000:], probabilities) < true_loss + max_excess


def test_100_000_categories_do_not_enlarge_the_networks():
    rng = np.random.default_rng(0)
    codes = np.r_[np.arange(100_000), rng.integers(100_000, size=50_000)]
    X, Y = pd.DataFrame({"product": pd.Categorical(codes)}), np.c_[codes % 2, codes % 3 == 0]
    model = fit_default(X, Y, max_iter=2, n_members=1)
    assert sum(layer.size for layer in model.coefs_) < 20_000
    assert roc_auc_score(Y[:2000], model.predict_proba(X[:2000])) > 0.99


def test_importances_rank_the_relevant_columns_first(model):
    importances = pd.Series(model.feature_importances_, model.feature_names_in_)
    assert importances.sum() == pytest.approx(1)
    assert importances[:5].min() > 0.02
    assert importances[5:].sum() < 0.01


@pytest.mark.parametrize("hidden_sizes", ["auto", (), 32, (32, 16)], ids=str)
def test_importances_are_the_variance_fractions_of_a_linear_model(hidden_sizes):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(20_000, 3)), rng.random(20_000) < 0.2]
    effects = X * [1, 0.5, 0, 2]
    y = rng.logistic(size=(20_000, 1)) < effects.sum(axis=1, keepdims=True)
    model = fit_default(X * [1000, 1, 1, 7], y, hidden_layer_sizes=hidden_sizes, n_members=2)
    expected = effects.var(axis=0) / effects.var(axis=0).sum()
    assert_allclose(model.feature_importances_, expected, atol=0.06)


def test_importances_name_the_alternative_where_they_are_undefined():
    with pytest.raises(NotFittedError):
        _ = MultiLabelClassifier().feature_importances_
    with pytest.raises(AttributeError, match="Use explain"):
        _ = fit_default(*make_corpus(60)).feature_importances_


def test_explanations_sum_to_the_score_and_name_the_rule(model, orders):
    X = orders[0][TEST][:200]
    rules = {"band": "amount", "no_income": "income", "weekend": "created", "odd_store": "store"}
    for index, label in enumerate(model.label_names_):
        explanation = model.explain(X, label)
        assert list(explanation.feature_names) == list(X)
        assert_allclose(
            explanation.contributions.sum(axis=1) + explanation.baseline,
            model.decision_function(X)[:, index],
            atol=1e-3,
        )
        assert X.columns[explanation.contributions.std(axis=0).argmax()] == rules.get(
            label, "channel"
        )


def make_unusual_rows(X):
    """Values beyond the training range, and missing or unseen ones in every kind of column."""
    X = X[:60].astype({"store": object})
    X.loc[:4, "amount"] = [-1e200, 0, 1e200, np.nan, X["amount"].max()]
    X.loc[5:6, "store"] = [999, None]
    X.loc[7, ["channel", "created"]] = "fax", pd.NaT
    return X


def test_onnx_matches_with_string_categories(onnxruntime, model, orders, tmp_path):
    X = make_unusual_rows(orders[0])
    model.export_onnx(tmp_path / "model.onnx")
    feed = {name: X[name].to_numpy() for name in X.select_dtypes("number")}
    feed |= {name: X[name].fillna("").map(str).to_numpy(object) for name in ("channel", "store")}
    feed["created"] = ((X["created"] - pd.Timestamp(0)) / pd.Timedelta("1ms")).to_numpy()
    scores, predicted = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    assert_allclose(scores, model.predict_proba(X), atol=1e-4)
    assert_array_equal(predicted, model.predict(X))


def test_saved_models_predict_and_resume_identically(model, orders, tmp_path):
    X, Y = orders
    rows = make_unusual_rows(X)
    model.save(tmp_path / "full")
    model.save(tmp_path / "serving", serving=True)
    copies = fastmll.load_model(tmp_path / "full"), pickle.loads(pickle.dumps(model))
    for copy in copies:
        assert_array_equal(copy.decision_function(rows), model.decision_function(rows))
        assert_array_equal(copy.feature_importances_, model.feature_importances_)
    assert_array_equal(*(get_flat_weights(copy.partial_fit(X[TEST], Y[TEST])) for copy in copies))
    serving = fastmll.load_model(tmp_path / "serving")
    assert_allclose(serving.predict_proba(rows), model.predict_proba(rows), atol=2e-3)
    assert_allclose(serving.feature_importances_, model.feature_importances_, atol=0.01)


def test_partial_fit_learns_an_added_label_and_a_column_that_was_constant():
    X, Y = make_orders(4000, noise_count=1)
    model = fit_default(X[:1000].assign(noise0=5.0), Y[:1000]).add_labels(["positive"])
    Y = Y.assign(positive=(X["noise0"] > 0) * 1)
    for _ in range(8):
        model.partial_fit(X[1000:3000], Y[1000:3000])
    assert roc_auc_score(Y[3000:], model.predict_proba(X[3000:]), average=None).min() > 0.95


def test_sampled_outputs_may_continue_an_embedded_model():
    X, Y = make_orders(1000, noise_count=1)
    Y = np.tile(Y, 8)
    model = fit_default(X, Y, n_members=1).set_params(n_sampled_labels=16).partial_fit(X, Y)
    assert model.recipe_.n_sampled_labels == 16
    assert roc_auc_score(Y, model.predict_proba(X)) > 0.98


def test_rows_of_zero_weight_are_ignored(orders):
    X, Y = orders
    weights = np.arange(600) < 500
    changed = X[:600].assign(amount=X["amount"][:600].where(weights, 1e9)), Y[:600].copy()
    changed[1].loc[500:] = 1
    first, second = (
        MultiLabelClassifier(random_state=0, max_iter=3).fit(*data, sample_weight=weights)
        for data in ((X[:600], Y[:600]), changed)
    )
    assert_array_equal(get_flat_weights(first), get_flat_weights(second))


def test_text_beside_a_table_blends_both_scorers(orders):
    X, Y = orders
    texts, tags = make_corpus(3000)
    X, Y = X.assign(note=texts), Y.assign(tag=[int("tag1" in row) for row in tags])
    model = fit_default(X[TRAIN], Y[TRAIN])
    assert model.recipe_.embeds_columns
    assert roc_auc_score(Y[TEST], model.predict_proba(X[TEST]), average=None).min() > 0.98
    explanation = model.explain(X[:20], "band")
    assert_allclose(
        explanation.contributions.sum(axis=1) + explanation.baseline, explanation.scores, atol=1e-3
    )


def test_infinity_is_rejected_with_its_location(model, orders):
    X, Y = orders
    X = X[:200].copy()
    X.loc[150, "amount"] = np.inf
    for function in model.predict, lambda X: fit_default(X, Y[:200]):
        with pytest.raises(ValueError, match="row 150, column 0"):
            function(X)


@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1), st.sampled_from([1e-300, 1, 1e290]), st.integers(1, 200))
def test_degenerate_columns_give_finite_scores(seed, scale, distinct_count):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "value": rng.integers(distinct_count, size=150) * scale,
            "constant": scale,
            "empty": np.nan,
            "flag": np.where(rng.random(150) < 0.5, np.nan, 1),
            "code": pd.Categorical(rng.integers(distinct_count, size=150)),
            "no_code": pd.Categorical([None] * 150),
        }
    )
    Y = np.c_[rng.random(150) < 0.5, np.zeros(150), rng.choice([0, 1, np.nan], 150)]
    model = fit_default(X, Y, max_iter=2, n_members=2)
    assert model.recipe_.embeds_columns
    assert np.isfinite(model.explain(X.assign(value=-X["value"], empty=1.0)).contributions).all()
    assert np.isfinite(model.feature_importances_).all()


def read_table(public_data, name):
    for part in "train", "test":
        frame = pd.read_parquet(public_data / "tables" / f"{name}-{part}.parquet")
        Y = frame.filter(like="label_")
        yield from (frame.drop(columns=Y.columns), Y)


@pytest.mark.parametrize(
    ("name", "minimum"), [("adult", 0.652), ("bank", 0.490), ("ai4i", 0.730), ("rules", 0.898)]
)
def test_accuracy_on_public_tables(public_data, name, minimum):
    X, Y, X_test, Y_test = read_table(public_data, name)
    assert average_precision_score(Y_test, fit_default(X, Y).predict_proba(X_test)) > minimum


def test_1000_rows_are_about_as_accurate_as_boosted_trees(public_data):
    X, Y, X_test, Y_test = read_table(public_data, "rules")
    actual = f1_score(Y_test, fit_default(X[:1000], Y[:1000]).predict(X_test), average="micro")
    X, X_test = (frame.assign(created=frame["created"].dt.day_of_week) for frame in (X, X_test))
    trees = MultiOutputClassifier(HistGradientBoostingClassifier()).fit(X[:1000], Y[:1000])
    assert actual > f1_score(Y_test, trees.predict(X_test), average="micro") - 0.03
