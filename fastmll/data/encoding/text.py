"""Free text, which becomes TF-IDF features."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from .base import ColumnEncoder

if TYPE_CHECKING:  # regex is slow to import
    from ..text.vocabulary import Vocabulary


@dataclass(frozen=True)
class TextColumn(ColumnEncoder):
    """Its block is sparse, so `FeatureEncoder` calls the vocabulary instead of `encode`."""

    vocabulary: Vocabulary

    @property
    def n_features(self) -> int:
        return len(self.vocabulary.weights)
