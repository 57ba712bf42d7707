"""Taking attributions through the stacker, and adding those of its evidence."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from fastmll_kernels.entry_points import apply_shortfalls
from fastmll_kernels.layout import Float32Array, Int64Array
from fastmll_kernels.text_layout import TAIL

from ...data.matrices import get_entry_rows, replace_values, to_csr
from ...scorers.base import Attribution
from ..base import Scores
from .evidence.base import compute_slopes
from .stage import LOGIT_CHANNELS, Stacker

if TYPE_CHECKING:
    from ...model import Batch


def attribute_pairs(stacker: Stacker, scores: Scores[Attribution]) -> Attribution:
    """The contributions gain a column for each word of the batch's documents."""
    batch, labels = scores.batch, scores.labels
    assert batch
    assert labels is not None
    contributions, baseline, logits = scores.values
    effects, values = _compute_effects(stacker, batch, labels, baseline, logits)

    contributions = to_csr(contributions)
    slopes = compute_slopes(effects[LOGIT_CHANNELS].sum(axis=0), logits - baseline)
    blocks = [
        replace_values(contributions, contributions.data * slopes[get_entry_rows(contributions)]),
        sum(
            evidence.attribute_to_words(
                batch.documents,
                batch.evidence_inputs[name],
                labels,
                effects[stacker.channel_slices[name]],
            )
            for name, evidence in stacker.evidence.items()
        ),
    ]
    contributions = sparse.hstack(blocks, "csr", np.float32)
    return Attribution(contributions, values - contributions.sum(axis=1), values)


def _compute_effects(
    stacker: Stacker, batch: Batch, labels: Int64Array, baseline: Float32Array, logits: Float32Array
) -> tuple[Float32Array, Float32Array]:
    """Return each channel's effect on each row's score, and that score.

    The channels go one by one from their values for an empty text to their actual ones. An effect
    is the mean change of the score, in this order and in the reverse.
    """
    incoming = batch.score_labels(stacker.n_top, batch.proposed_labels, stop=stacker)
    candidates = stacker.select_candidates(batch, incoming)
    channels = stacker.compute_channels(batch, candidates)
    is_label = candidates.labels == labels[:, None]
    actual = channels[:, np.arange(len(labels)), is_label.argmax(axis=1)]
    stacker.set_logits(actual, logits)
    is_attributed = np.array([channel.is_attributed for channel in stacker.channels])
    empty = actual * ~is_attributed[:, None]
    stacker.set_logits(empty, baseline)

    is_changed = np.triu(np.ones((len(channels), len(channels) + 1), bool), 1)  # by each step
    is_changed = np.hstack([is_changed, ~is_changed])
    paths = np.where(is_changed[:, None], actual[:, :, None], empty[:, :, None])
    features = stacker.compute_features(paths, channels)
    heads = np.where(is_label.any(axis=1), stacker.label_heads[labels], TAIL)
    values = stacker.apply_heads(features, np.broadcast_to(heads[:, None], paths.shape[1:]))
    candidate_heads = stacker.label_heads[candidates.labels]
    candidate_logits = stacker.apply_heads(stacker.compute_features(channels), candidate_heads)
    shortfalls = stacker.compute_shortfalls(batch, candidates.labels, candidate_logits)
    path_labels = labels.repeat(values.shape[1]).reshape(values.shape)
    apply_shortfalls(shortfalls * is_label.any(axis=1), path_labels, stacker.log_odds, values)
    forward, backward = np.split(stacker.apply_link(batch.model, values).T, 2)
    return (np.diff(forward, axis=0) - np.diff(backward, axis=0)) / 2, forward[-1]
