"""The sparse linear model: one-vs-rest, under the squared hinge loss.

A label's score should be 2 if it is true, and near 0 or less if it is false. So a label with no
nonzero coefficient for a row's features has no loss and no gradient, and the cost of a row does not
depend on the number of labels. Labels are independent: any partition of them trains to bitwise
identical coefficients.
"""

import math

import numpy as np
from numpy.typing import NDArray

from .jit import inlined, internal_kernel, kernel
from .layout import (
    LINE,
    CSRArrays,
    Float32Array,
    Float32Matrix,
    Int32Array,
    Int64Array,
    Int64Matrix,
)
from .simd import prefetch_item, signed, single, unsigned
from .text_layout import Hinge, HingeScratch

PREFETCH_DISTANCE = 4  # features
ENTRY_BITS = 36  # of an active coefficient's index; the higher bits index its feature in the row
SEQUENTIAL_SPEEDUP = 8  # clearing this many sums in order costs as much as one random access


@inlined
def accumulate_scores(rows: CSRArrays, row: int, coef: CSRArrays, sums: Float32Array) -> int:
    """Add rows[row] @ coef to `sums`, and return the number of coefficients visited."""
    count, last = 0, rows.indptr[row + 1] - 1
    for k in range(rows.indptr[row], last + 1):
        prefetch_item(coef.indptr, rows.indices[unsigned(min(k + 2 * PREFETCH_DISTANCE, last))])
        next_feature = unsigned(rows.indices[unsigned(min(k + PREFETCH_DISTANCE, last))])
        for entry in range(
            coef.indptr[next_feature], coef.indptr[next_feature + unsigned(1)], LINE
        ):
            prefetch_item(coef.indices, entry)
            prefetch_item(coef.values, entry)
        start, stop = get_row_range(coef, rows.indices[unsigned(k)])
        value = rows.values[unsigned(k)]
        for entry in range(start, stop):
            sums[unsigned(coef.indices[entry])] += value * coef.values[entry]
        count += signed(stop - start)
    return count


@inlined
def get_row_range(matrix: CSRArrays, row: int) -> tuple[int, int]:
    return unsigned(matrix.indptr[unsigned(row)]), unsigned(matrix.indptr[unsigned(row + 1)])


@kernel
def train_sparse_linear(
    rows: CSRArrays,
    targets: CSRArrays,
    weights: Float32Array,
    order: Int64Array,
    coef: CSRArrays,
    sum_squared_gradients: Float32Array,
    hinge: Hinge,
    scratch: HingeScratch,
    losses: NDArray[np.float64],
) -> None:
    """Take an Adagrad step after each row. `losses` accumulates each label's positive loss."""
    sums, slopes, active = scratch
    rate, margin = single(hinge.learning_rate), single(hinge.negative_margin)
    for step in range(len(order)):
        row, next_row = order[step], order[min(step + 1, len(order) - 1)]
        prefetch_item(rows.indices, rows.indptr[next_row])
        prefetch_item(rows.values, rows.indptr[next_row])
        visited_count = accumulate_scores(rows, row, coef, sums)
        weight = weights[row]

        # A false label's slope is its sum minus the margin. A true one gets an infinite sum.
        for k in range(targets.indptr[row], targets.indptr[row + 1]):
            label, target = targets.indices[k], targets.values[k]
            if target > 0:  # false for NaN
                deficit = max(single(2) - sums[label], single(0))
                excess = max(sums[label] - margin, single(0))
                positive_slope = target * hinge.positive_class_weight[label] * deficit
                slopes[label] = (single(1) - target) * excess - positive_slope
                sums[label] = np.inf
                losses[label] += weight * positive_slope * deficit / 2
            else:
                sums[label] = 0

        count, first = unsigned(0), rows.indptr[row]
        for k in range(rows.indptr[row], rows.indptr[row + 1]):
            start, stop = get_row_range(coef, rows.indices[unsigned(k)])
            prefetch_item(sum_squared_gradients, start)
            prefetch_item(sum_squared_gradients, start + unsigned(LINE))
            for entry in range(start, stop):  # branchless, since the condition is unpredictable
                active[count] = ((k - first) << ENTRY_BITS) + signed(entry)
                count += unsigned(sums[unsigned(coef.indices[entry])] > margin)
        for i in range(count):
            entry = unsigned(active[i] & (1 << ENTRY_BITS) - 1)
            k = unsigned(first + (active[i] >> ENTRY_BITS))
            label = unsigned(coef.indices[entry])
            slope = min(sums[label] - margin, slopes[label])
            gradient = rows.values[k] * weight * slope
            square = sum_squared_gradients[entry] + gradient * gradient
            sum_squared_gradients[entry] = square
            coef.values[entry] -= rate * gradient / math.sqrt(square)
        for k in range(targets.indptr[row], targets.indptr[row + 1]):
            slopes[targets.indices[k]], sums[targets.indices[k]] = np.inf, 0

        if len(sums) <= SEQUENTIAL_SPEEDUP * visited_count:
            for label in range(len(sums)):
                sums[label] = 0
        else:
            for k in range(rows.indptr[row], rows.indptr[row + 1]):
                start, stop = get_row_range(coef, rows.indices[unsigned(k)])
                for entry in range(start, stop):
                    sums[unsigned(coef.indices[entry])] = 0


