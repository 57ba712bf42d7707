"""Stages turn the scorers' scores into final scores and labels."""

from ..components import Registry
from .base import Stage
from .calibration import Calibration
from .hierarchy import Hierarchy
from .stacker import Stacker
from .thresholds import Thresholds

STAGES = Registry[Stage]("fastmll.stages.STAGES", Calibration, Stacker, Hierarchy, Thresholds)

__all__ = ["STAGES", "Stage"]
