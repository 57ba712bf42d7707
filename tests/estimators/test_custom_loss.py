import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import fastmll

from ..helpers import (
    cross_entropy,
    get_flat_weights,
    make_multilabel_data,
    make_single_network,
    run_python,
)
from ..kernels.test_training import SOLVERS

X, Y = make_multilabel_data(90, 6, 11)
Y_MISSING = np.where(np.random.default_rng(0).random(Y.shape) < 0.3, np.nan, Y)


@fastmll.custom_loss(link="softmax")
def softmax(scores, targets, gradient):
    scores -= scores.max()  # a loss function may modify its arguments in place
    total = np.exp(scores).sum()
    gradient[:] = targets.sum() * np.exp(scores) / total - targets
    return -(targets * (scores - np.log(total))).sum()


@fastmll.custom_loss(link="tanh")
def squared(scores, targets, gradient):
    outputs = np.tanh(scores)
    targets *= 2
    errors = outputs - (targets - 1)
    gradient += 2 * errors * (1 - outputs**2) / len(scores)
    return (errors**2).mean()


@pytest.mark.usefixtures("many_threads")
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("loss", [cross_entropy, softmax, squared], ids=str)
def test_custom_loss_matches_built_in_loss(loss, convert_matrix, solver):
    y = Y_MISSING / Y.sum(axis=1, keepdims=True) if loss is softmax else Y_MISSING
    built_in = make_single_network(loss.name, hidden_layer_sizes=20, activation="tanh", max_iter=4)
    built_in.set_params(**SOLVERS[solver], early_stopping=True, stopping_metric="blend")
    custom = clone(built_in).set_params(loss=loss)
    for model in built_in, custom:
        model.fit(convert_matrix(X), y, np.linspace(0.5, 2, 90))
    assert_allclose(get_flat_weights(custom), get_flat_weights(built_in), atol=2e-4)
    assert_allclose(custom.decision_function(X), built_in.decision_function(X), atol=1e-3)
    assert_allclose(custom.loss_curve_, built_in.loss_curve_, rtol=1e-4)
    assert_allclose(custom.validation_curve_, built_in.validation_curve_, rtol=1e-3)
    assert hasattr(custom, "predict_proba") == hasattr(built_in, "predict_proba")


def test_multiclass_probabilities_sum_to_one_with_logistic_link():
    model = make_single_network(cross_entropy, max_iter=30).fit(X, X[:, :3].argmax(axis=1))
    assert_allclose(model.predict_proba(X).sum(axis=1), 1, rtol=1e-5)
    assert model.score(X, X[:, :3].argmax(axis=1)) > 0.9


def negate_gradient(scores, targets, gradient):
    gradient[:] = targets - scores
    return ((scores - targets) ** 2).sum() / 2


def inflate_positive_gradient(scores, targets, gradient):
    gradient[:] = (scores - targets) * (1 + 0.02 * targets)
    return ((scores - targets) ** 2).sum() / 2


def write_out_of_bounds(scores, targets, gradient):
    gradient[len(scores) + 1000] = 1
    return 0.0


def omit_return_value(scores, targets, gradient):
    gradient[:] = scores - targets


def call_unsupported_function(scores, targets, gradient):
    return float(sparse.csr_array(scores).sum())


def weight_by_label_index(scores, targets, gradient):
    gradient[:] = np.arange(len(scores)) * (scores - targets)
    return (gradient * (scores - targets)).sum() / 2


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (negate_gradient, "gradient of the loss 'negate_gradient' is wrong"),
        (inflate_positive_gradient, "and target=1 it is"),
        (write_out_of_bounds, "IndexError"),
        (omit_return_value, "return one number"),
        (call_unsupported_function, "Numba cannot compile"),
    ],
)
def test_invalid_loss_function_is_rejected(function, message):
    with pytest.raises(ValueError, match=message):
        make_single_network(fastmll.custom_loss(function)).partial_fit(X, Y)


def test_unsupported_custom_loss_usage_is_rejected():
    model = make_single_network(fastmll.custom_loss(weight_by_label_index), max_iter=1).fit(X, Y)
    with pytest.raises(ValueError, match="depends on the label indices"):
        model.fit(X, Y_MISSING)
    with pytest.raises(ValueError, match="class_weight is not supported"):
        make_single_network(cross_entropy, class_weight="balanced").fit(X, Y)
    with pytest.raises(ValueError, match="custom_loss"):
        make_single_network(negate_gradient).fit(X, Y)


def test_nonsmooth_loss_trains_and_runtime_exception_stops_training():
    @fastmll.custom_loss(link="identity")
    def hinge(scores, targets, gradient):
        value = 0.0
        for j in range(len(scores)):
            if abs(scores[j]) > 30:
                raise ArithmeticError
            sign = 2 * targets[j] - 1
            value += max(0, 1 - sign * scores[j])
            gradient[j] = -sign * (sign * scores[j] < 1)
        return value

    model = make_single_network(hinge, max_iter=20, learning_rate_init=0.01, hidden_layer_sizes=())
    assert (model.fit(X, Y).predict(X) == Y).mean() > 0.7
    with pytest.raises(ValueError, match="no longer finite"):
        model.fit(1000 * X, Y)


def test_loaded_model_needs_loss_function_only_for_training(tmp_path):
    model = fastmll.MultiLabelClassifier(loss=cross_entropy, max_iter=3).fit(X, Y)
    model.save(tmp_path / "model")
    loaded = fastmll.load_model(tmp_path / "model")
    unpickled = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    for method in loaded.fit, loaded.partial_fit:
        with pytest.raises(ValueError, match=r"set_params\(loss=cross_entropy\)"):
            method(X, Y)
    loaded.set_params(loss=cross_entropy).partial_fit(X, Y)
    assert_array_equal(get_flat_weights(loaded), get_flat_weights(unpickled.partial_fit(X, Y)))
    assert math.isclose(loaded.loss_curve_[-1], model.partial_fit(X, Y).loss_curve_[-1])


def test_custom_loss_does_not_recompile_cached_kernels():
    fastmll.MultiLabelClassifier().fit(X, Y)
    code = """
        import fastmll, numpy as np
        from numba.core import event

        @fastmll.custom_loss
        def loss(scores, targets, gradient):
            gradient[0] = scores[0] - targets[0]
            return gradient[0] ** 2 / 2

        with event.install_recorder("numba:compile") as recorder:
            fastmll.MultiLabelClassifier(loss=loss).fit(np.eye(20), np.eye(20))
        print(*(e.data["dispatcher"].py_func.__module__ for _, e in recorder.buffer))
    """
    compiled_modules = set(run_python(code).stdout.split())
    assert "__main__" in compiled_modules
    assert {name for name in compiled_modules if "fastmll" in name} <= {
        "fastmll_kernels.compiler.callbacks"
    }


def test_gradient_check_tolerates_float32_accumulation():
    @fastmll.custom_loss(link="identity")
    def squared_error(scores, targets, gradient):
        value = np.float32(0)
        for j in range(len(scores)):
            gradient[j] = scores[j] - targets[j]
            value += np.float32(gradient[j] ** 2 / 2)
        return value

    model = make_single_network(squared_error, max_iter=1).fit(*make_multilabel_data(20, 3, 300))
    assert 0 < model.loss_curve_[0] < np.inf
