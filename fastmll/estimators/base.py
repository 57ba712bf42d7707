"""What all the estimators have in common: their parameters, training and saving."""

from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import compress
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.callback import with_callbacks
from sklearn.utils.metaestimators import available_if

from ..data.dataset import Dataset
from ..data.growth import grow_features, sort_terms
from ..data.splitting import encode_groups
from ..data.task import Task, check_negatives_exist, reject_joined_tags
from ..data.training_data import TrainingData
from ..diagnostics import warn_caller
from ..io.archive import Archive, to_json
from ..losses import Link, Loss, as_loss, loss_to_json
from ..model import Model
from ..parallel import limit_threads, resolve_n_jobs
from ..pipeline import add_labels, fit_model, remap_features, update_model
from ..training.checkpoints import CheckpointDirectory
from ..training.config import FitConfig
from ..training.context import FitContext
from .callbacks import monitor_training
from .configuration import Defaults, configure_fit, resolve_hierarchy, selects_stacker
from .defaults import resolve_by_loss
from .label_descriptions import describe_new_labels, resolve_descriptions
from .parameters import CONSTRAINTS, Constraint, check_parameters
from .prediction import Predictor, make_loss_condition
from .unused_parameters import is_same_value, list_unused_by_fit, warn_of_unused


def warn_of_unmet_target(model: Model) -> None:
    report = model.thresholds and model.thresholds.report
    if report and not np.all(report.is_met):
        warn_caller(report.describe_shortfall(model.signature.task.names))


