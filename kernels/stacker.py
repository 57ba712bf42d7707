"""The stacker's work on (row, label) pairs. Each scratch array is zero between rows."""

import math

import numpy as np
from numpy.typing import NDArray

from .jit import inlined, kernel
from .layout import (
    BoolArray,
    CSRArrays,
    Float32Array,
    Float32Matrix,
    Float32Tensor,
    Int32Array,
    Int64Array,
    Int64Matrix,
)
from .simd import LANES, exp, load_end, log1p, maximum, signed, single, store_end, unsigned, view
from .sparse_linear import get_row_range, insert_into_top_k
from .text_layout import EITHER, TRAINED, ZERO_SHOT, Matches

MAX_SQUARED_STRENGTH = 3  # so that a negative coefficient cannot reverse a strong match
TYPICAL_LENGTH = 20  # words
LOGIT_MARGIN = 1.0  # by which a final scorer may exceed its folds on new rows


@inlined
def get_completeness(coverage: float) -> float:
    """Near 1 only if nearly all of a phrase occurs."""
    clipped = min(coverage, single(1))
    return clipped * clipped * clipped


@kernel
def match_phrases(
    rows: CSRArrays,
    coef: CSRArrays,
    is_word: BoolArray,
    phrase_labels: Int64Array,
    min_coverage: float,
    sums: Float32Matrix,
    touched: Int32Array,
    marks: Int32Array,
    matches: Matches,
) -> None:
    """`coef` is terms × phrases, and positive. `sums` has three columns and a row for each phrase.

    `touched` has one more item than the phrases, and `marks` one for each label.
    """
    width = matches.labels.shape[1]
    for row in range(len(matches.labels)):
        count = unsigned(0)
        for k in range(rows.indptr[row], rows.indptr[row + 1]):
            start, stop = get_row_range(coef, rows.indices[unsigned(k)])
            column = unsigned(2 if is_word[rows.indices[unsigned(k)]] else 1)
            value = rows.values[unsigned(k)] if column == 1 else single(0)
            for entry in range(start, stop):
                phrase = unsigned(coef.indices[entry])
                touched[count] = phrase
                count += unsigned(sums[phrase, 1] + sums[phrase, 2] == 0)
                sums[phrase, 0] += value * coef.values[entry]
                sums[phrase, column] += coef.values[entry]
        phrases, strengths = matches.phrases[row], matches.strengths[row]
        for i in range(count):
            phrase = unsigned(touched[i])
            if sums[phrase, 0] >= strengths[width - 1] and sums[phrase, 1] >= min_coverage:
                insert_into_top_k(phrases, strengths, signed(phrase), sums[phrase, 0])
        size = 0
        for rank in range(width):
            best, strength, strengths[rank] = phrases[rank], strengths[rank], 0
            if strength > 0 and marks[phrase_labels[best]] != row + 1:
                marks[phrase_labels[best]] = row + 1
                phrases[size], strengths[size] = best, strength
                matches.labels[row, size] = phrase_labels[best]
                matches.completeness[row, size] = get_completeness(sums[best, 1])
                matches.exact_completeness[row, size] = get_completeness(sums[best, 2])
                size += 1
        for i in range(count):
            phrase = unsigned(touched[i])
            sums[phrase, 0] = sums[phrase, 1] = sums[phrase, 2] = 0


@kernel
def compute_match_channels(
    matches: Matches,
    word_starts: Int64Array,
    labels: Int64Matrix,
    match_counts: Float32Matrix,
    count_scale: float,
    ranks: Int32Array,
    out: Float32Tensor,
) -> None:
    """Fill the channels of `LabelTerms`, in their order. `ranks` is scratch for each label."""
    for row in range(len(labels)):
        length = single(word_starts[row + 1] - word_starts[row] + 1)
        log_length = math.log(length / single(TYPICAL_LENGTH))
        for rank in range(matches.labels.shape[1]):
            if matches.strengths[row, rank] > 0:
                ranks[matches.labels[row, rank]] = rank + 1
        for i in range(labels.shape[1]):
            label = labels[row, i]
            log_false = math.log(single(1 + match_counts[0, label] * count_scale))
            log_true = math.log(single(1 + match_counts[1, label] * count_scale))
            out[7, row, i], out[8, row, i], out[9, row, i] = log_false, log_true, log_length
            rank = ranks[label] - 1
            if rank >= 0:
                strength = matches.strengths[row, rank]
                completeness = matches.completeness[row, rank]
                out[0, row, i], out[1, row, i] = strength, completeness
                out[2, row, i] = matches.exact_completeness[row, rank]
                out[3, row, i] = strength / math.sqrt(length)
                out[4, row, i] = min(strength, single(MAX_SQUARED_STRENGTH)) ** 2
                out[5, row, i], out[6, row, i] = completeness * log_false, completeness * log_true
        for label in matches.labels[row]:
            ranks[label] = 0


