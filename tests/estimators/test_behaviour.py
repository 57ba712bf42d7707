import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit

import fastmll
from fastmll import (
    BPMLLClassifier,
    MultiLabelClassifier,
    RBFClassifier,
    SoftmaxClassifier,
    metrics,
    reference,
)
from fastmll.data.training_data import TrainingData
from fastmll.scorers.network.training import ensemble, loader

from ..helpers import (
    assert_peak_memory,
    get_flat_weights,
    make_multilabel_data,
    make_single_network,
)

X, Y = make_multilabel_data(200)


@pytest.mark.parametrize(("feature_count", "unit_count"), [(3, 8), (103, 21), (100_000, 512)])
def test_bpmll_default_hidden_size_depends_on_feature_count(feature_count, unit_count):
    model = BPMLLClassifier(max_iter=1).fit(sparse.eye_array(3, feature_count), np.eye(3))
    assert model.coefs_[0].shape == (feature_count, unit_count)


def test_prediction_is_mean_of_member_forward_passes():
    x, y = make_multilabel_data(9000, 40)  # several blocks
    model = MultiLabelClassifier((30, 9), scale=None, max_iter=1, calibrate=False).fit(x, y)
    logits = []
    for member in model.members_:
        layers = member.network.layers
        reference_trainer = reference.Trainer(
            [layer[:-1] for layer in layers],
            [layer[-1] for layer in layers],
            loss="zlpr",
            activation="relu",
        )
        logits.append(reference_trainer.forward(x)[-1])
    scores = model.decision_function(x)
    assert_allclose(scores, np.mean(logits, axis=0), atol=1e-5)
    assert_allclose(model.predict_proba(x), expit(scores), rtol=1e-5)
    assert_array_equal(model.decision_function(x[77:78]), scores[77:78])
    assert_array_equal(model.predict_sparse(sparse.csr_array(x)).toarray(), model.predict(x))
    assert model.predict(x[:0]).shape == (0, 5)


@pytest.mark.parametrize("k", [1, 5, 80])
def test_predict_top_k_matches_sorted_scores(k):
    x, y = make_multilabel_data(50, labels=90)
    model = make_single_network(max_iter=1).fit(x, y)
    columns, scores = model.predict_top_k(x, k)
    assert_array_equal(columns, np.argsort(-model.decision_function(x), stable=True)[:, :k])
    assert_allclose(scores, np.take_along_axis(model.predict_proba(x), columns, 1), rtol=1e-6)


@pytest.mark.parametrize(("n_labels", "expected_k"), [(3, 3), (8, 5)])
def test_predict_top_k_defaults_to_at_most_five_labels(n_labels, expected_k):
    x, y = make_multilabel_data(50, labels=n_labels)
    assert make_single_network(max_iter=1).fit(x, y).predict_top_k(x)[0].shape == (50, expected_k)


def test_sparse_fit_and_top_k_allocate_no_dense_matrix():
    rows = np.arange(20_000)
    x, y = (sparse.csr_array((np.ones(20_000), (rows, rows % n))) for n in (20_000, 5000))
    model = make_single_network(hidden_layer_sizes=8, max_iter=1)
    model.fit(x[:10], y[:10]).predict(x[:1])  # loads the kernels
    with assert_peak_memory(50e6):  # a dense score matrix would take 400 MB
        model.fit(x, y).predict_top_k(x, 3)


@pytest.mark.parametrize("estimator_class", [BPMLLClassifier, MultiLabelClassifier, RBFClassifier])
@pytest.mark.parametrize("density", [1, 0.2])
def test_streamed_and_in_memory_data_give_identical_models(
    estimator_class, density, tmp_path, monkeypatch
):
    x, y = make_multilabel_data(500, density=density)
    np.save(tmp_path / "X.npy", x)
    memory_mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = estimator_class(shuffle=False, max_iter=3, random_state=0)
    expected = model.fit(x, y).decision_function(x)
    for name, value in (
        ("RESIDENT_BYTES", 0),
        ("STREAM_ELEMENTS", 1000),
        ("RUN_ELEMENTS", 100),
        ("WINDOW_RUNS", 9),
    ):
        monkeypatch.setattr(loader, name, value)
    assert_array_equal(model.fit(memory_mapped, y).decision_function(memory_mapped), expected)
    data = TrainingData.from_signature(model.model_.signature, memory_mapped, y)
    order = loader.Loader(data, model.model_.scorers["network"].transform).shuffle_rows(
        np.arange(500), 1
    )
    assert sorted(order) == list(range(500)) != list(order)


