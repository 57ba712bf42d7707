"""Connecting a fit to its observers: the progress bar, `verbose` and scikit-learn's callbacks."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.callback import CallbackContext, ProgressBar
from sklearn.utils.metadata_routing import process_routing

from ..data.dataset import Dataset
from ..training.progress import EpochLogger, Monitor, Observer, TrainingTask, show_progress


@contextlib.contextmanager
def monitor_training(
    estimator: Any, method: str, X: Any, y: Any, **metadata: Any
) -> Iterator[Monitor]:
    """The caller must be under `@with_callbacks`, which tears the callbacks down."""
    callbacks = getattr(estimator, "_skl_callbacks", ())
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    title = f"{type(estimator).__name__}.{method}"
    with contextlib.nullcontext(list[Observer]()) if has_bar else show_progress(title) as observers:
        if np.any(estimator.verbose):  # which is not validated yet
            observers.append(EpochLogger())
        if not callbacks:
            yield Monitor(observers)
            return
        adapter = CallbackAdapter(estimator, method, X, y, metadata)
        adapter.call_hook("on_fit_task_begin", adapter.root)
        attributes = vars(estimator).copy()
        yield Monitor([*observers, adapter])
        try:
            adapter.call_hook("on_fit_task_end", adapter.root, dict)
        except BaseException:  # the caller has stored the new model, which a failed fit must not do
            estimator.__dict__ = attributes
            raise


class CallbackAdapter(Observer):
    """Presents training as a tree of callback contexts: the fit, its tasks, and their epochs."""

    def __init__(
        self, estimator: Any, method: str, X: Any, y: Any, metadata: dict[str, Any]
    ) -> None:
        self.root = estimator._init_callback_context(method, max_subtasks=None)
        y = X.Y if y is None and isinstance(X, Dataset) else y
        self._arguments = {"estimator": estimator, "X": X, "y": y}
        self._config = get_config()  # which scikit-learn keeps for each thread
        if self._config["enable_metadata_routing"]:
            metadata = {name: value for name, value in metadata.items() if value is not None}
            self._metadata = process_routing(estimator, method, **metadata).callback
        else:
            self._metadata = estimator._get_manual_callback_params(metadata["sample_weight"])
        self._contexts: dict[
            TrainingTask, list[CallbackContext]
        ] = {}  # the task's, and its epoch's

    def call_hook(self, hook: str, context: CallbackContext, get_attributes: Any = None) -> Any:
        with config_context(**self._config):
            return getattr(context, f"call_{hook}")(
                **self._arguments,
                metadata=self._metadata[hook],
                reconstruction_attributes=get_attributes,
            )

    def begin_task(self, task: TrainingTask) -> None:
        self._contexts[task] = [self.root.subcontext(task.name, max_subtasks=task.max_epochs)]
        self.call_hook("on_fit_task_begin", self._contexts[task][0])

    def begin_epoch(self, task: TrainingTask) -> None:
        self._contexts[task].append(self._contexts[task][0].subcontext("epoch"))
        self.call_hook("on_fit_task_begin", self._contexts[task][1])

    def end_epoch(self, task: TrainingTask, build_model: Callable[[], Any]) -> bool:
        context = self._contexts[task].pop()
        return self.call_hook("on_fit_task_end", context, lambda: {"model_": build_model()})

    def end_task(self, task: TrainingTask) -> None:
        self.call_hook("on_fit_task_end", *self._contexts.pop(task))
