"""The commands' models: built from the options, or loaded for prediction."""

import ast
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from .options import ESTIMATOR_NAMES


def load_inference_model(path: Path) -> Any:
    """Load the model without its estimator wrapper, which would import scikit-learn."""
    from ..io.archive import Archive
    from ..model import Model

    with Archive.open(path, serving=True) as archive:
        return Model.load(archive)


def _parse_param_value(text: str) -> Any:
    if text.lower() in ("true", "false", "none"):
        text = text.capitalize()
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError, TypeError:
        return text


def build_estimator(model_name: str, parameters: Sequence[str], **values: Any) -> Any:
    """`values` are the parameters that have options of their own, or None if not given."""
    from .. import estimators

    estimator = getattr(estimators, ESTIMATOR_NAMES[model_name])()
    for name, value in values.items():
        if value is not None and name not in estimator.get_params():
            raise click.UsageError(f"--{name.replace('_', '-')} does not apply to {model_name}")
        estimator.set_params(**{} if value is None else {name: value})
    for parameter in parameters:
        name, equals, text = parameter.partition("=")
        if not equals:
            raise click.UsageError(f"-p expects NAME=VALUE, got {parameter!r}")
        if (name := name.strip().replace("-", "_")) not in estimator.get_params():
            raise click.UsageError(
                f"{model_name} has no parameter {name!r}. Its parameters: "
                f"{', '.join(estimator.get_params())}"
            )
        estimator.set_params(**{name: _parse_param_value(text.strip())})
    try:
        estimator._check_parameters()
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    return estimator