@pytest.mark.parametrize("metric", ["loss", "average_precision"])
def test_early_stopping_restores_best_weights(metric):
    noisy_labels = Y ^ (np.random.default_rng(0).random(Y.shape) < 0.25)
    model = make_single_network(
        early_stopping=True,
        stopping_metric=metric,
        n_iter_no_change=5,
        max_iter=500,
        learning_rate_init=0.02,
    )
    model.fit(X[:80], noisy_labels[:80], X_val=X[80:], y_val=noisy_labels[80:])
    best_epoch = (np.argmin if metric == "loss" else np.argmax)(model.validation_curve_) + 1
    assert model.members_[0].best_epoch == best_epoch < model.n_iter_ <= best_epoch + 5
    assert_allclose(
        get_flat_weights(model),
        get_flat_weights(
            make_single_network(max_iter=best_epoch, learning_rate_init=0.02).fit(
                X[:80], noisy_labels[:80]
            )
        ),
        atol=1e-6,
    )


def test_member_validation_folds_partition_rows_by_group(monkeypatch):
    recorded_jobs = []
    train_networks = ensemble.train_networks
    groups = np.arange(200) // 5
    monkeypatch.setattr(
        ensemble,
        "train_networks",
        lambda jobs, *arguments: recorded_jobs.extend(jobs) or train_networks(jobs, *arguments),
    )
    MultiLabelClassifier(n_members=5, max_iter=1).fit(X, Y, groups=groups)
    validation_folds = [np.setdiff1d(np.arange(200), job.rows) for job in recorded_jobs]
    assert sorted(np.concatenate(validation_folds)) == list(range(200))
    for job, rows in zip(recorded_jobs, validation_folds, strict=True):
        assert not set(groups[job.rows]) & set(groups[rows])


@pytest.mark.usefixtures("many_threads")
@pytest.mark.parametrize("estimator_class", [MultiLabelClassifier, RBFClassifier])
def test_model_depends_on_seed_but_not_thread_count(estimator_class):
    models = [
        estimator_class(random_state=seed, n_jobs=n_jobs).fit(X, Y)
        for seed, n_jobs in [(3, 1), (3, 4), (4, 1)]
    ]
    assert_array_equal(models[0].decision_function(X), models[1].decision_function(X))
    assert_array_equal(models[0].thresholds_, models[1].thresholds_)
    assert (models[0].decision_function(X) != models[2].decision_function(X)).any()


@pytest.mark.parametrize("estimator_class", [BPMLLClassifier, MultiLabelClassifier, RBFClassifier])
def test_zero_sample_weight_equals_removing_row(estimator_class):
    is_weighted = np.arange(200) % 4 > 0
    with_outliers = X.copy()
    with_outliers[~is_weighted] *= 1000
    weighted_model = estimator_class(random_state=0, max_iter=3).fit(
        with_outliers, Y, sample_weight=7.0 * is_weighted
    )
    subset_model = estimator_class(random_state=0, max_iter=3).fit(X[is_weighted], Y[is_weighted])
    assert_array_equal(weighted_model.decision_function(X), subset_model.decision_function(X))
    assert_array_equal(weighted_model.predict(X), subset_model.predict(X))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.7, 0.2, 0.1]),
        ({"target_floor": 0.1}, [0.59, 0.24, 0.17]),
        ({"class_weight": "balanced"}, [1 / 3] * 3),
    ],
)
def test_softmax_predicts_mean_target_for_constant_features(options, expected):
    model = make_single_network("softmax", batch_size=100, weight_decay=0, max_iter=300, **options)
    model.fit(np.ones((100, 1)), np.repeat([0, 1, 2], [70, 20, 10]))
    assert_allclose(model.predict_proba([[1]]), [expected], atol=0.002)


@pytest.mark.parametrize(
    ("class_weight", "expected"),
    [(None, [0.2, 0.3]), ({0: 4}, [0.5, 0.3]), ("balanced", [0.5, 0.5])],
)
def test_cross_entropy_supports_soft_targets_and_class_weight(class_weight, expected):
    model = make_single_network(
        batch_size=50, weight_decay=0, max_iter=300, class_weight=class_weight
    )
    assert_allclose(
        model.fit(np.ones((50, 1)), np.tile([0.2, 0.3], (50, 1))).predict_proba([[1]]),
        [expected],
        atol=0.002,
    )


