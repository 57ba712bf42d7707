"""The metrics as scikit-learn scorers."""

import inspect
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.frames import get_label_names, reorder_labels
from ..data.hierarchy import propagate_labels
from ..data.signature import Signature
from ..data.tags import as_tag_lists, encode_tags
from ..data.targets import as_labels, encode_classes, get_classes, is_class_vector
from ..lazy import pd
from . import cafa, functions
from .accumulators import MAX_DENSE_LABELS
from .responses import get_final_estimator, get_response

LOWER_IS_BETTER = frozenset(
    {
        "hamming_loss",
        "one_error",
        "ranking_loss",
        "coverage",
        "log_loss",
        "kl_divergence",
        "brier_score",
        "label_log_loss",
        "s_min",
    }
)
METRICS = {
    name: getattr(module, name)
    for module in (functions, cafa)
    for name in module.__all__
    if not name.startswith(("evaluate", "information"))
}
RESPONSE_METHODS = {
    "scores": ("decision_function", "predict_proba", "predict"),
    "probabilities": ("predict_proba",),
    "predicted": ("predict",),
}


@dataclass(frozen=True)
class MetricScorer:
    name: str
    options: dict[str, Any]

    def __call__(self, model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        metric, options = METRICS[self.name], self.options
        parameters = list(inspect.signature(metric).parameters)
        response_type = parameters[1]
        estimator = get_final_estimator(model)
        names = getattr(estimator, "label_names_", None)
        classes = None
        unseen_tags: list[str] = []  # absent from this fold's training rows
        if (tag_lists := as_tag_lists(y)) is not None and names:
            y, unseen_tags = encode_tags(tag_lists, names)
        elif is_class_vector(y, np.ndim(getattr(model, "classes_", [[]])[0]) == 0):
            classes = np.union1d(model.classes_, get_classes(y))
            y = encode_classes(y, classes)
        elif get_label_names(y):
            y = reorder_labels(y, names, "y")
        if "k" in options and estimator is model and names and len(names) > MAX_DENSE_LABELS:
            response: Any = model.predict_top_k(X, options["k"])
        else:
            response = get_response(model, X, RESPONSE_METHODS[response_type], classes)
            if unseen_tags:
                is_predicted = response_type == "predicted"
                fill = -np.inf if response_type == "scores" else response.min() * is_predicted
                response = np.pad(response, [(0, 0), (0, len(unseen_tags))], constant_values=fill)
        if classes is None:
            y = _add_ancestors(y, estimator)
            if "Y_train" in options:
                Y_train = reorder_labels(options["Y_train"], names, "Y_train")
                options = options | {"Y_train": _add_ancestors(Y_train, estimator)}
        elif len(classes) == 2 and "average" in parameters:
            y, response = y[:, [1]], response[:, [1]]  # the second class is the positive label
        value = metric(y, response, **{"sample_weight": sample_weight} | options)
        return -value if self.name in LOWER_IS_BETTER else value

    def _accept_sample_weight(self) -> bool:
        """scikit-learn calls this on each scorer of a dict, if metadata routing is disabled."""
        return True

    def get_metadata_routing(self) -> Any:
        """Request `sample_weight`, so that a search that is given weights also scores with them."""
        from sklearn.utils.metadata_routing import MetadataRequest  # slow to import

        request = MetadataRequest(owner=self)
        request.score.add_request(param="sample_weight", alias=True)
        return request


def _add_ancestors(y: Any, estimator: Any) -> Any:
    """Apply the hierarchy of a fastmll estimator to y, as its `evaluate` does."""
    estimator = estimator.to_local() if hasattr(estimator, "to_local") else estimator
    signature = getattr(getattr(estimator, "model_", None), "signature", None)
    if not isinstance(signature, Signature) or not len(signature.hierarchy):
        return y
    labels = propagate_labels(as_labels(y, allow_soft_targets=True), signature.hierarchy)
    if not (names := get_label_names(y)):
        return labels
    return pd.DataFrame(labels.toarray(), columns=names)  # options may refer to the names


def scorer(name: str, **options: Any) -> MetricScorer:
    """Make a scikit-learn scorer from a metric. It supports unknown labels and weights.

    Parameters
    ----------
    name : str
        A metric name, such as "roc_auc" or "ndcg_at_5". If lower is better, it is negated.
    **options : dict
        Keyword arguments for the metric, such as `average`.

    Returns
    -------
    scorer : callable
        A value for scikit-learn's `scoring` parameter.
    """
    if at_k := re.fullmatch(r"(.+_at_)(\d+)", name):
        name = f"{at_k[1]}k"
        options |= {"k": int(at_k[2])}
    if name not in METRICS:
        raise ValueError(f"name must be one of {', '.join(METRICS)}, got {name!r}.")
    try:
        inspect.signature(METRICS[name]).bind(None, None, **options)
    except TypeError as error:
        raise ValueError(f"Invalid options for scorer {name!r}: {error}.") from None
    return MetricScorer(name, options)
