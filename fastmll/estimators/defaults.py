"""What "auto" means. Defaults depend on the data's size and sparsity.

They were selected by cross-validation within training data; docs/defaults.md gives the reasons.
Each `resolve_*` function completes the `explicit` parameters.
"""

from typing import Any

import numpy as np

from fastmll_kernels.layout import CHANNELS

from ..data.training_data import TrainingData
from ..metrics.accumulators import MAX_DENSE_LABELS
from ..scorers.network.training.loader import fits_in_memory
from ..training.config import Checkpoint, DataProfile
from .predictability import estimate_explained_variance

type Parameters = dict[str, Any]

MANY_LABELS = 64
SAMPLED_LABELS = 3072
LONG_TAIL_LABELS = 2_000
SMALL_DATA_ROWS = 250
DELTA_THRESHOLD = 0.15
MAX_SPARSE_DELTA_DENSITY = 0.05  # of the positive labels; more would leave too many nonzero deltas
MAX_DECORRELATED_FEATURES = 1536  # the eigendecomposition's time is cubic in them
MIN_EXPLAINED_VARIANCE = 0.13  # with less, the inputs' minor directions are mostly noise
MIN_MEMBERS = 3  # however costly each is, unless the data is very large
ENSEMBLE_EPOCH_FLOPS = 1.4e9  # beyond which an ensemble has fewer members
MAX_WEIGHTS = 5e7  # in all the members' first and last layers: 800 MB with the optimizer's state
MAX_EPOCH_FLOPS = 5e11  # in all the members
STOPPING_KEYS = {"restore_best_weights", "n_iter_no_change", "stopping_metric"}


def clip(value: float, low: float, high: float) -> float:
    return float(min(max(value, low), high))


def _get_max_units(profile: DataProfile) -> float:
    """The first-layer units of all the members together that memory and time allow."""
    by_time = MAX_EPOCH_FLOPS / profile.n_rows / (profile.mean_row_nonzeros + profile.n_labels)
    return min(MAX_WEIGHTS / (profile.n_features + profile.n_labels), by_time)


def _get_input_dropout(profile: DataProfile) -> float:
    """With few inputs, none is redundant enough to drop."""
    return round(clip((profile.mean_row_nonzeros - 11) / 200, 0, 0.3), 2)


def _get_layer_sizes(profile: DataProfile, width: int, depth: int) -> tuple[int, ...]:
    while width > 64 and width > _get_max_units(profile) / 2:
        width //= 2
    return (width,) * depth


