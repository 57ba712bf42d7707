"""The multi-label model that needs no tuning."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike

from .descriptions import documented
from .labels import LabelSetClassifier


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class MultiLabelClassifier(LabelSetClassifier):
    """An ensemble of ReLU networks, with defaults that follow the data's size and sparsity.

    Each member trains by Adam on cross-entropy, with dropout and averaged weights, and stops early
    on its own stratified fold. The members' out-of-fold scores set the threshold for micro-F1, and
    their logits are averaged. After `fit`, `recipe_` shows what each "auto" became.

    Examples
    --------
    >>> yeast = fastmll.datasets.load_yeast()
    >>> fastmll.MultiLabelClassifier().fit(yeast.X, yeast.Y).predict_proba(yeast.X).shape
    (2417, 14)
    """

    hidden_layer_sizes: int | Sequence[int] | str = field(default="auto", kw_only=False)
    activation: str = "relu"
    n_sampled_labels: int | str | None = "auto"
    text_encoder: str | PathLike[str] | None = None
