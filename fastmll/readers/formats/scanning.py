"""Running the row scanners of ARFF and svmlight."""

from typing import Any

from scipy import sparse

from ...data.matrices import build_csr
from ..base import BufferedSource


def scan_rows(source: BufferedSource, scanner: Any) -> None:
    for block in source.iter_blocks():
        scanner.feed(block.decode_text().replace("\r", "\n"))


def build_matrix(scanner: Any, values: Any, shape: tuple[int, int]) -> sparse.csr_array:
    matrix = build_csr((scanner.indptr.finish(), scanner.indices.finish(), values), shape[1])
    matrix.sort_indices()
    return matrix
