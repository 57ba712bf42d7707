"""The parameter `label_descriptions`."""

import warnings
from collections.abc import Iterable, Set
from os import PathLike
from pathlib import Path
from typing import Any

from ..data.signature import Signature
from ..data.task import Task


def normalize_descriptions(source: Any) -> dict[str, list[str]]:
    """Convert a mapping or a file to each label's name and its texts. None stands for the name."""
    if isinstance(source, str | PathLike):
        from ..readers.descriptions import read_descriptions

        return read_descriptions(Path(source))
    descriptions = {}
    for label, value in source.items():
        value = str(label) if value is None else value
        is_missing = isinstance(value, float) and value != value
        is_single = isinstance(value, str) or not isinstance(value, Iterable)
        texts = [] if is_missing else [value] if is_single else list(value)
        if not all(isinstance(text, str) for text in texts):
            raise ValueError(
                f"The description of {label!r} must be a string or a list of strings, "
                f"got {value!r}."
            )
        if texts := [text.strip() for text in texts if text.strip()]:
            descriptions[str(label)] = sorted(texts) if isinstance(value, Set) else texts
    return descriptions


def resolve_descriptions(
    source: Any, task: Task, adds_labels: bool = False
) -> dict[str, list[str]]:
    """Descriptions of none of the labels are keyed by another kind of ID, unless they add some."""
    descriptions = normalize_descriptions(source)
    if descriptions and descriptions.keys().isdisjoint(task.names):
        message = (
            f"label_descriptions describes none of the labels, such as {task.names[:3]}. "
            f"Its keys include {list(descriptions)[:3]}."
        )
        if not adds_labels:
            raise ValueError(message)
        if len(descriptions) >= len(task.names):
            warnings.warn(f"{message} Each becomes a new label.", stacklevel=2)
    return descriptions


def describe_new_labels(source: Any, signature: Signature, previous: Signature) -> Signature:
    """The old labels keep their descriptions, and the file in `source` may no longer exist."""
    try:
        descriptions = normalize_descriptions({} if source is None else source)
    except FileNotFoundError:
        message = f"The new labels have no descriptions, since {str(source)!r} does not exist."
        warnings.warn(message, stacklevel=3)
        return signature
    new_names = descriptions.keys() - set(previous.task.names)
    return signature.with_descriptions({name: descriptions[name] for name in new_names})
