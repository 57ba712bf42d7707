import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from fastmll import ops, reference
from fastmll.data.targets import as_labels
from fastmll.losses import LOSSES, evaluate_loss, to_kernel_targets
from fastmll.scorers.network.network import pad_rows

from ..helpers import WIDTHS


def evaluate_kernel_loss(name, outputs, Y, class_weight=None, top_k=3):
    class_weight = np.ones(Y.shape[1]) if class_weight is None else class_weight
    objective = LOSSES[name].make_objective(class_weight, top_k)
    targets = to_kernel_targets(as_labels(Y, allow_soft_targets=True))
    return evaluate_loss(objective, pad_rows(outputs), targets)


def make_labels(random, row_count, width, unknown_fraction=0.0):
    Y = (random.random((row_count, width)) < random.random((row_count, 1))).astype(float)
    Y[0], Y[1] = 0, 1
    Y[random.random(Y.shape) < unknown_fraction] = np.nan
    return Y


@pytest.mark.parametrize(
    ("outputs", "classic", "bpmll"),
    [([0.05, 0.05, -0.05], 2.7075, 0.9048), ([0.3, 0.3, 0.3], 2.67, 1)],
)
def test_worked_example(outputs, classic, bpmll):
    outputs = np.array([outputs])
    Y = np.array([[1, 1, 0]])
    assert evaluate_kernel_loss("bpmll", outputs, Y)[0] == pytest.approx([bpmll], abs=5e-5)
    assert 3 * evaluate_kernel_loss("squared", outputs, Y)[0] == pytest.approx([classic], abs=5e-5)


@pytest.mark.parametrize("width", WIDTHS)
def test_ops_match_the_reference(width):
    random = np.random.default_rng(width)
    outputs = np.tanh(random.standard_normal((13, width)))
    Y = make_labels(random, 13, width, unknown_fraction=0.1)
    assert_allclose(
        ops.bpmll_delta(outputs, Y), reference.bpmll_delta(outputs, Y), rtol=1e-4, atol=1e-7
    )
    logits = 5 * outputs
    targets = random.dirichlet(np.ones(width), 13)
    assert_allclose(
        ops.softmax_delta(logits, targets),
        reference.softmax_delta(logits, targets),
        atol=1e-6,
    )
    for scores in outputs, outputs.round(1).astype(np.float32):
        assert_allclose(ops.best_thresholds(scores, Y), reference.best_thresholds(scores, Y))
    for hidden_size in WIDTHS:
        arguments = (
            outputs,
            random.standard_normal((hidden_size, width)),
            random.uniform(-1, 1, (13, hidden_size)),
        )
        assert_allclose(ops.hidden_delta(*arguments), reference.hidden_delta(*arguments), atol=2e-5)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("width", WIDTHS)
def test_losses_match_their_formulas_and_finite_differences(name, width):
    random = np.random.default_rng(width)
    formula, output = reference.LOSSES[name]
    activate = reference.ACTIVATIONS[output][0]
    options = {"k": 3} if name == "bpmll_top_k" else {}
    logits = random.standard_normal((6, width))
    class_weight = random.uniform(0.5, 2, width)
    Y = make_labels(random, 6, width, unknown_fraction=0.15) * (
        random.random((6, width)) if LOSSES[name].link.has_probabilities else 1
    )
    values, gradients = evaluate_kernel_loss(name, activate(logits), Y, class_weight)
    for y, t, value, gradient in zip(logits, Y, values, gradients, strict=True):

        def compute_loss(point, t=t):
            return formula(activate(point), t, class_weight, **options)[0]

        assert value == pytest.approx(compute_loss(y), rel=1e-5, abs=1e-6)
        steps = 1e-6 * np.eye(width)
        slopes = [(compute_loss(y + step) - compute_loss(y - step)) / 2e-6 for step in steps]
        assert_allclose(gradient, slopes, rtol=1e-4, atol=3e-6)


@given(st.integers(2, 40), st.integers(0, 2**32 - 1))
def test_top_k_equals_max_pair_at_one_and_bpmll_at_full_width(width, seed):
    random = np.random.default_rng(seed)
    outputs = random.uniform(-1, 1, (4, width)).round(1)
    Y = make_labels(random, 4, width)
    max_pair_losses = [
        np.exp(c[t == 0][:, None] - c[t == 1]).max(initial=0)
        for c, t in zip(outputs, Y, strict=True)
    ]
    assert_allclose(
        evaluate_kernel_loss("bpmll_top_k", outputs, Y, top_k=1)[0], max_pair_losses, rtol=1e-5
    )
    assert_allclose(evaluate_kernel_loss("bpmll_max", outputs, Y)[0], max_pair_losses, rtol=1e-5)
    for actual, expected in zip(
        evaluate_kernel_loss("bpmll_top_k", outputs, Y, top_k=width),
        evaluate_kernel_loss("bpmll", outputs, Y),
        strict=True,
    ):
        assert (actual == expected).all()


