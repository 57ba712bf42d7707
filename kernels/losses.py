"""The losses, one row at a time. Each gives its value and its gradient in the same pass.

Every loss takes the same arguments. The rows are a multiple of LANES wide:

    objective  its settings, like `class_weight`, the weight of each label where it is true
    outputs    the network's outputs, after its output activation.
    targets    values in [0, 1]; NaN for an unknown label and in the padding. It may be overwritten.
    gradient   receives `weight` times the gradient by the output *pre-activations*

and returns the row's loss, before `weight`. Comparisons with NaN are false, so `t > 0` picks the
true labels, `t == 0` the false ones and `t >= 0` the known ones.
"""

import math

import numpy as np

from .jit import inlined, internal_kernel
from .layout import (
    Objective,
)
from .simd import (
    LANES,
    Row,
    call_on_rows,
    exp,
    fma,
    largest,
    load,
    log1p,
    make_switch,
    maximum,
    single,
    splat,
    store,
    total,
    view,
    where,
)


@inlined
def scale_gradient_by_class(targets: Row, gradient: Row, positive: float, negative: float) -> None:
    for j in range(0, targets.columns, LANES):
        t = load(targets, j)
        store(gradient, j, load(gradient, j) * where(t > 0, positive, where(t == 0, negative, 0)))


@inlined
def bpmll(objective: Objective, outputs: Row, targets: Row, gradient: Row, weight: float) -> float:
    """The mean of exp(c_l - c_k) over true k and false l.

    The double sum factorizes into A * B, with A = Σ exp(-c_k) and B = Σ exp(c_l).
    """
    class_weight = view(objective.class_weight)
    a = b = n_positive = n_negative = splat(0)
    for j in range(0, targets.columns, LANES):
        c, t = load(outputs, j), load(targets, j)
        positive, negative = t > 0, t == 0
        term = exp(where(positive, -c, c)) * where(positive, load(class_weight, j), 1)
        a, n_positive = a + where(positive, term, 0), n_positive + where(positive, 1, 0)
        b, n_negative = b + where(negative, term, 0), n_negative + where(negative, 1, 0)
        store(gradient, j, term * fma(-c, c, 1))
    pairs = total(n_positive) * total(n_negative)
    factor_per_term = single(1) / pairs if pairs else single(0)
    sum_a, sum_b = total(a), total(b)
    scale_gradient_by_class(
        targets, gradient, -sum_b * (factor_per_term * weight), sum_a * (factor_per_term * weight)
    )
    return sum_a * sum_b * factor_per_term


@inlined
def replace_heap_minimum(heap: Row, size: int, value: float) -> None:
    i, child = 0, 1
    while child < size:
        if child + 1 < size and heap[child + 1] < heap[child]:
            child += 1
        if heap[child] >= value:
            break
        heap[i] = heap[child]
        i, child = child, 2 * child + 1
    heap[i] = value


@internal_kernel
def mask_easy_labels(outputs: Row, targets: Row, heap: Row, side: int, k: int) -> None:
    """Mark as unknown all but the k lowest true labels (side 1) or highest false ones (side 0)."""
    sign = single(1 - 2 * side)
    for i in range(k):  # a min-heap of the k hardest so far
        heap[i] = -np.inf
    for start in range(0, targets.columns, LANES):
        if (
            largest(where(load(targets, start) == side, load(outputs, start) * sign, -np.inf))
            > heap[0]
        ):
            for j in range(start, start + LANES):
                if sign * outputs[j] > heap[0] and targets[j] == side:
                    replace_heap_minimum(heap, k, sign * outputs[j])
    threshold, retained = heap[0], splat(0)
    for start in range(0, targets.columns, LANES):
        t = load(targets, start)
        t = where(where(t == side, load(outputs, start) * sign, threshold) < threshold, np.nan, t)
        retained += where(t == side, 1, 0)
        store(targets, start, t)
    n_excess, j = total(retained) - k, targets.columns
    while n_excess > 0 and j:  # of labels that tie at the threshold, the first ones stay
        j -= 1
        if targets[j] == side and sign * outputs[j] == threshold:
            targets[j], n_excess = np.nan, n_excess - 1


@internal_kernel
def bpmll_top_k(
    objective: Objective, outputs: Row, targets: Row, gradient: Row, weight: float
) -> float:
    """BP-MLL on the k hardest labels of each side."""
    for side in range(2 if objective.top_k < targets.columns else 0):
        mask_easy_labels(outputs, targets, gradient, side, objective.top_k)
    return bpmll(objective, outputs, targets, gradient, weight)