def _count_members(profile: DataProfile, params: Parameters) -> int:
    """More always help, but least on large data, where they also cost most."""
    rows, hidden_sizes = profile.n_rows, np.atleast_1d(params.get("hidden_layer_sizes", ()))
    n_inputs = profile.mean_row_nonzeros * (CHANNELS if params.get("embeds_columns") else 1)
    sizes = np.array([n_inputs, *hidden_sizes, profile.n_labels])
    by_time = max(MIN_MEMBERS, round(ENSEMBLE_EPOCH_FLOPS / (rows * (sizes[:-1] @ sizes[1:]))))
    by_rows = clip(8000 // rows, 5, 10) if rows <= 100_000 else clip(500_000 // rows, 1, 4)
    return int(
        clip(_get_max_units(profile) // max(64, *hidden_sizes[:1], 1), 1, min(by_rows, by_time))
    )


def _is_small_ensemble(profile: DataProfile, params: Parameters) -> bool:
    """Whether there are few members, on enough rows that each can hold out a small fraction."""
    return 1 < params["n_members"] < 5 and profile.n_rows >= 3500


def _resolve_training(
    profile: DataProfile, explicit: Parameters, adam_rate: float, max_decay: float
) -> Parameters:
    """The optimizer, the ensemble and early stopping."""
    rows, params = profile.n_rows, dict(explicit)
    is_adam = params["solver"] == "adam"
    batch_size = params.setdefault(
        "batch_size", 32 if rows < 1000 else 64 if rows < 10_000 else 128 if rows < 200_000 else 256
    )
    rate = params.setdefault("learning_rate_init", adam_rate if is_adam else 0.01)
    epoch_steps = max(1, rows / batch_size)
    # The time constant of the decay should be at least 10 epochs.
    params.setdefault(
        "weight_decay", min(max_decay if is_adam else 0.002, 1 / (10 * epoch_steps * rate))
    )
    params.setdefault("n_members", _count_members(profile, params))
    params.setdefault("validation_fraction", 0.1 if _is_small_ensemble(profile, params) else 0.2)
    params.setdefault("max_iter", int(clip(2e7 / rows, 20, max(200, 1000 / epoch_steps))))
    is_ranking_ensemble = params["n_members"] > 1 and not params["loss"].link.exclusive
    # An ensemble gains from its members' last epochs, if calibration can correct their confidence.
    keep_last_weights = is_ranking_ensemble and rows >= SMALL_DATA_ROWS and params["calibrate"]
    has_explicit_stopping = "n_iter_no_change" in explicit or "stopping_metric" in explicit
    restores_best = params.setdefault(
        "restore_best_weights", has_explicit_stopping or not keep_last_weights
    )
    max_epochs_no_change = max(8, 60 / epoch_steps) if restores_best else max(4, 70 / epoch_steps)
    params.setdefault("n_iter_no_change", int(clip(500_000 / rows, 2, max_epochs_no_change)))
    params.setdefault("stopping_metric", "blend" if is_ranking_ensemble else "loss")
    return params


def resolve_bpmll(profile: DataProfile, explicit: Parameters) -> Parameters:
    units = int(clip(round(0.2 * profile.n_features), 8, 512))
    return resolve_multilabel(profile, {"hidden_layer_sizes": units} | explicit)


def resolve_multilabel(profile: DataProfile, explicit: Parameters) -> Parameters:
    rows, has_many_labels = profile.n_rows, profile.n_labels > MANY_LABELS
    # With many labels on few dense rows, most labels have so few positives that each one matters.
    is_long_tail = has_many_labels and not profile.is_sparse and SMALL_DATA_ROWS <= rows < 5000
    if is_long_tail:
        sizes, dropout = _get_layer_sizes(profile, 256 if rows >= 1000 else 512, 1), 0.3
    elif has_many_labels or (profile.is_sparse and rows > 4000):
        sizes, dropout = _get_layer_sizes(profile, 512, 1), 0.5
    else:
        width = 128 if 1000 <= rows < 10_000 else 256 if profile.is_sparse else 192
        sizes, dropout = _get_layer_sizes(profile, width, 2), 0.35 if rows < 1000 else 0.25
    dropouts = _get_input_dropout(profile), dropout
    params: Parameters = {"hidden_layer_sizes": sizes, "dropout": dropouts} | explicit
    if rows < SMALL_DATA_ROWS:
        return _resolve_training(profile, params, adam_rate=0.003, max_decay=0.25)
    if params.get("activation") == "relu" and np.ravel(params["dropout"])[-1]:
        params["hidden_bias"] = -0.75 if has_many_labels else 0 if profile.is_sparse else -0.5
    rate = 0.0025 if is_long_tail and rows < 1000 else 0.005
    if is_long_tail and rows < 1000 and rows * profile.n_labels < 2e6:  # where they cost little
        params.setdefault("n_members", 10)
    elif has_many_labels and not profile.is_sparse and 1000 <= rows < 10_000:
        params.setdefault("batch_size", 128)
    elif profile.is_sparse and 10_000 <= rows < 200_000:
        rate = 0.01 if params.setdefault("batch_size", 256) >= 256 else rate
    params = _resolve_training(profile, params, rate, max_decay=0.25)
    if params["restore_best_weights"]:
        return params
    if is_long_tail:
        return params | {"final_epoch_fraction": 0.6}
    if _is_small_ensemble(profile, params) and STOPPING_KEYS.isdisjoint(explicit):
        # On a plateau, noise alone would keep resetting the count of epochs without improvement.
        return params | {"tolerance": 0.01, "n_iter_no_change": min(3, params["n_iter_no_change"])}
    return params


def resolve_softmax(profile: DataProfile, explicit: Parameters) -> Parameters:
    dropout = _get_input_dropout(profile) if profile.is_sparse else 0, 0.2
    params = {"hidden_layer_sizes": _get_layer_sizes(profile, 256, 2), "dropout": dropout}
    return _resolve_training(profile, params | explicit, adam_rate=0.0015, max_decay=0.05)


def resolve_sampled(profile: DataProfile, explicit: Parameters) -> Parameters:
    """One network that starts at the labels' centroids. Wide dense rows need no hidden layer."""
    is_linear = profile.n_features >= 128 and not profile.is_sparse
    params = {
        "hidden_layer_sizes": () if is_linear else _get_layer_sizes(profile, 256, 1),
        "dropout": (0, 0.2),
        "n_members": 1,
        "batch_size": 256,
        "weight_decay": 0,
        "max_iter": 20,
        "n_iter_no_change": 2,
        "stopping_metric": "average_precision",
    }
    return _resolve_training(profile, params | explicit, adam_rate=0.001, max_decay=0)


def resolve_embedded(profile: DataProfile, explicit: Parameters) -> Parameters:
    """The embeddings do much of the work, so few labels need only narrow hidden layers."""
    rows, columns = profile.n_rows, profile.n_features
    if profile.n_labels > MANY_LABELS:
        return resolve_multilabel(profile, explicit)
    is_small, is_large = rows < 2000, rows >= 50_000
    sizes: tuple[int, ...]
    if profile.n_labels > 8:
        sizes, rate = (128,) if is_small else (128, 128), 0.005
        dropout = 0.2 if is_small else 0.1
    else:
        sizes, rate = ((96, 64), 0.005) if is_large else ((48, 32), 0.01)
        dropout = 0.1 * (is_small or columns > 8)
    params: Parameters = {
        "hidden_layer_sizes": sizes,
        "dropout": (0.1 * (is_small and columns > 20), dropout),
        "averaging_epochs": 1,
    }
    if columns > 100:  # whose channels make each member costly
        params["n_members"] = int(clip(500_000 // rows, 1, 5))
    if not is_small:
        params["batch_size"] = 256 if is_large else 128
    params = _resolve_training(profile, params | explicit, rate, max_decay=0.05)
    is_calibrated_ensemble = params["n_members"] > 1 and params["calibrate"]
    if is_calibrated_ensemble and rows >= SMALL_DATA_ROWS and STOPPING_KEYS.isdisjoint(explicit):
        params |= {
            "restore_best_weights": False,
            "stopping_metric": "loss",
            "n_iter_no_change": int(clip(40 * params["batch_size"] / rows, 2, 4)),
            "tolerance": 0.01,
            "final_epoch_fraction": 0.8,
        }
    return params


def resolve_approximations(
    data: TrainingData, profile: DataProfile, params: Parameters, is_full_fit: bool
) -> Parameters:
    """Sparse deltas and decorrelated inputs, for "auto" networks under many labels."""
    is_sampled = params.get("n_sampled_labels", profile.n_labels > MAX_DENSE_LABELS)
    if profile.n_labels <= MANY_LABELS or is_sampled or params["solver"] != "adam":
        return {}
    label_density = data.counts.positive.sum() / max(data.counts.known.sum(), 1e-30)
    is_plain = params["scale"] and not params.get("embeds_columns") and "dropout" not in params
    is_narrow = profile.n_features <= min(MAX_DECORRELATED_FEATURES, profile.n_rows / 2)
    is_resident = not profile.is_sparse and fits_in_memory(data.X, profile.n_features)
    can_decorrelate = all([is_full_fit, is_plain, is_narrow, is_resident])
    return {
        "delta_threshold": DELTA_THRESHOLD if label_density < MAX_SPARSE_DELTA_DENSITY else 0.0,
        "decorrelates_inputs": can_decorrelate
        and bool(estimate_explained_variance(data) >= MIN_EXPLAINED_VARIANCE),
    }


def resolve_from_checkpoint(
    checkpoint: Checkpoint, explicit: Parameters, is_auto: bool
) -> Parameters:
    """An update keeps the networks' shapes, and the settings that still apply."""
    recipe = checkpoint.recipe
    names = ["hidden_layer_sizes", "n_members", "n_sampled_labels", "decorrelates_inputs"]
    if explicit["solver"] == recipe.solver:
        names += checkpoint.auto_settings
    params = {name: getattr(recipe, name) for name in names}
    if recipe.decorrelates_inputs:  # the folded weights would amplify input dropout
        params["dropout"] = 0, recipe.dropout[1]
    params |= explicit
    is_approximate = is_auto and params["solver"] == "adam" and not params["n_sampled_labels"]
    return params | {"delta_threshold": recipe.delta_threshold if is_approximate else 0.0}


def resolve_gate_penalty(data: TrainingData, checkpoint: Checkpoint | None) -> Parameters:
    """It follows the sampling error, and the dispersion, which is below 1 for soft targets."""
    if checkpoint:  # equal for all the columns, so that a closed gate can open for new data
        return {"gate_penalty": checkpoint.recipe.gate_penalty}
    means, variances = data.label_moments
    dispersion = variances.sum() / max((means * (1 - means)).sum(), 1e-30)
    penalty = float(0.1 * dispersion / np.sqrt(data.counts.n_rows))
    return {"gate_penalty": penalty, "gate_penalty_exponent": 1.5}


def allows_embedding(params: Parameters, n_labels: int) -> bool:
    """Whether no explicit parameter asks for what only a plain network has."""
    is_sampled = params.get("n_sampled_labels") or n_labels > MAX_DENSE_LABELS
    return params["solver"] == "adam" and params["scale"] == "quantile" and not is_sampled


def resolve_by_loss(profile: DataProfile, explicit: Parameters) -> Parameters:
    if explicit.get("embeds_columns"):
        return resolve_embedded(profile, explicit)
    if profile.n_labels > MAX_DENSE_LABELS and is_scalable(explicit):
        explicit = {"n_sampled_labels": SAMPLED_LABELS} | explicit
    if 0 < (explicit.get("n_sampled_labels") or 0) < profile.n_labels:
        return resolve_sampled(profile, explicit)
    return (resolve_softmax if explicit["loss"].link.exclusive else resolve_multilabel)(
        profile, explicit
    )


def is_scalable(params: Parameters) -> bool:
    """Whether the loss allows sampled labels, and the sparse linear model."""
    return params["loss"].supports_label_sampling and not params.get("target_floor")


def get_sparse_linear_size(
    profile: DataProfile, is_secondary: bool, is_stacked: bool
) -> tuple[int, int]:
    """Return its epochs and its coefficients per feature.

    Beside networks on the same columns, more would only add time. A stacker gains from scores
    that are less overfitted.
    """
    if is_secondary:
        return 2, 16
    n_epochs = int(clip(40_000 / profile.n_rows, 2, 3 if is_stacked else 10))
    if is_stacked and profile.n_labels >= LONG_TAIL_LABELS:
        return n_epochs, 64
    return n_epochs, 16 if is_stacked and profile.n_rows < 20_000 else 32
