"""The stacker as a `Stage`."""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import accumulate, pairwise, takewhile
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels import entry_points as kernels
from fastmll_kernels.layout import (
    EMPTY_CSR,
    EMPTY_DENSE,
    Float32Array,
    Float64Array,
    Inputs,
    Int64Array,
    allocate_rows,
    compute_stride,
)
from fastmll_kernels.text_layout import EITHER, TAIL, TRAINED, ZERO_SHOT

from ...data.label_map import LabelIndexMap
from ...data.matrices import count_row_entries, put_entries
from ...data.shards import FreeTextRows, mask_keys
from ...data.targets import count_labels, drop_unknown_labels
from ...data.text.encoder import TextEncoder
from ...data.training_data import TrainingData
from ...io.archive import Archive, require
from ...scorers.base import Attribution
from ...scorers.network.network import Network, compute_padded_outputs
from ...training.context import FitContext
from ...training.splits import RowOrigin, StageRequest
from ..base import Scores, Stage, StageData
from ..calibration.stage import MIN_VALIDATION_POSITIVES
from ..folds import Fold
from .evidence import EVIDENCE, Candidates, Channel, Evidence, LabelTerms
from .evidence.base import Sums

if TYPE_CHECKING:
    from ...model import Batch, Model

HOLDOUT_ROWS = 6000
MAX_UNUSED_LABELS = 100  # more with no rows are a vocabulary's rare labels, and not new ones
SHORT_ROW_FRACTION = 0.2  # of the mean length, below which a row tells less of what is absent
LIMIT_FIELDS = "total_terms", "max_logit"  # which delimit the rows that the heads apply to
BASE_CHANNELS = (
    Channel("logit", (0.6, 0, 0), None, 0.35, minimum=0),
    Channel("confidence", (0, 0, 0), None, 0.6),
    Channel("log_count", (0,), None, 0, is_attributed=False),
    Channel("log_odds", (1.1,), None, 0.3, is_attributed=False, minimum=0.2),
)
LOGIT_CHANNELS, LABEL_CHANNELS = slice(0, 2), slice(2, 4)


class StackerSettings(NamedTuple):
    encoder: TextEncoder | None = None


