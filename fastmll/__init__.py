"""Fast multi-label and soft-target neural networks for multicore CPUs."""

# Lazily loaded libraries import these, which fails once the main thread has exited.
import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import datasets, metrics, ops, reference
    from .attribution import Explanation
    from .estimators import BPMLLClassifier, MultiLabelClassifier, RBFClassifier, SoftmaxClassifier
    from .estimators.loading import load_model
    from .evaluation import compare_models, cross_validate, find_label_issues
    from .folds import StratifiedLabelFolds
    from .losses import custom_loss
    from .readers import Dataset, read_dataset

__version__ = "0.6.0"
__all__ = [
    "BPMLLClassifier",
    "Dataset",
    "Explanation",
    "MultiLabelClassifier",
    "RBFClassifier",
    "SoftmaxClassifier",
    "StratifiedLabelFolds",
    "compare_models",
    "cross_validate",
    "custom_loss",
    "datasets",
    "find_label_issues",
    "load_model",
    "metrics",
    "ops",
    "read_dataset",
    "reference",
]

# Public names are imported lazily, so that the CLI loads only the libraries that it needs.
_SUBMODULES = "datasets", "distributed", "metrics", "ops", "reference"
_MODULE_BY_NAME = {
    "BPMLLClassifier": "estimators",
    "Dataset": "data.dataset",
    "Explanation": "attribution",
    "MultiLabelClassifier": "estimators",
    "RBFClassifier": "estimators",
    "SoftmaxClassifier": "estimators",
    "StratifiedLabelFolds": "folds",
    "compare_models": "evaluation",
    "cross_validate": "evaluation",
    "custom_loss": "losses",
    "find_label_issues": "evaluation",
    "load_model": "estimators.loading",
    "read_dataset": "readers",
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f".{name}", __name__)
    if name in _MODULE_BY_NAME:
        return getattr(import_module(f".{_MODULE_BY_NAME[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
