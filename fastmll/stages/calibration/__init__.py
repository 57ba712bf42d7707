"""The stage that combines the scorers' scores into calibrated logits."""

from .stage import Calibration

__all__ = ["Calibration"]
