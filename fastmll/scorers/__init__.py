"""Scorers map features to one score for each label. Each kind has its own directory."""

from ..components import Registry
from .base import Scorer
from .network import NetworkScorer
from .sparse_linear import SparseLinearModel

SCORERS = Registry[Scorer]("fastmll.scorers.SCORERS", NetworkScorer, SparseLinearModel)

__all__ = ["SCORERS", "Scorer"]
