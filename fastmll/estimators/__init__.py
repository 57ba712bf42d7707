"""The four scikit-learn estimators. They compose the same parts, and differ in defaults."""

from .bpmll import BPMLLClassifier
from .multilabel import MultiLabelClassifier
from .rbf import RBFClassifier
from .softmax import SoftmaxClassifier

__all__ = ["BPMLLClassifier", "MultiLabelClassifier", "RBFClassifier", "SoftmaxClassifier"]
