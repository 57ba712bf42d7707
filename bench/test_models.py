"""What users do with a model besides a plain `fit`, against scikit-learn's nearest match."""

import pickle
import warnings
from functools import lru_cache, partial

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn import model_selection
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.linear_model import RidgeCV
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel

import fastmll
from fastmll.data.matrices import subsample_rows, to_dense
from fastmll.io.atomic import open_atomic

from . import data
from .checks import make_accuracy_check
from .peers import Job, ours, scikit_learn

SIZES = pytest.mark.parametrize("size", ["small", "large"])
MLP = "`MLPClassifier`"


@lru_cache(1)
def fit_models(rows, features, units, labels, container="float32"):
    """Data, our network of its first rows, and scikit-learn's with the same float32 weights."""
    X, Y = (data.make_bag_of_words if container == "sparse" else data.make_dense_data)(
        max(rows, 1000), features, labels
    )
    job, few = Job((units,), 5, 32, "cross_entropy"), slice(1000)
    model, mlp = (
        ours.build_model(job).fit(X[few], Y[few]),
        scikit_learn.fit_mlp(X[few], Y[few], job),
    )
    for theirs, weights in zip(
        mlp.coefs_ + mlp.intercepts_, model.coefs_ + model.intercepts_, strict=True
    ):
        theirs[:] = weights
    return (
        (X if container == "sparse" else data.convert_container(container, X))[:rows],
        Y[:rows],
        model,
        mlp,
    )


def to_float32(X):
    """We compute in float32, and so may the peer."""
    return X if sparse.issparse(X) else np.asarray(X, np.float32)


def logits(model, X):
    """Some rows, and their outputs by the formula."""
    (w, v), (b, c), rows = (
        model.coefs_,
        model.intercepts_,
        subsample_rows(np.arange(X.shape[0]), 1000),
    )
    return rows, np.maximum(to_float32(X)[rows] @ w.astype(float) + b, 0) @ v + c


def draw_case(name, size, container="float32"):
    rows, features, labels = data.draw_shape(name, size)
    features *= 50 if container == "sparse" else 1
    units = 30 + rows % 200
    title = f"{name}, {features}-{units}-{labels}, {rows:,} × {container}"
    return title, *fit_models(rows, features, units, labels, container)


def predicting(X):
    return f"predicting {'over' if X.shape[0] > 2000 else 'up to'} 2,000 rows"


def make_label_check(model, X):
    rows, expected = logits(model, X)

    def verify(predicted):
        is_clear = np.abs(expected) > 1e-4
        assert_array_equal(to_dense(predicted[rows])[is_clear], expected[is_clear] > 0)

    return verify


def make_score_check(model, X):
    rows, expected = logits(model, X)
    return lambda scores: assert_allclose(scores[rows], expit(expected), atol=1e-5)


@pytest.mark.parametrize("container", ["float32", "float64"])
@pytest.mark.parametrize("rows", [1, 100_000])
@pytest.mark.parametrize("shape", [(103, 100, 14), (768, 256, 100)], ids=str)
def test_predict(compare_timings, shape, rows, container):
    X, _, model, mlp = fit_models(rows, *shape, container)
    title = f"`predict`, {'-'.join(map(str, shape))}, {rows:,} × {container}"
    jobs = lambda: model.predict(X), lambda: mlp.predict(to_float32(X))
    compare_timings(predicting(X), title, MLP, *jobs, make_label_check(model, X))


@SIZES
@pytest.mark.parametrize("container", ["float64", "frame", "sparse"])
def test_predict_proba(compare_timings, container, size):
    title, X, _, model, mlp = draw_case("`predict_proba`", size, container)
    jobs = lambda: model.predict_proba(X), lambda: mlp.predict_proba(to_float32(X))
    compare_timings(predicting(X), title, MLP, *jobs, make_score_check(model, X))


@SIZES
def test_predict_sparse(compare_timings, size):
    title, X, _, model, mlp = draw_case("`predict_sparse`", size)
    jobs = lambda: model.predict_sparse(X), lambda: mlp.predict(X)
    compare_timings(predicting(X), title, MLP, *jobs, make_label_check(model, X))