@internal_kernel
def squared(
    objective: Objective, outputs: Row, targets: Row, gradient: Row, weight: float
) -> float:
    """The mean of (c - t)² over the known labels, with t = ±1."""
    class_weight = view(objective.class_weight)
    value = known = splat(0)
    for j in range(0, targets.columns, LANES):
        c, t = load(outputs, j), load(targets, j)
        error = where(t >= 0, c - fma(t, 2, -1), 0)
        weighted = error * where(t > 0, load(class_weight, j), 1)
        value, known = fma(weighted, error, value), known + where(t >= 0, 1, 0)
        store(gradient, j, weighted * fma(-c, c, 1))
    count = total(known)
    factor_per_term = single(1) / count if count else single(0)
    factor = single(2) * factor_per_term * weight
    scale_gradient_by_class(targets, gradient, factor, factor)
    return total(value) * factor_per_term


@inlined
def cross_entropy(
    objective: Objective, outputs: Row, targets: Row, gradient: Row, weight: float
) -> float:
    """Σ t * softplus(-s) + (1 - t) * softplus(s), from exp(-|s|), which cannot overflow."""
    class_weight = view(objective.class_weight)
    for j in range(0, targets.columns, LANES):  # two short chains overlap better than a long one
        store(gradient, j, exp(-abs(load(outputs, j))))
    value = splat(0)
    for j in range(0, targets.columns, LANES):
        s, t, exp_minus_abs = load(outputs, j), load(targets, j), load(gradient, j)
        positive_weight = where(t >= 0, t * load(class_weight, j), 0)
        negative_weight = where(t >= 0, 1 - t, 0)
        value += fma(
            positive_weight + negative_weight,
            log1p(exp_minus_abs),
            s * where(s > 0, negative_weight, -positive_weight),
        )
        numerator = where(
            s > 0,
            fma(-positive_weight, exp_minus_abs, negative_weight),
            fma(negative_weight, exp_minus_abs, -positive_weight),
        )
        store(gradient, j, numerator * weight / (1 + exp_minus_abs))
    return total(value)


@internal_kernel
def zlpr(objective: Objective, outputs: Row, targets: Row, gradient: Row, weight: float) -> float:
    """ln(1 + Σ exp(-s_k)) + ln(1 + Σ exp(s_l)), each side shifted by its largest exponent."""
    class_weight = view(objective.class_weight)
    top_a = top_b = splat(0)
    for j in range(0, targets.columns, LANES):
        s, t = load(outputs, j), load(targets, j)
        top_a, top_b = maximum(top_a, where(t > 0, -s, 0)), maximum(top_b, where(t == 0, s, 0))
    shift_a, shift_b = largest(top_a), largest(top_b)
    a = b = splat(0)
    for j in range(0, targets.columns, LANES):
        s, t = load(outputs, j), load(targets, j)
        positive = t > 0
        term = exp(where(positive, -s - shift_a, s - shift_b)) * where(
            positive, load(class_weight, j), 1
        )
        term = where(t >= 0, term, 0)
        a, b = a + where(positive, term, 0), b + where(positive, 0, term)
        store(gradient, j, term)
    sum_a, sum_b = math.exp(-shift_a) + total(a), math.exp(-shift_b) + total(b)
    scale_gradient_by_class(targets, gradient, -weight / sum_a, weight / sum_b)
    return shift_a + shift_b + math.log(sum_a * sum_b)


@internal_kernel
def softmax(
    objective: Objective, outputs: Row, targets: Row, gradient: Row, weight: float
) -> float:
    """-Σ t * ln p, with p the softmax over the known classes, shifted by the largest logit."""
    class_weight = view(objective.class_weight)
    top = splat(-np.inf)
    for j in range(0, targets.columns, LANES):
        top = maximum(top, where(load(targets, j) >= 0, load(outputs, j), -np.inf))
    shift = largest(top)
    exponentials = mass = value = splat(0)
    for j in range(0, targets.columns, LANES):
        t = load(targets, j)
        y, target = load(outputs, j) - shift, where(t > 0, t * load(class_weight, j), 0)
        exponential = where(t >= 0, exp(y), 0)
        exponentials = exponentials + exponential
        mass = mass + target
        value = value - where(t > 0, target * y, 0)
        store(gradient, j, exponential)
    sum_mass = total(mass)
    sum_exponentials = total(exponentials) if sum_mass else single(1)
    for j in range(0, targets.columns, LANES):
        t = load(targets, j)
        target = where(t > 0, t * load(class_weight, j), 0)
        store(gradient, j, fma(load(gradient, j), sum_mass / sum_exponentials, -target) * weight)
    return total(value) + sum_mass * math.log(sum_exponentials)


@internal_kernel
def custom(objective: Objective, outputs: Row, targets: Row, gradient: Row, weight: float) -> float:
    """A user's function, called by its address so that the cached kernels serve any such."""
    store(gradient, targets.columns - LANES, splat(0))  # the padding
    value = call_on_rows(objective.callback, outputs, targets, gradient, objective.labels)
    scale_gradient_by_class(targets, gradient, weight, weight)
    return value


# In the order of the codes in layout.py.
KERNELS = bpmll, bpmll_top_k, squared, cross_entropy, zlpr, softmax, custom
compute_row_loss = make_switch(KERNELS)