@dataclass(frozen=True)
class Stacker(Stage):
    """Each candidate's logit is a function of its channels, by the head of its label.

    A label with positive rows takes the TRAINED head, which may add a network's output. One with
    only phrases takes the ZERO_SHOT head, and keeps it as a minimum once it has rows. Every other
    label, and every label that is not among a row's candidates, takes the TAIL head: an increasing
    linear function of its incoming logit.
    """

    name: ClassVar = "stacker"
    position: ClassVar = 10
    needs_holdout: ClassVar = True
    preserves_order: ClassVar = True  # of all but its candidates, which `Batch` requests

    evidence: dict[str, Evidence]
    n_top: int  # the candidates by incoming score
    heads: Float32Array  # coefficients of the features, and last of the constant
    network: Network | None
    logit_center: float  # the incoming logit of a label for which the text has no evidence
    reference_rows: float  # the heads take counts as they would be among this many rows
    counts: Float32Array  # each label's weights of positive and of known rows
    is_late: NDArray[np.bool_]  # the labels that had no positive row when the heads were fitted
    # For a softmax: the factors of a class's log-probability and of its logit.
    softmax_factors: tuple[float, float] = 1.0, 0.0
    summaries: dict[str, Float64Array] = field(default_factory=dict)  # of each regression's data
    total_terms: float = 0  # the weighted sum of the training rows' numbers of known terms
    max_logit: float = 1e6  # the highest centered incoming logit among the held-out rows

    # Training.

    @classmethod
    def request_splits(cls, settings: Any, context: FitContext) -> StageRequest:
        sources = (
            RowOrigin.VALIDATION_SET,
            RowOrigin.MEMBER_FOLDS,
            RowOrigin.INNER_FOLDS,
            RowOrigin.NO_ROWS,
        )
        return StageRequest(
            sources, MIN_VALIDATION_POSITIVES, preferred_rows=HOLDOUT_ROWS, splits_first_batch=True
        )

    @classmethod
    def fit(cls, data: StageData, settings: StackerSettings, context: FitContext) -> Any:
        if context.previous:  # a snapshot during `partial_fit`
            return context.previous.stacker
        from .fitting import fit_stacker

        return fit_stacker(data, settings, context.config)

    @classmethod
    def update(
        cls, previous: Self | None, data: StageData, settings: Any, context: FitContext
    ) -> Any:
        if not previous:
            return cls.fit(data, settings, context)
        from .fitting import update_stacker

        return update_stacker(previous, data, context)

    def add_rows(self, data: TrainingData, rows: Int64Array, sign: int = 1) -> Self:
        assert data.documents
        free_text = FreeTextRows(
            data.documents.take_rows(rows),
            data.labels[rows],
            data.weights[rows],
            count_row_entries(data.X, rows),
        )
        sums, shards = _compute_sums(free_text, self, sign), data.shards
        # A row outside the sample is held out only with its group.
        if shards and shards.free_text_handles and (sign > 0 or shards.has_groups):
            arguments = self, sign, mask_keys(len(data.weights), rows, includes_others=sign > 0)
            calls = zip(shards.free_text_handles)
            merge = partial(_merge_sums, [Evidence, *map(type, self.evidence.values())])
            sums = merge(
                shards.engine.reduce_results(_compute_sums, merge, calls, *arguments), sums
            )
        return self.add_sums(sums)

    def add_sums(self, sums: list[Sums]) -> Self:
        (label_counts, n_terms), *evidence_sums = sums
        pairs = zip(self.evidence.items(), evidence_sums, strict=True)
        evidence = {name: e.add_sums(partial_sums) for (name, e), partial_sums in pairs}
        counts = self.counts + label_counts
        is_rounding_error = counts <= 1e-6 * self.counts
        counts *= ~is_rounding_error
        return replace(
            self, evidence=evidence, counts=counts, total_terms=self.total_terms + n_terms
        )

    def forget_negatives(self, is_unused: Any) -> Self:
        """Until a label that is not yet in use has a positive row, its absence is no evidence."""
        is_forgotten = is_unused & (self.positive_counts == 0)
        if not 0 < np.count_nonzero(is_forgotten) <= MAX_UNUSED_LABELS:
            return self
        evidence = {name: e.forget_negatives(is_forgotten) for name, e in self.evidence.items()}
        return replace(self, evidence=evidence, counts=self.counts * ~is_forgotten)

    def exclude_rows(self, fold: Fold) -> Self:
        return self.add_rows(fold.data, fold.rows, sign=-1)

    def add_labels(self, label_map: LabelIndexMap) -> Self:
        from ...data.text.label_phrases import get_label_phrases  # regex is slow to import

        all_phrases = get_label_phrases(label_map.signature.task)
        phrases = [all_phrases[label] for label in label_map.new]
        return replace(
            self,
            evidence={name: e.add_labels(label_map, phrases) for name, e in self.evidence.items()},
            counts=label_map.expand_label_axis(self.counts),
            is_late=label_map.expand_label_axis(self.is_late, True),
        )

    # Prediction.

    @property
    def positive_counts(self) -> Float32Array:
        return self.counts[0]

    @cached_property
    def channels(self) -> list[Channel]:
        return [*BASE_CHANNELS, *(c for e in self.evidence.values() for c in e.channels)]

    @cached_property
    def channel_slices(self) -> dict[str, slice]:
        sizes = (len(evidence.channels) for evidence in self.evidence.values())
        bounds = pairwise(accumulate(sizes, initial=len(BASE_CHANNELS)))
        return {name: slice(*pair) for name, pair in zip(self.evidence, bounds, strict=True)}

    @cached_property
    def n_features(self) -> int:
        return sum(len(channel.trained_prior) for channel in self.channels)

    def get_feature_index(self, channel_name: str) -> int:
        """Of the channel's own value."""
        earlier = takewhile(lambda channel: channel.name != channel_name, self.channels)
        return sum(len(channel.trained_prior) for channel in earlier)

    @cached_property
    def label_heads(self) -> NDArray[np.int8]:
        label_terms: Any = self.evidence[LabelTerms.name]
        untrained_heads = np.where(label_terms.has_phrase, ZERO_SHOT, TAIL)
        trained_heads = np.where(label_terms.has_phrase & self.is_late, EITHER, TRAINED)
        return np.where(self.positive_counts > 0, trained_heads, untrained_heads).astype(np.int8)

    @property
    def is_predictable(self) -> NDArray[np.bool_]:
        return self.label_heads != TAIL

    @cached_property
    def _is_score(self) -> NDArray[np.bool_]:
        return np.array([len(channel.trained_prior) > 1 for channel in self.channels])

    @cached_property
    def count_scale(self) -> float:
        """It keeps the counts of a fold, or of a long stream, in the range that the heads know."""
        return self.reference_rows / max(float(self.counts[1].max()), 1e-3)

    @cached_property
    def _label_channels(self) -> Float32Array:
        """The log counts and the log odds."""
        positive, known = self.counts * self.count_scale
        log_counts = np.log1p(positive)
        return np.array([log_counts, log_counts - np.log1p(np.maximum(known - positive, 0))])

    @cached_property
    def _head_layer(self) -> Network:
        return Network.from_layers([self.heads.T])

    def prepare_inputs(self, batch: Batch) -> dict[str, Any]:
        documents = batch.documents
        return {name: e.prepare_inputs(documents) for name, e in self.evidence.items()}

    def propose_labels(self, batch: Batch) -> Int64Array:
        """Return each row's candidates beyond its top labels."""
        blocks = [np.empty((batch.n_rows, 0), np.int64)]
        if self.n_top < len(self.positive_counts):
            for name, evidence in self.evidence.items():
                blocks += evidence.propose_labels(batch.evidence_inputs[name])
        return np.concatenate(blocks, axis=1)

    def select_candidates(self, batch: Batch, scores: Scores[Float32Array]) -> Candidates:
        """Any `scores.labels` must be the top `n_top` or more, and end with the proposed ones."""
        if scores.labels is None:
            scores = scores.select_top_k(self.n_top, batch.proposed_labels)
        assert scores.labels is not None
        width = scores.labels.shape[1]
        columns = _get_candidate_columns(self.n_top, batch.proposed_labels.shape[1], width)
        labels, logits = scores.labels.take(columns, axis=1), scores.values.take(columns, axis=1)
        return Candidates(labels, logits, self.count_scale)

    def compute_channels(self, batch: Batch, candidates: Candidates) -> Float32Array:
        """Return an array of (channel, row, candidate)."""
        channels = np.zeros((len(self.channels), *candidates.labels.shape), np.float32)
        self.set_logits(channels, candidates.logits)
        self._label_channels.take(
            candidates.labels, axis=1, out=channels[LABEL_CHANNELS], mode="clip"
        )
        for name, evidence in self.evidence.items():
            out = channels[self.channel_slices[name]]
            evidence.compute_channels(batch.evidence_inputs[name], candidates, out)
        return channels

    def set_logits(self, channels: Float32Array, logits: Float32Array) -> None:
        np.subtract(logits, self.logit_center, out=channels[0])
        channels[1] = compute_softplus(logits)

    def compute_features(
        self, channels: Float32Array, candidates: Float32Array | None = None
    ) -> Float32Array:
        """Return a padded row for each pair. Each row's maxima may be those of `candidates`."""
        features = allocate_rows(channels[0].size, compute_stride(self.n_features))
        channels = np.ascontiguousarray(channels)
        candidates = channels if candidates is None else candidates
        log_counts = channels[LABEL_CHANNELS.start]
        kernels.expand_channels(channels, self._is_score, candidates, log_counts, features)
        return features

    def apply_heads(self, features: Float32Array, heads: NDArray[Any]) -> Float32Array:
        """`heads` has one for each row of `features`, in the shape of the result."""
        inputs, logits = Inputs(features, EMPTY_CSR), np.empty(heads.shape, np.float32)
        kernels.select_heads(
            features,
            compute_padded_outputs([self._head_layer], inputs),
            compute_padded_outputs([self.network], inputs) if self.network else EMPTY_DENSE,
            np.asarray(heads, np.int8).ravel(),
            self.logit_center,
            self.max_logit,
            logits.ravel(),
        )
        return logits

    @cached_property
    def _min_terms(self) -> float:
        return max(SHORT_ROW_FRACTION * self.total_terms / float(self.counts[1].max() + 0.5), 1)

    def compute_shortfalls(
        self, batch: Batch, labels: Int64Array, logits: Float32Array
    ) -> Float32Array:
        """Return the fraction of evidence that each row lacks, from its candidates' logits."""
        counts = count_row_entries(batch.features.X, batch.rows).astype(np.int64)
        result = np.empty(len(labels), np.float32)
        kernels.compute_shortfalls(counts, self._min_terms, labels, logits, self.log_odds, result)
        return result

    @cached_property
    def log_odds(self) -> Float32Array:
        n_negative = self.counts[1].max() + 0.5 - self.positive_counts
        return np.log(self.positive_counts + 1e-30) - np.log(np.maximum(n_negative, 0.5))

    def transform(self, scores: Scores[Float32Array]) -> Scores[Float32Array]:
        """Any `scores.labels` gain the candidates again, whose later scores are the valid ones."""
        batch = scores.batch
        assert batch
        candidates = self.select_candidates(batch, scores)
        features = self.compute_features(self.compute_channels(batch, candidates))
        logits = self.apply_heads(features, self.label_heads[candidates.labels])
        shortfalls = self.compute_shortfalls(batch, candidates.labels, logits)
        kernels.apply_shortfalls(shortfalls, candidates.labels, self.log_odds, logits)
        values, labels = self.apply_tail(scores.values), scores.labels
        if labels is None:
            put_entries(values, candidates.labels, logits)
        else:
            values = np.concatenate([values, logits], axis=1)
            labels = np.concatenate([labels, candidates.labels], axis=1)
        return Scores(self.apply_link(batch.model, values), scores.sources, labels, batch)

    @cached_property
    def _tail_coefficients(self) -> tuple[Float32Array, Float32Array]:
        """0-D arrays are faster operands than scalars."""
        slope, *_, intercept = self.heads[TAIL]
        return np.array(slope), np.array(intercept - slope * np.float32(self.logit_center))

    def apply_tail(self, logits: Float32Array) -> Float32Array:
        slope, intercept = self._tail_coefficients
        return slope * logits + intercept

    def apply_link(self, model: Model, logits: Float32Array) -> Float32Array:
        """The heads score each class against the rest. For a softmax, rescale their logits."""
        if not model.link.exclusive:
            return logits
        first, second = self.softmax_factors
        return second * logits - first * compute_softplus(-logits)

    def transform_attributions(self, scores: Scores[Attribution]) -> Scores[Attribution]:
        from .attribution import attribute_pairs

        return scores.with_values(attribute_pairs(self, scores))

    # Storage.

    def drop_training_state(self) -> Self:
        return replace(self, summaries={})

    def save(self, archive: Archive) -> None:
        for name in "n_top", "logit_center", "reference_rows", "softmax_factors", *LIMIT_FIELDS:
            archive.metadata[name] = getattr(self, name)
        archive["heads"] = self.heads
        archive["counts"] = self.counts
        archive["is_late"] = self.is_late
        for name, summary in () if archive.serving else self.summaries.items():
            archive[f"summaries.{name}"] = summary
        if self.network:
            archive.metadata["sizes"] = self.network.shape.sizes
            archive.put_layers("layers", self.network.layers)
        group = archive.get_section("evidence")
        for name, evidence in self.evidence.items():
            evidence.save(group.get_section(name))

    @classmethod
    def load(cls, archive: Archive, model: Model) -> Self:
        encoder, n_top = model.signature.encoder, archive.metadata["n_top"]
        require(encoder and encoder.free_text_vocabulary, "the stacker needs a text column")
        require(type(n_top) is int and n_top > 0, "stacker.n_top must be a positive integer")
        group = archive.get_section("evidence")
        require(LabelTerms.name in group.metadata, "stacker.evidence must include label_terms")
        evidence = {
            name: EVIDENCE[name].load(group.get_section(name), model.n_labels)
            for name in group.metadata
        }
        counts = archive.get_bounded_array("counts", np.float32, 2, model.n_labels)
        require(counts.min() >= 0, "stacker.counts must be at least 0")
        center = float(archive.metadata["logit_center"])
        n_rows = float(archive.metadata["reference_rows"])
        require(0 < n_rows < 1e15, "stacker.reference_rows must be in (0, 1e15)")
        first, second = map(float, archive.metadata["softmax_factors"])
        require(
            abs(center) < 1e6 and 0 <= first < 1e6 and 0 <= second < 1e6,
            "stacker.logit_center and softmax_factors must be within ±1e6, and the latter positive",
        )
        heads = archive.get_bounded_array("heads", np.float32, 3, None)
        is_late = archive.get_array("is_late", np.bool_, model.n_labels)
        stacker = cls(
            evidence, n_top, heads, None, center, n_rows, counts, is_late, (first, second)
        )
        n_features = stacker.n_features
        require(
            stacker.heads.shape[1] == n_features + 1 and stacker.heads[TAIL, 0] > 0,
            f"stacker.heads must have {n_features + 1} columns, and a positive slope for the tail",
        )
        sizes_by_name = {
            "trained": n_features + 2,
            "zero_shot": n_features + 2,
            "tail": 2,
            "softmax": 2,
        }
        summaries = {
            name: archive.get_bounded_array(f"summaries.{name}", np.float64, size, size + 1)
            for name, size in sizes_by_name.items()
            if f"summaries.{name}" in archive
        }
        limits: dict[str, Any] = {name: float(archive.metadata[name]) for name in LIMIT_FIELDS}
        for name, value in limits.items():
            require(abs(value) < 1e30, f"stacker.{name} must be within ±1e30")
        stacker = replace(stacker, summaries=summaries, **limits)
        if not (sizes := archive.metadata.get("sizes")):
            return stacker
        require(
            (sizes[0], sizes[-1]) == (n_features, 1), f"stacker.sizes must be {n_features} to 1"
        )
        network = Network.from_layers(archive.get_layers("layers", sizes), "relu")
        return replace(stacker, network=network)


def _compute_sums(
    free_text: FreeTextRows,
    stacker: Stacker,
    sign: int,
    is_selected: NDArray[np.bool_] | None = None,
) -> list[Sums]:
    """Return the stacker's own, and then those of each kind of evidence. The mask is by key."""
    documents, labels, weights, term_counts, keys = free_text
    weights = weights if is_selected is None else weights * is_selected[keys]
    targets = drop_unknown_labels(labels)
    label_counts = sign * np.array(count_labels(labels, weights), np.float32)
    return [
        (label_counts, sign * float(weights @ term_counts)),
        *(e.compute_sums(documents, targets, sign * weights) for e in stacker.evidence.values()),
    ]


def _merge_sums(kinds: list[Any], first: list[Sums], second: list[Sums]) -> list[Sums]:
    return [kind.merge_sums(a, b) for kind, a, b in zip(kinds, first, second, strict=True)]


@cache
def _get_candidate_columns(n_top: int, n_proposed: int, width: int) -> Int64Array:
    return np.r_[: min(n_top, width - n_proposed), width - n_proposed : width]


def compute_softplus(x: Float32Array) -> Float32Array:
    result = np.empty(x.shape, np.float32)
    kernels.apply_softplus(x.ravel(), result.ravel())
    return result
