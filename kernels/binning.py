"""From a table's values to the positions that `column_embedding` takes."""

from .jit import kernel
from .layout import Curves, Float32Matrix, Float64Matrix
from .simd import unsigned

BLOCK_ROWS = 64  # for which a curve stays in cache


@kernel
def evaluate_curves(values: Float64Matrix, curves: Curves, out: Float32Matrix) -> None:
    columns, indptr, knots, positions, missing_positions = curves
    for start in range(0, len(values), BLOCK_ROWS):
        for c in range(len(columns)):
            first, last = indptr[c], indptr[c + 1] - 1
            for i in range(start, min(start + BLOCK_ROWS, len(values))):
                x, k, length = values[i, unsigned(columns[c])], first, last - first + 1
                while length > 1:  # the trip count is constant, and the step has no branch
                    half = length >> 1
                    k += half * (knots[unsigned(k + half)] <= x)
                    length -= half
                low, high = unsigned(k), unsigned(min(k + 1, last))
                position = positions[low] if x == x else missing_positions[c]
                if k < last and x > knots[low]:
                    fraction = (x - knots[low]) / (knots[high] - knots[low])
                    position += fraction * (positions[high] - position)
                out[i, c] = position
