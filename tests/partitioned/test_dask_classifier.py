import multiprocessing
import os

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import GridSearchCV

import fastmll
from fastmll import metrics, parallel

from ..helpers import (
    cross_entropy,
    get_flat_weights,
    make_bag_of_words,
    make_corpus,
    make_multilabel_data,
    make_single_network,
    make_table,
)

distributed = pytest.importorskip("distributed")
import dask  # noqa: E402
import dask.array as da  # noqa: E402
import dask.dataframe as dd  # noqa: E402

from fastmll.distributed import DaskClassifier  # noqa: E402
from fastmll.distributed.engine import DaskEngine  # noqa: E402
from fastmll.scorers.network.training import sharded  # noqa: E402

X, Y = make_multilabel_data(3000, 12, 6)
UNEVEN_CHUNKS = (100, 2000, 900)


def to_dask_array(matrix, row_chunks=UNEVEN_CHUNKS):
    return da.from_array(matrix, (row_chunks, -1)[: matrix.ndim], asarray=False)


@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_matrix])
@pytest.mark.usefixtures("small_sample")
def test_sorted_rows_in_uneven_blocks_match_local_accuracy(client, convert_matrix, monkeypatch):
    monkeypatch.setattr("fastmll.engines.MAX_BLOCK_BYTES", 100_000)
    x, y = make_multilabel_data(6000, 12, 6)
    y ^= np.random.default_rng(0).random(y.shape) < 0.1
    order = np.lexsort(y[:3000].T)
    model = fastmll.MultiLabelClassifier(n_members=2, random_state=0)
    fitted = DaskClassifier(model, client).fit(
        to_dask_array(convert_matrix(x[order])), to_dask_array(convert_matrix(y[order]), 700)
    )
    lazy_probabilities = fitted.predict_proba(to_dask_array(convert_matrix(x[3000:])))
    gathered_model = fitted.to_local()
    assert isinstance(lazy_probabilities, da.Array)
    assert_array_equal(
        client.compute(lazy_probabilities).result(), gathered_model.predict_proba(x[3000:])
    )
    assert gathered_model.model_.checkpoint.profile.n_rows == 3000
    local_model = model.fit(convert_matrix(x[:3000]), y[:3000])
    losses = [
        metrics.ranking_loss(y[3000:], estimator.decision_function(x[3000:]))
        for estimator in (gathered_model, local_model)
    ]
    assert losses[0] < 1.05 * losses[1]


def test_dask_data_frames_with_class_targets_are_supported(client):
    frame = dd.from_pandas(
        pd.DataFrame(X, columns=list("abcdefghijkl")).assign(
            direction=np.where(X[:, 0] > 0, "up", "down")
        ),
        3,
    )
    model = DaskClassifier(make_single_network("softmax", max_iter=5), client).fit(
        frame.drop(columns="direction"), frame["direction"]
    )
    predicted = model.predict(frame[list("lkjihgfedcba")]).compute(scheduler=client)
    assert (predicted == np.where(X[:, 0] > 0, "up", "down")).mean() > 0.95


@pytest.mark.parametrize("loss", ["cross_entropy", "softmax"])
def test_score_matches_local_model(client, loss):
    y = Y / Y.sum(axis=1, keepdims=True) if loss == "softmax" else Y.astype(float)
    y[::7, 2] = np.nan
    sample_weight = np.r_[np.zeros(100), np.arange(2900) % 3]
    model = DaskClassifier(make_single_network(loss, max_iter=3), client).fit(
        to_dask_array(X), to_dask_array(y)
    )
    expected = model.to_local().score(X, y, sample_weight)
    assert model.score(to_dask_array(X), to_dask_array(y, 700), sample_weight) == pytest.approx(
        expected
    )


@pytest.mark.usefixtures("small_sample")
def test_every_row_is_used_once_per_epoch(client, monkeypatch):
    monkeypatch.setattr(sharded, "ROUND_FLOPS", 1e6)
    y = Y * (np.arange(6) < 5)
    y[1234, 5] = 1
    local_model = (
        DaskClassifier(make_single_network(max_iter=2, hidden_layer_sizes=100), client)
        .fit(to_dask_array(X), to_dask_array(y))
        .to_local()
    )
    assert local_model.members_[0].optimizer.samples == 6000
    assert local_model.model_.thresholds.is_predictable.all()


