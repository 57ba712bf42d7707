"""The stage that turns scores into sets of labels."""

from .report import TargetReport
from .stage import ThresholdRule, Thresholds

__all__ = ["TargetReport", "ThresholdRule", "Thresholds"]
