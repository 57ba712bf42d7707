"""Derivation of integer seeds from a `random_state`."""

from typing import Any

import numpy as np


def draw_seeds(random_state: Any, count: int) -> list[int]:
    if random_state is None or isinstance(random_state, np.random.RandomState):
        # As in scikit-learn, None follows np.random.seed.
        random_state = (random_state or np.random).randint(2**31 - 1)
    return np.random.default_rng(random_state).integers(2**63, size=count).tolist()


def derive_epoch_seed(seed: int, epoch: int) -> int:
    return (seed + epoch * 0xD1B54A32D192ED03) % 2**64