@kernel
def sum_conditional_rates(
    labels: Int64Matrix,
    logits: Float32Matrix,
    n_conditioning: int,
    rates: CSRArrays,
    sums: Float32Array,
    out: Float32Matrix,
) -> None:
    """out[row, i] = Σ rates[labels[row, j], labels[row, i]] × the probability of logits[row, j].

    The sum is over j < `n_conditioning`. `sums` is scratch for each label.
    """
    for row in range(len(labels)):
        conditioning = labels[row][:n_conditioning]
        for j in range(len(conditioning)):
            probability = single(1) / (single(1) + math.exp(-logits[row, j]))
            start, stop = get_row_range(rates, conditioning[j])
            for entry in range(start, stop):
                sums[unsigned(rates.indices[entry])] += probability * rates.values[entry]
        for i in range(labels.shape[1]):
            out[row, i] = sums[labels[row, i]]
        for label in conditioning:
            start, stop = get_row_range(rates, label)
            for entry in range(start, stop):
                sums[unsigned(rates.indices[entry])] = 0


@kernel
def apply_softplus(x: Float32Array, out: Float32Array) -> None:
    for j in range(0, len(x), LANES):
        value = load_end(view(x), j, 0.0)
        store_end(view(out), j, maximum(value, 0) + log1p(exp(-maximum(value, -value))))


@kernel
def expand_channels(
    channels: Float32Tensor,
    is_score: BoolArray,
    candidates: Float32Tensor,
    log_counts: Float32Matrix,
    features: Float32Matrix,
) -> None:
    """Write a row of features for each pair, followed by the constant 1.

    `channels` is (channel, row, candidate). A score gives three features: its value, that times
    its label's log count, and its difference from the row's maximum in `candidates`. Any other
    channel gives its value.
    """
    n_channels, n_rows, width = channels.shape
    for row in range(n_rows):
        pairs, column = features[row * width : (row + 1) * width], unsigned(0)
        for channel in range(n_channels):
            values = channels[channel, row]
            for i in range(width):
                pairs[i, column] = values[i]
            if is_score[channel]:
                top_value = single(-np.inf)
                for value in candidates[channel, row]:
                    top_value = max(top_value, value)
                for i in range(width):
                    pairs[i, column + unsigned(1)] = values[i] * log_counts[row, i]
                    pairs[i, column + unsigned(2)] = values[i] - top_value
            column += unsigned(3 if is_score[channel] else 1)
        for i in range(width):
            pairs[i, column] = single(1)


@kernel
def select_heads(
    features: Float32Matrix,
    outputs: Float32Matrix,
    corrections: Float32Matrix,
    heads: NDArray[np.int8],
    logit_center: float,
    max_logit: float,
    logits: Float32Array,
) -> None:
    """Give each pair its head's output. TRAINED adds the first column of any `corrections`."""
    for i in range(len(logits)):
        trained = outputs[i, TRAINED] + (corrections[i, 0] if len(corrections) else single(0))
        # The heads cannot extrapolate to higher logits, such as those of a repeated training text.
        if features[i, 0] - features[i, 2] > max_logit + LOGIT_MARGIN:
            incoming = single(features[i, 0] + logit_center)
            trained = incoming if features[i, 0] > max_logit else min(incoming, trained)
        if heads[i] == EITHER:
            logits[i] = max(trained, outputs[i, ZERO_SHOT])
        else:
            logits[i] = trained if heads[i] == TRAINED else outputs[i, heads[i]]


@kernel
def compute_shortfalls(
    term_counts: Int64Array,
    min_terms: float,
    labels: Int64Matrix,
    logits: Float32Matrix,
    log_odds: Float32Array,
    shortfalls: Float32Array,
) -> None:
    """Find how much evidence each row lacks, from its candidates' logits: 1 if it has none.

    The evidence that a label is absent grows with a text, and the heads are fitted on texts of
    ordinary length. A candidate that is more probable than its rate is evidence too.
    """
    for row in range(len(labels)):
        shortfalls[row] = max(1 - term_counts[row] / min_terms, 0)
        excess = single(0)
        for i in range(labels.shape[1] if shortfalls[row] else 0):
            excess = max(excess, logits[row, i] - max(log_odds[labels[row, i]], single(0)))
        shortfalls[row] *= 2 / (1 + math.exp(excess))


@kernel
def apply_shortfalls(
    shortfalls: Float32Array, labels: Int64Matrix, log_odds: Float32Array, logits: Float32Matrix
) -> None:
    """Raise the logits that are below their labels' log odds by those fractions, in place."""
    for row in range(len(labels)):
        for i in range(logits.shape[1] if shortfalls[row] else 0):
            deficit = max(log_odds[labels[row, i]] - logits[row, i], single(0))
            logits[row, i] += shortfalls[row] * deficit


@kernel
def select_top_pairs(
    labels: Int64Matrix,
    scores: Float32Matrix,
    marks: Int32Array,
    top_labels: Int64Matrix,
    top_scores: Float32Matrix,
) -> None:
    """Find each row's top labels in order. A label that is listed twice has its later score."""
    for row in range(len(labels)):
        best_labels, best_scores = top_labels[row], top_scores[row]
        for i in range(len(best_labels)):
            best_labels[i], best_scores[i] = 0, -np.inf
        for i in range(labels.shape[1]):
            marks[labels[row, i]] = i
        for i in range(labels.shape[1]):
            if marks[labels[row, i]] == i:
                insert_into_top_k(best_labels, best_scores, labels[row, i], scores[row, i])