def test_validation_error_reports_block_offset(client):
    x = X.copy()
    x[2105, 3] = np.inf
    with pytest.raises(ValueError, match="starts at row 2,100: X at row 5, column 3"):
        DaskClassifier(make_single_network(), client).fit(to_dask_array(x), to_dask_array(Y))


def test_cross_validation_and_search_run_on_joblib_dask_backend(client):
    model = fastmll.BPMLLClassifier(max_iter=3, random_state=0)
    with joblib.parallel_config("dask", client=client):
        result = fastmll.cross_validate(model, X, Y, cv=3)
        search = GridSearchCV(model, {"max_iter": [1, 10]}, cv=2, n_jobs=-1).fit(X, Y)
    assert_array_equal(result.scores, fastmll.cross_validate(model, X, Y, cv=3).scores)
    assert search.best_params_ == {"max_iter": 10}


def kill_worker_during_fit(client, monkeypatch):
    run_epochs = sharded.ShardedTrainer.run_epochs

    def kill_worker_and_run_epochs(self, max_epochs):
        if self.state.epochs == 2:
            os.kill(next(iter(client.run(os.getpid).values())), 9)
        return run_epochs(self, max_epochs)

    monkeypatch.setattr(sharded.ShardedTrainer, "run_epochs", kill_worker_and_run_epochs)


def test_worker_loss_preserves_result_if_data_is_recomputable(disposable_client, monkeypatch):
    model = DaskClassifier(make_single_network(max_iter=5), disposable_client)
    expected = get_flat_weights(model.fit(to_dask_array(X), to_dask_array(Y)).to_local())
    kill_worker_during_fit(disposable_client, monkeypatch)
    assert_allclose(
        get_flat_weights(model.fit(to_dask_array(X), to_dask_array(Y)).to_local()), expected
    )


@pytest.mark.usefixtures("small_sample")
def test_a_worker_killed_in_each_phase_leaves_the_model_unchanged(disposable_client, monkeypatch):
    texts, tags = make_corpus(1500)
    frame = dd.from_pandas(pd.DataFrame({"text": texts, "tags": tags}), 2)
    model = fastmll.MultiLabelClassifier(random_state=0, max_iter=1)
    model = DaskClassifier(model, disposable_client)
    expected = model.fit(frame["text"], frame["tags"]).to_local().decision_function(texts)
    phases = ["count_pairs", "concatenate_rows", "_select_range", "_train_block", "_compute_sums"]
    submit = DaskEngine._submit_call

    def submit_and_kill_worker(self, function, *arguments):
        future = submit(self, function, *arguments)
        if phases and getattr(function, "__name__", "") == phases[0]:
            phases.pop(0)
            self.wait_for_results([future])
            workers = next(iter(self.client.who_has([future]).values()))
            os.kill(next(iter(self.client.run(os.getpid, workers=list(workers)).values())), 9)
        return future

    monkeypatch.setattr(DaskEngine, "_submit_call", submit_and_kill_worker)
    actual = model.fit(frame["text"], frame["tags"]).to_local().decision_function(texts)
    assert not phases
    assert_array_equal(actual, expected)


@pytest.mark.usefixtures("small_sample")
def test_unrecoverable_data_loss_raises_error(disposable_client, monkeypatch):
    kill_worker_during_fit(disposable_client, monkeypatch)
    halves = [
        disposable_client.scatter(half, workers=[worker], hash=False)
        for half, worker in zip(np.split(X, 2), disposable_client.nthreads(), strict=True)
    ]
    x = da.concatenate([da.from_delayed(half, (1500, 12), float) for half in halves])
    with pytest.raises(RuntimeError, match="lost with a worker"):
        DaskClassifier(make_single_network(max_iter=5), disposable_client).fit(x, to_dask_array(Y))


def test_temporary_cluster_is_started_and_closed_without_client():
    initial_children = set(multiprocessing.active_children())
    environment = dict(os.environ)
    model = DaskClassifier(make_single_network(max_iter=3)).fit(to_dask_array(X), to_dask_array(Y))
    assert metrics.ranking_loss(Y, model.decision_function(to_dask_array(X)).compute()) < 0.05
    assert set(multiprocessing.active_children()) <= initial_children
    assert os.environ == environment


