"""The task type: whether the targets are labels, classes or distributions."""

import re
import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .frames import are_column_indices, get_columns, get_label_names, reorder_labels
from .tags import as_tag_lists, encode_tags, get_unique_tags, reject_list_strings
from .targets import (
    LabelCounts,
    Labels,
    as_distributions,
    as_labels,
    encode_classes,
    get_classes,
    get_target_shape,
    is_class_vector,
    is_signed,
)
from .validation import check_matrix


@dataclass(frozen=True)
class Task:
    """The type and the names of a model's targets."""

    classes: NDArray[Any]
    label_names: list[str] | None
    exclusive: bool  # each row has one class, or a distribution over them
    allows_soft_targets: bool  # multi-label targets may lie between 0 and 1
    numbered_tags: bool = False  # the tags are integers
    signed: bool = False  # negative labels are encoded as -1
    descriptions: dict[str, list[str]] = field(default_factory=dict)  # by name, with any synonyms

    @classmethod
    def from_label_count(cls, n_labels: int, names: list[str] | None = None) -> Self:
        return cls(np.arange(n_labels), names, exclusive=False, allows_soft_targets=False)

    @classmethod
    def from_targets(
        cls, y: Any, exclusive: bool, allow_soft_targets: bool, classes: Any = None
    ) -> Self:
        if not exclusive and (tag_lists := as_tag_lists(y)) is not None:
            tags = get_unique_tags([*tag_lists, classes])
            if not tags:
                raise ValueError("y must contain at least one tag, but every row is empty.")
            names = list(map(str, tags))
            return cls(
                np.arange(len(tags)), names, False, allow_soft_targets, isinstance(tags[0], int)
            )
        if is_class_vector(y, exclusive):
            classes = get_classes(y if classes is None else classes)
            if len(classes) < 2:
                raise ValueError(f"y must contain at least two classes, got {len(classes)} class.")
            if not exclusive:
                reject_list_strings(classes.tolist())
            return cls(classes, None, True, False)
        shape = get_target_shape(y)
        width = shape[1] if len(shape) == 2 else check_matrix(y, "Y").shape[1]  # raises if not 2-D
        task = cls(np.arange(width), None, exclusive, allow_soft_targets, signed=is_signed(y))
        columns = get_label_names(y)
        if columns and isinstance(get_columns(y)[0], str):
            return task.with_names(columns)
        return task if are_column_indices(columns or []) else replace(task, label_names=columns)

    def with_names(self, names: list[str]) -> Self:
        """Set the label names. Multi-label classes stay column indices, as in scikit-learn."""
        classes = np.array(names, object) if self.exclusive else self.classes
        return replace(self, classes=classes, label_names=names)

    def with_descriptions(self, descriptions: Mapping[str, list[str]]) -> Self:
        """Add the descriptions of this task's labels, and ignore any others."""
        new = {name: descriptions[name] for name in self.names if descriptions.get(name)}
        return replace(self, descriptions=self.descriptions | new)

    def find_missing_labels(self, names: Iterable[str]) -> list[Any]:
        """Return the names that are not among the labels, in the labels' type."""
        known, label_type = set(self.names), type(self.tags[0])
        missing = [name for name in names if name not in known]
        try:
            return missing if label_type is str else list(map(label_type, missing))
        except ValueError:
            raise ValueError(
                f"label_descriptions must have keys of the same type as the label "
                f"{self.tags[0]!r}, got {missing[:3]}."
            ) from None

    def add_labels(self, names: Any) -> Self:
        """Append new tags, or insert new classes in sorted order, as scikit-learn requires."""
        if isinstance(names, str | bytes) or not isinstance(names, Iterable):
            raise ValueError(f"names must be a list of the new labels, got {names!r}.")
        new = [name.item() if isinstance(name, np.generic) else name for name in names]
        old = self.tags
        are_classes = self.exclusive and not self.label_names
        label_type: Any = int if self.numbered_tags else str | int
        if are_classes:
            label_type = Real if isinstance(old[0], Real) else str
        if invalid := [name for name in new if not isinstance(name, label_type) or name != name]:
            raise ValueError(
                f"names must have the same type as the label {old[0]!r}, got {invalid[0]!r}."
            )
        new = get_unique_tags([new]) if isinstance(names, Set) and not are_classes else new
        combined = [*old, *new] if are_classes else list(map(str, [*old, *new]))
        if duplicates := [name for name, count in Counter(combined).items() if count > 1]:
            raise ValueError(f"names would create duplicate labels: {duplicates[:5]}.")
        if are_classes:
            return replace(self, classes=np.union1d(self.classes, new or self.classes))
        extended = replace(self, classes=np.arange(len(combined)))
        if self.label_names or any(isinstance(name, str) for name in new):
            return extended.with_names(combined)
        if not are_column_indices(combined):
            raise ValueError(
                f"names must be consecutive column indices starting at {len(old)}, got {new}."
            )
        return extended

    @property
    def tags(self) -> list[Any]:
        """Each label's name, or its class."""
        if self.label_names is None:
            return self.classes.tolist()
        return list(map(int, self.label_names)) if self.numbered_tags else self.label_names

    @property
    def names(self) -> list[str]:
        """`tags` as strings."""
        return self.label_names or list(map(str, self.classes.tolist()))

    @property
    def short_descriptions(self) -> dict[str, str]:
        """The first description of each label that has one other than its name."""
        return {name: texts[0] for name, texts in self.descriptions.items() if texts[0] != name}

    @property
    def display_names(self) -> list[str]:
        """Each label's name, with any description in parentheses."""
        descriptions = self.short_descriptions
        return [f"{n} ({descriptions[n]})" if n in descriptions else n for n in self.names]

    def get_label_index(self) -> dict[Any, int]:
        """Map names to columns, and also classes or column indices unless tags are integers."""
        keys = self.tags if self.numbered_tags else self.classes.tolist()
        key_lists = keys, self.label_names or []
        return {key: column for key_list in key_lists for column, key in enumerate(key_list)}

    def find_column(self, label: Any) -> int:
        """Return the column index of `label`."""
        label_index = self.get_label_index()
        if not isinstance(label, Hashable) or label not in label_index:
            tags = dict(zip(self.names, self.tags, strict=True))
            matches = [tags[name] for name in get_close_matches(str(label), tags, 3)]
            raise ValueError(
                f"label {label!r} is not among the labels, "
                f"which include {matches or self.tags[:3]}."
            )
        return label_index[label]

    def encode_edges(self, hierarchy: Any) -> Any:
        """Convert (parent, child) pairs of label names to column indices."""
        has_names = self.numbered_tags or np.asarray(hierarchy).dtype.kind in "OTU"
        if not (has_names and isinstance(hierarchy, Iterable)):
            return hierarchy
        label_index = self.get_label_index()
        unknown = [label for pair in hierarchy for label in pair if label not in label_index]
        if unknown:
            raise ValueError(f"hierarchy contains unknown labels: {unknown[:5]}.")
        return [[label_index[label] for label in pair] for pair in hierarchy]

    def encode(self, y: Any, name: str = "Y", allow_new_tags: bool = False) -> Labels:
        """Convert y to `Labels`. With `allow_new_tags`, unseen tags get trailing columns."""
        width = len(self.classes) if self.numbered_tags else None
        if not self.exclusive and (tag_lists := as_tag_lists(y, width)) is not None:
            labels, unseen_tags = encode_tags(tag_lists, self.names)
            if unseen_tags and not allow_new_tags:
                raise ValueError(
                    f"{name} has {len(unseen_tags):,} tags that are not among the model's "
                    f"labels, such as {unseen_tags[:5]}. Call add_labels with them first."
                )
            return labels
        if is_class_vector(y, True) and self.exclusive:
            if get_target_shape(y)[1:]:
                from sklearn.exceptions import DataConversionWarning  # slow to import

                message = "A column-vector y was passed when a 1d array was expected."
                warnings.warn(message, DataConversionWarning, stacklevel=4)
            return encode_classes(y, self.classes, name.lower())
        y = reorder_labels(y, self.label_names, name)
        if self.exclusive:
            labels = as_distributions(y, name)
        else:
            labels = as_labels(y, name, self.allows_soft_targets)
        if labels.shape[1] != len(self.classes):
            raise ValueError(
                f"{name} must have {len(self.classes)} columns, one per label, "
                f"got {labels.shape[1]}."
            )
        return labels


