"""A model's signature: the features that it takes and the targets that it predicts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastmll_kernels.layout import Int64Array

from ..io.archive import Archive, require
from .dataset import Dataset, NumberedNames, Schema, get_feature_names
from .encoding import FeatureEncoder
from .encoding.layout import Layout
from .encoding.storage import load_encoder, save_encoder
from .features import Features
from .frames import get_column_names, needs_encoding, reorder_columns
from .hierarchy import Ontology, check_edges
from .matrices import Matrix, move_columns, to_csr, to_dense
from .task import Task
from .validation import check_matrix

if TYPE_CHECKING:
    from .encoding.frame import FrameTable


def open_frame(X: Any, name: str) -> FrameTable:
    from .encoding.frame import FrameTable  # pyarrow is slow to import

    return FrameTable(X, name)


def _has_same_types(first: Schema, second: Schema) -> bool:
    return first.features == second.features and first.categories.keys() == second.categories.keys()


def _make_mismatch_error(columns: str) -> ValueError:
    return ValueError(
        f"The dataset's {columns} differ from those in training. "
        "Read it with read_dataset(path, like=model), which aligns them."
    )


@dataclass(frozen=True)
class Signature:
    task: Task
    hierarchy: Int64Array  # (parent, child) label indices, by which targets are propagated
    feature_names: list[str] | None  # of the input columns
    file_schema: Schema  # with no label names or hierarchy, which `schema` adds
    encoder: FeatureEncoder | None = None  # unless every column is numeric

    @classmethod
    def from_schema(
        cls,
        schema: Schema,
        names: list[str] | None,
        task: Task,
        encoder: FeatureEncoder | None = None,
    ) -> Self:
        """`names` are those of the columns of X, which a dataset may already have encoded."""
        names = schema.features if encoder and (names or not schema.text) else names
        hierarchy = np.array(schema.hierarchy, np.int64).reshape(-1, 2)
        schema = replace(schema, label_names=None, hierarchy=[])
        return cls(task, hierarchy, names, schema, encoder)

    @cached_property
    def schema(self) -> Schema:
        """How to read files for this model."""
        hierarchy = self.hierarchy.tolist()
        return replace(self.file_schema, label_names=self.task.names, hierarchy=hierarchy)

    @property
    def n_features(self) -> int:
        """The columns of the matrices that `encode_features` returns."""
        return self.encoder.n_features if self.encoder else self.file_schema.n_features

    @property
    def layout(self) -> Layout:
        """Of the non-text features, which come first."""
        return self.encoder.layout if self.encoder else Layout.from_numeric(self.n_features)

    @property
    def feature_columns(self) -> Int64Array:
        """The index of each feature's input column."""
        return self.encoder.feature_columns if self.encoder else np.arange(self.n_features)

    @property
    def n_labels(self) -> int:
        return len(self.task.classes)

    def add_labels(self, names: Any) -> Self:
        """New labels get their edges from the ontology, if there is one."""
        task = self.task.add_labels(names)
        if not (ontology := self.file_schema.ontology):
            return replace(self, task=task)
        edges = check_edges(ontology.find_edges(task.names), len(task.classes))
        return replace(self, task=task, hierarchy=edges)

    def add_described_labels(self, names: Iterable[str]) -> Self:
        """Add those that are missing, unless they are outside the ontology."""
        if (ontology := self.file_schema.ontology) and ontology.is_complete:
            names = filter(set(ontology.terms).__contains__, names)
        return self.add_labels(self.task.find_missing_labels(names))

    def with_descriptions(self, descriptions: Mapping[str, list[str]]) -> Self:
        return replace(self, task=self.task.with_descriptions(descriptions))

    def encode_features(self, X: Any, name: str = "X", owner: str = "the model") -> Features:
        """Encode X, unless it is already a matrix of features. `owner` is for error messages."""
        X, encoder = self.select_columns(X, name), self.encoder
        columns = get_column_names(X)
        if encoder and self.is_unencoded(columns, name):
            return encoder.transform(open_frame(X, name))
        if columns and needs_encoding(X):  # numbers as strings, or dates by mistake
            X = open_frame(X, name).get_numbers(list(range(len(columns))))
        elif encoder and np.shape(X)[1:] != (self.n_features,):
            raise self._make_frame_error(name, f", or a matrix of {self.n_features} features")
        matrix = check_matrix(X, name)
        if matrix.shape[1] != self.n_features:
            raise ValueError(
                f"{name} has {matrix.shape[1]} features, but {owner} is expecting "
                f"{self.n_features} features as input."
            )
        return Features(matrix)

    def is_unencoded(self, columns: list[str] | None, name: str = "X") -> bool:
        """Whether input with these columns, from `select_columns`, is for the encoder."""
        if not self.encoder or not (self.encoder.text_columns or columns == self.feature_names):
            return False
        if len(columns or [name]) != self.file_schema.n_features:
            raise self._make_frame_error(name)
        return True

    def _make_frame_error(self, name: str, alternative: str = "") -> ValueError:
        columns = f"the {self.file_schema.n_features} training columns"
        return ValueError(f"{name} must be a data frame with {columns}{alternative}.")

    def select_columns(self, X: Any, name: str = "X") -> Any:
        """Return a data frame's columns in training order, a dataset's X, or else X itself."""
        schema, names = self.file_schema, self.feature_names
        if isinstance(X, Dataset):
            X = self._align_dataset(X)
        if not names or (columns := get_column_names(X)) in (None, names):
            return X
        if self.encoder and not schema.text and columns == self.encoder.feature_names:
            return X
        if schema.allows_extra_columns and not set(names).issubset(columns or ()):
            from .encoding.frame import expand_list_columns

            X = expand_list_columns(X, names)
        return reorder_columns(X, names, name, schema.allows_extra_columns)

    def _align_dataset(self, dataset: Dataset) -> Any:
        """Return its X. A matrix is positional, so only its categories may differ from ours."""
        schema, other = self.file_schema, dataset.schema
        names = None if get_column_names(dataset.X) else get_feature_names(dataset)
        expected = self.encoder.feature_names if self.encoder else self.feature_names
        X = dataset.X
        if names and expected and names != expected and other and _has_same_types(schema, other):
            index_by_name = {name: index for index, name in enumerate(expected)}
            targets = np.array([index_by_name.get(name, len(expected)) for name in names])
            X, names = move_columns(to_csr(X), targets, len(expected) + 1)[:, :-1], expected
        if (
            len({schema.index_base, other and other.index_base} - {None}) > 1
            or (names and expected and names != expected)
            or (other and other.dates != schema.dates)
        ):
            raise _make_mismatch_error("features")
        return X

    def group_attributions(self, X: Any, attributions: Any) -> tuple[Matrix, Sequence[str]]:
        """Map attributions of features to input columns and words, with names."""
        schema = self.file_schema
        if not self.encoder:
            numbers = NumberedNames(schema.n_features, schema.index_base or 0)
            return attributions, self.feature_names or numbers
        if self.encoder.text_columns:
            table = open_frame(self.select_columns(X), "X")
            return self.encoder.attribute_to_words(table, attributions)
        sums, names = self.encoder.sum_by_column(attributions)
        return to_dense(sums), names

    def get_targets(self, dataset: Dataset) -> tuple[Any, Any]:
        """Return the dataset's Y, and its columns for the tags that are not labels."""
        names, labels = list(dataset.label_names), self.task.label_names
        if names == (labels or names):
            return dataset.Y, dataset.unseen_Y
        if not (labels and self.task.descriptions and names == labels[: len(names)]):
            raise _make_mismatch_error("labels")
        # Its labels are those of the training file, which lacks the other described labels.
        Y = dataset._align_targets(list(dict.fromkeys([*labels, *dataset.unseen_tags])))
        return Y[:, : len(labels)], Y[:, len(labels) :]

    def save(self, archive: Archive) -> None:
        classes = self.task.classes
        if not all(isinstance(name, str | int | float) for name in classes.tolist()):
            raise ValueError("Only classes that are strings, numbers or booleans can be saved.")
        ontology = self.file_schema.ontology
        schema = vars(self.file_schema) | {"ontology": ontology and vars(ontology)}
        del schema["label_names"], schema["hierarchy"]
        archive.metadata |= {
            "classes": {"dtype": classes.dtype.str, "values": classes.tolist()},
            "exclusive": self.task.exclusive,
            "numbered_tags": self.task.numbered_tags,
            "signed": self.task.signed,
            "label_names": self.task.label_names,
            "label_descriptions": self.task.descriptions,
            "feature_names": self.feature_names,
            "schema": schema,
        }
        archive["hierarchy"] = self.hierarchy
        if self.encoder:
            save_encoder(self.encoder, archive)

    @classmethod
    def load(cls, archive: Archive, allows_soft_targets: bool) -> Self:
        metadata = archive.metadata
        schema = Schema(**metadata["schema"])
        if schema.ontology:
            schema = replace(schema, ontology=Ontology(**metadata["schema"]["ontology"]))
        require(
            type(schema.n_features) is int and isinstance(schema.index_base, int | None),
            "schema.n_features and index_base must be integers",
        )
        require(schema.decimal in (None, ".", ","), "schema.decimal must be '.', ',' or null")
        dtype = np.dtype(metadata["classes"]["dtype"])
        classes = np.array(metadata["classes"]["values"], "U" if dtype.kind == "U" else dtype)
        require(
            classes.shape == (len(set(classes.tolist())),) == np.unique(classes).shape,
            "classes must be a list of unique values",
        )
        feature_names, label_names = metadata["feature_names"], metadata["label_names"]
        for names in schema.features, schema.text, feature_names, label_names:
            require(names is None or names == list(map(str, names)), "names must be strings")
        task = Task(
            classes,
            label_names,
            bool(metadata["exclusive"]),
            allows_soft_targets,
            bool(metadata["numbered_tags"]),
            bool(metadata["signed"]),
        )
        require(len(task.tags) == len(classes), "label_names must have one name for each label")
        if descriptions := metadata["label_descriptions"]:
            is_valid = all(texts == list(map(str, texts)) for texts in descriptions.values())
            require(is_valid, "label_descriptions must be lists of strings")
            task = task.with_descriptions(descriptions)
        edges = check_edges(archive.get_array("hierarchy", np.int64, None, 2), len(classes))
        return cls(task, edges, feature_names, schema, load_encoder(archive, schema, feature_names))
