"""Each feature's or word's contribution to a score."""

from .explain import explain_model
from .explanation import Explanation

__all__ = ["Explanation", "explain_model"]