@dataclass(kw_only=True, eq=False, repr=False)
class BaseClassifier(Predictor):
    """The base of the four estimators."""

    _constraints: ClassVar[dict[str, Constraint]] = CONSTRAINTS
    _defaults: ClassVar = Defaults(resolve_by_loss, selects_scorers=True)
    __metadata_request__fit: ClassVar = {"groups": True}  # as scikit-learn's group splitters do

    loss: str | Loss = "cross_entropy"
    solver: str = "adam"
    batch_size: int | str = "auto"
    learning_rate_init: float | str = "auto"
    momentum: float = 0.9
    weight_decay: float | str = "auto"
    dropout: float | tuple[float, float] | str = "auto"
    average_weights: bool | float = True
    max_iter: int | str = "auto"
    shuffle: bool = True
    n_members: int | str = "auto"
    early_stopping: bool = True
    validation_fraction: float | str = "auto"
    n_iter_no_change: int | str = "auto"
    restore_best_weights: bool | str = "auto"
    stopping_metric: str = "auto"
    calibrate: bool = True
    scale: str | None = "quantile"
    class_weight: Any = None
    label_descriptions: Any = None
    random_state: Any = None
    n_jobs: int | None = None
    verbose: bool = False

    def _check_parameters(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        check_parameters(values, self._constraints, type(self).__name__)
        return values

    def _get_link(self) -> Link:
        return as_loss(self._check_parameters()["loss"]).link

    def _build_task(self, y: Any, classes: Any = None) -> Task:
        link = self._get_link()
        task = Task.from_targets(y, link.exclusive, link.has_probabilities, classes)
        if task.exclusive and not link.exclusive:
            reject_joined_tags(task.classes)
        return task

    def _apply_hierarchy(self, data: TrainingData, is_first: bool = True) -> TrainingData:
        """A file is read only the first time, so a saved model does not need it."""
        hierarchy, signature = getattr(self, "hierarchy", None), data.signature
        if not is_first and (hierarchy is None or isinstance(hierarchy, str | PathLike)):
            return data
        edges = resolve_hierarchy(hierarchy, signature.task, signature.hierarchy)
        is_applied = not (is_first and len(edges)) and np.array_equal(edges, signature.hierarchy)
        return data if is_applied else data.apply_hierarchy(edges)

    def _describe_labels(self, data: TrainingData) -> TrainingData:
        """A model that can predict a label from its description gains each described label."""
        signature = data.signature
        if self.label_descriptions is None or signature.task.descriptions:
            return data
        is_stacked = selects_stacker(self._check_parameters(), self._defaults)
        adds_labels = data.accepts_new_labels and is_stacked
        descriptions = resolve_descriptions(self.label_descriptions, signature.task, adds_labels)
        if adds_labels:
            signature = signature.add_described_labels(descriptions)
        return data.with_signature(signature.with_descriptions(descriptions))

    def _configure_fit(
        self, data: TrainingData, is_streaming: bool, previous: Model | None
    ) -> FitConfig:
        """A subclass can override this to add registered scorers and stages."""
        return configure_fit(self._check_parameters(), self._defaults, data, is_streaming, previous)

    @with_callbacks
    def _fit(
        self,
        load_data: Callable[[], TrainingData],
        X: Any,
        y: Any,
        checkpoints: CheckpointDirectory | None = None,
        **metadata: Any,
    ) -> Self:
        """`X`, `y` and `metadata` are only passed on to callbacks."""
        checkpoints = checkpoints or CheckpointDirectory()
        with (
            monitor_training(self, "fit", X, y, **metadata) as monitor,
            limit_threads(resolve_n_jobs(self.n_jobs)),
        ):
            data, config = self._prepare_fit(load_data())
            self._warn_of_unused(config, has_validation_set=bool(data.validation))
            model = fit_model(data, FitContext(config, monitor, checkpoints=checkpoints))
            warn_of_unmet_target(model)
            self.model_ = model
        return self

    def _warn_of_unused(
        self, config: FitConfig, has_validation_set: bool = False, starts_stream: bool = False
    ) -> None:
        values = {field: getattr(self, field.name) for field in fields(self)}
        changed = {f.name: v for f, v in values.items() if not is_same_value(v, f.default)}
        groups = list_unused_by_fit(config, self.max_iter, has_validation_set, starts_stream)
        warn_of_unused(changed, *groups)

    def _prepare_labels(self, data: TrainingData) -> TrainingData:
        return self._apply_hierarchy(self._describe_labels(data))

    def _prepare_fit(self, data: TrainingData) -> tuple[TrainingData, FitConfig]:
        data = self._prepare_labels(data)
        if not data.signature.task.exclusive:
            check_negatives_exist(data.labels, data.counts)
        return data, self._configure_fit(data, False, None)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train from scratch.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_rows, n_features), texts or Dataset
            NaN is a missing value. A frame may mix numbers, categories and text. A `Dataset`
            provides its targets, groups and hierarchy.
        y : array, sparse matrix or data frame of shape (n_rows, n_labels), or vector
            Labels as 0/1, ±1 or booleans, with NaN where unknown; soft targets; classes; or a
            list of tags for each row.
        sample_weight : array of shape (n_rows,), optional
            Only ratios matter. A row of weight 0 is ignored.
        groups : array of shape (n_rows,), optional
            No inner fold splits a group.
        X_val, y_val, sample_weight_val : optional
            A validation set. Every member then trains on all of X.

        Returns
        -------
        self : estimator
            Fitted.
        """
        if (X_val is None) != (y_val is None) and not isinstance(X_val, Dataset):
            raise ValueError("X_val and y_val must be passed together.")

        def load_data() -> TrainingData:
            data = TrainingData.from_inputs(X, y, sample_weight, self._build_task)
            data = self._describe_labels(data)
            validation = None
            if X_val is not None:
                validation = TrainingData.from_signature(
                    data.signature, X_val, y_val, sample_weight_val, names=("X_val", "y_val")
                )
            row_groups = X.groups if groups is None and isinstance(X, Dataset) else groups
            codes = encode_groups(row_groups, len(data.weights))
            return replace(data, groups=codes, validation=validation)

        held_out = {"X_val": X_val, "y_val": y_val, "sample_weight_val": sample_weight_val}
        return self._fit(load_data, X, y, sample_weight=sample_weight, **held_out)

    @available_if(make_loss_condition(lambda loss: not loss.closed_form))
    @with_callbacks
    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Train every member for one more epoch on these rows, with no early stopping.

        The first call fixes the scaling, the classes and each "auto", so give it a representative
        sample.

        Parameters
        ----------
        X, y : array-like
            As in `fit`.
        classes : array, optional
            All the classes or tags, if the first call's `y` lacks some.
        sample_weight : array of shape (n_rows,), optional
            As in `fit`, and on the scale of the first call's.

        Returns
        -------
        self : estimator
            Fitted.
        """
        previous = self.model_ if self.__sklearn_is_fitted__() else None
        with monitor_training(self, "partial_fit", X, y, sample_weight=sample_weight) as monitor:
            if previous:
                unit = self._get_checkpoint().weight_unit
                has_weights = isinstance(X, Dataset) and y is None
                weights = X._combine_weights(sample_weight) if has_weights else sample_weight
                previous = remap_features(previous, grow_features(previous.signature, X, weights))
                arguments = X, y, sample_weight, unit, type(self).__name__
                data = TrainingData.from_signature(
                    previous.signature, *arguments, allow_new_tags=False
                )
            else:
                build_task = partial(self._build_task, classes=classes)
                data = self._describe_labels(
                    TrainingData.from_inputs(X, y, sample_weight, build_task)
                )
            data = self._apply_hierarchy(data, is_first=not previous)
            with limit_threads(resolve_n_jobs(self.n_jobs)):
                config = self._configure_fit(data, True, previous)
                if not previous:
                    self._warn_of_unused(config, starts_stream=True)
                model = update_model(data, FitContext(config, monitor, previous))
            warn_of_unmet_target(model)
            self.model_ = model
        return self

    @available_if(make_loss_condition(lambda loss: not loss.closed_form))
    def add_labels(self, names: Any) -> Self:
        """Add labels or classes, which `partial_fit` then learns.

        A text model predicts them at once from their names and descriptions. Otherwise they are
        never predicted until they are trained, and the other labels' scores are unchanged.

        Parameters
        ----------
        names : list or dict
            The new tags, which come after the present ones; or classes, which stay sorted. Where
            the labels have no names, give the next column numbers. A dict also gives each one's
            description, which otherwise comes from `label_descriptions`.

        Returns
        -------
        self : estimator
            With more labels.
        """
        signature = self._model.signature.add_labels(self._drop_zero_shot_labels(names))
        source = names if isinstance(names, Mapping) else self.label_descriptions
        signature = describe_new_labels(source, signature, self.model_.signature)
        if isinstance(path := getattr(self, "hierarchy", None), str | PathLike):
            signature = replace(signature, hierarchy=resolve_hierarchy(path, signature.task))
        self.model_ = add_labels(self.model_, self._get_checkpoint(), signature)
        return self

    def _drop_zero_shot_labels(self, names: Any) -> Any:
        """It is no error to add a label that `fit` has added only for its description."""
        task, stacker = self._model.signature.task, self.model_.stacker
        is_collection = isinstance(names, Collection) and not isinstance(names, str | bytes)
        if not (stacker and task.descriptions and is_collection):
            return names
        zero_shot = task.descriptions.keys() & compress(task.names, stacker.positive_counts == 0)
        remaining = [name for name in names if str(name) not in zero_shot]
        return set(remaining) if isinstance(names, Set) else remaining  # a set is sorted later

    def save(self, path: str | PathLike[str], serving: bool = False) -> None:
        """Write the model to one safetensors file, which `fastmll.load_model` reads.

        Parameters
        ----------
        path : str or path
            The file is written atomically.
        serving : bool, default=False
            Write a small file that only predicts: its weights are float16, and it has
            no optimizer's state. This estimator is unchanged.
        """
        model = remap_features(self._model, sort_terms(self._model.signature))
        model.save(archive := Archive(serving=serving))
        base = next(cls for cls in type(self).__mro__ if cls.__module__.startswith(__package__))
        values = {field.name: to_json(getattr(self, field.name)) for field in fields(base)}
        values["loss"] = loss_to_json(as_loss(self.loss))
        archive.metadata |= {"estimator": base.__name__, "parameters": values}
        archive.write(path)

    def export_onnx(self, path: str | PathLike[str], dtype: Any = "float64") -> None:
        """Write the whole model, from scaling to thresholds, as an ONNX graph.

        Its input `X` is a dense matrix with the training columns. Its output `scores` is that of
        `predict_proba`, or else of `decision_function`; and `predicted` is that of `predict`.
        It needs the "onnx" extra, and a model without text. With categories or dates, it has an
        input for each column instead.

        Parameters
        ----------
        path : str or path
            The file is written atomically.
        dtype : {"float64", "float32"}, default="float64"
            The type of `X`. float32 keeps 7 digits, which are too few for a timestamp.
        """
        model = self._model
        from ..model.export import export_onnx

        export_onnx(model, path, dtype)