def test_soft_targets_are_scored_by_kl_divergence():
    soft_targets = (Y + 0.1) / (Y + 0.1).sum(axis=1, keepdims=True)
    model = SoftmaxClassifier(max_iter=3).fit(X, soft_targets)
    assert model.score(X, soft_targets) == pytest.approx(
        -metrics.kl_divergence(soft_targets, model.predict_proba(X))
    )


@pytest.mark.parametrize("row_count", [1, 2, 20])
@pytest.mark.parametrize("estimator_class", [BPMLLClassifier, MultiLabelClassifier, RBFClassifier])
def test_defaults_fit_tiny_datasets(estimator_class, row_count):
    model = estimator_class(random_state=0).fit(X[:row_count], Y[:row_count])
    assert metrics.ranking_loss(Y[:row_count], model.decision_function(X[:row_count])) < 0.25


@pytest.mark.parametrize("seed", range(4))
def test_majority_group_is_never_used_for_validation(seed):
    model = make_single_network(early_stopping=True, max_iter=1, random_state=seed).fit(
        X, Y, groups=np.repeat([0, 1, 2], [180, 10, 10])
    )
    assert model.members_[0].optimizer.samples == 190


def test_early_stopping_ignores_validation_rows_without_known_labels():
    model = make_single_network(early_stopping=True, max_iter=20).fit(
        X, Y, X_val=X[:5], y_val=np.full((5, 5), np.nan)
    )
    assert model.members_[0].best_epoch == 20


def test_partial_fit_without_weights_uses_mean_training_weight():
    models = [
        make_single_network(max_iter=1).fit(X, Y, np.full(200, weight)).partial_fit(X, Y)
        for weight in (1, 1e-4)
    ]
    assert_array_equal(*map(get_flat_weights, models))


@pytest.mark.parametrize("estimator_class", [fastmll.BPMLLClassifier, fastmll.MultiLabelClassifier])
@pytest.mark.parametrize("first_batch_size", [1, 2])
def test_tiny_first_partial_fit_does_not_degrade_scaling(yeast, estimator_class, first_batch_size):
    model = estimator_class(n_members=1, random_state=0).partial_fit(
        yeast.X[:first_batch_size], yeast.Y[:first_batch_size]
    )
    for _ in range(5):
        model.partial_fit(yeast.X[:1500], yeast.Y[:1500])
    scores = model.decision_function(yeast.X[1500:])
    assert fastmll.metrics.ranking_loss(yeast.Y[1500:], scores) < 0.19


def test_ensemble_keeps_last_weights_unless_stopping_is_configured(yeast):
    X, Y = yeast.X[:400], yeast.Y[:400]
    model = fastmll.MultiLabelClassifier(32, n_members=2, random_state=0).fit(X, Y)
    member = model.members_[0]
    n_iter_no_change = model.recipe_.n_iter_no_change
    assert member.best_epoch < len(member.losses) < model.recipe_.max_iter
    last_weights = member.network.layers[0]
    for options, expects_last_weights in [
        ({"max_iter": len(member.losses), "restore_best_weights": False}, True),
        ({"max_iter": len(member.losses), "restore_best_weights": "auto"}, False),
    ]:
        model.set_params(n_iter_no_change=10 * n_iter_no_change, **options).fit(X, Y)
        assert (
            np.array_equal(model.members_[0].network.layers[0], last_weights)
            == expects_last_weights
        )


def test_long_tail_members_train_final_epochs_on_all_rows():
    X = np.random.default_rng(0).normal(size=(320, 40))
    Y = np.eye(80, dtype=int)[np.arange(320) % 80]
    X += 3 * np.random.default_rng(1).normal(size=(80, 40))[np.arange(320) % 80]
    model = fastmll.MultiLabelClassifier(64, n_members=2, max_iter=400, random_state=0).fit(X, Y)
    stopping_epochs = [len(member.validation) for member in model.members_]
    (extra_epochs,) = {
        len(member.losses) - epochs
        for member, epochs in zip(model.members_, stopping_epochs, strict=True)
    }
    assert 0 < extra_epochs <= np.ceil(0.6 * np.mean(stopping_epochs))
    sample_counts = [member.optimizer.samples for member in model.members_]
    assert sample_counts == pytest.approx(
        [256 * epochs + 320 * extra_epochs for epochs in stopping_epochs], rel=0.02
    )
