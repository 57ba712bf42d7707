"""Dropout's random masks. They are hashes of a position, so any thread can draw any of them.

Inputs and narrow layers get a mask for each row. In mini-batches a wide layer gets one mask for
the batch (Graham, Reizenstein and Robinson, 2015), of whole cache lines of units: the step then
trains a dense, thinner network, and never touches the weights of the others.
"""

import numpy as np

from .jit import inlined, internal_kernel
from .layout import (
    LINE,
    Int32Array,
)
from .simd import first, uniform

NO_MASK = -1  # as a key: the dropped units are left out already


@inlined
def get_mask_key(seed: int, sample: int, layer: int) -> int:
    """The key of the dropout mask of one layer (0 is the inputs) for the n-th sample ever seen."""
    bits = np.uint64(seed + sample * 0x3C6EF372FE94F82B + layer * 0x2545F4914F6CDD1D)
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.int64(bits >> np.uint64(32))  # type: ignore[return-value]


@internal_kernel
def draw_retained_units(units: int, rate: float, key: int, retained: Int32Array) -> int:
    """List the units that stay and then the constant 1, and return how many stay.

    This is pivotal sampling (Deville and Tillé, 1998) of the lines. Each has the same probability,
    and any range of them retains its expected count to within two, which balances the threads.
    """
    lines, keep_rate = (units + LINE - 1) // LINE, 1 - rate
    is_retained = retained[len(retained) - lines :]
    is_retained[:] = 0
    undecided, probability = 0, keep_rate
    for line in range(1, lines):
        draw, joint = first(uniform(key, line)), probability + keep_rate
        if joint < 1:  # one of the two is dropped, and the other takes its probability
            undecided, probability = line if draw * joint < keep_rate else undecided, joint
        elif draw * (2 - joint) < rate:
            is_retained[undecided], undecided, probability = 1, line, joint - 1
        else:
            is_retained[line], probability = 1, joint - 1
    is_retained[undecided] = first(uniform(key, 0)) < probability
    count = 0
    for line in range(lines):
        for unit in range(line * LINE, min(line * LINE + LINE, units) * is_retained[line]):
            retained[count], count = unit, count + 1
    retained[count] = units
    return count
