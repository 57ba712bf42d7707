"""`DaskClassifier`."""

import contextlib
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
import pandas as pd
from distributed import Client
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ..data.frames import reorder_labels
from ..estimators.base import BaseClassifier
from ..model.scoring import ScoreSums, combine_score_sums
from ..partitioned.loading import fit_partitions
from ..training.checkpoints import CheckpointDirectory
from .blocks import align_blocks, as_row_blocks, reorder_collection
from .cluster import connect_client
from .engine import DaskEngine
from .source import gather_validation_set, open_source, restore_tag_lists


def _predict_block(block: Any, model: Any, method: str) -> Any:
    return getattr(model, method)(_restore_frame(block, model))


def _restore_frame(block: Any, model: Any) -> Any:
    """The encoder takes several columns only as a frame."""
    signature = model.model_.signature
    names = signature.feature_names
    is_raw = signature.encoder or block.dtype == object
    is_frame = is_raw and names and block.shape[1:] == (len(names),)
    return pd.DataFrame(block, columns=names) if is_frame else block


def _compute_score_sums(model: Any, X: Any, y: Any, weights: Any) -> ScoreSums:
    has_weight = X.shape[0] and (weights is None or np.any(weights))
    return (
        model._compute_score_sums(_restore_frame(X, model), restore_tag_lists(y), weights)
        if has_weight
        else ScoreSums()
    )


class DaskClassifier(ClassifierMixin, BaseEstimator):
    """Trains any of fastmll's estimators on row-chunked Dask arrays or data frames.

    Parameters
    ----------
    model : estimator
        A copy of it is trained.
    client : distributed.Client, optional
        By default the current client. If there is none, `fit` starts a local cluster on the
        loopback address, and closes it afterwards.
    checkpoint_directory : str or path, optional
        A long `fit` writes its state here every minute or epoch, and removes it when it ends.
        The same call resumes from it after a kill. It needs an integer `random_state`.
    """

    def __init__(
        self,
        model: BaseClassifier,
        client: Client | None = None,
        checkpoint_directory: str | PathLike[str] | None = None,
    ) -> None:
        self.model, self.client, self.checkpoint_directory = model, client, checkpoint_directory

    def __sklearn_clone__(self) -> Self:
        return type(self)(clone(self.model), self.client, self.checkpoint_directory)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"client": None}  # a connection cannot be saved

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train on the cluster.

        Parameters
        ----------
        X, y, sample_weight, groups : Dask array or data frame
            With what the model's own `fit` takes in each block of rows.
        X_val, y_val, sample_weight_val : Dask array or data frame, optional
            A validation set, of which up to 100,000 evenly spaced rows are used.

        Returns
        -------
        self : DaskClassifier
            Fitted.
        """
        if not isinstance(self.model, BaseClassifier) or not hasattr(self.model, "partial_fit"):
            raise ValueError(
                "model must be a fastmll estimator that trains by back-propagation, got "
                f"{self.model!r}."
            )
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be passed together.")
        model = clone(self.model)
        directory = None if self.checkpoint_directory is None else Path(self.checkpoint_directory)
        if directory and not isinstance(model.random_state, Integral):
            raise ValueError(
                "checkpoint_directory needs a model with an integer random_state, so that a "
                f"resumed fit holds out the same rows, got {model.random_state!r}."
            )
        checkpoints = CheckpointDirectory(directory)
        with connect_client(self.client) as client:
            engine, validation = DaskEngine(client), None
            if X_val is not None:
                validation = gather_validation_set(engine, X_val, y_val, sample_weight_val)
            source = partial(open_source, engine, X, y, sample_weight, groups)
            arguments = {"X": X, "y": y, "sample_weight": sample_weight}
            fit_partitions(model, engine, source, validation, checkpoints, **arguments)
        self.model_ = model
        checkpoints.remove_files()
        return self

    def to_local(self) -> Any:
        """The ordinary fitted estimator."""
        check_is_fitted(self)
        return self.model_

    def _split_features(self, X: Any) -> da.Array:
        signature = self.to_local().model_.signature
        return as_row_blocks(reorder_collection(X, signature.select_columns))

    def _delay_estimator(self) -> Any:
        """For the workers, which need no training state."""
        estimator = clone(self.to_local()).set_params(n_jobs=1).set_callbacks()
        estimator.model_ = self.to_local().model_.drop_training_state()
        return dask.delayed(estimator, traverse=False)

    def _map_blocks(self, method: str, X: Any) -> da.Array:
        X, model = self._split_features(X), self.to_local()
        example = _predict_block(np.zeros((0, *X.shape[1:])), model, method)
        axes = "ij"[: example.ndim]
        return da.blockwise(
            _predict_block,
            axes,
            X,
            "ik"[: X.ndim],
            self._delay_estimator(),
            None,
            method,
            None,
            new_axes=dict(zip(axes[1:], example.shape[1:], strict=True)),
            concatenate=True,
            meta=example,
        )

    def predict(self, X: Any) -> da.Array:
        """The model's own `predict`, block by block.

        Parameters
        ----------
        X : Dask array or data frame
            With the training columns.

        Returns
        -------
        result : Dask array
            Lazy: call `compute` on it.
        """
        return self._map_blocks("predict", X)

    def decision_function(self, X: Any) -> da.Array:
        """The model's own `decision_function`, block by block.

        Parameters
        ----------
        X : Dask array or data frame
            With the training columns.

        Returns
        -------
        result : Dask array
            Lazy: call `compute` on it.
        """
        return self._map_blocks("decision_function", X)

    @available_if(lambda self: hasattr(getattr(self, "model_", self.model), "predict_proba"))
    def predict_proba(self, X: Any) -> da.Array:
        """The model's own `predict_proba`, block by block.

        Parameters
        ----------
        X : Dask array or data frame
            With the training columns.

        Returns
        -------
        result : Dask array
            Lazy: call `compute` on it.
        """
        return self._map_blocks("predict_proba", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The model's own `score`, block by block.

        Parameters
        ----------
        X, y, sample_weight : Dask array or data frame
            As in `fit`.

        Returns
        -------
        score : float
            Higher is better.
        """
        with self.client.as_current() if self.client else contextlib.nullcontext():
            X, model = self._split_features(X), self._delay_estimator()
            y = reorder_collection(
                y, lambda collection: reorder_labels(collection, self.model_.label_names_, "Y")
            )
            y = as_row_blocks(y, X.chunks[0])
            sums = [
                dask.delayed(_compute_score_sums)(model, *b)
                for b in align_blocks(X, y, sample_weight)
            ]
            return combine_score_sums(*dask.compute(*sums))

    @property
    def classes_(self) -> Any:
        return self.to_local().classes_
