"""The stage that re-scores each text's candidate labels from several kinds of evidence."""

from .stage import Stacker, StackerSettings

__all__ = ["Stacker", "StackerSettings"]