@SIZES
def test_predict_top_k(compare_timings, size):
    title, X, Y, model, mlp = draw_case("`predict_top_k`", size)
    k, (rows, expected) = min(5, Y.shape[1] // 2), logits(model, X)

    def verify(best):
        top_scores = np.take_along_axis(expected, best[rows], axis=1)
        assert_allclose(np.sort(top_scores), np.sort(expected)[:, -k:], atol=1e-4)

    jobs = (
        lambda: model.predict_top_k(X, k)[0],
        lambda: np.argpartition(mlp.predict_proba(X), -k)[:, -k:],
    )
    compare_timings(predicting(X), title, MLP, *jobs, verify)


@SIZES
def test_score(compare_timings, size):
    title, X, Y, model, mlp = draw_case("`score`", size)
    verify = partial(assert_allclose, desired=(mlp.predict(X) == Y).all(axis=1).mean(), atol=1e-4)
    compare_timings(
        predicting(X), title, MLP, lambda: model.score(X, Y), lambda: mlp.score(X, Y), verify
    )


@pytest.mark.parametrize("rows", [1, 32, 1000])
@SIZES
def test_partial_fit(compare_timings, size, rows):
    _, features, labels = data.draw_shape("partial_fit", size)
    X, Y, *models = fit_models(1000, features, 100, labels)
    model, mlp = pickle.loads(pickle.dumps(models))

    def update_model(fitted):
        with warnings.catch_warnings(action="ignore"):  # on a batch larger than the data
            return fitted.partial_fit(X[:rows], Y[:rows])

    def loss(fitted):
        return fastmll.metrics.label_log_loss(Y[:rows], fitted.predict_proba(X[:rows]), "micro")

    def verify(fitted):
        """Forty calls must do what they do for the other side."""
        other = pickle.loads(pickle.dumps(models[fitted is model]))
        before, _ = loss(other), update_model(other)
        for _ in range(39):
            update_model(fitted), update_model(other)
        assert loss(fitted) < loss(other) + 0.15 * (before - loss(other))

    title = f"`partial_fit`, {features}-100-{labels}, {rows:,} × float32"
    compare_timings(
        "`partial_fit`", title, MLP, lambda: update_model(model), lambda: update_model(mlp), verify
    )


@SIZES
def test_save_and_load(compare_timings, size, tmp_path):
    title, X, _, model, mlp = draw_case("`save` and `load_model`", size)
    path = tmp_path / "model"

    def with_ours():
        model.save(path)
        return fastmll.load_model(path).predict_proba

    def with_joblib():
        with open_atomic(path) as file:  # whole and on the disk, as ours is
            joblib.dump(mlp, file)
        return joblib.load(path).predict_proba

    title = title.rsplit(", ", 1)[0]
    verify = make_score_check(model, X)
    compare_timings(
        "`save` and `load_model`",
        title,
        f"joblib, of {MLP}",
        with_ours,
        with_joblib,
        lambda f: verify(f(X)),
    )


@SIZES
def test_radial_basis(compare_timings, size):
    rows, features, labels = data.draw_shape("rbf", size, max_elements=4e6)
    X, Y = data.make_dense_data(min(rows, 30_000), features, labels)
    count = int(np.clip(len(X) // 8, 20, 1000))

    def with_scikit_learn():
        means = KMeans(count, init="random", n_init=1, max_iter=10, random_state=0)
        centres = means.fit(X[: max(2000, 40 * count)]).cluster_centers_
        gamma = 0.5 / euclidean_distances(centres[:200]).mean() ** 2
        units = rbf_kernel(X, centres, gamma).astype(np.float64)  # as we solve it
        ridge = RidgeCV(np.logspace(-6, 2, 9)).fit(units, 2 * Y - 1)
        return lambda rows: ridge.predict(rbf_kernel(rows, centres, gamma))

    def with_ours():
        return fastmll.RBFClassifier(random_state=0).fit(X, Y).decision_function

    def verify(scores):
        for reference in with_ours(), with_scikit_learn():
            make_accuracy_check(reference, X, Y)(scores)

    compare_timings(
        "`RBFClassifier().fit`",
        f"`RBFClassifier().fit`, {features}-{count}-{labels}, {len(X):,} rows",
        "`KMeans` and `RidgeCV`",
        with_ours,
        with_scikit_learn,
        verify,
    )


@SIZES
@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_cross_validate(compare_timings, size, backend):
    """The peer has every core, and gets the better of processes and threads."""
    rows, features, labels = data.draw_shape("cross_validate", size, max_elements=2e6)
    X, Y = data.make_dense_data(rows, features, labels)
    model = ours.build_model(Job((32,), 10, 32, "cross_entropy"))

    def hamming(fitted, X, Y):
        return (fitted.predict(X) != Y).mean()

    def with_scikit_learn():
        with joblib.parallel_config(backend):
            scores = model_selection.cross_validate(
                model, X, Y, cv=folds, scoring=hamming, n_jobs=-1
            )
        return scores["test_score"].mean()

    folds = model_selection.KFold(5)
    losses = [hamming(clone(model).fit(X[a], Y[a]), X[b], Y[b]) for a, b in folds.split(X)]
    verify = partial(assert_allclose, desired=np.mean(losses))
    compare_timings(
        "`cross_validate`",
        f"`cross_validate`, {features}-32-{labels}, {rows:,} rows",
        "scikit-learn's, on our model",
        lambda: fastmll.cross_validate(model, X, Y, cv=folds).mean["hamming_loss"],
        with_scikit_learn,
        verify,
    )
