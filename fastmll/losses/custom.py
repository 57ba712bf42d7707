"""User-defined losses."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmll_kernels import layout
from fastmll_kernels.layout import Objective

from ..data.matrices import subsample_rows
from ..data.targets import Labels
from ..lazy import LazyModule
from .links import LINKS
from .loss import LEAST_SQUARES, LOSSES, Loss

callbacks = LazyModule("fastmll_kernels.compiler.callbacks")  # which imports Numba

MAX_CHECKED_ROWS = 8
MAX_CHECKED_LABELS = 8
# Both signs, since either side may be non-smooth; large steps for losses summed in float32.
DIFFERENCE_STEPS = np.array([1e-4, -1e-4, 0.02, -0.02])
TOLERANCE = 2e-3


@dataclass(frozen=True, repr=False)
class CustomLoss(Loss):
    """Instances with the same link compare equal, since model files do not store the function."""

    name: str = field(compare=False)
    kernel: int = layout.CUSTOM
    function: Any = field(default=None, compare=False)

    def __call__(self, scores: NDArray[Any], targets: NDArray[Any], gradient: NDArray[Any]) -> Any:
        return self.function(scores, targets, gradient)

    @property
    def activation(self) -> str:
        return "identity"

    def make_objective(
        self, class_weight: NDArray[Any], top_k: int = 1, floor: float = 0
    ) -> Objective:
        address = callbacks.compile_callback(self.function).address
        return super().make_objective(class_weight, top_k, floor)._replace(callback=address)

    def check_targets(self, labels: Labels, class_weight: NDArray[Any]) -> None:
        if self.function is None:
            raise ValueError(
                f"The model file does not store the custom loss {self.name!r}. To resume "
                f"training, first call model.set_params(loss={self.name})."
            )
        if (class_weight != 1).any():
            raise ValueError(
                f"class_weight is not supported with the custom loss {self.name!r}. Weight the "
                "labels inside the function and set calibrate=False, or use sample_weight."
            )
        rng = np.random.default_rng(0)
        rows = subsample_rows(np.flatnonzero(self.has_gradient(labels)), MAX_CHECKED_ROWS)
        for targets in labels[rows].toarray().astype(np.float64):
            scores = rng.normal(0, 2, len(targets))
            is_known = ~np.isnan(targets)
            if np.isnan(labels.data).any():
                self._check_symmetry(scores, np.nan_to_num(targets))
            self._check_gradient(scores[is_known], targets[is_known], rng)

    def _evaluate_row(
        self, scores: NDArray[Any], targets: NDArray[Any]
    ) -> tuple[float, NDArray[Any]]:
        gradient = np.zeros_like(scores)
        try:
            value = float(self.function(scores.copy(), targets.copy(), gradient))
            callbacks.compile_callback(self.function)
        except callbacks.NumbaError as error:
            raise ValueError(f"Numba cannot compile the loss {self.name!r}: {error}") from None
        except Exception as error:
            raise ValueError(
                f"The loss {self.name!r} must fill gradient and return one number, but a row of "
                f"{len(scores)} labels raised {error!r}."
            ) from error
        return value, gradient

    def _check_gradient(self, scores: NDArray[Any], targets: NDArray[Any], rng: Any) -> None:
        value, gradient = self._evaluate_row(scores, targets)
        order = rng.permutation(len(scores))
        positives = order[targets[order] > 0][:MAX_CHECKED_LABELS]
        negatives = order[targets[order] == 0][:MAX_CHECKED_LABELS]
        for j in [*positives, *negatives, 0, len(order) - 1]:
            unit = np.arange(len(scores)) == j
            values = [self._evaluate_row(scores + h * unit, targets)[0] for h in DIFFERENCE_STEPS]
            slopes = (np.array(values) - value) / DIFFERENCE_STEPS
            slopes = np.append(slopes, slopes[-2:].mean())
            tolerance = TOLERANCE * max(abs(gradient[j]), 0.05 * np.abs(gradient).max(), 1e-6)
            if float(np.float32(value)) == value:  # allow for float32 rounding
                tolerance += 2e-7 * abs(value) / DIFFERENCE_STEPS[-2]
            if not (
                np.isfinite(gradient).all() and np.abs(slopes - gradient[j]).min() <= tolerance
            ):
                raise ValueError(
                    f"The gradient of the loss {self.name!r} is wrong: at score={scores[j]:.4g} "
                    f"and target={targets[j]:g} it is {gradient[j]:.4g}, but finite differences "
                    f"give {slopes[0]:.4g}."
                )

    def _check_symmetry(self, scores: NDArray[Any], targets: NDArray[Any]) -> None:
        gradient = self._evaluate_row(scores, targets)[1]
        rotated = self._evaluate_row(np.roll(scores, 1), np.roll(targets, 1))[1]
        if not np.allclose(rotated, np.roll(gradient, 1), TOLERANCE, 1e-6, equal_nan=True):
            raise ValueError(
                f"The loss {self.name!r} depends on the label indices, but Y has unknown labels, "
                "which are removed from the vectors passed to it."
            )


def custom_loss(function: Callable[..., float] | None = None, *, link: str = "logistic") -> Any:
    """Wrap a function as a loss for an estimator's `loss` parameter.

    The gradient is checked against finite differences before training. A saved model predicts
    without the function, and requires it only to resume training.

    Parameters
    ----------
    function : callable
        `f(scores, targets, gradient) -> value`, compilable by Numba. The arguments are vectors over
        one row's known labels: the raw outputs, the targets, and a zeroed buffer that it must fill
        with the derivatives of the value with respect to the scores.
    link : {"logistic", "softmax", "tanh", "identity"}, default="logistic"
        The function that the model applies to the scores. The first two give probabilities and
        accept soft targets; with "softmax" the targets are classes or distributions.

    Returns
    -------
    loss : CustomLoss
        The loss, or a decorator that returns one if `function` is omitted.

    Examples
    --------
    >>> @fastmll.custom_loss(link="identity")
    ... def squared_error(scores, targets, gradient):
    ...     gradient[:] = scores - (2 * targets - 1)
    ...     return (gradient**2).sum() / 2
    >>> model = fastmll.MultiLabelClassifier(loss=squared_error)
    """
    if link not in LINKS:
        raise ValueError(f"link must be one of {list(LINKS)}, got {link!r}.")
    if function is None:
        return functools.partial(custom_loss, link=link)
    if not hasattr(function, "__code__"):
        raise ValueError(
            f"custom_loss requires a function (link is keyword-only), got {function!r}."
        )
    return CustomLoss(function.__name__, LINKS[link], function=callbacks.jit_loss(function))


def as_loss(loss: str | Loss) -> Loss:
    return loss if isinstance(loss, Loss) else (LOSSES | {LEAST_SQUARES.name: LEAST_SQUARES})[loss]


def loss_to_json(loss: Loss) -> str | list[str]:
    return [loss.name, loss.link.name] if isinstance(loss, CustomLoss) else loss.name


def loss_from_json(value: str | list[str]) -> Loss:
    return as_loss(value) if isinstance(value, str) else CustomLoss(value[0], LINKS[value[1]])
