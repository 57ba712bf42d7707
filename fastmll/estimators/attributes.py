"""The fitted attributes that scikit-learn's users expect, as views of the model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.callback import CallbackSupportMixin
from sklearn.exceptions import NotFittedError

from fastmll_kernels.layout import Float32Array

from ..data.dataset import Schema
from ..model import Model
from ..training.config import Checkpoint
from .unused_parameters import describe_recipe


class FittedAttributes(CallbackSupportMixin, ClassifierMixin, BaseEstimator):
    model_: Model

    @property
    def _model(self) -> Model:
        if "model_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self.model_

    def _get_checkpoint(self) -> Checkpoint:
        if (checkpoint := self._model.checkpoint) is None:
            raise NotFittedError(  # which is both a ValueError and an AttributeError
                "This model was saved for serving, and has no training state. To resume training, "
                "load a model saved with serving=False."
            )
        return checkpoint

    @property
    def classes_(self) -> NDArray[Any]:
        task = self._model.signature.task
        if len(task.classes) == 1:  # scikit-learn would take [0] for a binary target's true class
            return np.array([[-task.signed, 1]])
        return task.classes

    @property
    def label_names_(self) -> list[str] | None:
        return self._model.signature.task.label_names

    @property
    def label_descriptions_(self) -> dict[str, str]:
        return self._model.signature.task.short_descriptions

    @property
    def schema_(self) -> Schema:
        return self._model.signature.schema

    @property
    def n_features_in_(self) -> int:
        return self._model.signature.file_schema.n_features

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        names = self._model.signature.feature_names
        if all(map(str.isdecimal, names or ())):
            raise AttributeError("The training data had no feature names.")
        return np.array(names, object)

    @property
    def recipe_(self) -> Any:
        recipe = self._get_checkpoint().recipe
        return describe_recipe(recipe, is_validated=bool(self.validation_curve_))

    @property
    def members_(self) -> list[Any]:
        self._get_checkpoint()
        return list(self.model_.primary_scorer.members)

    @property
    def coefs_(self) -> list[Any]:
        return [weights for weights, _ in self._model.primary_scorer.get_layers()]

    @property
    def intercepts_(self) -> list[Float32Array]:
        return [bias for _, bias in self._model.primary_scorer.get_layers()]

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        variances = self._model.primary_scorer.estimate_feature_variances()
        sums = np.bincount(self._model.signature.feature_columns, variances, self.n_features_in_)
        return sums / (sums.sum() or 1)

    @property
    def loss_curve_(self) -> list[float]:
        return [loss for member in self.members_[:1] for loss in member.losses]

    @property
    def validation_curve_(self) -> list[float]:
        return [value for member in self.members_[:1] for value in member.validation]

    @property
    def n_iter_(self) -> int:
        return max(1, len(self.loss_curve_))

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags
