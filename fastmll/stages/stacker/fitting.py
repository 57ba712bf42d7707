"""Fitting the stacker's heads to held-out rows, by logistic regression and a small network."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import EMPTY_CSR, Float32Array, Inputs, Int64Array
from fastmll_kernels.text_layout import TAIL, TRAINED, ZERO_SHOT

from ...blas import limit_blas_threads
from ...data.label_map import LabelIndexMap
from ...data.matrices import take_rows, to_csr
from ...data.targets import Labels
from ...data.text.label_phrases import get_label_phrases
from ...losses import LOSSES, Link
from ...losses.links import LOGISTIC, SOFTMAX
from ...parallel import parallel_map
from ...scorers.network.network import Network, compute_outputs
from ...scorers.network.training.logistic import fit_classifier, fold_scaling
from ...training.config import FitConfig, Recipe
from ...training.context import FitContext
from ...training.oversampling import MAX_P_VALUE
from ..base import StageData
from ..calibration import Calibration
from ..folds import Fold, map_folds
from ..newton import Term, run_newton
from ..sampling import N_SAMPLED, draw_labels, weigh_labels
from .evidence import Candidates, Cooccurrence, Embeddings, Evidence, LabelTerms
from .stage import Stacker, StackerSettings, compute_softplus

if TYPE_CHECKING:
    from ...model import Batch, Model

MIN_TOP_LABELS, MAX_TOP_LABELS = 32, 200  # candidates by score, with 3 more for each true label
MAX_PAIRS = 1 << 19
MAX_SUMMARY_PAIRS = 50_000
MIN_TRAINED_ROWS = 5  # positive, from which a late label no longer needs its zero-shot score
MIN_TAIL_LABELS = 5  # so many rare new labels in a batch are a vocabulary's tail, and are not late
MIN_TAIL_SLOPE = 0.05  # so that the incoming order is preserved
INTERCEPT_PRIORS = {TRAINED: -0.5, ZERO_SHOT: -6.5}
PRIOR_ROWS = 300.0  # the corpus size that the priors are for
MIN_SOFTMAX_FACTOR = 0.05
COUNT_STD_FACTOR = 0.3  # for the product of a score and a log count, which is larger
MIN_NETWORK_POSITIVES = 4000
MIN_FEATURE_STD = 0.1  # so that the network does not magnify a feature that is nearly always 0
NETWORK_PAIRS = 1_200_000  # in all the epochs
NETWORK_RECIPE = Recipe(
    LOSSES["cross_entropy"],
    hidden_layer_sizes=(32,),
    batch_size=256,
    learning_rate_init=0.004,
    weight_decay=0.01,
    averaging=0.002,
)


class PairSamples(NamedTuple):
    """A weighted sample of (row, label) pairs, with a row for each held-out row."""

    labels: Int64Array
    heads: NDArray[np.int8]  # -1 for a pair of weight 0
    targets: Float32Array
    weights: Float32Array


class HeadSamples(NamedTuple):
    """The pairs of one head."""

    features: Float32Array  # for the tail, only the first
    positive: Float32Array  # the positive part of each weight
    weights: Float32Array


def fit_stacker(data: StageData, settings: StackerSettings, config: FitConfig) -> Stacker:
    assert data.training_fold
    stacker = _build_prior(data.model, data.training_fold, settings)
    # A label that only `label_descriptions` has added may be new, unlike a column of zeros.
    is_unused = data.training_fold.data.accepts_new_labels | (stacker.counts[1] == 0)
    stacker = stacker.forget_negatives(is_unused)
    if data.folds:
        stacker = _fit_heads(stacker, data, config)
    return replace(stacker, is_late=stacker.positive_counts == 0)


def update_stacker(previous: Stacker, data: StageData, context: FitContext) -> Stacker:
    """The evidence gains every row, and the heads learn from those that are held out."""
    assert data.training_fold
    stacker = previous.add_rows(data.training_fold.data, data.training_fold.rows)
    stacker = stacker.forget_negatives(is_unused=previous.counts[1] == 0)
    # The earlier rows are negatives of an oversampled label, and of a new one that they may lack
    # by chance. Otherwise they were not annotated with it.
    counts, labels = stacker.counts.copy(), context.new_labels
    log_p_values = counts[0, labels] * np.log((counts[1, labels] + 1e-9) / counts[1].max())
    rare_labels = labels[log_p_values > np.log(MAX_P_VALUE)]
    counts[1, np.union1d(rare_labels, context.oversampled_labels)] = counts[1].max()
    is_recent = previous.is_late & (counts[0] < MIN_TRAINED_ROWS)
    is_recent[rare_labels] &= len(rare_labels) < MIN_TAIL_LABELS
    stacker = replace(stacker, counts=counts, is_late=is_recent)
    if not data.folds:
        return stacker
    return replace(_fit_heads(stacker, data, context.config), is_late=is_recent)


class Regressions:
    """Runs the stacker's regressions, each with the summary of its earlier data."""

    def __init__(self, stacker: Stacker, data: StageData, row_weights: Float32Array) -> None:
        self._factor = data.get_sample_factor(row_weights)
        self.summaries = {name: data.retention * s for name, s in stacker.summaries.items()}

    def fit(
        self, name: str, link: Link, terms: list[Term], positive: Any, weights: Any
    ) -> NDArray[np.float64]:
        """Only terms with a nonzero `std` and some data are fitted. The others keep their mean."""
        coef = np.array([term.mean for term in terms], np.float64)
        summary = self.summaries.setdefault(name, np.zeros((len(terms), len(terms) + 1)))
        has_data = np.array([term.feature.any() for term in terms]) | (summary.diagonal() != 0)
        if len(used := np.flatnonzero(has_data & [term.std > 0 for term in terms])):
            block = np.ix_(used, np.append(used, -1))
            used_terms, earlier = [terms[index] for index in used], summary[block] / self._factor
            coef[used], _, result = run_newton(link, used_terms, positive, weights, earlier)
            summary[block] = result * self._factor
        return coef


def _fit_heads(stacker: Stacker, data: StageData, config: FitConfig) -> Stacker:
    n_rows, is_late = float(stacker.counts[1].max()), np.zeros_like(stacker.is_late)
    stacker = replace(stacker, reference_rows=n_rows, is_late=is_late)
    folds = parallel_map(lambda fold: fold.add_stages([stacker]), data.folds)
    pairs, head_features, row_weights = _sample_folds(stacker, folds)
    class_weight = config.class_weight.astype(np.float32)
    positive = pairs.weights * pairs.targets * class_weight[pairs.labels]
    weights = positive + pairs.weights * (1 - pairs.targets)
    trained, zero_shot, tail = (
        HeadSamples(features, positive[pairs.heads == head], weights[pairs.heads == head])
        for head, features in enumerate(head_features)
    )
    heads, regressions = stacker.heads.copy(), Regressions(stacker, data, row_weights)
    tail_terms = _get_line_terms(tail.features[:, 0], stacker.logit_center)
    heads[TAIL, [0, -1]] = regressions.fit("tail", LOGISTIC, tail_terms, *tail[1:])
    heads[ZERO_SHOT] = _fit_head(stacker, zero_shot, ZERO_SHOT, regressions)
    # A network needs as many rows as all the earlier ones, whose summary it cannot use.
    if np.count_nonzero(trained.positive) >= MIN_NETWORK_POSITIVES and data.retention <= 0.25:
        stacker = replace(stacker, network=_fit_network(trained, stacker.n_features, config.seed))
        regressions.summaries["trained"] = _summarize_network(stacker, trained, data, row_weights)
        heads[TRAINED] = 0
    else:
        heads[TRAINED] = _fit_head(stacker, trained, TRAINED, regressions)
    earlier_max = stacker.max_logit if stacker.summaries else 0
    max_logit = float(trained.features[:, 0].max(initial=earlier_max))
    stacker = replace(stacker, heads=heads, summaries=regressions.summaries, max_logit=max_logit)
    if data.model.link.exclusive:
        return _fit_softmax_factors(stacker, pairs, head_features, positive, regressions)
    return stacker


def _build_prior(model: Model, fold: Fold, settings: StackerSettings) -> Stacker:
    """Return a stacker with the evidence of all the training rows, and heads that need no data."""
    data, signature = fold.data, fold.data.signature
    assert data.documents
    evidence: list[Evidence] = [LabelTerms.from_no_labels()]
    if not signature.task.exclusive:
        evidence.append(Cooccurrence.from_no_labels())
    if settings.encoder:
        documents, phrases = data.documents.take_rows(fold.rows), get_label_phrases(signature.task)
        evidence.append(Embeddings.from_texts(settings.encoder, documents, phrases))
    labels_per_row = data.counts.positive.sum() / data.counts.n_rows
    n_top = min(MIN_TOP_LABELS + 3 * round(labels_per_row), MAX_TOP_LABELS)
    calibration = model.get_stage(Calibration)
    center = float(calibration.offsets.mean()) if calibration else 0.0
    empty, evidence_by_name = np.zeros((2, 0), np.float32), {e.name: e for e in evidence}
    stacker = Stacker(
        evidence_by_name, n_top, empty, None, center, PRIOR_ROWS, empty, np.zeros(0, bool)
    )

    heads = np.zeros((3, stacker.n_features + 1), np.float32)
    heads[TRAINED], heads[ZERO_SHOT] = (_get_prior(stacker, h)[0] for h in (TRAINED, ZERO_SHOT))
    heads[TRAINED, stacker.get_feature_index("log_odds")] = 0
    heads[[TRAINED, TAIL], 0], heads[[TRAINED, TAIL], -1] = 1, center  # the incoming logit
    label_map = LabelIndexMap(np.zeros(0, np.int64), np.arange(signature.n_labels), signature)
    stacker = replace(stacker, heads=heads).add_labels(label_map)
    return stacker.add_rows(data, fold.rows)


def _get_prior(stacker: Stacker, head: int) -> NDArray[np.float64]:
    """Return each coefficient's mean, standard deviation and minimum; the intercept's last."""
    rows: list[Any] = []
    for channel in stacker.channels:
        means = channel.trained_prior if head == TRAINED else channel.zero_shot_prior
        stds = channel.prior_std * np.array([1, COUNT_STD_FACTOR, 1]) * bool(means)
        minimums = channel.minimum, -1e3, -1e3
        rows += zip(means or [0] * len(channel.trained_prior), stds, minimums, strict=False)
    return np.array([*rows, (INTERCEPT_PRIORS[head], 2.5, -1e3)]).T


def _sample_folds(
    stacker: Stacker, folds: list[Fold]
) -> tuple[PairSamples, list[Float32Array], Float32Array]:
    max_rows = MAX_PAIRS // min(len(stacker.positive_counts), stacker.n_top + 2 * N_SAMPLED)
    results, _, row_weights = map_folds(
        partial(_sample_pairs, stacker), folds, max_rows, top_k_only=True
    )
    parts, head_features = zip(*results, strict=True)
    pairs = PairSamples(*map(np.vstack, zip(*parts, strict=True)))
    pairs.weights[:] *= (row_weights / row_weights.mean())[:, None]
    return pairs, list(map(np.concatenate, zip(*head_features, strict=True))), row_weights


def _sample_pairs(
    final: Stacker, batch: Batch, fold_labels: Labels
) -> tuple[PairSamples, list[Float32Array]]:
    """Take the candidates and a sample of the other labels. Also returns each head's features."""
    stacker, proposed = batch.model.stacker, batch.proposed_labels
    assert stacker
    true_labels: Any = take_rows(fold_labels, batch.row_slice)
    has_tail = stacker.n_top < batch.model.n_labels
    drawn = draw_labels(true_labels, batch.row_slice.start) if has_tail else proposed[:, :0]
    scores = batch.score_labels(stacker.n_top, np.hstack([proposed, drawn]), stop=stacker)
    labels: Any = scores.labels
    width = labels.shape[1] - drawn.shape[1]
    candidates = Candidates(
        labels[:, :width].copy(), scores.values[:, :width].copy(), stacker.count_scale
    )
    features = stacker.compute_features(stacker.compute_channels(batch, candidates))
    targets, weights = weigh_labels(true_labels, labels, width)
    for column in range(stacker.n_top, width):  # a proposal may repeat an earlier candidate
        weights[:, column] *= (labels[:, :column] != labels[:, column, None]).all(axis=1)
    weights *= final.counts[1, labels] > 0
    heads = stacker.label_heads[labels]
    heads[:, width:] = TAIL
    # A fold's untrained labels represent those of the final model, which may have none.
    is_untrained = stacker.positive_counts == 0
    fraction = np.count_nonzero(final.positive_counts == 0) / max(is_untrained.sum(), 1)
    weights[(heads == TAIL) & is_untrained[labels]] *= fraction
    heads[weights == 0] = -1
    by_head = [features[heads[:, :width].ravel() == head] for head in (TRAINED, ZERO_SHOT)]
    tail_logits = scores.values[heads == TAIL][:, None] - stacker.logit_center
    return PairSamples(labels, heads, targets, weights), [*by_head, tail_logits]


def _get_line_terms(logits: Float32Array, prior_offset: float) -> list[Term]:
    """For the slope and the offset that calibrate the logits."""
    return [Term(logits, 1, 0.3, MIN_TAIL_SLOPE), Term(np.ones_like(logits), prior_offset, 2)]


def _get_head_features(stacker: Stacker, samples: HeadSamples, head: int) -> Float32Array:
    """Return a row for each coefficient, and a last one of the network's logits, if it adds any.

    The intercept is fitted as that of incomplete matches, which are nearly all of the pairs. Its
    change then cannot override the prior for a complete match.
    """
    features = np.zeros((stacker.n_features + 2, len(samples.features)), np.float32)
    features[:-1] = samples.features[:, : len(features) - 1].T
    features[-2] -= features[stacker.get_feature_index("exact_completeness")]
    if stacker.network and head == TRAINED and len(samples.features):
        features[-1] = compute_outputs([stacker.network], Inputs(samples.features, EMPTY_CSR))[:, 0]
    return features


def _fit_head(
    stacker: Stacker, samples: HeadSamples, head: int, regressions: Regressions
) -> NDArray[np.float64]:
    means, stds, minimums = _get_prior(stacker, head)
    if stacker.network and head == TRAINED:  # then the head is a correction
        means[:], minimums[:] = 0, -1e3
    completeness = stacker.get_feature_index("exact_completeness")
    means[completeness] += means[-1]
    *features, network_logits = _get_head_features(stacker, samples, head)
    terms = [
        *map(Term, features, means, stds, minimums, strict=True),
        Term(network_logits, 1, 1e-4),
    ]
    name = "trained" if head == TRAINED else "zero_shot"
    coef = regressions.fit(name, LOGISTIC, terms, *samples[1:])[:-1]
    coef[completeness] -= coef[-1]
    return coef


def _summarize_network(
    stacker: Stacker, samples: HeadSamples, data: StageData, row_weights: Float32Array
) -> NDArray[np.float64]:
    """Return the summary of data for which the network needs no correction."""
    step = 1 + len(samples.features) // MAX_SUMMARY_PAIRS
    sample = HeadSamples(*(np.ascontiguousarray(array[::step]) for array in samples))
    features = _get_head_features(stacker, sample, TRAINED)
    curvature = LOGISTIC.compute_log_loss(features[-1], *sample[1:])[2]
    features = features * np.sqrt(curvature, dtype=np.float64)
    with limit_blas_threads():
        hessian = features @ features.T * (step * data.get_sample_factor(row_weights))
    return np.column_stack([hessian, hessian[:, -1]])


def _fit_network(samples: HeadSamples, n_features: int, seed: int) -> Network:
    features = samples.features[:, :n_features]
    sample = features[:: 1 + len(features) // 20_000]
    mean, factor = sample.mean(axis=0), 1 / np.maximum(sample.std(axis=0), MIN_FEATURE_STD)
    recipe = replace(NETWORK_RECIPE, max_iter=int(np.clip(NETWORK_PAIRS // len(features), 3, 12)))
    targets = to_csr((samples.positive / samples.weights)[:, None])
    network = fit_classifier((features - mean) * factor, targets, samples.weights, recipe, seed)
    network.layers[0][:-1][~features.any(axis=0)] = 0  # or untrained weights would act on new rows
    network = fold_scaling(network, mean, factor)
    logits = compute_outputs([network], Inputs(samples.features, EMPTY_CSR))[:, 0]
    slope, offset = run_newton(LOGISTIC, _get_line_terms(logits, 0), *samples[1:]).coef
    network.layers[-1][:] *= slope
    network.layers[-1][-1] += offset
    return network


def _fit_softmax_factors(
    stacker: Stacker,
    pairs: PairSamples,
    head_features: list[Float32Array],
    positive: Float32Array,
    regressions: Regressions,
) -> Stacker:
    logits = np.full(pairs.weights.shape, stacker.logit_center, np.float32)
    for head in TRAINED, ZERO_SHOT:
        heads = np.full(len(head_features[head]), head)
        logits[pairs.heads == head] = stacker.apply_heads(head_features[head], heads)
    tail_logits = head_features[TAIL][:, 0] + stacker.logit_center
    logits[pairs.heads == TAIL] = stacker.apply_tail(tail_logits)
    terms = [Term(-compute_softplus(-logits), 1, 0.3, MIN_SOFTMAX_FACTOR), Term(logits, 0, 0.3, 0)]
    first, second = regressions.fit("softmax", SOFTMAX, terms, positive, pairs.weights).tolist()
    return replace(stacker, softmax_factors=(first, max(second, 0)))
