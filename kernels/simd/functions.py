"""exp, tanh, log1p and random numbers on whole vectors. NaN in gives NaN out.

The coefficients are minimax fits of the relative error on each stated interval.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..target import LANES
from .vector import FLOATS, INTS, Vector, broadcast, clip, fma, traced, vector


def _polynomial(x: Vector, *terms: Any) -> Vector:
    """Σ terms[i] * x**i by Estrin's scheme, whose chains are shorter than Horner's."""
    while len(terms) > 1:
        pairs = [fma(x, terms[i + 1], terms[i]) for i in range(0, len(terms) - 1, 2)]
        terms, x = (*pairs, *terms[2 * len(pairs) :]), x * x
    return terms[0]


@traced
def exp(x: Vector) -> Vector:
    """exp(x) = 2**n * exp(r) with |r| ≤ ln(2) / 2. Saturates beyond ±87, the normal range."""
    x, builder = clip(x, -87, 87), x.builder
    # Adding 1.5 * 2**23 rounds to an integer and leaves n + 127 in the low bits.
    rounder = 1.5 * 2**23 + 127
    shifted = fma(x, 1.44269504, rounder)
    n = shifted - rounder
    r = fma(n, 2.12194440e-4, fma(n, -0.693359375, x))  # ln 2 in two parts, the first exact
    series = _polynomial(r, 1, 0.999999707, 0.499991491, 0.166676366, 0.0418979856, 0.00829031325)
    power = builder.shl(builder.bitcast(shifted.value, INTS), INTS([23] * LANES))
    return series * x.wrap_value(builder.bitcast(power, FLOATS))


@traced
def tanh(x: Vector) -> Vector:
    """A rational fit on [-9, 9], beyond which tanh is ±1 in float32."""
    x = clip(x, -9, 9)
    square = x * x
    numerator = _polynomial(square, 1, 0.133839805, 0.00349899634, 2.06612671e-5, 1.34198283e-8)
    denominator = _polynomial(square, 1, 0.467173020, 0.0258902074, 3.29103881e-4, 7.80473196e-7)
    return clip(x * numerator / denominator, -1, 1)


@traced
def log1p(x: Vector) -> Vector:
    """ln(1 + x) for x in [0, 1]."""
    low = 1, -0.499981802, 0.332840611, -0.245368472
    return x * _polynomial(x, *low, 0.178471471, -0.109021918, 0.0449858532, -0.00877871135)


@traced
def sqrt(x: Vector) -> Vector:
    return x.apply("sqrt")


@intrinsic
def uniform(_: Any, key: Any, start: Any) -> Any:
    """Entries start, start + 1, ... of the random stream `key`, in [0, 1).

    A hash of the position has no state, so the draws do not depend on the thread that asks.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        def constant(value: int) -> ir.Value:
            return INTS([value] * LANES)

        key, start = (broadcast(builder, arg) for arg in args)
        bits = builder.add(builder.add(start, INTS(list(range(LANES)))), key)
        for shift, multiplier in (16, 0x7FEB352D), (15, 0x846CA68B):
            bits = builder.xor(bits, builder.lshr(bits, constant(shift)))
            bits = builder.mul(bits, constant(multiplier))
        integers = builder.sitofp(builder.lshr(bits, constant(8)), FLOATS)
        return (Vector(builder, integers) * 2.0**-24).value

    return vector(types.uint32, types.uint32), emit
