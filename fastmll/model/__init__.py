"""A fitted model. Nothing here imports scikit-learn, the readers or any training code."""

from .batch import Batch
from .model import Model

__all__ = ["Batch", "Model"]