def test_worker_thread_limit_does_not_apply_to_client(client):
    assert os.environ["OMP_NUM_THREADS"] == "1"  # set by Dask
    assert parallel.resolve_n_jobs() == min(
        int(parallel._INITIAL_THREAD_QUOTA or 9999), parallel.count_usable_cores()
    )
    assert client.submit(parallel.resolve_n_jobs).result() == 1


def test_custom_loss_matches_built_in_loss(client):
    custom, built_in = (
        DaskClassifier(make_single_network(loss, max_iter=2, activation="tanh"), client).fit(
            to_dask_array(X), to_dask_array(Y)
        )
        for loss in (cross_entropy, "cross_entropy")
    )
    assert_allclose(
        get_flat_weights(custom.to_local()), get_flat_weights(built_in.to_local()), atol=1e-3
    )


@pytest.mark.parametrize(("operation", "method"), [("merge", None), ("shuffle", "disk")])
def test_x_and_y_from_one_shuffled_frame_stay_aligned(client, operation, method):
    features, labels = list("abcdefghijkl"), list("uvwxyz")
    x, y = (
        pd.DataFrame(values, columns=columns).reset_index()
        for values, columns in [(X, features), (Y, labels)]
    )
    if operation == "merge":
        shuffled = dd.from_pandas(y.sample(frac=1, random_state=0, ignore_index=True), 4)
        frame = dd.from_pandas(x, 4).merge(shuffled, on="index", shuffle_method=method)
    else:
        frame = dd.from_pandas(x.merge(y), 4).shuffle("index", shuffle_method=method)
    model = DaskClassifier(make_single_network(max_iter=10), client).fit(
        frame[features], frame[labels]
    )
    expected = model.to_local().score(X, Y)
    assert expected > 0.7
    assert model.to_local().label_names_ == labels
    for model.client in client, None:
        assert model.score(frame[features], frame[labels]) == pytest.approx(expected)
    with pytest.raises(ValueError, match="separate shuffles"):
        model.score(*(frame[names].to_dask_array(lengths=True) for names in (features, labels)))


def test_adaptive_cluster_scales_up_from_zero_workers():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with distributed.LocalCluster(n_workers=0, processes=False, **options) as cluster:
        cluster.adapt(minimum=0, maximum=2, interval="100ms")
        with distributed.Client(cluster, set_as_default=False) as client:
            assert (
                DaskClassifier(make_single_network(max_iter=10), client).fit(X, Y).score(X, Y) > 0.7
            )


@pytest.mark.usefixtures("small_sample")
def test_sparse_linear_model_matches_local_accuracy(client):
    x, y = make_bag_of_words(4000, 200)
    model = fastmll.MultiLabelClassifier(random_state=0)
    sample_weight = np.arange(3000) % 3
    blocks = [to_dask_array(sparse.csr_matrix(matrix[:3000])) for matrix in (x, y)]
    fitted = DaskClassifier(model, client).fit(*blocks, sample_weight).to_local()
    model.fit(x[:3000], y[:3000], sample_weight)
    actual, expected = (m.evaluate(x[3000:], y[3000:]) for m in (fitted, model))
    for name in "precision_at_1", "precision_at_3", "micro_f1":
        assert actual[name] == pytest.approx(expected[name], abs=0.015)


@pytest.mark.parametrize(
    ("columns", "converts_lists"), [("text", False), (["text", "size"], True)], ids=str
)
@pytest.mark.usefixtures("small_sample")
def test_raw_text_model_matches_local_model(client, columns, converts_lists):
    texts, tags = make_corpus(2500)
    frame = pd.DataFrame({"text": texts, "size": np.arange(2500.0) % 7, "tags": tags})
    with dask.config.set({"dataframe.convert-string": converts_lists}):
        train, test = (dd.from_pandas(rows, 3) for rows in (frame[:2000], frame[2000:]))
    model = fastmll.MultiLabelClassifier(random_state=0, max_iter=3)
    fitted = DaskClassifier(model, client).fit(train[columns], train["tags"])
    local_model = fitted.to_local()
    assert local_model.label_names_ == model.fit(frame[columns][:2000], tags[:2000]).label_names_
    assert_array_equal(
        fitted.predict_proba(test[columns]).compute(scheduler=client),
        local_model.predict_proba(frame[columns][2000:]),
    )
    expected = model.score(frame[columns][2000:], tags[2000:])
    assert fitted.score(test[columns], test["tags"]) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("columns", [slice(None), ["created"], ["amount", "store"]], ids=str)
