"""Metrics of predicted labels, scores and distributions. docs/api.md compares them."""

from . import cafa, functions
from .cafa import *  # noqa: F403
from .functions import *  # noqa: F403
from .scorers import LOWER_IS_BETTER, scorer

__all__ = ["LOWER_IS_BETTER", "scorer"]
__all__ += cafa.__all__
__all__ += functions.__all__
