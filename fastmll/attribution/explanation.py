"""What `explain` returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fastmll_kernels.layout import Float32Array

from ..data.matrices import to_csr
from ..data.validation import check_k


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """For each row, score = baseline + the sum of its contributions.

    Parameters
    ----------
    contributions : ndarray or CSR array of shape (n_rows, n_names)
        Sparse for a model of sparse numeric rows, and for text.
    feature_names : sequence of str
        Of those columns: the input columns, then the words of these texts.
    scores : ndarray of shape (n_rows,)
        The label's column of `decision_function`.
    baseline : ndarray of shape (n_rows,)
        What no feature explains: the networks' output at the training center, and the biases.
    labels : list
        For each row, the label that gave the score. Under a hierarchy it may be a descendant.
    descriptions : dict
        The description of each of those labels that has one.
    """

    contributions: Any
    feature_names: Sequence[str]
    scores: Float32Array
    baseline: Float32Array
    labels: list[Any]
    descriptions: dict[Any, str] = field(default_factory=dict)

    def _format_label(self, label: Any, convert: Callable[[Any], str] = str) -> str:
        suffix = f" ({self.descriptions[label]})" if label in self.descriptions else ""
        return convert(label) + suffix

    def top(self, k: int = 10) -> list[list[tuple[str, float]]]:
        """Each row's largest contributions, positive or negative.

        Parameters
        ----------
        k : int, default=10
            The maximum number for a row. Zeros are omitted.

        Returns
        -------
        top : list of list of (str, float)
            Names and contributions, in descending order of magnitude.
        """
        check_k(k)
        matrix = to_csr(self.contributions)
        rows = []
        for start, end in pairwise(matrix.indptr):
            entries = start + np.argsort(-np.abs(matrix.data[start:end]), stable=True)[:k]
            names = map(self.feature_names.__getitem__, matrix.indices[entries].tolist())
            rows.append(list(zip(names, matrix.data[entries].tolist(), strict=True)))
        return rows

    def plot(self, path: str | PathLike[str], k: int = 15) -> None:
        """Draw the largest contributions, as means over the rows. Needs the "plot" extra.

        Parameters
        ----------
        path : str or path
            A .png, .svg or .pdf file.
        k : int, default=15
            The number of features.
        """
        check_k(k)
        from ..plots import plot_explanations

        plot_explanations(Path(path), [self], k)

    def __repr__(self) -> str:
        n_rows = len(self.scores)
        first = replace(self, contributions=self.contributions[:5])
        lines = [
            f"  {self._format_label(label, repr)}: {score:.2f} = baseline {baseline:.2f}"
            + "".join(f", {name!r} {value:+.2f}" for name, value in top[:5])
            + ", ..." * (len(top) > 5)
            for label, score, baseline, top in zip(
                self.labels, self.scores, self.baseline, first.top(6), strict=False
            )
        ]
        return "\n".join(
            [
                f"Explanation of {n_rows:,} row{'s' * (n_rows != 1)}",
                *lines,
                *["  ..."] * (n_rows > 5),
            ]
        )