@kernel
def predict_scores(
    rows: CSRArrays, coef: CSRArrays, bias: Float32Array, out: Float32Matrix
) -> None:
    """Compute every label's score. `out` must be zero."""
    for row in range(len(out)):
        sums = out[row]
        accumulate_scores(rows, row, coef, sums)
        for label in range(len(bias)):
            sums[label] += bias[label]


@internal_kernel
def insert_into_top_k(labels: Int64Array, scores: Float32Array, label: int, score: float) -> None:
    """Insert into a sorted list, if the label outranks its last. The lower label wins a tie."""
    rank = len(labels)
    while rank and (
        score > scores[rank - 1] or (score == scores[rank - 1] and label < labels[rank - 1])
    ):
        rank -= 1
        if rank + 1 < len(labels):
            labels[rank + 1], scores[rank + 1] = labels[rank], scores[rank]
    if rank < len(labels):
        labels[rank], scores[rank] = label, score


@kernel
def predict_top_k(
    rows: CSRArrays,
    coef: CSRArrays,
    bias: Float32Array,
    bias_order: Int64Array,
    sums: Float32Array,
    marks: Int32Array,
    requested_labels: Int64Matrix,
    requested_scores: Float32Matrix,
    top_labels: Int64Matrix,
    top_scores: Float32Matrix,
) -> None:
    """Find each row's top labels in order, and the scores of its `requested_labels`.

    `bias_order` sorts the labels by descending bias. `sums` and `marks` must be zero.
    """
    last = top_labels.shape[1] - 1
    for row in range(len(top_labels)):
        accumulate_scores(rows, row, coef, sums)
        for i in range(requested_labels.shape[1]):
            label = requested_labels[row, i]
            requested_scores[row, i] = sums[label] + bias[label]
        labels, scores = top_labels[row], top_scores[row]
        mark = row + 1
        for i in range(last + 1):
            labels[i], scores[i] = len(bias), -np.inf
        for label in bias_order:  # a label with a sum of 0 can only be among the first few
            if bias[label] < scores[last] or (bias[label] == scores[last] and label > labels[last]):
                break
            insert_into_top_k(labels, scores, label, sums[label] + bias[label])
            marks[label] = mark
        min_score = scores[last]
        for k in range(rows.indptr[row], rows.indptr[row + 1]):
            start, stop = get_row_range(coef, rows.indices[unsigned(k)])
            for entry in range(start, stop):
                column = unsigned(coef.indices[entry])
                score, sums[column] = sums[column] + bias[column], 0
                if score >= min_score and marks[column] != mark:
                    insert_into_top_k(labels, scores, signed(column), score)
                    marks[column], min_score = mark, scores[last]
