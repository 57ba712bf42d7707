"""An ensemble of fully connected networks, on scaled features or on radial basis units."""

from .scorer import NetworkScorer, NetworkSettings, RadialSettings

__all__ = ["NetworkScorer", "NetworkSettings", "RadialSettings"]