def test_categories_and_dates_are_encoded_as_locally(client, columns, monkeypatch):
    monkeypatch.setattr("fastmll.distributed.source.EXAMPLE_ROWS", 60)
    frame, y = make_table(300)
    frame.loc[151, "shop"] = "rare"
    frame = frame.loc[:, columns]
    dask_frame = dd.from_pandas(frame, 3)
    model = make_single_network(max_iter=3)
    fitted = DaskClassifier(model, client).fit(dask_frame, y)
    assert fitted.to_local().schema_ == model.fit(frame, y).schema_
    expected = fitted.to_local().predict_proba(frame)
    assert_allclose(fitted.predict_proba(dask_frame).compute(scheduler=client), expected, atol=1e-6)
    assert fitted.score(dask_frame, y) == pytest.approx(fitted.to_local().score(frame, y))


@pytest.mark.usefixtures("small_sample")
def test_groups_keep_memorized_rows_out_of_the_calibration(client):
    rng = np.random.default_rng(0)
    groups = rng.integers(200, size=3000)
    texts = [
        f"author{group} w{word}"
        for group, word in zip(groups, rng.integers(999, size=3000), strict=True)
    ]
    frame = pd.DataFrame({"text": texts, "group": groups, "a": groups % 2, "b": groups // 2 % 2})
    frame, model = dd.from_pandas(frame, 4), fastmll.MultiLabelClassifier(random_state=0)
    mean_confidences = []
    for row_groups in None, frame["group"]:
        fitted = DaskClassifier(model, client).fit(
            frame["text"], frame[["a", "b"]], groups=row_groups
        )
        mean_confidences.append(abs(fitted.to_local().predict_proba(texts) - 0.5).mean())
    assert mean_confidences[1] < 0.75 * mean_confidences[0]


def test_a_validation_set_stops_the_training(client):
    model = make_single_network(max_iter=50, early_stopping=True, n_iter_no_change=2)
    validation = {"X_val": to_dask_array(X), "y_val": to_dask_array(1 - Y)}
    fitted = DaskClassifier(model, client).fit(to_dask_array(X), to_dask_array(Y), **validation)
    assert len(fitted.to_local().members_[0].validation) < 10


def test_checkpoints_need_a_seed(tmp_path):
    with pytest.raises(ValueError, match="integer random_state"):
        DaskClassifier(fastmll.MultiLabelClassifier(), checkpoint_directory=tmp_path).fit(X, Y)


def test_label_sampling_trains_on_cluster(client):
    model = make_single_network(
        n_sampled_labels=32,
        hidden_layer_sizes=16,
        batch_size=4,
        max_iter=3,
        learning_rate_init=0.01,
    )
    y = np.eye(64)[(X[:, :6] > 0) @ 2 ** np.arange(6)]
    fitted = DaskClassifier(model, client).fit(to_dask_array(X), to_dask_array(y)).to_local()
    assert fitted.evaluate(X, y)["precision_at_1"] > 0.45  # with 64 classes


def test_label_counts_include_implied_ancestors(client):
    model = make_single_network(hierarchy=[(0, 1), (1, 2)], max_iter=1)
    blocks = (da.from_array(table, (UNEVEN_CHUNKS, -1)) for table in (X, Y))
    counts = DaskClassifier(model, client).fit(*blocks).to_local().model_.counts
    expected = [Y[:, :3].any(axis=1).sum(), Y[:, 1:3].any(axis=1).sum(), *Y[:, 2:].sum(axis=0)]
    assert_allclose(counts.positive, expected)


def test_a_corrupt_partition_of_a_data_frame_is_named(client, tmp_path):
    for index in range(3):
        pd.DataFrame(X).rename(columns=str).to_parquet(tmp_path / f"{index}.parquet")
    (path := tmp_path / "1.parquet").write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="Partition 1 of the data frame"):
        DaskClassifier(make_single_network(), client).fit(
            dd.read_parquet(tmp_path), np.tile(Y, (3, 1))
        )
