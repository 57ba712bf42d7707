"""Cross-validation of any scikit-learn estimator, and the analyses of its out-of-fold scores."""

from .comparison import ModelComparison, compare_models
from .cross_validation import CrossValidation, cross_validate
from .label_issues import find_label_issues

__all__ = [
    "CrossValidation",
    "ModelComparison",
    "compare_models",
    "cross_validate",
    "find_label_issues",
]
