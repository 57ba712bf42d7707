"""A one-vs-rest linear model with a few nonzero coefficients for each feature."""

from .scorer import SparseLinearModel, SparseLinearSettings

__all__ = ["SparseLinearModel", "SparseLinearSettings"]