@pytest.mark.parametrize("name", ["softmax", "cross_entropy", "zlpr"])
def test_linear_output_losses_are_stable_for_extreme_logits(name):
    values, gradients = evaluate_kernel_loss(
        name, np.array([[1e30, -1e30, 0], [500, -500, 500]]), np.eye(3)[:2]
    )
    assert np.isfinite(values).all()
    assert values[1] >= 1000
    assert_allclose(gradients[1, 1], -1)


def test_softmax_delta_is_shift_invariant():
    assert_allclose(ops.softmax_delta([[1e9, 1e9 + np.log(3)]], [[0.25, 0.75]]), 0, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("row_count", "width"), [(5, 3), (9000, 37), (40, 700)])
def test_results_are_independent_of_the_input_format(dtype, row_count, width):
    random = np.random.default_rng(0)
    subset = slice(None, None, 1 + row_count // 40)
    outputs = random.uniform(-1, 1, (row_count, width)).astype(dtype)
    Y = make_labels(random, row_count, width)
    outputs.flags.writeable = False
    # Only the last two rows show that these labels are ±1.
    signed_tail = np.vstack([np.ones((row_count - 2, width)), 2 * Y[-2:] - 1])
    for name in "bpmll_delta", "best_thresholds":
        op, formula = getattr(ops, name), getattr(reference, name)
        for variant in Y, Y > 0, 2 * Y.astype(int) - 1, sparse.csr_array(Y), np.asfortranarray(Y):
            assert_allclose(
                op(outputs, variant)[subset], formula(outputs[subset], Y[subset]), 1e-4, 1e-7
            )
        assert_allclose(op(outputs, signed_tail)[-2:], formula(outputs[-2:], Y[-2:]), 1e-4, 1e-7)
    targets = random.dirichlet(np.ones(width), row_count)
    expected = reference.softmax_delta(outputs[subset], targets[subset])
    for variant in targets, 0.995 * targets, 0.9895 * targets, sparse.csr_array(targets):
        assert_allclose(ops.softmax_delta(outputs, variant)[subset], expected, atol=1e-6)


def test_best_thresholds_returns_the_lowest_of_tied_thresholds():
    outputs = [[0.1, 0.2, 0.3, 0.4]] * 3
    assert_allclose(ops.best_thresholds(outputs, [[0, 1, 0, 1], [0] * 4, [1] * 4]), [0.15, 0.5, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.bpmll_delta([0.1, 0.2], [0, 1]), "must be 2-D"),
        (lambda: ops.bpmll_delta([[0.1, 0.2]], [[0, 1, 1]]), r"shape \(1, 2\)"),
        (lambda: ops.bpmll_delta([[0.1, np.nan]], [[0, 1]]), "row 0, column 1"),
        (lambda: ops.bpmll_delta([[0.1, 0.2]], [[0, 2]]), "row 0, column 1 is 2"),
        (lambda: ops.softmax_delta([[0.0, 0.0]], [[0.4, 0.4]]), "sums to 0.8"),
        (lambda: ops.hidden_delta(np.ones((2, 3)), np.ones((3, 4)), np.ones((2, 4))), "The shapes"),
        (lambda: ops.bpmll_delta([[0, 0, 0]], [[0, 1, -1]]), "not a mix"),
        (lambda: ops.bpmll_delta([[0.1, 1e300]], [[0, 1]]), "within ±30"),
        (lambda: ops.softmax_delta([[0.0, 0.0]], [[1.5, -0.5]]), r"lie in \[0, 1\]"),
        (lambda: ops.softmax_delta([[0.0, -np.inf]], [[1, 0]]), "row 0, column 1"),
        (lambda: ops.hidden_delta([[0]], [[np.inf]], [[1]]), "weights at row 0"),
        (lambda: ops.hidden_delta([[1]], [[1], [1]], [[0, np.nan]]), "hidden at row 0, column 1"),
        (lambda: ops.best_thresholds(np.ones((2, 0)), np.ones((2, 0))), "no columns"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()