def check_negatives_exist(labels: Labels, counts: LabelCounts) -> None:
    _, positive, known = counts
    if not (positive.any() and np.allclose(positive, known, 1e-9)):
        return
    if np.isnan(labels.data).any():
        raise ValueError(
            "Y contains only ones and NaN, which marks an unknown label. Encode negative labels "
            "as 0, for example with Y.fillna(0)."
        )
    raise ValueError(
        "Y has no negative label: every label is positive in every row, as with only one class "
        "or one sample. Add rows that lack a label."
    )


def reject_joined_tags(classes: NDArray[Any]) -> None:
    tag_sets = [set(re.split(r"\s*[;|,]\s*", name.strip("[] "))) for name in map(str, classes)]
    tag_counts = Counter(tag for tags in tag_sets for tag in tags)
    single_tags = {tag for tags in tag_sets if len(tags) == 1 for tag in tags}
    for name, tags in zip(classes, tag_sets, strict=True):
        if len(tags) > 1 and tags & single_tags and all(tag_counts[tag] > 1 for tag in tags):
            raise ValueError(
                f"y contains {str(name)!r}, which looks like a list of tags. Pass an indicator "
                "matrix, such as y.str.get_dummies(';'), or use SoftmaxClassifier if each value "
                "is one class."
            )
