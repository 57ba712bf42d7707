"""Validated reader options."""

import re
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from ...data.dataset import Schema

# The columns that hold the labels if no option names them, in any letter case.
LABEL_COLUMN_NAMES = "tags", "labels", "label", "subjects", "subject_uris", "cats"
_CHOICES: dict[str, tuple[Any, ...]] = {
    "format": (
        *("csv", "jsonl", "json", "parquet", "excel", "fasttext", "annif", "text", "fasta"),
        *("arff", "svmlight", "numpy", "gaf", "tag_lines"),
    ),
    "decimal": (".", ","),
    "missing_labels": ("negative", "unknown"),
    "header": (True, False),
    "long_format": (True, False),
}


@dataclass(frozen=True)
class Options:
    """The arguments of `read_dataset`, followed by the context of the call."""

    labels: Any = None
    like: Schema | None = None
    text: Any = ()
    features: Any = ()
    tags: Any = None
    ids: str | None = None
    groups: str | None = None
    ignore: Any = ()
    numeric: Any = ()
    categorical: Any = ()
    hierarchy: Any = None
    namespace: str | None = None
    min_count: int | None = None
    separator: str | None = None
    missing_labels: str | None = None
    long_format: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    footer: int | None = None
    sheet: str | None = None
    encoding: str = "utf-8"
    format: str | None = None

    is_streamed: bool = False  # in batches
    is_partition: bool = False  # so the input has labels even if these rows have no tags
    has_exclusive_classes: bool = False  # so a column of 0 and 1 is two classes
    feature_ids: set[str] | None = None  # for a label file, and empty if the features have no IDs

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise ValueError(f"{name} must be one of {choices}, not {value!r}.")
        for name, minimum in ("min_count", 1), ("footer", 0):
            if (value := getattr(self, name)) is not None and not (
                isinstance(value, Integral) and int(value) >= minimum
            ):
                raise ValueError(f"{name} must be an integer >= {minimum}, not {value!r}.")
        if not re.fullmatch(r"[\t !#-~]", str(self.delimiter or ",")):
            raise ValueError(f"delimiter must be one ASCII character, not {self.delimiter!r}.")
        if self.namespace and not (self.hierarchy or self.like):
            raise ValueError("namespace requires an OBO file: pass hierarchy=... (--hierarchy).")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(f"Unknown encoding {self.encoding!r}.") from None

    @property
    def is_label_file(self) -> bool:
        return self.feature_ids is not None

    @property
    def has_header(self) -> bool:
        default = self.is_label_file or not self.like or self.like.header
        return default if self.header is None else self.header

    @property
    def label_meaning(self) -> str | None:
        """`missing_labels`, or else the training file's."""
        return self.missing_labels or (self.like.missing_labels if self.like else None)

    @property
    def label_xml(self) -> Any:
        return self.labels if str(self.labels).lower().endswith(".xml") else None


def list_selectors(selection: Any) -> list[Any]:
    """Return an option that takes one name or pattern, or several, as a list."""
    if isinstance(selection, str | re.Pattern):
        return [selection]
    return list(selection) if hasattr(selection, "__iter__") else []
