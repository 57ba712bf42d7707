"""Where a model's features move when its vocabulary or its categories change."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels.layout import Int64Array

from .signature import Signature

NEW = -1


class FeatureIndexMap(NamedTuple):
    origins: Int64Array  # each feature's previous index, or NEW
    signature: Signature  # with the new features

    def take_features(self, values: NDArray[Any], fill: Any = 0) -> NDArray[Any]:
        """The feature axis is the first. Any rows after the features', such as a bias, are lost."""
        result = np.empty((len(self.origins), *values.shape[1:]), values.dtype)
        result[self.origins == NEW] = fill
        result[self.origins != NEW] = values[self.origins[self.origins != NEW]]
        return result

    def find_new_indices(self, old_indices: NDArray[Any]) -> Int64Array:
        """A feature that is dropped gets NEW."""
        indices = np.full(max(self.origins.max(), old_indices.max(initial=0)) + 2, NEW)
        indices[self.origins] = np.arange(len(self.origins))
        return indices[old_indices]

    def fill_by_column(self, values: NDArray[Any]) -> NDArray[Any]:
        """Like `take_features`. A new feature gets the largest value of its input column."""
        result, columns = self.take_features(values), self.signature.feature_columns
        largest = np.zeros(columns.max() + 1, values.dtype)
        np.maximum.at(largest, columns, result)
        return np.where(self.origins == NEW, largest[columns], result)
