"""The outputs of any scikit-learn estimator, inside any pipelines and searches."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.matrices import to_dense
from ..data.targets import encode_classes


def is_search(model: Any) -> bool:
    """Other estimators have `refit` too, but they do not just forward to `best_estimator_`."""
    from sklearn.model_selection._search import BaseSearchCV  # slow to import

    return isinstance(model, BaseSearchCV)


def get_final_estimator(model: Any) -> Any:
    """Return the estimator at the end of any pipelines and searches, fitted or not."""
    if hasattr(model, "steps"):
        return get_final_estimator(model[-1])
    if is_search(model):
        return get_final_estimator(getattr(model, "best_estimator_", model.estimator))
    return model


def unwrap_estimator(model: Any, X: Any) -> tuple[Any, Any]:
    """Return a fitted model's final estimator, and X as that estimator receives it."""
    if hasattr(model, "steps"):
        return unwrap_estimator(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    return unwrap_estimator(model.best_estimator_, X) if is_search(model) else (model, X)


def get_response(
    model: Any, X: Any, methods: tuple[str, ...], classes: NDArray[Any] | None
) -> NDArray[Any]:
    """Call the first of `methods` that `model` has. Return one column per label or class."""
    method = next((name for name in methods if hasattr(model, name)), methods[-1])
    scores = getattr(model, method)(X)
    if isinstance(scores, list):  # one matrix per label, with one column per observed value
        pairs = zip(scores, model.classes_, strict=True)
        return np.column_stack([p[:, np.asarray(values) == 1].sum(axis=1) for p, values in pairs])
    if classes is None:
        return to_dense(scores).reshape(scores.shape[0], -1)
    if method == "predict":
        return encode_classes(scores, classes).toarray()
    response = np.full((len(scores), len(classes)), 0.0 if method == "predict_proba" else -np.inf)
    columns = np.searchsorted(classes, model.classes_)
    response[:, columns] = scores if scores.ndim == 2 else np.column_stack([-scores, scores])
    return response.astype(scores.dtype)
